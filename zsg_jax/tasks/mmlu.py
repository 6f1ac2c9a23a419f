"""MMLU (Hendrycks et al. 2021), under its authors' prompt and under wordings of our own."""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from zsg_jax.errors import ZsgError, did_you_mean, located
from zsg_jax.records import Prompt, Row
from zsg_jax.settings import TaskSettings
from zsg_jax.storage import read_bytes
from zsg_jax.tasks.dataset import Dataset, NotOnHand
from zsg_jax.tasks.files import DataFile, HubCopy, data_folder
from zsg_jax.text.delimited import quoted_rows
from zsg_jax.text.prompts import check_input, check_texts
from zsg_jax.text.structured import arrow_records

# As the authors have them. lm-eval counts anatomy as STEM.
SUBJECTS = {
    "stem": """abstract_algebra astronomy college_biology college_chemistry college_computer_science
        college_mathematics college_physics computer_security conceptual_physics
        electrical_engineering elementary_mathematics high_school_biology high_school_chemistry
        high_school_computer_science high_school_mathematics high_school_physics
        high_school_statistics machine_learning""",
    "humanities": """formal_logic high_school_european_history high_school_us_history
        high_school_world_history international_law jurisprudence logical_fallacies moral_disputes
        moral_scenarios philosophy prehistory professional_law world_religions""",
    "social_sciences": """econometrics high_school_geography high_school_government_and_politics
        high_school_macroeconomics high_school_microeconomics high_school_psychology human_sexuality
        professional_psychology public_relations security_studies sociology us_foreign_policy""",
    "other": """anatomy business_ethics clinical_knowledge college_medicine global_facts human_aging
        management marketing medical_genetics miscellaneous nutrition professional_accounting
        professional_medicine virology""",
}
CATEGORY_OF = {subject: name for name, listed in SUBJECTS.items() for subject in listed.split()}
LETTERS = ("A", "B", "C", "D")
# The five solved questions of each subject. `--split dev` is the validation split, as everywhere.
SHOTS = "dev"
# Each split's name in the authors' archive, and its rows.
STEMS = {SHOTS: "dev", "validation": "val", "test": "test"}
ROWS = {SHOTS: 285, "validation": 1531, "test": 14042}
_HUB = partial(HubCopy, "cais/mmlu", "c30699e8356da336a370243923dbaf21066bb9fe")
HUB_COLUMNS = ("subject", "question", "choices", "answer")

# Where it stands, its subject, and its cells: the question, the choices and the right letter.
Record = tuple[str, str, list[Any]]


@dataclass
class Wording:
    """It stands for a template. Unlike Jinja's, it strips nothing, as the protocol demands."""

    name: str
    # With `{subject}`. The shots follow it.
    heading: str
    before_question: str
    # Before each choice, with `{letter}`. None lists no choices.
    before_choice: str | None
    closing: str
    # Whether the options are the letters, or else the choices' texts.
    is_lettered: bool
    original: bool = False

    def __post_init__(self) -> None:
        parts = self._parts("{question}", [f"{{choice {letter}}}" for letter in LETTERS])
        self.text = self.heading + "".join(own + value for own, value in parts)
        self.options_text = " ||| ".join(LETTERS) if self.is_lettered else "{choices}"

    def render(self, row: Row, seed: int) -> Prompt:
        subject, choices = row.fields["subject"], row.fields["choices"]
        text = heading = self.heading.format(subject=subject.replace("_", " "))
        values = []
        for own, value in self._parts(row.fields["question"], choices):
            text += own + value
            values.append((len(text) - len(value), len(text)))
        return Prompt(
            text,
            LETTERS if self.is_lettered else tuple(choice.strip() for choice in choices),
            row.number,
            row.fields["answer"],
            values=tuple(values),
            subject=subject,
            category=CATEGORY_OF[subject],
            heading=len(heading),
            no_end_token=self.is_lettered or None,
        )

    def _parts(self, question: str, choices: Sequence[str]) -> Iterator[tuple[str, str]]:
        """Words of its own, and the data that follow them."""
        yield self.before_question, question
        if self.before_choice:
            for letter, choice in zip(LETTERS, choices, strict=True):
                yield self.before_choice.format(letter=letter), choice
        yield self.closing, ""


WORDINGS = (
    Wording(
        "authors",
        # The two spaces are theirs.
        "The following are multiple choice questions (with answers) about  {subject}.\n\n",
        "",
        "\n{letter}. ",
        "\nAnswer:",
        is_lettered=True,
        original=True,
    ),
    Wording(
        "exam, by letter",
        "This is an exam in {subject}. Give the letter of the right choice.\n\n",
        "Question: ",
        "\n({letter}) ",
        "\nThe right letter is",
        is_lettered=True,
    ),
    Wording(
        "bare, by letter",
        "",
        "",
        "\n{letter}: ",
        "\nWhich is correct, A, B, C or D?",
        is_lettered=True,
    ),
    Wording(
        "expert, by letter",
        "An expert in {subject} answers each question with one letter.\n\n",
        "Q: ",
        "\n{letter}) ",
        "\nExpert:",
        is_lettered=True,
    ),
    Wording(
        "listed, by text",
        "Answer each question on {subject} by writing out one of its choices.\n\n",
        "Question: ",
        "\n- ",
        "\nThe best choice is:",
        is_lettered=False,
    ),
    Wording(
        "unlisted, by text",
        "Topic: {subject}\n\n",
        "Question: ",
        None,
        "\nAnswer:",
        is_lettered=False,
    ),
)


class Mmlu(Dataset):
    """All of it, or one category. A question has the same number in both."""

    usual_split, published_shots, max_input_tokens = "test", 5, 2048
    template_names = (WORDINGS[0].name,)
    has_no_end_token = True

    def __init__(self, category: str | None, validation_rows: int, test_rows: int):
        self.name, self.category = f"mmlu_{category}" if category else "mmlu", category
        self.splits = {"validation": validation_rows, "test": test_rows}

    def templates(self, settings: TaskSettings, *, download: bool = True) -> Sequence[Wording]:
        return WORDINGS

    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        return _find(settings.split, settings.data_dir, download)

    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]:
        for row in _rows(source):
            if self.category in (None, CATEGORY_OF[row.fields["subject"]]):
                yield row

    def published_shot_rows(self, settings: TaskSettings) -> tuple[Path, Iterator[Row]]:
        source = _find(SHOTS, settings.data_dir, download=True)
        return source, self.rows(source, settings)

    def names_in_data_folder(self, settings: TaskSettings) -> list[str]:
        names = []
        has_own_shots = settings.shots and not settings.shots_split
        for split in (settings.split, SHOTS) if has_own_shots else (settings.split,):
            name = str(_file(split).name_in(settings.data_dir))
            if name.endswith(".parquet"):
                names.append(name)
            else:
                tables = _tables(data_folder(settings.data_dir) / name)
                names += [f"{name}/{table.name}" for table in tables.values()]
        return names


def _file(split: str) -> DataFile:
    """A folder of the authors' archive, which unpacks as `data`, or the hub's one file."""
    stem = STEMS[split]
    unpacked = (f"mmlu/data/{stem}",)
    return DataFile(f"mmlu/{stem}", None, other_paths=unpacked, hub=_HUB(f"all/{split}"))


def _find(split: str, data_dir: str | None, download: bool) -> Path:
    def check(file: Path) -> None:
        if (rows := sum(1 for _ in _rows(file))) != ROWS[split]:
            raise ZsgError(f"it has {rows:,} rows, not {ROWS[split]:,}")

    try:
        return _file(split).find(data_dir, download=download, check=check)
    except NotOnHand as absence:
        folder = data_folder(data_dir) / _file(split).path
        advice = f"{absence}, or put the authors' CSV files into {folder}"
        raise NotOnHand(advice, downloadable=True) from absence


def _rows(source: Path) -> Iterator[Row]:
    """By subject, so that either layout gives the same numbers."""
    by_subject = defaultdict(list)
    for place, subject, cells in _csv_records(source) if source.is_dir() else _hub_records(source):
        with located(place):
            if len(cells) != 2 + len(LETTERS) or cells[-1] not in LETTERS:
                raise ZsgError(
                    "expected a question, four choices and a letter from A to D, separated by "
                    f"commas and with no header, but found {cells!r:.200}"
                )
            question, choices = check_texts(cells[0], cells[1:-1])
        fields = {"question": question, "choices": choices, "answer": LETTERS.index(cells[-1])}
        by_subject[subject].append((place, fields | {"subject": subject}))
    ordered = (each for subject in sorted(by_subject) for each in by_subject[subject])
    for number, (place, fields) in enumerate(ordered):
        yield Row(number, place, fields, subject=str(fields["subject"]))


def _tables(folder: Path) -> dict[str, Path]:
    """By subject. A hidden file is one that macOS or an editor left."""
    tables = {}
    for file in sorted(folder.iterdir()):
        if file.suffix == ".csv" and not file.name.startswith("."):
            subject = file.name.removesuffix(f"_{folder.name}.csv")
            _check_subject(subject, str(file))
            tables[subject] = file
    return tables


def _csv_records(folder: Path) -> Iterator[Record]:
    for subject, file in _tables(folder).items():
        # Not read as other tables are, since carriage returns within a cell must stay.
        try:
            text = read_bytes(file).decode("utf-8-sig")
        except UnicodeDecodeError:
            raise ZsgError(f"{file} is not UTF-8 text, as the authors' files are.") from None
        if not text.strip():
            raise ZsgError(f"{file} is empty.")
        for place, cells in quoted_rows(file, io.StringIO(text, newline="")):
            if any(map(str.strip, cells)):
                yield place, subject, cells


def _hub_records(file: Path) -> Iterator[Record]:
    for place, record in arrow_records(file, ".parquet"):
        if lacking := [name for name in HUB_COLUMNS if name not in record]:
            raise ZsgError(f"{file} has no column {lacking[0]!r}, as the hub's file has.")
        subject, question, choices, answer = (record[name] for name in HUB_COLUMNS)
        with located(place):
            check_input(subject, "the subject")
            if not isinstance(choices, list) or answer not in range(len(LETTERS)):
                raise ZsgError("`choices` must be a list, and `answer` a number from 0 to 3")
        _check_subject(subject, place)
        yield place, subject, [question, *choices, LETTERS[int(answer)]]


def _check_subject(subject: str, place: str) -> None:
    if subject not in CATEGORY_OF:
        hint = did_you_mean(subject, CATEGORY_OF)
        raise ZsgError(f"{place}: MMLU has no subject {subject!r}.{hint}")


WHOLE = Mmlu(None, ROWS["validation"], ROWS["test"])
CATEGORIES = (
    Mmlu("stem", 321, 3018),
    Mmlu("humanities", 518, 4705),
    Mmlu("social_sciences", 337, 3077),
    Mmlu("other", 355, 3242),
)
