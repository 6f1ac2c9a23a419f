"""A file of ready prompts with `gold`, as a task.

Lines may name a `dataset`, a `task` and a `row`, as those of `zsg prompts` do. Each `task` is then
a template of its `dataset`, and lines with the same `row` are one example.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zsg_jax.errors import ZsgError, located
from zsg_jax.records import Fields, Row
from zsg_jax.settings import IN_MEMORY, TaskSettings
from zsg_jax.tasks.dataset import ONLY_TEMPLATE, Dataset, ReadyPrompts, clean_name
from zsg_jax.text.columns import Wanted, is_missing
from zsg_jax.text.prompt_files import read_prompt_file, read_prompts
from zsg_jax.text.spool import Spool, Spooled
from zsg_jax.text.structured import object_records
from zsg_jax.text.tables import TableRow


@dataclass(eq=False)
class PromptFileTask(Dataset):
    name: str
    template_names: Sequence[str]
    path: Path
    # All of the file's rows, each with its `dataset` field, and the value that is this task's.
    lines: Spooled[tuple[str, Row]]
    group: str

    def __post_init__(self) -> None:
        self.splits = dict.fromkeys(("validation", "test"))

    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        return self.path

    def templates(self, settings: TaskSettings, *, download: bool = True) -> Sequence[ReadyPrompts]:
        return [ReadyPrompts(name) for name in self.template_names]

    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]:
        return (row for group, row in self.lines if group == self.group)


def read_prompt_tasks(path: Path) -> list[PromptFileTask]:
    return _tasks_of(read_prompt_file(path, ("gold",)), path, path.stem)


def tasks_in_memory(prompts: object) -> list[PromptFileTask]:
    """From a data frame, or from dictionaries like the file's lines."""
    records = object_records(prompts, Wanted(("input", "options", "gold")))
    # A data frame has a missing value where a file would have no key.
    filled = (
        (place, {k: v for k, v in row.items() if not is_missing(v)}) for place, row in records
    )
    return _tasks_of(read_prompts(filled, ("gold",)), Path(IN_MEMORY), "prompts")


def _tasks_of(lines: Iterable[TableRow], path: Path, stem: str) -> list[PromptFileTask]:
    numbers: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))

    def rows() -> Iterator[tuple[str, Row]]:
        for place, fields, record in lines:
            group = str(record.get("dataset", ""))
            task = str(record.get("task", ONLY_TEMPLATE))
            taken = numbers[group][task]
            number = record["row"] if type(record.get("row")) is int else len(taken)
            with located(place):
                if number in taken or not 0 <= number < 2**63:
                    raise ZsgError(
                        f"`row` is {number}, which is negative or stands twice in {task!r}"
                    )
                fields |= _grading(fields["gold"], record.get("credit"), fields["options"])
            taken.add(number)
            fields |= {key: str(record[key]) for key in ("subtask", "canary") if record.get(key)}
            yield group, Row(number, place, fields, fields.get("subtask"), task)

    if not (spooled := Spool[tuple[str, Row]]().add(rows())):
        raise ZsgError(f"{path} holds no prompt.")
    tasks = []
    for group, templates in numbers.items():
        name = f"{stem}_{group}" if len(numbers) > 1 else stem
        tasks.append(PromptFileTask(clean_name(name), list(templates), path, spooled, group))
    return tasks


def _grading(gold: object, credit: Any, options: tuple[str, ...]) -> Fields:
    if isinstance(gold, str) and gold in options:
        gold = options.index(gold)
    if (
        not isinstance(gold, int | float)
        or isinstance(gold, bool)
        or gold not in range(len(options))
    ):
        raise ZsgError(
            f"`gold` is {gold!r:.60}; it must be an option's text, or its number from 0 to "
            f"{len(options) - 1} without quotes"
        )
    if credit is None:
        return {"gold": int(gold)}
    is_share = isinstance(credit, list) and all(
        isinstance(c, int | float) and 0 <= c <= 1 for c in credit
    )
    if not is_share or len(credit) != len(options):
        raise ZsgError("`credit` must have a number from 0 to 1 for each option")
    return {"gold": int(gold), "credit": tuple(map(float, credit))}
