"""From scored prompts to a template's accuracy, and from those to a data set's median."""

import array
import dataclasses
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from zsg_jax.errors import counted
from zsg_jax.records import NEAR_TIE, Prompt, Scored, first_best
from zsg_jax.results.schema import (
    Beside,
    DatasetResult,
    DataSummary,
    SubtaskResult,
    SuiteResult,
    TemplateResult,
)
from zsg_jax.results.statistics import FEW_ROWS, Outcomes, interval, medians, resampled_accuracies

# A template gives "nearly always one option" from this share on.
ONE_OPTION = 0.95
MANY_UNKNOWN_TOKENS = 0.01
COMMONEST = "the commonest answer"


@dataclass
class _Sums:
    """Over a subtask's prompts."""

    n: int = 0
    correct: float = 0
    squares: float = 0
    chance: float = 0
    per_token: float = 0
    per_character: float = 0
    f1: float = 0
    # How often each text is the first reference of a free-text prompt.
    answers: Counter[str] = field(default_factory=Counter)
    # What always picking the option at each position would earn.
    by_position: dict[int, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def spread(self) -> float:
        return max(0, self.squares / self.n - (self.correct / self.n) ** 2)


class Tally:
    """One template's outcomes, counted as they come. No prompt's text is kept."""

    def __init__(self, prompts: Iterable[Scored] = ()):
        self.rows, self.earned = array.array("q"), array.array("d")
        self.subtasks: list[str | None] = []
        # Of every option of every prompt, in order.
        self.log_likelihoods = array.array("d")
        self.confusion: Counter[tuple[int, int | None]] = Counter()
        self.invalid: Counter[str] = Counter()
        # The options, as long as every prompt has had the same ones.
        self.fixed_options: Sequence[str] | None = None
        self.cut = self._near_ties = self._ties = self._uneven = self._shortest_wins = 0
        self._sums: dict[str | None, _Sums] = defaultdict(_Sums)
        self._subjects: dict[str, _Sums] = defaultdict(_Sums)
        self._categories: dict[str, _Sums] = defaultdict(_Sums)
        self._shots_kept: Counter[int] = Counter()
        # Of each option, as long as the options are fixed.
        self._credits = array.array("d")
        for scored in prompts:
            self.add(scored)

    def add(self, scored: Scored) -> None:
        prompt, earned = scored.prompt, scored.earned
        self.rows.append(prompt.row)
        self.earned.append(earned)
        self.subtasks.append(prompt.subtask)
        self.cut += bool(scored.cut or prompt.shortened)
        if scored.invalid:
            self.invalid[scored.invalid] += 1
        if prompt.shots is not None:
            self._shots_kept[len(prompt.shots)] += 1
        for sums in self._sums_of(prompt):
            sums.n += 1
            sums.correct += earned
            sums.squares += earned**2
        sums = self._sums[prompt.subtask]
        if prompt.references:
            sums.f1 += scored.f1 or 0
            sums.answers[prompt.references[0]] += 1
        else:
            self._add_choice(scored, sums)

    def result(self, before: TemplateResult) -> TemplateResult:
        """Adds the figures to what was known before scoring. Subtasks count equally."""
        result = dataclasses.replace(before, cut=self.cut, invalid=dict(self.invalid))
        result.shots_kept = as_counts(self._shots_kept)
        if not self.rows:
            return result
        groups = list(self._sums.values())
        # A few rows would understate their own spread, so they take that of all rows.
        overall = float(np.var(self.earned))
        variance = sum((s.spread if s.n >= FEW_ROWS else overall) / s.n for s in groups)
        result.accuracy = self._mean(lambda sums: sums.correct)
        result.correct = _tidy(sum(sums.correct for sums in groups))
        result.standard_error = math.sqrt(variance) / len(groups)
        result.subtasks = _parts(self._subjects if list(self._sums) == [None] else self._sums)
        result.categories = _parts(self._categories)
        if self.confusion:
            self._add_figures_of_choices(result)
        else:
            result.f1 = self._mean(lambda sums: sums.f1)
            result.majority = self._share_of_commonest_answer()
        return result

    def calibrated_accuracy(self) -> float | None:
        """A template favours some options whatever the row. That shows in their mean scores, which
        are therefore taken off. No label goes into a prediction. One row has no such mean."""
        if not self.fixed_options or not self.log_likelihoods or len(self.rows) < 2:
            return None
        scores = np.reshape(self.log_likelihoods, (len(self.rows), -1))
        chosen = (scores - scores.mean(axis=0)).argmax(axis=1)
        earned = np.reshape(self._credits, scores.shape)[np.arange(len(chosen)), chosen]
        by_subtask = defaultdict(list)
        for subtask, credit in zip(self.subtasks, earned.tolist(), strict=True):
            by_subtask[subtask].append(credit)
        return statistics.fmean(map(statistics.fmean, by_subtask.values()))

    def _sums_of(self, prompt: Prompt) -> Iterator[_Sums]:
        yield self._sums[prompt.subtask]
        if prompt.subject:
            yield self._subjects[prompt.subject]
        if prompt.category:
            yield self._categories[prompt.category]

    def _mean(self, total: Callable[[_Sums], float]) -> float:
        return statistics.fmean(total(sums) / sums.n for sums in self._sums.values())

    def _share_of_commonest_answer(self) -> float:
        shares: dict[str, float] = defaultdict(float)
        for sums in self._sums.values():
            for answer, count in sums.answers.items():
                shares[answer] += count / sums.n
        return max(shares.values()) / len(self._sums)

    def _add_choice(self, scored: Scored, sums: _Sums) -> None:
        prompt, credits = scored.prompt, scored.prompt.credits
        is_alike = not self.confusion or prompt.options == self.fixed_options
        self.fixed_options = prompt.options if is_alike else None
        self.confusion[prompt.gold, scored.prediction] += 1
        if is_alike:
            self._credits.extend(credits)
        sums.chance += sum(credits) / len(credits)
        for position, credit in enumerate(credits):
            if credit:
                sums.by_position[position] += credit
        if scored.log_likelihoods and scored.option_tokens:
            scores, tokens = scored.log_likelihoods, scored.option_tokens
            characters = [max(1, len(option)) for option in prompt.options]
            sums.per_token += credits[_best_per_unit(scores, tokens)]
            sums.per_character += credits[_best_per_unit(scores, characters)]
            self._add_ranking(scores, tokens)

    def _add_figures_of_choices(self, result: TemplateResult) -> None:
        def always_picking(position: int) -> float:
            return self._mean(lambda sums: sums.by_position.get(position, 0))

        positions = {position for sums in self._sums.values() for position in sums.by_position}
        picked = Counter(p for _, p in self.confusion.elements() if p is not None)
        result.chance = self._mean(lambda sums: sums.chance)
        result.majority = max(map(always_picking, positions), default=0.0)
        result.macro_f1 = self._macro_f1() if self.fixed_options else None
        result.commonest_prediction_share = max(picked.values(), default=0) / len(self.rows)
        result.accuracy_calibrated = self.calibrated_accuracy()
        if self.log_likelihoods:
            result.near_ties, result.ties = self._near_ties, self._ties
            result.accuracy_per_token = self._mean(lambda sums: sums.per_token)
            result.accuracy_per_character = self._mean(lambda sums: sums.per_character)
        if self._uneven:
            result.shortest_option_wins = self._shortest_wins / self._uneven

    def _add_ranking(self, scores: Sequence[float], tokens: Sequence[int]) -> None:
        self.log_likelihoods.extend(scores)
        best, second, *_ = sorted([*scores, -math.inf], reverse=True)
        self._near_ties += best - second < NEAR_TIE
        self._ties += best == second
        if min(tokens) < max(tokens):
            self._uneven += 1
            self._shortest_wins += tokens[first_best(scores)] == min(tokens)

    def _macro_f1(self) -> float:
        """Over the classes that are right or predicted at least once."""
        appearances = Counter(each for pair in self.confusion.elements() for each in pair)
        scores = [2 * self.confusion[c, c] / n for c, n in appearances.items() if c is not None]
        return statistics.fmean(scores)


def as_counts(counter: Counter[int]) -> list[int]:
    """How often there is 0, 1 and so on."""
    return [counter[number] for number in range(1 + max(counter, default=-1))]


def aligned(tallies: Sequence[Tally]) -> Outcomes:
    rows = np.unique(np.concatenate([tally.rows for tally in tallies]))
    earned = np.full((len(tallies), len(rows)), np.nan)
    subtasks = np.zeros(len(rows), int)
    numbers: dict[str | None, int] = {}
    for template, tally in enumerate(tallies):
        at = np.searchsorted(rows, tally.rows)
        earned[template, at] = tally.earned
        subtasks[at] = [numbers.setdefault(name, len(numbers)) for name in tally.subtasks]
    return Outcomes(earned, subtasks)


def summarise_dataset(
    data: DataSummary,
    templates: dict[str, TemplateResult],
    tallies: Iterable[Tally],
    seen: bool | None,
) -> DatasetResult:
    """Templates count equally, whatever the number of rows that each covers."""
    result = DatasetResult(**vars(data), templates=templates, seen_in_training=seen)
    if accuracies := list(result.graded_templates.values()):
        lower, result.median, upper = np.percentile(accuracies, [25, 50, 75]).tolist()
        result.iqr, result.mean = upper - lower, statistics.fmean(accuracies)
        result.min, result.max = min(accuracies), max(accuracies)
        outcomes = aligned([tally for tally in tallies if tally.rows])
        result.low, result.high = interval(medians(resampled_accuracies(outcomes)))
        for figure in dataclasses.fields(Beside):
            values = [getattr(template, figure.name) for template in templates.values()]
            if known := [value for value in values if value is not None]:
                setattr(result, figure.name, statistics.median(known))
        result.subtasks = _median_parts(each.subtasks for each in templates.values())
        result.categories = _median_parts(each.categories for each in templates.values())
    result.cautions = dict(_cautions(result))
    return result


def summarise_suite(members: Sequence[str], datasets: Mapping[str, DatasetResult]) -> SuiteResult:
    found = [d.median for name, d in datasets.items() if name in members and d.median is not None]
    return SuiteResult(statistics.fmean(found) if found else None, len(found), len(members))


def _cautions(dataset: DatasetResult) -> Iterator[tuple[str, str]]:
    """What would make the median misleading: a key for programs, and words for people."""
    templates = dataset.templates.values()
    if dataset.seen_in_training:
        yield "seen_in_training", "seen in training"
    elif dataset.seen_in_training is None and dataset.official_rows:
        yield "training_unknown", "not known whether seen in training"
    baselines = ("chance", dataset.chance, "chance"), ("majority", dataset.majority, COMMONEST)
    for key, baseline, words in baselines:
        if baseline is not None and (dataset.low or 0) <= baseline:
            is_below = (dataset.high or 0) < baseline
            yield key, f"below {words}" if is_below else f"not distinguishable from {words}"
            break
    stuck = sum(
        (t.commonest_prediction_share or 0) >= ONE_OPTION > (t.majority or 0) for t in templates
    )
    if stuck:
        said = f"{stuck} of {len(templates)} templates nearly always pick one option"
        if dataset.accuracy_calibrated is not None:
            said += f" (calibrated accuracy: {100 * dataset.accuracy_calibrated:.1f})"
        yield "one_option", said
    rows, official = dataset.rows, dataset.official_rows
    if dataset.partial:
        yield "partial", f"partial: {rows:,} of {official:,} rows"
    elif official and rows > official:
        yield "oversized", f"{rows:,} rows, where the official split has {official:,}"
    if dataset.examples < rows:
        yield "limited", f"limited to {dataset.examples:,} of {rows:,}"
    if empty := [name for name, template in dataset.templates.items() if not template.n]:
        yield "empty_templates", f"left out of the median, with no rows: {', '.join(empty)}"
    if skipped := [t.skipped for t in templates if t.skipped and t.n]:
        by = counted(len(skipped), "template")
        yield "skipped", f"{counted(sum(skipped), 'row')} skipped by {by}"
    if near_ties := sum(t.near_ties or 0 for t in templates):
        yield "near_ties", counted(near_ties, "near tie")
    kept = sum((Counter(dict(enumerate(t.shots_kept))) for t in templates), Counter[int]())
    if fewer := kept.total() - kept[dataset.shots] if dataset.shots else 0:
        mean = statistics.fmean(kept.elements())
        said = f"{counted(fewer, 'prompt')} with fewer than {counted(dataset.shots, 'shot')}"
        yield "fewer_shots", f"{said} ({mean:.2f} kept on average)"
    if unwritable := sum(t.unwritable for t in templates):
        said = f"{counted(unwritable, 'prompt')} with an answer that the vocabulary cannot write"
        yield "unwritable", said
    if cut := sum(t.cut for t in templates):
        yield "cut", f"{counted(cut, 'prompt')} cut"
    if collapsed := sum(t.collapsed for t in templates):
        yield "collapsed", f"{counted(collapsed, 'prompt')} with options that have the same tokens"
    unknown = max(t.unknown_token_share for t in templates)
    if unknown >= MANY_UNKNOWN_TOKENS or (unknown and collapsed):
        yield "unknown_tokens", f"up to {unknown:.1%} unknown tokens"
    if invalid := sum((Counter(t.invalid) for t in templates), Counter()):
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in invalid.most_common())
        yield "invalid", f"invalid outputs: {kinds}"
    if dataset.note:
        yield "note", dataset.note


def _parts(groups: Mapping[Any, _Sums]) -> dict[str, SubtaskResult]:
    return {
        str(name): SubtaskResult(sums.correct / sums.n, _tidy(sums.correct), sums.n)
        for name, sums in groups.items()
    }


def _median_parts(by_template: Iterable[dict[str, SubtaskResult]]) -> dict[str, SubtaskResult]:
    found = defaultdict(list)
    for parts in by_template:
        for name, part in parts.items():
            found[name].append(part)
    return {
        name: SubtaskResult(
            statistics.median(part.accuracy for part in parts),
            _tidy(statistics.median(part.correct for part in parts)),
            max(part.n for part in parts),
        )
        for name, parts in found.items()
    }


def _best_per_unit(scores: Sequence[float], lengths: Sequence[int]) -> int:
    return first_best([score / length for score, length in zip(scores, lengths, strict=True)])


def _tidy(number: float) -> int | float:
    return int(number) if float(number).is_integer() else number
