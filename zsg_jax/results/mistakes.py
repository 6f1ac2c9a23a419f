"""Why a data set's figure is what it is: each template's habits, and the rows that go wrong.

The scores are read once for their numbers, and then only the few lines that are shown.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from zsg_jax.records import Scored, fingerprint
from zsg_jax.results.likeness import other_examples
from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import TemplateResult
from zsg_jax.results.summary import ONE_OPTION, Tally

HARD_ROWS_SHOWN = 10
MISTAKES_SHOWN = 3
LARGEST_CONFUSION_MATRIX = 15
LONGEST_ANSWER = 60


class Mistake(NamedTuple):
    # In its template's file of scores.
    position: int
    margin: float


class Template:
    """One template of one run."""

    def __init__(self, run: Run, dataset: str, name: str):
        self.run, self.dataset, self.name = run, dataset, name
        self.result: TemplateResult = run.result.datasets[dataset].templates[name]
        self.tally, self.canaries = Tally(), set[str]()
        # By row.
        self.mistakes: dict[int, Mistake] = {}
        # Those that are shown with it, as most templates do not make them.
        self.own_mistakes: list[Scored] = []
        # How often it wrote each free-text answer.
        self._outputs: Counter[str] = Counter()
        for position, scored in enumerate(run.scores(dataset, name)):
            self.tally.add(scored)
            if scored.prompt.references:
                self._outputs[(scored.output or "")[:LONGEST_ANSWER]] += 1
            if scored.prompt.canary:
                self.canaries.add(scored.prompt.canary)
            if scored.earned < max(scored.prompt.credits):
                self.mistakes[scored.prompt.row] = Mistake(position, margin(scored))

    @property
    def classes(self) -> Sequence[str]:
        """The confusion matrix's, or none where it would be too large."""
        seen = (at for pair in self.tally.confusion for at in pair if at is not None)
        classes = self.tally.fixed_options or [
            f"option {number + 1}" for number in range(1 + max(seen, default=-1))
        ]
        return classes if len(classes) <= LARGEST_CONFUSION_MATRIX else []

    @property
    def constant(self) -> str | None:
        """What it always or nearly always picks, unless that is as often right."""
        options = self.tally.fixed_options
        answers = Counter({f"“{text}”": count for text, count in self._outputs.items()})
        for (_, at), count in self.tally.confusion.items():
            if at is not None:
                answers[f"“{options[at][:LONGEST_ANSWER]}”" if options else f"option {at + 1}"] += (
                    count
                )
        answer, count = max(answers.items(), key=lambda each: each[1], default=("", 0))
        if not count or not count / self.result.n >= ONE_OPTION > (self.result.majority or 0):
            return None
        share = 100 * count // self.result.n
        return f"always {answer}" if share == 100 else f"{answer} for {share}% of rows"

    def lines(self, rows: Sequence[int]) -> dict[int, Scored]:
        """Its mistakes among those rows."""
        positions = {self.mistakes[row].position for row in rows if row in self.mistakes}
        found = self.run.scores_at(self.dataset, self.name, positions) if positions else []
        return {scored.prompt.row: scored for scored in found}


class Verdict(NamedTuple):
    """Of one run on one row."""

    run: Run
    wrong: int
    templates: int
    # The wrong answers, the commonest first, each with its number of templates.
    answers: list[tuple[str, int]]


class HardRow(NamedTuple):
    # Under the best template that gets it wrong. A constant one's mistake would say nothing.
    example: Scored
    template: Template
    verdicts: list[Verdict]


@dataclass
class HardRows:
    """Of runs on the same examples: the rows that over half of some run's templates get wrong."""

    runs: list[Run]
    examples: int = 0
    count: int = 0
    # Those that every template of every run gets wrong.
    always_wrong: int = 0
    shown: list[HardRow] = field(default_factory=list)


class Findings(NamedTuple):
    # By each run's label, the best first.
    templates: dict[str, list[Template]]
    hard_rows: list[HardRows]


def findings(runs: Sequence[Run], dataset: str) -> Findings:
    runs = [run for run in runs if dataset in run.result.datasets]
    templates = {run.label: _best_first(run, dataset) for run in runs}
    groups = [_hard_rows(group, templates) for group in _by_examples(runs, dataset)]
    return Findings(templates, groups)


def margin(scored: Scored) -> float:
    """By how much the chosen option beat the right one. Generation has no such figure."""
    scores = scored.log_likelihoods
    return max(scores) - scores[scored.prompt.gold] if scores else 0.0


def answer_of(scored: Scored) -> str:
    if scored.output is not None or scored.prediction is None:
        return scored.output or ""
    return scored.prompt.options[scored.prediction]


def _best_first(run: Run, dataset: str) -> list[Template]:
    templates = (Template(run, dataset, name) for name in run.result.datasets[dataset].templates)
    return sorted(templates, key=lambda each: (not each.result.n, -(each.result.accuracy or 0)))


def _by_examples(runs: Sequence[Run], dataset: str) -> list[list[Run]]:
    """A row's number means the same only within such a group."""

    def can_join(run: Run, group: Sequence[Run]) -> bool:
        own, other = (each.result.datasets[dataset] for each in (run, group[0]))
        shared = [name for name in own.templates if name in other.templates]
        is_same_data = own.data_fingerprint == other.data_fingerprint
        return bool(shared or is_same_data) and not other_examples(dataset, shared, run, group[0])

    groups: list[list[Run]] = []
    for run in runs:
        if group := next((group for group in groups if can_join(run, group)), None):
            group.append(run)
        else:
            groups.append([run])
    return groups


def _hard_rows(runs: list[Run], templates: dict[str, list[Template]]) -> HardRows:
    every = [template for run in runs for template in templates[run.label]]
    hard = {
        row for run in runs for row, share in _shares_wrong(templates[run.label]) if share > 0.5
    }
    shares = dict(_shares_wrong(every))
    margins: dict[int, float] = defaultdict(float)
    for template in every:
        for row, mistake in template.mistakes.items():
            margins[row] += mistake.margin
    # Generated answers have no margins. A hash then spreads the choice over the subtasks.
    rows = heapq.nlargest(
        HARD_ROWS_SHOWN, hard, lambda row: (shares[row], margins[row], fingerprint(row))
    )
    lines = {}
    for template in every:
        own = [row for row in template.mistakes if row not in hard]
        own.sort(key=lambda row: -template.mistakes[row].margin)
        lines[template] = template.lines([*rows, *own[:MISTAKES_SHOWN]])
        template.own_mistakes = [lines[template][row] for row in own[:MISTAKES_SHOWN]]
    examples = len({row for template in every for row in template.tally.rows})
    always_wrong = sum(share == 1 for share in shares.values())
    shown = [_hard_row(row, runs, lines) for row in rows]
    return HardRows(runs, examples, len(hard), always_wrong, shown)


def _shares_wrong(templates: Sequence[Template]) -> Iterator[tuple[int, float]]:
    """Among the templates that do not skip the row."""
    asked = Counter(row for template in templates for row in template.tally.rows)
    wrong = Counter(row for template in templates for row in template.mistakes)
    return ((row, count / asked[row]) for row, count in wrong.items())


def _hard_row(row: int, runs: Sequence[Run], lines: dict[Template, dict[int, Scored]]) -> HardRow:
    wrong = {template: found[row] for template, found in lines.items() if row in found}
    verdicts = []
    for run in runs:
        answers = Counter(answer_of(wrong[template]) for template in wrong if template.run is run)
        asked = sum(row in template.tally.rows for template in lines if template.run is run)
        verdicts.append(Verdict(run, answers.total(), asked, answers.most_common()))
    best = max(wrong, key=lambda each: (not each.constant, each.result.accuracy))
    return HardRow(wrong[best], best, verdicts)
