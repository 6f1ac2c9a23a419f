"""Prompt templates, as promptsource renders them."""

import collections
import functools
import random
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, cast

import jinja2
import jinja2.meta
from jinja2 import nodes
from jinja2.filters import do_truncate

from zsg_jax.errors import ZsgError, did_you_mean
from zsg_jax.records import Fields, Prompt, Row
from zsg_jax.text.prompts import check_input, check_texts
from zsg_jax.text.questions import quoted_list
from zsg_jax.text.sandbox import GLOBALS, Sandbox, not_a_list

# `|||` in a template's source becomes three non-characters, so that one in the data is only text.
SEPARATOR = "\ufdd0\ufdd1\ufdd0"
P3_PRINTED_CHARACTERS = 2048


class _Jinja(NamedTuple):
    compiled: jinja2.Template
    names: set[str]


class Template:
    """`body` is `input ||| target`, and `options` is `one ||| another`. Without a target, the
    row's class is the right option. Without options, the model writes its answer."""

    def __init__(
        self, name: str, body: str, options: str, *, original: bool = True, is_p3: bool = False
    ):
        self.name, self.original, self.is_p3 = name, original, is_p3
        self.text, self.options_text = body, options
        self.has_target = "|||" in body
        self._counts_from_the_end = re.search(r"\[\s*-", body) is not None
        # Of the row that is being rendered, or was last.
        self.printed: list[str] = []
        self._row_key = self._order_key = ""
        self._draws: random.Random | None = None
        self._answer_choices: list[str] | None = None
        self._shortened = False

    @property
    def fields(self) -> set[str]:
        """The names that the template reads from a row."""
        return (self._body.names | self._options.names) - {"answer_choices"}

    def render(self, row: Row, seed: int = 0) -> Prompt | None:
        """None for a row that the template leaves out by printing nothing."""
        label = row.fields.get("label") if row.label is None else row.label
        if label == -1:
            raise ZsgError("the row has no label (-1), so it cannot be graded")
        text, options, targets = self._filled_in(row, seed)
        if not text:
            return None
        check_texts(text, options)
        if targets and targets[0] not in options:
            raise ZsgError(
                f"the target {targets[0]!r:.80} is not among the options {options!r:.200}"
            )
        gold = options.index(targets[0]) if targets else cast(int, label)
        if gold >= len(options):
            raise ZsgError(f"the label is class {gold + 1}, but there are {len(options)} options")
        return Prompt(text, options, row.number, gold, shortened=self._shortened or None)

    def render_free_text(self, row: Row, seed: int, answers: Sequence[str]) -> Prompt | None:
        """A target that is none of the row's answers shows that the template asks something else,
        and so takes their place."""
        text, _, targets = self._filled_in(row, seed)
        if not text:
            return None
        if targets and targets[0] not in answers:
            answers = [check_input(targets[0], "the target")]
        prompt = Prompt.free_text(check_input(text), answers, row.number)
        return prompt._replace(shortened=self._shortened or None)

    def _filled_in(self, row: Row, seed: int) -> tuple[str, tuple[str, ...], list[str]]:
        """The input, the options, and the target if there is one."""
        self._row_key, self._order_key = f"{seed}/{row.number}", f"{seed}/{self.name}"
        self._draws = self._answer_choices = None
        options = self._fixed_options or self._parts(self._options.compiled, row.fields)
        self._answer_choices, self.printed, self._shortened = list(options), [], False
        fields = {"answer_choices": self._answer_choices} | row.fields
        text, *targets = self._parts(self._body.compiled, fields)
        if text and len(targets) != self.has_target:
            raise ZsgError(f"it must print one ||| between input and target, not {len(targets)}")
        return text, options, targets

    @functools.cached_property
    def _sandbox(self) -> Sandbox:
        filters = {"choice": self._choice, "random": self._choice, "listed": self._listed}
        return Sandbox({**filters, "most_frequent": _most_frequent}, self._print, self._check_index)

    @functools.cached_property
    def _body(self) -> _Jinja:
        return self._compiled(self.text)

    @functools.cached_property
    def _options(self) -> _Jinja:
        return self._compiled(self.options_text)

    @functools.cached_property
    def _fixed_options(self) -> tuple[str, ...]:
        return () if "{" in self.options_text else self._parts(self._options.compiled, {})

    def _compiled(self, source: str) -> _Jinja:
        source = source.replace("|||", SEPARATOR)
        try:
            compiled, tree = self._sandbox.compiled(source), self._sandbox.parse(source)
            names = jinja2.meta.find_undeclared_variables(tree)
        except (jinja2.TemplateError, RecursionError, SyntaxError) as error:
            raise ZsgError(f"the template {self.name!r} is not valid: {error}") from error
        # A name that Jinja has, such as `zip`, is a column wherever it is not called.
        called = {id(call.node) for call in tree.find_all(nodes.Call)}
        uses = (node for node in tree.find_all(nodes.Name) if id(node) not in called)
        return _Jinja(compiled, names | {node.name for node in uses if node.name in GLOBALS})

    def _parts(self, template: jinja2.Template, fields: Fields) -> tuple[str, ...]:
        try:
            text = self._sandbox.rendered(template, fields)
        except ZsgError:
            raise
        except jinja2.UndefinedError as error:
            missing = sorted(self.fields - set(fields))
            hint = did_you_mean(missing[0], fields) if missing else ""
            raise ZsgError(f"{error}. The row has: {', '.join(sorted(fields))}.{hint}") from error
        except jinja2.exceptions.SecurityError as error:
            raise ZsgError(f"refused: {error}") from error
        except Exception as error:  # A template can divide by zero, or add a number to a text.
            raise ZsgError(f"{type(error).__name__}: {error}") from error
        return tuple(map(str.strip, text.split(SEPARATOR)))

    def _print(self, value: object) -> str:
        text = str(value)
        is_in_body = self._answer_choices is not None
        if self.is_p3 and is_in_body and len(text) > P3_PRINTED_CHARACTERS:
            shorter = do_truncate(self._sandbox, text, P3_PRINTED_CHARACTERS)
            self._shortened |= shorter != text
            text = shorter
        self.printed.append(text)
        return text

    def _check_index(self, container: object, key: object) -> None:
        if isinstance(container, str) and hasattr(key, "__index__"):
            # P3 takes a text's first letter to change its case. An option is never one letter.
            is_in_options = self._answer_choices is None and not self.is_p3
            if is_in_options or re.fullmatch(r"\[.*,.*\]", container.strip(), re.DOTALL):
                raise not_a_list(container)
        if isinstance(container, list) and type(key) is str and key.strip().isdecimal():
            raise ZsgError(
                f"it takes item {key!r} of a list, but that is a text and not a number. Name its "
                "column as the task's `label`, or write `| int` after it"
            )
        is_negative = isinstance(key, int) and key < 0
        if is_negative and container is self._answer_choices and not self._counts_from_the_end:
            raise ZsgError(f"it asks for option {key}. Does it count the labels from 1?")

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
