"""Jinja's sandbox, which keeps templates from Python and files, with limits on size and work.

Every value in a template is data: Python's own objects, such as a method, are never printed.
"""

import datetime
import decimal
import itertools
import math
import re
from collections.abc import Callable, Iterable, Iterator, MappingView, Sized
from typing import Any

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment, SecurityError
from jinja2.visitor import NodeTransformer

from zsg_jax.errors import ZsgError
from zsg_jax.text.limits import MAX_RENDERED_CHARACTERS, MAX_TEMPLATE_STEPS

TOO_LARGE = f"it makes a value of over {MAX_RENDERED_CHARACTERS:,} characters or items"
PLAIN = (str, int, float, decimal.Decimal, datetime.date, datetime.time, datetime.timedelta)
GLOBALS = ("zip", "range", "dict", "namespace")
# The filters that would take a text for a list of its characters.
OF_LISTS = frozenset("join choice random listed most_frequent map select reject sort".split())


class Sandbox(SandboxedEnvironment):
    intercepted_binops = frozenset({"*", "**", "+", "%"})

    def __init__(
        self,
        filters: dict[str, Callable[..., Any]],
        printed: Callable[[Any], str],
        watch_index: Callable[[Any, Any], None],
    ):
        @jinja2.pass_context  # Or constants would be printed while compiling, past the limits.
        def finalize(_: Context, value: Any) -> str:
            text = printed(_data(value))
            self._spend(characters=len(text))
            return text

        super().__init__(undefined=jinja2.StrictUndefined, finalize=finalize, optimized=False)
        self.globals = {name: (self.globals | {"zip": zip})[name] for name in GLOBALS}
        self.filters.update(filters, _loop=self._loop, _data=_data, _value=_value)
        self.filters = {
            name: function if name[0] == "_" else self._limited(name, function)
            for name, function in self.filters.items()
        }
        self._watch_index = watch_index
        self._steps = self._characters = 0

    def getitem(self, container: Any, key: Any) -> Any:
        self._watch_index(container, key)
        return super().getitem(container, key)

    def compiled(self, source: str) -> jinja2.Template:
        tree = _AddLimits().visit(self.parse(source)).set_lineno(1)
        template = self.from_string(tree.set_environment(self))
        template.globals = dict(template.globals)  # Each row copies it, and a ChainMap slowly.
        return template

    def rendered(self, template: jinja2.Template, fields: dict[str, Any]) -> str:
        self._steps = self._characters = 0
        return template.render(fields)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner = getattr(getattr(function, "__wrapped__", function), "__self__", None)
        self._admit(getattr(function, "__name__", ""), (owner, *args, *kwargs.values()))
        if function is zip or (isinstance(owner, str) and function.__name__ == "join" and owner):
            _refuse_texts(args)
        result = super().call(context, function, *args, **kwargs)
        _small(owner)  # P3 templates append to lists.
        return _small(result)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        self._admit(operator, (left, right))
        return _small(super().call_binop(context, operator, left, right))

    def _limited(self, name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def limited(*args: Any, **kwargs: Any) -> Any:
            self._admit(name, (*args, *kwargs.values()))
            if name in OF_LISTS:
                given = args[1:] if hasattr(function, "jinja_pass_arg") else args
                is_harmless = name == "join" and not any(given[1:])  # It gives the text back.
                _refuse_texts(() if is_harmless else given[:1])
            return _small(function(*args, **kwargs))

        limited.__dict__.update(getattr(function, "__dict__", {}))  # What Jinja passes to it.
        return limited

    def _admit(self, name: str, arguments: tuple[Any, ...]) -> None:
        """Refuses, before it is made, a value that would be far too large."""
        self._spend(steps=1)
        sizes = sorted(len(a) for a in arguments if isinstance(a, str | list | tuple | range))
        numbers = [abs(a) for a in arguments if isinstance(a, int)]
        size = 0
        if name == "**" and len(numbers) == 2:
            size = numbers[0].bit_length() * numbers[1] * 100
        elif name == "*" and numbers:
            size = sizes[0] * numbers[0] if sizes else sum(map(int.bit_length, numbers)) * 100
        elif name in ("replace", "join", "translate") and len(sizes) > 1:
            size = sizes[-1] * sizes[-2] // 100
        elif name in ("%", "format", "format_map") and sizes:
            pattern = next((a for a in arguments if isinstance(a, str)), "")
            is_wide = re.search(r"%[^a-z%]*(\d{7}|\*)|\{[^}]*(\d{7}|\{)", pattern)
            size = MAX_RENDERED_CHARACTERS + 1 if is_wide else 0
        elif name in PADDING:
            size = max(numbers, default=0) * max(1, max(sizes, default=0) // 100)
        if size > MAX_RENDERED_CHARACTERS:
            raise SecurityError(TOO_LARGE)

    def _loop(self, items: Iterable[Any], characters_a_turn: int) -> Iterator[Any]:
        _refuse_texts([items])
        for item in items:
            self._spend(steps=1, characters=characters_a_turn)
            yield item

    def _spend(self, steps: int = 0, characters: int = 0) -> None:
        self._steps += steps
        self._characters += characters
        if self._steps > MAX_TEMPLATE_STEPS:
            raise SecurityError(f"it takes over {MAX_TEMPLATE_STEPS:,} steps for one row")
        if self._characters > MAX_RENDERED_CHARACTERS:
            raise SecurityError(
                f"it prints over {MAX_RENDERED_CHARACTERS:,} characters for one row"
            )


# Filters and methods whose result is as large as a number that they are given.
PADDING = frozenset(
    "center ljust rjust zfill expandtabs indent batch slice to_bytes tojson round".split()
)


class _AddLimits(NodeTransformer):
    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        text = sum(len(part.data) for part in node.find_all(nodes.TemplateData))
        node.iter = _filtered(node.iter, "_loop", nodes.Const(text))
        return node

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        node.nodes = [_filtered(self.visit(part), "_data") for part in node.nodes]
        return _filtered(node, "string")

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:
        """Where it is not called, `order.items` is the key and not the dictionary's method."""
        item = nodes.Getitem(self.visit(node.node), nodes.Const(node.attr), "load")
        return _filtered(item, "_value")

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        return _filtered(self.generic_visit(node), "_value")

    def visit_Name(self, node: nodes.Name) -> nodes.Node:
        return _filtered(node, "_value") if node.name in GLOBALS and node.ctx == "load" else node

    def visit_Call(self, node: nodes.Call) -> nodes.Node:
        function, node.node = node.node, nodes.Const(None)
        self.generic_visit(node)
        node.node = self.generic_visit(function)  # type: ignore[assignment]
        return node

    def _refuse(self, node: nodes.Node) -> nodes.Node:
        raise jinja2.TemplateSyntaxError("a template may not read other files", node.lineno)

    visit_Include = visit_Import = visit_FromImport = visit_Extends = _refuse


def _filtered(node: Any, name: str, *arguments: nodes.Expr) -> nodes.Filter:
    return nodes.Filter(node, name, list(arguments), [], None, None)


def _value(value: Any) -> Any:
    if callable(value) and not isinstance(value, jinja2.Undefined):
        name = getattr(value, "__name__", "it").removeprefix("safe_")
        raise SecurityError(f"`{name}` is a function, and no column or key has that name")
    return value


def _data(value: Any) -> Any:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        raise ZsgError("it prints a value that is missing (null)")
    if isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            _data(part)
    elif isinstance(value, jinja2.Undefined):
        value._fail_with_undefined_error()
    elif not isinstance(value, PLAIN):
        raise ZsgError(f"it prints a {type(value).__name__}, which is not a text or a number")
    return value


def _refuse_texts(values: Iterable[Any]) -> None:
    for value in values:
        if isinstance(value, str) and value:
            raise not_a_list(value)


def not_a_list(text: str) -> ZsgError:
    return ZsgError(
        f"it takes the text {text!r:.60} for a list, which would give its characters. Write the "
        """cell as ["a", "b"], or split it in the template, as in `choices.split(';')`"""
    )


def _small(value: Any) -> Any:
    if isinstance(value, Iterator | MappingView):  # These would print as Python's objects.
        value = list(itertools.islice(value, MAX_RENDERED_CHARACTERS + 1))  # type: ignore[arg-type]
    is_plain = isinstance(value, Sized) and not isinstance(value, jinja2.Undefined)
    if is_plain and len(value) > MAX_RENDERED_CHARACTERS:
        raise SecurityError(TOO_LARGE)
    return value
