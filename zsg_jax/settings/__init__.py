"""Every setting, with its default and its help, declared once.

A field `max_input_tokens` of `ModelSettings` is the flag `--max-input-tokens`, the keyword
`max_input_tokens=` and the gin binding `ModelSettings.max_input_tokens`.
"""

from dataclasses import dataclass

from zsg_jax.records import MAX_INPUT_TOKENS as MAX_INPUT_TOKENS
from zsg_jax.settings import values
from zsg_jax.settings.classification import ClassifySettings as ClassifySettings
from zsg_jax.settings.training import TrainSettings as TrainSettings
from zsg_jax.settings.values import Settings, setting

MAX_TARGET_TOKENS = 2048
MAX_NEW_TOKENS = 256
MAX_SHOTS, MAX_SHOT_DRAWS = 1000, 100
# Stands for the name of a task where a program gives the prompts.
IN_MEMORY = "(prompts in memory)"


@dataclass(frozen=True)
class ModelSettings(Settings):
    """The model, and how it reads and computes."""

    model: str = setting(
        "google/flan-t5-base", values.text, "M", "a hub id (or id@revision), folder or gs:// path"
    )
    adapter_base: str | None = setting(
        None, values.text, "M", "the model under a LoRA adapter (default: the one that it names)"
    )
    vocabulary: str | None = setting(
        None, values.text, "FILE", "a tokenizer's file, or 'bytes' (default: the checkpoint's)"
    )
    dtype: str = setting(
        "auto",
        values.dtype,
        "auto|float32|bfloat16",
        "of weights and products; auto is float32 on a CPU and bfloat16 elsewhere",
    )
    no_confirm: bool = setting(
        False, values.switch, "", "in bfloat16, do not score close calls again in float32"
    )
    mesh: str | None = setting(
        None, values.mesh, "data=D,model=M", "devices (default: the smallest model axis that fits)"
    )
    input_eos: str = setting(
        "auto", values.yes_no_auto, "auto|yes|no", "end inputs with the end token; T0 does not"
    )
    chat_template: bool = setting(
        False, values.switch, "", "put each input into the checkpoint's chat template"
    )
    mode_prefix: str | None = setting(
        None, values.text, "MODE", "UL2's mode, put before each input: [S2S], [NLU] or [NLG]"
    )
    sentinel: bool = setting(
        False, values.switch, "", "end each input, and begin each option, with <extra_id_0>"
    )
    max_input_tokens: int = setting(
        values.Usual(1024),
        values.whole_number(2, MAX_INPUT_TOKENS),
        "N",
        "longer inputs lose shots, and are then cut; MMLU and BBH take 2048 unless this is set",
    )
    max_target_tokens: int = setting(
        256, values.whole_number(1, MAX_TARGET_TOKENS), "N", "longer options are cut"
    )
    step_tokens: int | None = setting(
        None,
        values.whole_number(64, 1 << 17),
        "N",
        "input tokens a step, for each data shard; changes speed and memory, not results",
    )
    activation: str | None = setting(
        None,
        values.one_of("relu", "gelu", "gelu_tanh", "silu"),
        "NAME",
        "the MLP's activation, which T5X checkpoints do not record (UL2: silu)",
    )
    sizes: tuple[tuple[str, int], ...] = setting(
        (), values.sizes, "", "for `zsg plan`, and checked against the checkpoint; no flag"
    )


@dataclass(frozen=True)
class TaskSettings(Settings):
    """The tasks, and where their data are."""

    tasks: tuple[str, ...] = setting(
        ("demo",), values.texts, "T", "SeqIO tasks or mixtures, or task files; see `zsg tasks`"
    )
    data_dir: str | None = setting(
        None, values.text, "DIR", "the publishers' or the hub's files; nothing is then downloaded"
    )
    tfds_data_dir: str | None = setting(None, values.text, "DIR", "prepared TFDS data")
    split: str = setting(
        "auto", values.split, "S", "the split to evaluate; auto is validation, but test for MMLU"
    )
    templates: tuple[str, ...] = setting(
        ("original",), values.texts, "NAME", "'original' (the paper's), 'all', or template names"
    )
    limit: int | None = setting(
        None,
        values.whole_number(1),
        "N",
        "sample N examples of each set, the same for every template",
    )
    shots: int | None = setting(
        None,
        values.whole_number(0, MAX_SHOTS),
        "N",
        "solved examples before each prompt (default: none, but 5 for MMLU and 3 for BBH)",
    )
    shots_split: str | None = setting(
        None, values.split, "S", "where shots come from (default: train, or else another split)"
    )
    shot_draws: int = setting(
        1,
        values.whole_number(1, MAX_SHOT_DRAWS),
        "N",
        "draw the shots N times; each draw counts like a template",
    )
    seed: int = setting(
        0, values.whole_number(0), "N", "of the sample, the shots and random templates"
    )
    modules: tuple[str, ...] = setting(
        (), values.texts, "MODULE", "Python modules that register your own SeqIO tasks"
    )


@dataclass(frozen=True)
class RunSettings(Settings):
    """What a run covers, and where it goes."""

    out: str | None = setting(
        None, values.text, "RUN", "the run folder (default: runs/<model>-<hash of the settings>)"
    )
    restore: str = setting(
        "latest",
        values.one_of("latest", "all", "specific"),
        "latest|all|specific",
        "which of a folder of checkpoints to evaluate",
    )
    step: int | None = setting(
        None, values.whole_number(0), "N", "add the model to the run folder's sweep, as this step"
    )
    method: str = setting(
        "rank",
        values.one_of("rank", "generate", "constrained"),
        "rank|generate|constrained",
        "rank the options, generate and match exactly, or generate within the options",
    )
    max_new_tokens: int | None = setting(
        None,
        values.whole_number(1, MAX_NEW_TOKENS),
        "N",
        "the most to generate (default: twice the longest option)",
    )
    tuned_from: str | None = setting(
        None, values.text, "HUB_ID", "the model that yours was tuned from, for what it has seen"
    )
    tuned_on: tuple[str, ...] = setting(
        (), values.texts, "SET", "the data sets that yours was tuned on, which are marked as seen"
    )


@dataclass(frozen=True)
class ClusterSettings(Settings):
    """Several processes, on one host or many."""

    distributed: bool = setting(
        False, values.switch, "", "join the other processes of a TPU pod or a Slurm job"
    )
    coordinator_address: str | None = setting(
        None, values.text, "HOST:PORT", "of process 0, where no cluster can be detected"
    )
    process_count: int | None = setting(None, values.whole_number(1), "N", "with the address")
    process_index: int | None = setting(None, values.whole_number(0), "N", "with the address")
    join_timeout: int = setting(300, values.whole_number(1), "SECONDS", "to wait for the others")
