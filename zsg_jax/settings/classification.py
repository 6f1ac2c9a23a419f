"""The settings of `zsg classify`."""

from dataclasses import dataclass

from zsg_jax.settings import values
from zsg_jax.settings.values import Settings, setting


@dataclass(frozen=True)
class ClassifySettings(Settings):
    """The classes, and the columns."""

    labels: tuple[str, ...] = setting((), values.labels, "A,B,C", 'class names; "quote, commas"')
    classes: str | None = setting(
        None, values.text, "FILE", "in place of --labels: a table or YAML of names and descriptions"
    )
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
        "of the right classes, to fit on and to grade by (default: label, if any)",
    )
    none_of_the_above: bool = setting(False, values.switch, "", "offer that answer too")
    multi_label: bool = setting(False, values.switch, "", "give a text any number of classes")
    question: str | None = setting(None, values.text, "TEXT", "the wording before the classes")
    max_pieces: int | None = setting(
        None, values.whole_number(1), "N", "of a long text, read only the first N (default: all)"
    )
    no_correction: bool = setting(
        False, values.switch, "", "leave the model's bias and overconfidence as they are"
    )
    no_fit: bool = setting(False, values.switch, "", "use labelled rows only for the figures")
    out: str | None = setting(None, values.text, "FILE", "csv, tsv, jsonl, json, parquet or xlsx")
