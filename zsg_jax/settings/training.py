"""The settings of `zsg train`."""

from dataclasses import dataclass

from zsg_jax.settings import values
from zsg_jax.settings.values import Settings, setting


@dataclass(frozen=True)
class TrainSettings(Settings):
    """Teaching GPT-2 to pick from a list. With --recipe titles, the defaults are the paper's."""

    corpus: tuple[str, ...] = setting(
        (), values.texts, "FILE", "tables with a text, and its labels or its title"
    )
    out: str | None = setting(
        None, values.text, "DIR", "the model's folder; training resumes there"
    )
    model: str = setting("openai-community/gpt2", values.text, "M", "the GPT-2 to start from")
    recipe: str = setting(
        "labels",
        values.one_of("labels", "titles"),
        "labels|titles",
        "short labels, which carry over to new classes, or Puri and Catanzaro's titles",
    )
    steps: int = setting(700, values.whole_number(1), "N", "updates in all")
    batch_size: int = setting(6, values.whole_number(1), "N", "questions an update")
    learning_rate: float = setting(3e-4, values.fraction, "X", "at its peak")
    warmup: float = setting(0.05, values.fraction, "X", "the share of steps before the cosine")
    weight_decay: float = setting(0.01, values.fraction, "X", "AdamW's")
    clip_norm: float = setting(1.0, values.positive_number, "X", "of the gradient")
    dropout: float = setting(0.0, values.fraction, "X", "its rate")
    loss: str = setting(
        "answer", values.one_of("sequence", "answer"), "sequence|answer", "the tokens that count"
    )
    tuned: str = setting(
        "attention",
        values.one_of("all", "layers", "attention"),
        "all|layers|attention",
        "the weights that change: all, all but the embeddings, or the attention's alone",
    )
    frozen_share: float = setting(
        0.33, values.fraction, "X", "of the layers: the lowest, which do not change"
    )
    none_rate: float = setting(0.05, values.fraction, "X", "of questions with 'none of the above'")
    max_text_tokens: int = setting(80, values.whole_number(1), "N", "a text's cut")

    label_columns: tuple[str, ...] = setting(
        (),
        values.texts,
        "COLUMN",
        "the columns with labels (default: any of label, topic, category and subreddit)",
    )
    topics: str | None = setting(
        None, values.text, "FILE", "YAML that groups labels into topics (default: for subreddits)"
    )
    max_labels: int = setting(12, values.whole_number(2, 50), "N", "a question lists 2 to N labels")
    choice_share: float = setting(
        0.85, values.fraction, "X", "of the loss: the choice among the listed labels alone"
    )
    keyword_rate: float = setting(0.2, values.fraction, "X", "of questions about a hidden keyword")
    tone_rate: float = setting(0.25, values.fraction, "X", "of questions about praise or complaint")
    hide_rate: float = setting(
        0.5, values.fraction, "X", "of questions whose texts lose the words of the listed labels"
    )
    keep_benchmark_names: bool = setting(
        False, values.switch, "", "also train on labels that are class names in puri_eval"
    )

    max_titles: int = setting(15, values.whole_number(2, 50), "N", "a question lists 2 to N titles")
    max_title_characters: int = setting(
        300, values.whole_number(1, 1000), "N", "documents with a longer title are left out"
    )

    held_out: int = setting(500, values.whole_number(4), "N", "documents kept to measure accuracy")
    evaluate_every: int = setting(1000, values.whole_number(1), "N", "steps")
    save_every: int = setting(200, values.whole_number(1), "N", "steps")
    dtype: str = setting(
        "auto", values.dtype, "auto|float32|bfloat16", "of products; weights stay float32"
    )
    step_tokens: int = setting(
        2048,
        values.whole_number(64, 1 << 17),
        "N",
        "tokens that a device takes at a time; changes speed and memory, not results",
    )
    seed: int = setting(0, values.whole_number(0), "N", "of the order, the questions and dropout")


# The settings that only one recipe has.
OWN_SETTINGS = {
    "labels": (
        "label_columns",
        "topics",
        "max_labels",
        "choice_share",
        "keyword_rate",
        "tone_rate",
        "hide_rate",
        "keep_benchmark_names",
    ),
    "titles": ("max_titles", "max_title_characters"),
}
PAPER = TrainSettings(
    recipe="titles",
    steps=10_000,
    batch_size=128,
    learning_rate=4e-5,
    warmup=0.01,
    dropout=0.1,
    loss="sequence",
    tuned="all",
    frozen_share=0,
    choice_share=0,
    none_rate=0.5,
    max_text_tokens=512,
)
