"""The schema of `results.json`, which docs/results.md describes. Accuracies are from 0 to 1."""

from dataclasses import dataclass, field

from zsg_jax.records import Confirmation

FORMAT = 1
# What a user's SeqIO task measures with its own functions.
Metrics = dict[str, int | float | str]


@dataclass(kw_only=True)
class Checks:
    """What is known of a template's prompts before they are scored."""

    n: int
    skipped: int = 0
    cut: int = 0
    unknown_token_share: float = 0
    # Prompts with options that have the same tokens.
    collapsed: int = 0
    label_counts: list[int] = field(default_factory=list)
    # How many prompts kept no shot, one shot, and so on. Empty without shots.
    shots_kept: list[int] = field(default_factory=list)
    # Free-text prompts with no reference that the model's vocabulary can write.
    unwritable: int = 0


@dataclass
class SubtaskResult:
    accuracy: float
    correct: int | float
    n: int


@dataclass(kw_only=True)
class Beside:
    """The figures beside an accuracy. A data set has the median of each over its templates."""

    chance: float | None = None
    majority: float | None = None
    macro_f1: float | None = None
    accuracy_per_token: float | None = None
    accuracy_per_character: float | None = None
    shortest_option_wins: float | None = None
    # Where the options are fixed: with each option's mean score over the rows taken off its scores.
    accuracy_calibrated: float | None = None
    # Of free-text answers, whose accuracy is their exact match.
    f1: float | None = None


@dataclass(kw_only=True)
class TemplateResult(Checks, Beside):
    accuracy: float | None = None
    correct: int | float = 0
    standard_error: float | None = None
    commonest_prediction_share: float | None = None
    near_ties: int | None = None
    ties: int | None = None
    invalid: dict[str, int] = field(default_factory=dict)
    # Also MMLU's subjects, and its four categories of them.
    subtasks: dict[str, SubtaskResult] = field(default_factory=dict)
    categories: dict[str, SubtaskResult] = field(default_factory=dict)
    task: str = ""
    text: str = ""
    options: str = ""
    # Its file, within the run folder.
    scores: str = ""


@dataclass(kw_only=True)
class DataSummary:
    """What is known of a data set's rows before they are scored."""

    source: str
    rows: int
    official_rows: int | None = None
    partial: bool = False
    # The rows that the sample took.
    examples: int
    data_fingerprint: str
    sample_fingerprint: str
    templates_fingerprint: str
    note: str | None = None
    # None where the run's settings say it: before 0.3.0, and where the set has no limit of its own.
    split: str | None = None
    max_input_tokens: int | None = None
    # Asked for in each prompt. The split is None for the shots that a data set comes with.
    shots: int = 0
    shot_draws: int = 1
    shots_split: str | None = None
    shots_fingerprint: str | None = None


@dataclass(kw_only=True)
class DatasetResult(DataSummary, Beside):
    median: float | None = None
    low: float | None = None
    high: float | None = None
    iqr: float | None = None
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    # Each one's median over the templates.
    subtasks: dict[str, SubtaskResult] = field(default_factory=dict)
    categories: dict[str, SubtaskResult] = field(default_factory=dict)
    # None where it is not known.
    seen_in_training: bool | None = None
    cautions: dict[str, str] = field(default_factory=dict)
    templates: dict[str, TemplateResult]

    @property
    def graded_templates(self) -> dict[str, float]:
        """The accuracy of each template that has rows."""
        accuracies = {name: template.accuracy for name, template in self.templates.items()}
        return {name: value for name, value in accuracies.items() if value is not None}


@dataclass
class SuiteResult:
    mean_of_medians: float | None
    sets: int
    of: int


@dataclass
class SeqioResult:
    metrics: Metrics
    scores: str


@dataclass
class ModelSummary:
    name: str
    # A name that finds the very same files again.
    source: str
    step: int | None
    weights_fingerprint: str
    vocabulary_fingerprint: str | None
    config: dict[str, object]
    # Under a LoRA adapter, named like `source`.
    adapter_base: str | None = None
    # The hub id that the weights came from, wherever they were read.
    origin: str | None = None


@dataclass
class SettingsSummary:
    """The settings that move a result."""

    method: str
    dtype: str
    input_eos: str
    input_eos_reason: str | None
    max_input_tokens: int
    max_target_tokens: int
    max_new_tokens: int | None
    vocabulary: str | None
    activation: str
    split: str
    limit: int | None
    seed: int
    # The text of the checkpoint's chat template if it was applied, and whether one was left unused.
    chat_template: str | None = None
    has_unused_chat_template: bool = False
    mode_prefix: str | None = None
    sentinel: bool = False
    # As given. Each data set has the number that it took.
    shots: int | None = None
    shot_draws: int = 1


@dataclass
class Throughput:
    prompts: int
    newly_scored: int
    seconds: float
    prompts_per_second: float


@dataclass
class Provenance:
    versions: dict[str, str]
    devices: str
    processes: int
    mesh: str
    finished: str
    throughput: Throughput
    # The files that the run read, which no output may replace.
    inputs: list[str] = field(default_factory=list)


@dataclass(kw_only=True)
class RunResult:
    format: int = FORMAT
    model: ModelSummary
    settings: SettingsSummary
    suites: dict[str, SuiteResult]
    # How to get each data set that did not run.
    missing: dict[str, str]
    datasets: dict[str, DatasetResult]
    seqio_tasks: dict[str, SeqioResult]
    sweep: list[int | None]
    # One for each stretch of tasks with one method. None in float32, and for generation.
    confirmations: list[Confirmation] = field(default_factory=list)
    provenance: Provenance
    # The text of config.gin.
    config: str
