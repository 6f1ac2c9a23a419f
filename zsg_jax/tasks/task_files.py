"""Tasks that users name by a file: YAML, ready prompts with `gold`, or a BIG-bench `task.json`."""

import dataclasses
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from zsg_jax.errors import ZsgError, first_repeated, located, refuse_unknown
from zsg_jax.grading import MATCHES, SQUAD
from zsg_jax.records import Fields, Row
from zsg_jax.settings import TaskSettings, values
from zsg_jax.storage import absolute, as_path, is_remote
from zsg_jax.tasks import tfds_data
from zsg_jax.tasks.bigbench import BigBenchTask
from zsg_jax.tasks.dataset import Dataset, clean_name
from zsg_jax.tasks.own_answers import answers_of
from zsg_jax.tasks.own_options import RowOptions
from zsg_jax.tasks.own_templates import (
    ROW_TEXTS,
    Label,
    OwnTemplate,
    as_templates_see_it,
    refuse_unusable,
)
from zsg_jax.tasks.prompt_tasks import read_prompt_tasks
from zsg_jax.text.columns import column_key
from zsg_jax.text.documents import read_yaml
from zsg_jax.text.labels import Classes
from zsg_jax.text.nested import columns_for, unpacked, value_at
from zsg_jax.text.questions import QUESTIONS_FILE
from zsg_jax.text.tables import TableRow, match_columns, read_table
from zsg_jax.text.template_files import OPTION_TEXTS, UsualOptions, parse_templates, read_templates
from zsg_jax.text.templates import Template

KEYS = """name note data tfds header rows shots_from label classes options keys answers no_answer
match templates""".split()
# Keys that cannot stand together, and keys that mean nothing without another.
EXCLUSIVE = (("classes", "options", "answers"), ("label", "answers"), ("tfds", "rows"))
NEEDS = {"keys": "options", "no_answer": "answers", "match": "answers"}


def read_task_file(path: Path) -> Sequence[Dataset]:
    if path.is_dir() or path.suffix.lower() == ".json":
        file = path / "task.json" if path.is_dir() else path
        name = as_path(absolute(file)).parent.name if file.stem == "task" else file.stem
        return [BigBenchTask(name, path=file)]
    if path.suffix.lower() in (".yaml", ".yml"):
        return [YamlTask(path)]
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        return read_prompt_tasks(path)
    raise ZsgError(
        f"{path} is not a task. A table needs a short YAML file that names it, its label and its "
        "templates: see docs/own-tasks.md."
    )


def _check_keys(spec: dict[str, Any], path: Path) -> None:
    refuse_unknown(spec, KEYS, f"{path}: unknown key")
    if ("data" in spec) == ("tfds" in spec):
        raise ZsgError(f"{path} must have either `data`, the path of a table, or `tfds`, a name.")
    for keys in EXCLUSIVE:
        if len(given := [key for key in keys if key in spec]) > 1:
            raise ZsgError(f"{path} has both `{given[0]}` and `{given[1]}`. Keep one of them.")
    for key, needed in NEEDS.items():
        if key in spec and needed not in spec:
            raise ZsgError(f"{path} has `{key}`, which means nothing without `{needed}`.")
    if spec.get("match", SQUAD) not in MATCHES:
        raise ZsgError(f"{path}: `match` must be {' or '.join(MATCHES)}.")


class YamlTask(Dataset):
    def __init__(self, path: Path):
        self.path, spec = path, read_yaml(path)
        if not isinstance(spec, dict):
            raise ZsgError(f"{path} must hold the keys {', '.join(KEYS)}.")
        self.spec: dict[str, Any] = spec
        _check_keys(spec, path)
        self.name = clean_name(self._text("name", path.stem))
        self.note = self._text("note", "") or None
        self.label = self._text("label", "label")
        self.tfds_name = self._text("tfds", "")
        self.files = self._files()
        self.splits = dict.fromkeys(self.files or ("train", "validation", "test"))
        self.shots_from = self._shots_from()
        evaluated = [split for split in self.splits if split != self.shots_from] or [*self.splits]
        self.usual_split = next(s for s in ("validation", "test", *evaluated) if s in evaluated)
        self.words = self._words_of_labels()
        with located(str(path)):
            self.classes = Classes(list(self.words)) if self.words else None
        self.options = RowOptions(self._paths("options"), self.label) if "options" in spec else None
        self.keys = self._text("keys", "")
        self.answers, self.no_answer = self._listed("answers"), self._text("no_answer", "").strip()
        self.match = self._text("match", SQUAD) if self.answers else None
        self.is_free_text = bool(self.answers)
        self.header, self.rows_at = self._header(), self._text("rows", "")
        self.template_names = [t.name for t in self._templates() if t.original]

    def settled(self, settings: TaskSettings) -> TaskSettings:
        shots_split = settings.shots_split or self.shots_from
        return super().settled(dataclasses.replace(settings, shots_split=shots_split))

    def source(self, settings: TaskSettings, *, download: bool = True) -> Path:
        if not self.tfds_name:
            return self.files[settings.split]
        folder = settings.tfds_data_dir or tfds_data.default_folder()
        if not (prepared := tfds_data.find_prepared(folder, self.tfds_name)):
            raise ZsgError(
                f"{self.path}: {self.tfds_name} is not in {folder}. Give its folder as "
                f"--tfds_data_dir, or prepare it with `tfds build {self.tfds_name}`."
            )
        return prepared

    def templates(self, settings: TaskSettings, *, download: bool = True) -> Sequence[OwnTemplate]:
        per_row = self.options is not None
        templates = [
            OwnTemplate(each, self.label, self.words, per_row, self.match)
            for each in self._templates()
        ]
        with located(str(self.path)):
            refuse_unusable(templates)
        return templates

    def rows(self, source: Path, settings: TaskSettings) -> Iterator[Row]:
        keys = self.keys
        if self.options and not keys:
            keys = self.options.only_keys(self._table(source, settings))
        for number, row in enumerate(self._table(source, settings)):
            # Of every column, so that it does not depend on which of them the templates read.
            content, label, own = sorted(row.record.items()), None, {}
            if self.options:
                question = self.options.question(row)
                label, own = question.right_option(keys), {ROW_TEXTS: question.texts}
                content.append((ROW_TEXTS, (question.texts, label)))
            elif self.answers:
                with located(row.place):
                    own = {ROW_TEXTS: answers_of(row.fields, self.answers, self.no_answer)}
                content.append((ROW_TEXTS, (own[ROW_TEXTS], self.match)))
            elif self.classes:
                with located(row.place):
                    label = self.classes.number_of(value_at(row.fields, self.label))
            identity = hashlib.sha256(ascii(content).encode()).hexdigest()[:16]
            seen = as_templates_see_it(self._opened(row.fields), self._label_column, label)
            yield Row(number, row.place, seen | own, label=label, identity=identity)

    @property
    def _label_column(self) -> str:
        """Without a word about labels in the task file, a column `label` is one like any other."""
        return self.label if self.classes or self.options or "label" in self.spec else ""

    @property
    def _named_paths(self) -> list[str]:
        """The columns and fields that the task file's own keys name."""
        label = [self._label_column] if self._label_column else []
        return [*label, *self._listed("options"), *self.answers]

    def _opened(self, fields: Fields) -> Fields:
        """A cell that a path leads into is an object for the templates too."""
        holders = {path.partition(".")[0] for path in self._named_paths if path not in fields}
        return fields | {name: unpacked(fields[name]) for name in holders & fields.keys()}

    def _table(self, source: Path, settings: TaskSettings) -> Iterator[TableRow]:
        templates = self.templates(settings)
        needed = {name for t in templates if t.original for name in t.columns}
        needed |= {path for path in self._named_paths if "." not in path}
        optional = {name for t in templates for name in t.possible_columns}
        optional |= {name for path in self._named_paths for name in columns_for(path)}
        optional -= needed
        if self.tfds_name:
            return self._tfds_rows(source, settings.split, needed, optional)
        return read_table(
            source, sorted(needed), sorted(optional), header=self.header, rows_at=self.rows_at
        )

    def _tfds_rows(
        self, source: Path, split: str, needed: set[str], optional: set[str]
    ) -> Iterator[TableRow]:
        names = tfds_data.class_names(source, self.label)
        by_name = not all(label.isdigit() for label in self.words)
        for place, record in tfds_data.read_prepared(source, split):
            keys = match_columns(list(record), needed, optional, place)
            fields = {name: record[key] for name, key in keys.items()}
            if names and by_name and fields[self.label] >= 0:
                number = fields[self.label]
                fields[self.label] = Label(names[number], number)
            yield TableRow(place, fields, record)

    @property
    def template_file(self) -> Path | None:
        """The user's own, where the templates stand in a file apart."""
        entries = self.spec.get("templates")
        is_file = isinstance(entries, str) and entries not in ("", "questions")
        return self._beside(str(entries)) if is_file else None

    def _templates(self) -> list[Template]:
        entries = self.spec.get("templates")
        options: UsualOptions = OPTION_TEXTS if self.options else list(self.words.values())
        if self.answers:
            options = None
        if entries and isinstance(entries, str):
            return read_templates(self.template_file or QUESTIONS_FILE, options)
        return parse_templates(entries, options, self.path)

    def _files(self) -> dict[str, Path]:
        if isinstance(by_split := self.spec.get("data"), dict):
            return {
                values.split(split): self._beside(str(name)) for split, name in by_split.items()
            }
        name = self._text("data", "")
        return dict.fromkeys(("validation", "test"), self._beside(name)) if name else {}

    def _words_of_labels(self) -> dict[str, str]:
        if (classes := self.spec.get("classes")) is None:
            return {}
        pairs = (
            list(classes.items()) if isinstance(classes, dict) else [(c, c) for c in classes or ()]
        )
        if (
            isinstance(classes, str)
            or not pairs
            or not all(isinstance(word, str) for _, word in pairs)
        ):
            raise ZsgError(
                f"{self.path}: `classes` must list the label column's values, as in [bad, good]."
            )
        if len(dict(pairs)) < len(pairs):
            raise ZsgError(f"{self.path}: a class stands twice in {classes}.")
        return dict(pairs)

    def _paths(self, key: str) -> str | list[str]:
        """The name of a column or a field, or a list of such names."""
        value = self.spec.get(key, "")
        names = value if isinstance(value, list) else [value]
        if key in self.spec and not (names and all(isinstance(n, str) and n for n in names)):
            raise ZsgError(f"{self.path}: `{key}` must name a column, or list several.")
        if twice := first_repeated(map(column_key, names)):
            raise ZsgError(f"{self.path}: {twice!r} stands twice in `{key}`.")
        return value

    def _listed(self, key: str) -> list[str]:
        paths = self._paths(key) or []
        return [paths] if isinstance(paths, str) else paths

    def _shots_from(self) -> str | None:
        if "shots_from" not in self.spec:
            return None
        if (split := values.split(self._text("shots_from", ""))) not in self.splits:
            raise ZsgError(
                f"{self.path}: `shots_from` is {split!r}, but the splits are "
                f"{', '.join(self.splits)}. Name a table for each, as in "
                "`data: {train: a.csv, test: b.csv}`."
            )
        return split

    def _header(self) -> bool | list[str]:
        if isinstance(self.spec.get("header"), list):
            return list(self._paths("header"))
        if (header := self._text("header", "yes").lower()) not in ("yes", "true", "no", "false"):
            raise ZsgError(f"{self.path}: `header` must be yes, no, or a list of names.")
        return header in ("yes", "true")

    def _text(self, key: str, default: str) -> str:
        if not isinstance(value := self.spec.get(key, default), str):
            raise ZsgError(f"{self.path}: `{key}` must be a text.")
        return value

    def _beside(self, name: str) -> Path:
        return as_path(name) if is_remote(name) or name.startswith("~") else self.path.parent / name
