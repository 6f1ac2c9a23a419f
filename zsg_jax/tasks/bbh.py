"""BIG-Bench Hard (Suzgun et al. 2022), with its three shots and without their reasoning."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from zsg_jax.errors import ZsgError, located
from zsg_jax.grading import STRICT
from zsg_jax.records import Prompt, Row
from zsg_jax.settings import TaskSettings
from zsg_jax.tasks.dataset import ONLY_TEMPLATE, Dataset
from zsg_jax.tasks.files import DataFile, data_folder
from zsg_jax.text.decoding import read_text
from zsg_jax.text.documents import read_json_object
from zsg_jax.text.prompts import check_input

REPOSITORY = (
    "https://raw.githubusercontent.com/suzgunmirac/BIG-Bench-Hard/"
    "9ee07bd481feebf959a6b59d61ea57bdcf30964d"
)
_TASKS = """boolean_expressions causal_judgement date_understanding disambiguation_qa dyck_languages
formal_fallacies geometric_shapes hyperbaton logical_deduction_five_objects
logical_deduction_seven_objects logical_deduction_three_objects movie_recommendation
multistep_arithmetic_two navigate object_counting penguins_in_a_table
reasoning_about_colored_objects ruin_names salient_translation_error_detection snarks
sports_understanding temporal_sequences tracking_shuffled_objects_five_objects
tracking_shuffled_objects_seven_objects tracking_shuffled_objects_three_objects web_of_lies
word_sorting"""
ROWS = dict.fromkeys(_TASKS.split(), 250) | {
    "causal_judgement": 187,
    "penguins_in_a_table": 146,
    "snarks": 178,
}
SHOTS = 3


class _PromptFile(NamedTuple):
    description: str
    # Each question, with the answer at which its reasoning ends.
    solved: list[tuple[str, str]]


class AnswerOnly:
    """The task's description, then each question behind "Q:", and its answer behind "A:"."""

    name, original = ONLY_TEMPLATE, True
    text, options_text = "{description}\n\nQ: {input}\nA:", ""

    def render(self, row: Row, seed: int) -> Prompt:
        heading, question = row.fields["description"] + "\n\n", row.fields["input"]
        opening = f"{heading}Q: "
        prompt = Prompt.free_text(f"{opening}{question}\nA:", [row.fields["target"]], row.number)
        return prompt._replace(
            match=STRICT,
            subtask=row.subtask,
            canary=row.fields["canary"],
            heading=len(heading),
            values=((len(opening), len(opening) + len(question)),),
        )


class Bbh(Dataset):
    """All of its tasks, which count equally, or one of them."""

    # Its longest prompts are over the usual limit, and its authors cut none.
    published_shots, max_input_tokens = SHOTS, 2048
    template_names = (ONLY_TEMPLATE,)
    is_free_text = True

    def __init__(self, task: str | None = None):
        self.name, self.tasks = (f"bbh_{task}", [task]) if task else ("bbh", list(ROWS))
        self.splits = dict.fromkeys(("validation", "test"), sum(ROWS[each] for each in self.tasks))

    def task_name(self, template: str) -> str:
        return self.name

    def templates(self, settings: TaskSettings, *, download: bool = True) -> Sequence[AnswerOnly]:
        return [AnswerOnly()]

    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        for task in self.tasks:
            examples, prompt = _files(task)
            check = partial(_check_examples, task)
            found = examples.find(settings.data_dir, download=download, check=check)
            prompt.find(settings.data_dir, download=download, check=_check_prompt_file)
        return found if len(self.tasks) == 1 else found.parent

    def names_in_data_folder(self, settings: TaskSettings) -> list[str]:
        return [str(file.name_in(settings.data_dir)) for t in self.tasks for file in _files(t)]

    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]:
        number = 0
        for task in self.tasks:
            examples, prompt = _paths(task, settings)
            description = _read_prompt_file(prompt).description
            for place, question, answer, canary in _examples(examples):
                fields = {"description": description, "input": question, "target": answer}
                yield Row(number, place, fields | {"canary": canary}, task)
                number += 1

    def published_shot_rows(self, settings: TaskSettings) -> tuple[Path, Iterator[Row]]:
        rows: list[Row] = []
        for task in self.tasks:
            _, path = _paths(task, settings)
            description, solved = _read_prompt_file(path)
            for question, answer in solved:
                fields = {"description": description, "input": question, "target": answer}
                rows.append(Row(len(rows), str(path), fields | {"canary": None}, task))
        return path.parent, iter(rows)


def _files(task: str) -> list[DataFile]:
    """The examples and the prompt. A clone of the repository may keep its own name."""
    return [
        DataFile(f"bbh/{name}", f"{REPOSITORY}/{name}", other_paths=(f"BIG-Bench-Hard/{name}",))
        for name in (f"bbh/{task}.json", f"cot-prompts/{task}.txt")
    ]


def _paths(task: str, settings: TaskSettings) -> list[Path]:
    folder = data_folder(settings.data_dir)
    return [folder / str(file.name_in(settings.data_dir)) for file in _files(task)]


def _examples(path: Path) -> Iterator[tuple[str, str, str, str | None]]:
    """Each one's place, question and answer, and the file's canary."""
    content = read_json_object(path)
    examples, canary = content.get("examples"), content.get("canary")
    if not examples or not isinstance(examples, list):
        raise ZsgError(f"{path} has no list of `examples`.")
    for number, example in enumerate(examples, 1):
        place = f"{path}, example {number}"
        with located(place):
            if not isinstance(example, dict):
                raise ZsgError("it must be an object with `input` and `target`")
            question, answer = (check_input(example.get(k), f"`{k}`") for k in ("input", "target"))
        yield place, question, answer, str(canary) if canary else None


def _read_prompt_file(path: Path) -> _PromptFile:
    _, rule, text = read_text(path).partition("-----\n")
    description, *shots = text.split("\n\nQ: ")
    solved = []
    for number, shot in enumerate(shots, 1):
        question, _, reasoning = shot.partition("\nA: ")
        if not (answer := re.search(r"So the answer is (.+)\.\s*\Z", reasoning)):
            raise ZsgError(f'{path}: shot {number} does not end in "So the answer is ...".')
        solved.append((question, answer[1]))
    if not rule or len(solved) != SHOTS:
        raise ZsgError(
            f'{path} must have a line "-----", the description, and {SHOTS} shots that begin "Q: ".'
        )
    return _PromptFile(description, solved)


def _check_examples(task: str, file: Path) -> None:
    if (rows := sum(1 for _ in _examples(file))) != ROWS[task]:
        raise ZsgError(f"it has {rows:,} examples, not {ROWS[task]}")


def _check_prompt_file(file: Path) -> None:
    _read_prompt_file(file)


WHOLE = Bbh()
TASKS = tuple(map(Bbh, ROWS))
