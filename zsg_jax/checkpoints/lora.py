"""LoRA adapters as peft saves them, merged into a base's tensors as each slice is read.

All names are transformers', so nothing here is particular to a family.
"""

import functools
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from zsg_jax.checkpoints import huggingface
from zsg_jax.checkpoints.tensors import Index, StoredTensor, Tensors
from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields
from zsg_jax.text.documents import read_json_object

CONFIG = "adapter_config.json"
WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
# Any other field that is set is refused: peft adds a field for each new kind of adapter.
HONOURED = """peft_type task_type base_model_name_or_path revision r lora_alpha rank_pattern
alpha_pattern use_rslora modules_to_save init_lora_weights""".split()
# These are for training, or say what the saved tensors show anyway.
HARMLESS = """target_modules exclude_modules layers_to_transform layers_pattern bias fan_in_fan_out
ensure_weight_tying lora_dropout inference_mode auto_mapping peft_version eva_config megatron_core
qalora_group_size runtime_config""".split()
# The other ways to start, such as PiSSA and LoftQ, also change the base's weights.
PLAIN_STARTS = (True, False, "gaussian", "eva", "orthogonal")
FACTOR = re.compile(r"(.*)\.lora_(?:([AB])\.weight|embedding_([AB]))")
TOKEN_TABLE = re.compile(r"(.*\.)?(shared|embed_tokens|wte|lm_head)\.weight")


def is_adapter(folder: Path) -> bool:
    return (folder / CONFIG).exists()


@dataclass(frozen=True)
class Adapter:
    folder: Path
    fields: Fields
    named_file: str | None = None

    @property
    def base_name(self) -> str | None:
        return self.fields.get("base_model_name_or_path")

    @property
    def base_revision(self) -> str | None:
        return self.fields.get("revision")

    @property
    def rows(self) -> int | None:
        """Of the embedding, if it is saved: tokens may have been added before training."""
        tables = (name for name in self._tensors if TOKEN_TABLE.fullmatch(_plain(name)))
        return next((self._tensors[name].shape[0] for name in tables), None)

    def merged(self, base: Tensors, inputs_first: str | None) -> Tensors:
        """`base` has a tied tensor under each of its names. Linear layers have their outputs first,
        unless the pattern `inputs_first` matches their name."""
        merged = dict(base)
        whole = [name for name in self._tensors if not FACTOR.fullmatch(name)]
        # peft trains a copy of each module to save, which ends its ties. Others keep theirs.
        for name in sorted(whole, key=self._is_copy):
            replaced = self._in_base(base, _plain(name))
            tied = [other for other, tensor in base.items() if tensor is replaced]
            names = [_plain(name)] if self._is_copy(name) else tied
            merged |= dict.fromkeys(names, self._tensors[name])
        factors: dict[str, dict[str, StoredTensor]] = {}
        by_inputs = set()
        for match in filter(None, map(FACTOR.fullmatch, self._tensors)):
            module = match[1]
            factors.setdefault(module, {})[match[2] or match[3]] = self._tensors[match[0]]
            if match[3] or (inputs_first and re.fullmatch(inputs_first, module)):
                by_inputs.add(module)
        for module, pair in factors.items():
            weight = self._in_base(merged, name := f"{module}.weight")
            merged[name] = self._updated(module, weight, pair, module in by_inputs)
        return merged

    def _updated(
        self, module: str, weight: StoredTensor, pair: Tensors, has_inputs_first: bool
    ) -> StoredTensor:
        """The weight plus the scaled product of its two factors."""
        if len(pair) < 2:
            raise ZsgError(f"{self.folder} has only one of lora_A and lora_B for {module}.")
        left, right = pair["B"], pair["A"]
        if has_inputs_first:
            left, right = right.transposed(), left.transposed()
        rank = self._setting(module, "rank_pattern", "r")
        if (left.shape, right.shape) != ((weight.shape[0], rank), (rank, weight.shape[-1])):
            raise ZsgError(
                f"{self.folder}: the factors of {module} have the sizes {left.shape} and "
                f"{right.shape}, but its rank is {rank} and the base has {weight.shape}. "
                "Is this the base that the adapter was trained on?"
            )
        alpha = self._setting(module, "alpha_pattern", "lora_alpha")
        scale = alpha / (math.sqrt(rank) if self.fields.get("use_rslora") else rank)

        def read(index: Index) -> np.ndarray:
            rows = left.read((index[0], slice(None))).astype(np.float32)
            columns = right.read((slice(None), index[1])).astype(np.float32)
            return np.asarray(weight.read(index).astype(np.float32) + scale * (rows @ columns))

        return StoredTensor(weight.shape, read)

    def _setting(self, module: str, patterns: str, usual: str) -> float:
        """As in peft, the first pattern that matches the end of the module's name holds."""
        value = self.fields.get(usual, 8)
        try:
            for pattern, own in (self.fields.get(patterns) or {}).items():
                if re.fullmatch(rf"(.*\.)?({pattern})", module):
                    value = own
                    break
        except (re.error, AttributeError) as error:
            raise ZsgError(f"{self.folder / CONFIG}: {patterns} is not valid ({error}).") from error
        if not isinstance(value, int | float):
            raise ZsgError(f"{self.folder / CONFIG}: {usual} is {value!r}, and not a number.")
        return value

    def _is_copy(self, name: str) -> bool:
        if ".original_module." in name:
            return False
        return any(f"{module}." in name for module in self.fields.get("modules_to_save") or ())

    def _in_base(self, base: Tensors, name: str) -> StoredTensor:
        if name not in base:
            raise ZsgError(
                f"{self.folder} has a tensor for {name}, but the base model has no such weight. "
                "Is this the base that the adapter was trained on?"
            )
        return base[name]

    @functools.cached_property
    def _tensors(self) -> Tensors:
        present = (name for name in WEIGHT_FILES if (self.folder / name).exists())
        if not (file := self.named_file or next(present, None)):
            raise ZsgError(f"{self.folder} has {CONFIG}, but none of {', '.join(WEIGHT_FILES)}.")
        if not (stored := huggingface.read_tensors(self.folder, file)):
            raise ZsgError(f"{self.folder / file} holds no tensor: saving the adapter went wrong.")
        return {name.removeprefix("base_model.model."): each for name, each in stored.items()}


def _plain(name: str) -> str:
    """Without the parts that peft's wrappers add."""
    return re.sub(r"\.(base_layer|original_module|modules_to_save)(?=\.)", "", name)


def read_adapter(folder: Path, named_file: str | None = None) -> Adapter:
    fields = read_json_object(folder / CONFIG)
    allowed = {
        "peft_type": ("LORA",),
        "task_type": (None, "CAUSAL_LM", "SEQ_2_SEQ_LM"),
        "init_lora_weights": (None, *PLAIN_STARTS),
    }
    refused = [name for name, values in allowed.items() if fields.get(name) not in values]
    refused += [name for name, value in fields.items() if value and name not in HONOURED + HARMLESS]
    if refused:
        raise ZsgError(
            f"{folder / CONFIG}: {refused[0]} = {fields.get(refused[0])!r:.80} is not supported, "
            "only plain LoRA for a language model. If peft can merge this adapter, save the result "
            "of merge_and_unload() and give that as the model."
        )
    return Adapter(folder, fields, named_file)
