"""Prompt templates: how they render, as in promptsource, and how YAML files hold them."""

import collections
import functools
import random
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jinja2
import jinja2.meta
from jinja2.filters import do_truncate

from zsg_jax.errors import ZsgError, did_you_mean, first_repeated, refuse_unknown
from zsg_jax.records import Fields, Prompt, Row
from zsg_jax.text.documents import read_yaml
from zsg_jax.text.prompts import check_texts
from zsg_jax.text.questions import quoted_list
from zsg_jax.text.sandbox import Sandbox

# `|||` in a template's source becomes three non-characters, so that one in the data is only text.
SEPARATOR = "\ufdd0\ufdd1\ufdd0"
PRINTED_CHARACTERS = 2048
NULLS = ("", "null", "~")
TRUTHS = ("true", "True")


class Template:
    """`body` is `input ||| target`, and `options` is `one ||| another`. Without a target, the
    row's `label` is the number of the right option."""

    def __init__(self, name: str, body: str, options: str, *, original: bool = True):
        self.name, self.original = name, original
        self.text, self.options_text = body, options
        self._has_target = "|||" in body
        self._row_key = self._order_key = ""
        self._draws: random.Random | None = None
        self._shortening = self._shortened = False

    @property
    def fields(self) -> set[str]:
        """The names that the template reads from a row."""
        return (self._body[1] | self._options[1]) - {"answer_choices"}

    def render(self, row: Row, seed: int = 0) -> Prompt | None:
        """None for a row that the template leaves out by printing nothing."""
        if row.fields.get("label") == -1:
            raise ZsgError("the row has no label (-1), so it cannot be graded")
        self._row_key = f"{seed}/{row.number}"
        self._order_key = f"{seed}/{self.name}"
        self._draws = None
        text, options, target = self.texts(row.fields)
        if not text:
            return None
        check_texts(text, options)
        if target is None:
            gold = row.fields["label"]
            if gold >= len(options):
                raise ZsgError(
                    f"the label is class {gold + 1}, but there are {len(options)} options"
                )
        elif target in options:
            gold = options.index(target)
        else:
            raise ZsgError(f"the target {target[:80]!r} is not among the options {options!r:.200}")
        return Prompt(text, options, row.number, gold, shortened=self._shortened or None)

    def texts(self, fields: Fields) -> tuple[str, tuple[str, ...], str | None]:
        """The input, the options and the target."""
        self._shortening = self._shortened = False
        options = self._fixed_options or self._parts(self._options[0], fields)
        self._shortening = True
        text, *targets = self._parts(self._body[0], {**fields, "answer_choices": list(options)})
        if text and len(targets) != self._has_target:
            raise ZsgError(f"it must print one ||| between input and target, not {len(targets)}")
        return text, options, targets[0] if targets else None

    @functools.cached_property
    def _sandbox(self) -> Sandbox:
        filters = {"choice": self._choice, "random": self._choice, "listed": self._listed}
        return Sandbox({**filters, "most_frequent": _most_frequent}, self._printed)

    @functools.cached_property
    def _body(self) -> tuple[jinja2.Template, set[str]]:
        return self._compiled(self.text)

    @functools.cached_property
    def _options(self) -> tuple[jinja2.Template, set[str]]:
        return self._compiled(self.options_text)

    @functools.cached_property
    def _fixed_options(self) -> tuple[str, ...]:
        return () if "{" in self.options_text else self._parts(self._options[0], {})

    def _compiled(self, source: str) -> tuple[jinja2.Template, set[str]]:
        source = source.replace("|||", SEPARATOR)
        try:
            compiled = self._sandbox.compiled(source)
            return compiled, jinja2.meta.find_undeclared_variables(self._sandbox.parse(source))
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise ZsgError(f"the template {self.name!r} is not valid: {error}") from error

    def _parts(self, template: jinja2.Template, fields: Fields) -> tuple[str, ...]:
        try:
            text = self._sandbox.rendered(template, fields)
        except jinja2.UndefinedError as error:
            missing = sorted(self.fields - set(fields))
            hint = did_you_mean(missing[0], fields) if missing else ""
            raise ZsgError(f"{error}. The row has: {', '.join(sorted(fields))}.{hint}") from error
        except jinja2.exceptions.SecurityError as error:
            raise ZsgError(f"refused: {error}") from error
        except Exception as error:  # A template can divide by zero, or add a number to a text.
            raise ZsgError(f"{type(error).__name__}: {error}") from error
        return tuple(map(str.strip, text.split(SEPARATOR)))

    def _printed(self, value: object) -> str:
        if value is None:
            raise ValueError("it prints a value that is missing (null)")
        text = str(value)
        if self._shortening and len(text) > PRINTED_CHARACTERS:
            shorter = do_truncate(self._sandbox, text, PRINTED_CHARACTERS)
            self._shortened |= shorter != text
            return shorter
        return text

    def _choice(self, items: Sequence[Any]) -> Any:
        """Seeded by the row, so the same on every run and host, and in any sample."""
        self._draws = self._draws or random.Random(self._row_key)
        return items[int(self._draws.random() * len(items))]

    def _listed(self, items: Iterable[str]) -> str:
        """Shuffled once for the template, so that its prompts all begin alike."""
        return _shuffled_list(tuple(items), self._order_key)


@functools.lru_cache(maxsize=64)
def _shuffled_list(items: tuple[str, ...], key: str) -> str:
    draws = random.Random(key)
    return quoted_list(sorted(items, key=lambda _: draws.random()))


def _most_frequent(items: Iterable[Any]) -> list[Any]:
    counts = collections.Counter(items)
    return [item for item, count in counts.items() if count == max(counts.values())]


def read_templates(path: Path, classes: Sequence[str] = ()) -> list[Template]:
    document = read_yaml(path)
    if not isinstance(document, dict) or "templates" not in document:
        raise ZsgError(f"{path} has no `templates`.")
    return parse_templates(document["templates"], classes, path)


def parse_templates(entries: Any, classes: Sequence[str], path: Path) -> list[Template]:
    """Those that have options to rank. `classes` are the options of a short one that lists none."""
    if isinstance(entries, list):
        named = (
            (entry.get("name") if isinstance(entry, dict) else None, entry) for entry in entries
        )
        pairs = [(name or f"template {n}", entry) for n, (name, entry) in enumerate(named, 1)]
    elif isinstance(entries, dict):
        pairs = list(entries.items())
    else:
        raise ZsgError(
            f"{path}: `templates` must name each template, or be the path of a file of them."
        )
    templates = [
        template for name, entry in pairs if (template := _parse(name, entry, classes, path))
    ]
    if not templates:
        raise ZsgError(f"{path} has no template with answer options.")
    if twice := first_repeated(template.name for template in templates):
        raise ZsgError(f"{path}: two templates are named {twice!r}.")
    return templates


def _parse(name: str, entry: Any, classes: Sequence[str], path: Path) -> Template | None:
    place = f"{path}, template {name!r}"
    if isinstance(entry, str):
        entry = {"input": entry}
    if not isinstance(entry, dict):
        raise ZsgError(f"{place}: expected a text, or `input` and `options`.")
    if "jinja" in entry:
        options = entry.get("answer_choices", "")
        metadata = entry.get("metadata")
        original = not isinstance(metadata, dict) or metadata.get("original_task") in TRUTHS
        texts = entry.get("name", name), entry["jinja"], options
    else:
        refuse_unknown(entry, ("name", "input", "options"), f"{place}: unknown key")
        options = entry.get("options") or [_verbatim(text) for text in classes]
        original = True
        if isinstance(options, list) and all(isinstance(option, str) for option in options):
            options = " ||| ".join(options)
        texts = name, entry.get("input"), options
    if not all(isinstance(text, str) for text in texts):
        raise ZsgError(f"{place}: its name, input and options must be texts. Put them in quotes.")
    return None if options in NULLS else Template(*texts, original=original)


def _verbatim(text: str) -> str:
    """Jinja that prints `text` as it is."""
    if "{" not in text and "|" not in text:
        return text
    return "".join(
        f"{{{{ {character!r} }}}}" if character in "{|" else character for character in text
    )
