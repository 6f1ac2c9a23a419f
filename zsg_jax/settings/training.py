"""The settings of `zsg train`."""

from dataclasses import dataclass

from zsg_jax.settings import values
from zsg_jax.settings.values import Settings, setting


@dataclass(frozen=True)
class TrainSettings(Settings):
    """Title-prediction fine-tuning. The defaults are Puri and Catanzaro's."""

    corpus: tuple[str, ...] = setting((), values.texts, "FILE", "tables with a title and a text")
    out: str | None = setting(
        None, values.text, "DIR", "the model's folder; training resumes there"
    )
    model: str = setting("openai-community/gpt2", values.text, "M", "the GPT-2 to start from")
    steps: int = setting(10_000, values.whole_number(1), "N", "updates in all")
    batch_size: int = setting(128, values.whole_number(1), "N", "documents an update")
    learning_rate: float = setting(4e-5, values.fraction, "X", "at its peak")
    warmup: float = setting(0.01, values.fraction, "X", "the share of steps before the cosine")
    weight_decay: float = setting(0.01, values.fraction, "X", "AdamW's")
    clip_norm: float = setting(1.0, values.positive_number, "X", "of the gradient")
    dropout: float = setting(0.1, values.fraction, "X", "its rate")
    loss: str = setting(
        "sequence", values.one_of("sequence", "answer"), "sequence|answer", "the tokens that count"
    )
    max_titles: int = setting(15, values.whole_number(2, 50), "N", "a question lists 2 to N")
    none_rate: float = setting(0.5, values.fraction, "X", "of questions with 'none of the above'")
    max_title_characters: int = setting(
        300, values.whole_number(1, 1000), "N", "documents with a longer title are left out"
    )
    max_text_tokens: int = setting(512, values.whole_number(1), "N", "a text's cut")
    held_out: int = setting(500, values.whole_number(4), "N", "documents kept for title accuracy")
    evaluate_every: int = setting(1000, values.whole_number(1), "N", "steps")
    save_every: int = setting(200, values.whole_number(1), "N", "steps")
    dtype: str = setting(
        "auto", values.dtype, "auto|float32|bfloat16", "of products; weights stay float32"
    )
    seed: int = setting(0, values.whole_number(0), "N", "of the order, the questions and dropout")
