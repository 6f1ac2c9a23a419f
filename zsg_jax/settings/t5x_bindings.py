"""Which of our settings each of T5X's macros and bindings stands for."""

from collections.abc import Callable
from typing import Any

from zsg_jax.settings.gin_files import Binding, Reference

# From a binding's value to settings, by the names of their fields.
Translation = Callable[[Any], dict[str, Any]]

ACTIVATIONS = {"gelu": "gelu_tanh", "relu": "relu", "silu": "silu", "swish": "silu"}


def as_setting(setting: str) -> Translation:
    return lambda value: {setting: value}


def _size(name: str) -> Translation:
    return lambda value: {"sizes": {name: value}}


def _only(supported: object) -> Translation:
    def check(value: Any) -> dict[str, Any]:
        if value != supported:
            raise ValueError(f"only {supported} is supported")
        return {}

    return check


def _lengths(lengths: Any) -> dict[str, Any]:
    if not isinstance(lengths, dict) or not lengths.keys() <= {"inputs", "targets"}:
        raise ValueError("it must look like {'inputs': 1024, 'targets': 256}")
    return {
        {"inputs": "max_input_tokens", "targets": "max_target_tokens"}[key]: n
        for key, n in lengths.items()
    }


def _activations(names: Any) -> dict[str, Any]:
    if not any(names in ([name], [name, "linear"]) for name in ACTIVATIONS):
        raise ValueError(
            f"it must be one of {', '.join(ACTIVATIONS)}, alone or followed by 'linear'"
        )
    return {"activation": ACTIVATIONS[names[0]], "sizes": {"gated": len(names) == 2}}


def _checkpoint(path: Any) -> dict[str, Any]:
    if isinstance(path, list) and len(path) > 1:
        raise ValueError("it must be one checkpoint, or one folder of them")
    return {"model": next(iter(path), None) if isinstance(path, list) else path}


def _vocabulary(reference: Any) -> dict[str, Any]:
    if isinstance(reference, Reference):
        return {"vocabulary": "bytes"} if reference.name.endswith("ByteVocabulary") else {}
    return {"vocabulary": reference}


MACROS: dict[str, Translation] = {
    "MIXTURE_OR_TASK_NAME": as_setting("tasks"),
    "MIXTURE_OR_TASK_MODULE": as_setting("modules"),
    "CHECKPOINT_PATH": _checkpoint,
    "EVAL_OUTPUT_DIR": as_setting("out"),
    "TASK_FEATURE_LENGTHS": _lengths,
    "VOCABULARY": _vocabulary,
}
PARAMETERS: dict[str, Translation] = {
    "DatasetConfig.mixture_or_task_name": as_setting("tasks"),
    "DatasetConfig.module": as_setting("modules"),
    "DatasetConfig.split": as_setting("split"),
    "DatasetConfig.task_feature_lengths": _lengths,
    "RestoreCheckpointConfig.path": _checkpoint,
    "RestoreCheckpointConfig.mode": as_setting("restore"),
    "PjitPartitioner.num_partitions": lambda count: {"mesh": f"model={count}"},
    "SentencePieceVocabulary.sentencepiece_model_file": as_setting("vocabulary"),
    "T5Config.vocab_size": _size("vocabulary_size"),
    "T5Config.emb_dim": _size("width"),
    "T5Config.num_heads": _size("heads"),
    "T5Config.head_dim": _size("head_size"),
    "T5Config.mlp_dim": _size("mlp_width"),
    "T5Config.num_encoder_layers": _size("encoder_layers"),
    "T5Config.num_decoder_layers": _size("decoder_layers"),
    "T5Config.logits_via_embedding": _size("tied_head"),
    "T5Config.mlp_activations": _activations,
    # Flaxformer's.
    "MlpBlock.activations": _activations,
    "RelativePositionBiases.max_distance": _size("max_distance"),
    "MultiHeadDotProductAttention.rescale_logits": _only(False),
    "T5LayerNorm.epsilon": _only(1e-6),
}


def translation_of(binding: Binding) -> Translation | None:
    # In a training run's config.gin, the other scopes are about the training data.
    if binding.scope not in ("", "infer_eval"):
        return None
    if not binding.parameter:
        return MACROS.get(binding.selector)
    return PARAMETERS.get(f"{binding.selector.rpartition('.')[2]}.{binding.parameter}")
