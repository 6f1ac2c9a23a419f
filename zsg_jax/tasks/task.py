"""A task gives prompts, and perhaps metrics of its own. It is what a run knows of any source."""

import abc
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from zsg_jax.records import Prompt, Scored, fingerprint
from zsg_jax.results.schema import DataSummary, Metrics
from zsg_jax.tasks.dataset import ONLY_TEMPLATE, SCORE_EVAL, Examples, PromptMaker
from zsg_jax.tasks.shots import Draw


class Task(abc.ABC):
    # As SeqIO names it.
    name: str
    dataset: str
    template = ONLY_TEMPLATE
    # The template's wording, and whether it counts by default.
    text = options_text = ""
    original = True
    # The rows that it reads.
    size: int
    # The method that it needs, whatever the run's is.
    method: str | None = None

    @abc.abstractmethod
    def prompts(self) -> Iterator[Prompt | None]:
        """None for each row that it skips."""

    def check_vocabulary(self, encode: Callable[[str], list[int]]) -> None:  # noqa: B027
        """A task that makes its own tokens refuses a model that would make others."""

    def metrics(
        self, scores: Sequence[float], generate: Callable[[], Iterable[Scored]]
    ) -> Metrics | None:
        """Its own, from the score of each option and from a second pass, if it wants one."""
        return None


class TemplateTask(Task):
    """One template of a built-in data set or of a task file, with one draw of shots."""

    def __init__(
        self, examples: Examples, template: PromptMaker, draw: Draw | None, is_limit_set: bool
    ):
        """A limit of length that the user has set wins over that of a data set or a prompt."""
        self._examples, self._template, self._draw = examples, template, draw
        self._is_limit_set = is_limit_set
        self.name = examples.dataset.task_name(template.name)
        self.dataset, self.template = examples.dataset.name, template.name
        if draw and draw.number > 1:
            self.name += f"_draw_{draw.number}"
            self.template += f", draw {draw.number}"
        if not examples.dataset.is_free_text:
            self.name += SCORE_EVAL
        self.text, self.options_text = template.text, template.options_text
        self.original, self.size = template.original, examples.sampled

    def prompts(self) -> Iterator[Prompt | None]:
        own = self._examples.dataset.max_input_tokens
        for prompt in self._examples.prompts(self._template, self._draw):
            if prompt and (limit := prompt.max_input_tokens or own):
                prompt = prompt._replace(max_input_tokens=None if self._is_limit_set else limit)
            yield prompt


class Selection(NamedTuple):
    tasks: list[Task]
    # The data sets that get a median.
    datasets: dict[str, DataSummary]
    # How to get each data set that is not on hand.
    missing: dict[str, str]
    # The members of each suite of which every set was asked for.
    suites: dict[str, list[str]]


def sample_fingerprint(rows: int, sampled: int, seed: int) -> str:
    return fingerprint(sampled, seed if sampled < rows else None)
