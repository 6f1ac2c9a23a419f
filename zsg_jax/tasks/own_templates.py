"""A task file's templates: what they see of a row, and the slips that are refused.

P3's templates were checked on their data by their authors. A user's have not been, and a slip in
one gives a number that looks like any other.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from zsg_jax.errors import ZsgError
from zsg_jax.records import Fields, Prompt, Row
from zsg_jax.text.cell_lists import list_in_cell
from zsg_jax.text.labels import label_key, option_letter
from zsg_jax.text.templates import Template

# The row's class, from 0, where no column has the name.
CLASS_NUMBERS = ("class_number", "label")
# What a template sees of a row's options, or of the classes' words, besides `answer_choices`.
OPTION_NAMES = ("option_texts", "option_letters", "lettered_options")
# A row's own options, or its answers, stand among its fields under a name that no template can
# spell.
ROW_TEXTS = "the options or answers"
# What a list of the options may have around each of them, such as quotation marks and "or".
CHARACTERS_AROUND_AN_OPTION = 12


class Label(str):
    """A label as the file spells it. As an index, it is the number of its class."""

    number: int

    def __new__(cls, text: str, number: int) -> "Label":
        label = super().__new__(cls, text)
        label.number = number
        return label

    def __getnewargs__(self) -> tuple[str, int]:  # type: ignore[override]
        return str(self), self.number

    def __index__(self) -> int:
        return self.number

    def __eq__(self, other: object) -> bool:
        # P3's templates compare with -1 to find the rows that have no label.
        if isinstance(other, int) and other >= 0:
            raise ZsgError(f"it compares the label {self!r} with {other}. Use `class_number`")
        return str(self) == other

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__


class NumberLabel(Label):
    """A CSV file cannot say whether 1 is a number or a text, so such a label serves as either."""

    def __eq__(self, other: object) -> bool:
        return other in (str(self), self.number)

    def __lt__(self, other: Any) -> bool:
        return self.number < float(other)

    def __gt__(self, other: Any) -> bool:
        return self.number > float(other)

    def __le__(self, other: Any) -> bool:
        return not self > other

    def __ge__(self, other: Any) -> bool:
        return not self < other

    def __add__(self, other: Any) -> Any:
        return (str(self) if isinstance(other, str) else self.number) + other

    def __radd__(self, other: Any) -> Any:
        return other + (str(self) if isinstance(other, str) else self.number)

    def __sub__(self, other: Any) -> Any:
        return self.number - other

    def __rsub__(self, other: Any) -> Any:
        return other - self.number

    def __bool__(self) -> bool:
        return self.number != 0

    __hash__ = str.__hash__


class ListCell(list):
    """A list that was written into a cell. It prints as it was written."""

    text = ""

    def __str__(self) -> str:
        return self.text


def as_templates_see_it(fields: Fields, label_column: str, class_number: int | None) -> Fields:
    """`class_number` is None where the templates name their targets."""
    seen = {name: _cell(value) for name, value in fields.items()}
    label = seen.get(label_column)
    if type(label) is str:
        if re.fullmatch(r"-?\d{1,18}", label_key(label)):
            seen[label_column] = NumberLabel(label, int(label_key(label)))
        elif class_number is not None:
            seen[label_column] = Label(label, class_number)
    elif isinstance(label, float) and label.is_integer():  # pandas makes 1.0 of 1.
        seen[label_column] = int(label)
    if class_number is None:
        return seen
    return dict.fromkeys(CLASS_NUMBERS, class_number) | seen


def _cell(value: Any) -> Any:
    items = list_in_cell(value) if isinstance(value, str) else None
    if items is None:
        return value
    cell = ListCell(items)
    cell.text = value
    return cell


class OwnTemplate:
    """`words` has the option that stands for each value of the label column. It is empty where
    the rows have options of their own (`per_row`), the templates name their targets, or the answers
    are free text, which `match` says how to grade."""

    def __init__(
        self,
        template: Template,
        label_column: str,
        words: Mapping[str, str],
        per_row: bool,
        match: str | None,
    ):
        self.template, self.label_column, self.words = template, label_column, words
        self.per_row, self.match = per_row, match
        self.name, self.original = template.name, template.original
        self.text, self.options_text = template.text, template.options_text
        self._in_single_braces = set(re.findall(r"(?<!\{)\{ ?(\w+) ?\}(?!\})", self.text))
        self._class_of = {label_key(label): number for number, label in enumerate(words)}
        self._class_of |= {label_key(word): number for number, word in enumerate(words.values())}
        # The first row in which each class went with each option's position.
        self._first_row_of: dict[tuple[int, int], int] = {}

    @property
    def has_label(self) -> bool:
        return self.per_row or bool(self.words)

    @property
    def columns(self) -> set[str]:
        given = (*CLASS_NUMBERS, *OPTION_NAMES) if self.has_label else ()
        return self.template.fields.difference(given)

    @property
    def possible_columns(self) -> set[str]:
        names = self.template.fields | self._in_single_braces
        return names.difference(OPTION_NAMES) if self.per_row else names

    @property
    def reads_the_row(self) -> bool:
        shows_options = any(name in self.text for name in ("answer_choices", *OPTION_NAMES))
        return bool(self.columns - {self.label_column}) or (self.per_row and shows_options)

    def render(self, row: Row, seed: int) -> Prompt | None:
        fields = dict(row.fields)
        texts = fields.pop(ROW_TEXTS, None) or list(self.words.values())
        if self.has_label and self.template.fields.intersection(OPTION_NAMES):
            fields = _views_of(texts) | fields
        if slips := self._in_single_braces & fields.keys():
            raise ZsgError(f"{{{min(slips)}}} needs two braces on each side to print the column")
        row = row._replace(fields=fields)
        if self.match:
            prompt = self.template.render_free_text(row, seed, texts)
            return prompt and prompt._replace(match=self.match, values=self._values(prompt, row))
        prompt = self.template.render(row, seed)
        if prompt is None:
            return None
        if self.per_row and row.label is not None:
            prompt = self._with_right_option(prompt, texts, row.label)
        elif self.template.has_target and row.label is not None:
            self._check_target(prompt, row.label)
        return prompt._replace(values=self._values(prompt, row, prompt.options, texts))

    def _with_right_option(self, prompt: Prompt, texts: Sequence[str], right: int) -> Prompt:
        if not self.template.has_target:
            if len(prompt.options) != len(texts):
                raise ZsgError(
                    f"the template has {len(prompt.options)} options, but the row has "
                    f"{len(texts)}. Leave out the template's `options`, or write `options: letters`"
                )
            # Options that are the same tie, and the first of them is then the prediction.
            return prompt._replace(gold=prompt.options.index(prompt.options[right]))
        for spelt in (texts, list(map(option_letter, range(len(texts))))):
            if list(prompt.options) == list(spelt):
                if prompt.options[prompt.gold] != spelt[right]:
                    raise ZsgError(
                        f"the label and the target disagree: `{self.label_column}` means "
                        f"{spelt[right]!r:.60}, and the target is "
                        f"{prompt.options[prompt.gold]!r:.60}. The template needs no target"
                    )
                break
        return prompt

    def _check_target(self, prompt: Prompt, label: int) -> None:
        classes = [self._class_of.get(label_key(option)) for option in prompt.options]
        # Options such as 3 and 1 may be answers of their own, and no classes.
        are_numbers = all(label_key(option).isdigit() for option in prompt.options)
        if None not in classes and label in classes and not are_numbers:
            if classes[prompt.gold] != label:
                raise self._disagreement(prompt, label, "")
        elif len(prompt.options) == len(self.words):
            # The options may stand in another order than the classes, but always in the same.
            for (other_label, other_gold), row in self._first_row_of.items():
                if (other_label == label) != (other_gold == prompt.gold):
                    was = f"{list(self.words)[other_label]!r} gave option {other_gold + 1}"
                    raise self._disagreement(prompt, label, f", while in row {row} {was}")
            self._first_row_of.setdefault((label, prompt.gold), prompt.row)

    def _disagreement(self, prompt: Prompt, label: int, evidence: str) -> ZsgError:
        return ZsgError(
            f"the label and the target disagree: `{self.label_column}` is "
            f"{list(self.words)[label]!r} and the target is option {prompt.gold + 1}, "
            f"{prompt.options[prompt.gold]!r:.60}{evidence}. The template sees the label as the "
            "file has it, and its class from 0 as `class_number`. If the target is right, leave "
            "out `label` and `classes`"
        )

    def _values(
        self, prompt: Prompt, row: Row, *spared: Sequence[str]
    ) -> tuple[tuple[int, int], ...]:
        """Where the printed values stand in the input, apart from these lists of options."""
        spans, position = [], 0
        cells = [cell.strip() for cell in row.fields.values() if isinstance(cell, str)]
        printed = map(str.strip, self.template.printed)
        for value in (part for whole in printed for part in _from_data(whole, cells)):
            start = prompt.input.find(value, position)
            if start < 0 or not value:
                continue
            position = start + len(value)
            if not any(_shows(value, options) for options in spared):
                spans.append((start, position))
        return tuple(spans)


def _views_of(texts: Sequence[str]) -> Fields:
    letters = list(map(option_letter, range(len(texts))))
    lines = (f"{letter}. {text}" for letter, text in zip(letters, texts, strict=True))
    return dict(zip(OPTION_NAMES, (list(texts), letters, "\n".join(lines)), strict=True))


def _shows(value: str, options: Sequence[str]) -> bool:
    """Whether a printed value is one of the options, or a list of them."""
    listing = sum(len(option) + CHARACTERS_AROUND_AN_OPTION for option in options)
    return value in options or (len(value) <= listing and all(each in value for each in options))


def _from_data(printed: str, cells: list[str]) -> list[str]:
    """An expression such as `text ~ " Why?"` prints words of the template's own with the data."""
    if printed in cells:
        return [printed]
    within = sorted((cell for cell in cells if cell in printed), key=printed.index)
    return within if 2 * sum(map(len, within)) > len(printed) else [printed]


def refuse_unusable(templates: Sequence[OwnTemplate]) -> None:
    blind = [t for t in templates if t.original and not t.reads_the_row]
    if blind:
        listed = "; ".join(f"{template.name!r} is {template.text!r:.80}" for template in blind)
        raise ZsgError(
            f"these templates read no column, so every row would get the same prompt: {listed}. "
            "Write a column as {{ name }}, and put a text that has a # in quotes"
        )
    for template in templates:
        if not (template.has_label or template.match or template.template.has_target):
            raise ZsgError(
                f"the template {template.name!r} has no `||| target`, so the task needs `classes` "
                "or `options`, with a `label` that says which is right"
            )
