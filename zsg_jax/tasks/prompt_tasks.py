"""A file of ready prompts, with `options` and `gold` or with `references`, as a task.

Lines may name a `dataset`, a `task` and a `row`, as those of `zsg prompts` do. Each `task` is then
a template of its `dataset`, and lines with the same `row` are one example.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zsg_jax.errors import ZsgError, located
from zsg_jax.grading import MATCHES, SQUAD
from zsg_jax.records import Fields, Row
from zsg_jax.settings import IN_MEMORY, TaskSettings
from zsg_jax.tasks.dataset import ONLY_TEMPLATE, Dataset, ReadyPrompts, clean_name
from zsg_jax.text.columns import Record, Wanted, is_missing
from zsg_jax.text.documents import read_json_lines
from zsg_jax.text.limits import MAX_OPTIONS
from zsg_jax.text.procedure import procedure_in
from zsg_jax.text.prompt_files import read_prompts
from zsg_jax.text.prompts import check_input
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
    lines = ((f"{path}, line {number}", record) for number, record in read_json_lines(path))
    return _tasks_of(_prompts(lines), path, path.stem)


def tasks_in_memory(prompts: object) -> list[PromptFileTask]:
    """From a data frame, or from dictionaries like the file's lines."""
    records = object_records(prompts, Wanted(("input",)))
    # A data frame has a missing value where a file would have no key.
    filled = (
        (place, {k: v for k, v in row.items() if not is_missing(v)}) for place, row in records
    )
    return _tasks_of(_prompts(filled), Path(IN_MEMORY), "prompts")


def _prompts(records: Iterable[Record]) -> Iterator[TableRow]:
    """Each with the fields of a `Prompt`."""
    for place, record in records:
        if "references" in record and "options" not in record:
            with located(place):
                fields = _free_text(record)
        else:
            ((_, fields, _),) = read_prompts([(place, record)], ("gold",))
            with located(place):
                fields |= _grading(fields["gold"], record.get("credit"), fields["options"])
        with located(place):
            fields |= procedure_in(record, fields["input"])
        yield TableRow(place, fields, record)


def _free_text(record: Fields) -> Fields:
    given, match = record["references"], record.get("match", SQUAD)
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)
    listed = list(given) if is_list else [given]
    if not 1 <= len(listed) <= MAX_OPTIONS:
        raise ZsgError(f"there must be 1 to {MAX_OPTIONS:,} `references`, not {len(listed):,}")
    if match not in MATCHES:
        raise ZsgError(f"`match` is {match!r:.60}, but must be {' or '.join(MATCHES)}")
    references = tuple(check_input(each, f"reference {n}") for n, each in enumerate(listed))
    return {"input": check_input(record.get("input")), "options": references, "match": match}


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
