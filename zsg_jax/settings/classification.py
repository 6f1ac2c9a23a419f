"""The settings of `zsg classify`."""

from dataclasses import dataclass

from zsg_jax.settings import values
from zsg_jax.settings.values import Settings, setting


@dataclass(frozen=True)
class ClassifySettings(Settings):
    """The classes, and the columns."""

    labels: tuple[str, ...] = setting((), values.labels, "A,B,C", 'class names; "quote, commas"')
    column: str | None = setting(
        None,
        values.column,
        "NAME",
        "of the texts (default: text), or its number if there is no header",
    )
    label_column: str | None = setting(
        None,
        values.column,
        "NAME",
        "of the right classes, for an accuracy (default: label, if any)",
    )
    none_of_the_above: bool = setting(False, values.switch, "", "offer that answer too")
    question: str | None = setting(None, values.text, "TEXT", "the wording before the classes")
    out: str | None = setting(None, values.text, "FILE", "csv, tsv, jsonl, json, parquet or xlsx")
