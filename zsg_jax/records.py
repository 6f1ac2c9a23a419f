"""The four forms of an example, in the order in which it takes them."""

import array
import hashlib
import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from zsg_jax.grading import SQUAD

Tokens = tuple[int, ...]
# The start and end of each of some parts of a text.
Spans = tuple[tuple[int, int], ...]
# A user's columns or JSON keys, under the user's names.
Fields = dict[str, Any]
# Float32 scores move by up to this much with the packing and the devices.
NEAR_TIE = 1e-3
MAX_INPUT_TOKENS = 8192


class Row(NamedTuple):
    """An example as its data set has it."""

    # In its source, from 0.
    number: int
    place: str
    fields: Fields
    subtask: str | None = None
    # Set where the row is meant for one template alone.
    template: str | None = None
    # The number of its class, where the data set has classes.
    label: int | None = None
    # Stands for its content, where `fields` has only a part of that.
    identity: str | None = None
    # Its shots come from rows with the same subject or, without one, the same subtask.
    subject: str | None = None


class Request(NamedTuple):
    """A prompt as token ids."""

    input: Tokens
    options: tuple[Tokens, ...]

    @property
    def size(self) -> int:
        return len(self.input) + sum(map(len, self.options))

    def digest(self) -> str:
        parts = (self.input, *self.options)
        numbers = array.array("i", itertools.chain([len(parts)], map(len, parts), *parts))
        return hashlib.blake2b(numbers, digest_size=12).hexdigest()


class Prompt(NamedTuple):
    """A text, and the options that may follow it. `free_text` makes one that is answered freely."""

    input: str
    options: tuple[str, ...]
    row: int = 0
    gold: int = 0
    # What each option earns, where that is not 1 for `gold` and 0 for the others.
    credit: tuple[float, ...] | None = None
    subtask: str | None = None
    canary: str | None = None
    # Whether the template cut a long field.
    shortened: bool | None = None
    # How an error names the prompt.
    place: str = ""
    # Tokens that the source made itself, which go to the model as they are. There are several
    # requests where each option has an input of its own.
    requests: tuple[Request, ...] = ()
    # The start and end of each part of the input that came from data. If the prompt is too long,
    # only these are cut. None leaves the cut to the model's format, as in T0.
    values: Spans | None = None
    # Set for a free-text answer: how it is compared with the references, one of `grading.MATCHES`.
    match: str | None = None
    # Each gets an accuracy of its own. Unlike subtasks, they do not change what a row counts.
    subject: str | None = None
    category: str | None = None
    # The characters at the start of the input that shots follow, and do not repeat.
    heading: int = 0
    # Where the shots stand, one after another and before any value. Empty once all are dropped.
    shots: Spans | None = None
    # Its data set's own limit, which takes the place of the model's.
    max_input_tokens: int | None = None
    # Whether its options are scored without the end token that a T5 gives them.
    no_end_token: bool | None = None

    @classmethod
    def free_text(cls, input: str, references: Sequence[str], row: int = 0) -> "Prompt":
        """A prompt whose answer is generated, whatever the run's method, and graded by exact match
        and token F1 after SQuAD's normalisation. There must be at least one reference, and none
        may be blank. The first is what a shot shows.

        The references stand in the place of the options, and all of them are right. A prediction
        is the number of the one that the output matches."""
        return cls(input, tuple(references), row, match=SQUAD)

    @property
    def references(self) -> tuple[str, ...]:
        """The right answers of a free-text prompt. Any other has none."""
        return self.options if self.match else ()

    @property
    def credits(self) -> tuple[float, ...]:
        numbers = range(len(self.options))
        return self.credit or tuple(float(bool(self.match) or n == self.gold) for n in numbers)

    def with_shots(self, shots: Sequence[str]) -> "Prompt":
        """With these texts after its heading, in place of any shots that it had."""
        start, end = (self.shots[0][0], self.shots[-1][1]) if self.shots else (self.heading,) * 2
        borders = list(itertools.accumulate(map(len, shots), initial=start))
        shift = borders[-1] - end
        return self._replace(
            input=self.input[:start] + "".join(shots) + self.input[end:],
            shots=tuple(itertools.pairwise(borders)),
            values=self.values and tuple((a + shift, b + shift) for a, b in self.values),
        )

    def with_first_shots(self, count: int) -> "Prompt":
        return self.with_shots([self.input[start:end] for start, end in (self.shots or ())[:count]])

    def saved(self) -> Fields:
        """What a line in a file of prompts holds."""
        line = _present(self, SAVED_OF_PROMPT)
        if self.match:
            del line["gold"]
            line["references"] = line.pop("options")
        return line

    @classmethod
    def from_saved(cls, line: Fields) -> "Prompt":
        fields = {name: line[name] for name in (*SAVED_OF_PROMPT, "values") if name in line}
        if "references" in line:
            fields["options"] = line["references"]
        return cls(**fields)


class Cut(NamedTuple):
    """What a prompt lost in order to fit."""

    input_tokens: int
    option_tokens: int
    # What the model read.
    kept_input: str


class Scored(NamedTuple):
    """What the model made of a prompt. The method decides which fields it has."""

    prompt: Prompt
    prediction: int | None
    log_likelihoods: Sequence[float] | None = None
    option_tokens: Sequence[int] | None = None
    # The tokens generated for each request, their text, and why that text is no option.
    generated: Sequence[Sequence[int]] = ()
    output: str | None = None
    invalid: str | None = None
    cut: Cut | None = None
    # In a bfloat16 job that confirms its predictions: whether this one's scores are float32's.
    confirmed: bool | None = None
    # Of a free-text answer, with the reference that is nearest.
    f1: float | None = None

    @property
    def earned(self) -> float:
        return 0.0 if self.prediction is None else self.prompt.credits[self.prediction]

    def saved(self) -> Fields:
        """What a line in a run's file of scores holds."""
        line = self.prompt.saved() | _present(self, SAVED_OF_SCORED)
        if self.output is not None:
            line["invalid"] = self.invalid
        if self.cut and self.prompt.values:
            line["values"] = self.prompt.values
        return line | {"prediction": self.prediction, "cut": self.cut and self.cut._asdict()}

    @classmethod
    def from_saved(cls, line: Fields) -> "Scored":
        outcome = {name: line[name] for name in SAVED_OF_SCORED if name in line}
        cut = Cut(**line["cut"]) if line.get("cut") else None
        return cls(Prompt.from_saved(line), line["prediction"], cut=cut, **outcome)


SAVED_OF_PROMPT = """input options row gold credit subtask canary shortened match subject category
shots max_input_tokens no_end_token""".split()
SAVED_OF_SCORED = ("log_likelihoods", "option_tokens", "output", "invalid", "confirmed", "f1")


@dataclass(kw_only=True)
class Confirmation:
    """What a bfloat16 job scored in float32, and why. docs/protocol.md has the rule."""

    method: str
    prompts: int
    # Those whose scores are float32's, with the sample.
    confirmed: int
    # Those that were scored both ways, to measure the error.
    sample: int = 0
    # Of a lead, for each root of a token. None where nothing was measured.
    error: float | None = None
    threshold: float | None = None
    # That of the group of prompts that erred most.
    highest_threshold: float | None = None
    # How the devices came by the float32 weights.
    weights: str
    kernel_fault: str | None = None

    def summary(self) -> str:
        said = f"Confirmed {self.confirmed:,} of {self.prompts:,} in float32"
        if self.error is not None:
            said += f" (error {self.error:.2g}, threshold {self.threshold:.2g})"
        return f"{said}. {self.kernel_fault or ''}".rstrip()


def first_best(scores: Sequence[float]) -> int:
    return max(range(len(scores)), key=scores.__getitem__)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def _present(record: Prompt | Scored, names: Sequence[str]) -> Fields:
    return {name: getattr(record, name) for name in names if getattr(record, name) is not None}
