"""Templates from YAML: promptsource's `templates.yaml`, or the short form of a task file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zsg_jax.errors import ZsgError, first_repeated, refuse_unknown
from zsg_jax.text.documents import read_yaml
from zsg_jax.text.templates import Template

NULLS = ("", "null", "~")
TRUTHS = ("true", "True")
# The options of a template that ranks a row's own texts, and of one that ranks their letters.
OPTION_TEXTS = "{{ option_texts | join('|||') }}"
OPTION_LETTERS = "{{ option_letters | join('|||') }}"
# The options of a short template that lists none: the classes' words, or Jinja that prints them.
# None where the answers are free text.
UsualOptions = Sequence[str] | str | None


def read_templates(path: Path, usual: UsualOptions = ()) -> list[Template]:
    document = read_yaml(path)
    if not isinstance(document, dict) or "templates" not in document:
        raise ZsgError(f"{path} has no `templates`.")
    return parse_templates(document["templates"], usual, path)


def parse_templates(entries: Any, usual: UsualOptions, path: Path) -> list[Template]:
    """Those that have options to rank or, for a task with free-text answers, those without."""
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
        template for name, entry in pairs if (template := _parse(name, entry, usual, path))
    ]
    if not templates:
        kind = "without" if usual is None else "with"
        raise ZsgError(f"{path} has no template {kind} answer options.")
    if twice := first_repeated(template.name for template in templates):
        raise ZsgError(f"{path}: two templates are named {twice!r}.")
    return templates


def _parse(name: str, entry: Any, usual: UsualOptions, path: Path) -> Template | None:
    place = f"{path}, template {name!r}"
    if isinstance(entry, str):
        entry = {"input": entry}
    if not isinstance(entry, dict):
        raise ZsgError(f"{place}: expected a text, or `input` and `options`.")
    if "jinja" in entry:
        options = entry.get("answer_choices", "")
        if (options in NULLS) != (usual is None):
            return None
        if usual is None:
            options = ""
        metadata = entry.get("metadata")
        original = not isinstance(metadata, dict) or metadata.get("original_task") in TRUTHS
        texts = entry.get("name", name), entry["jinja"], options
    else:
        refuse_unknown(entry, ("name", "input", "options"), f"{place}: unknown key")
        original = True
        texts = name, entry.get("input"), _short_options(entry.get("options"), usual, place)
    if not all(isinstance(text, str) for text in texts):
        raise ZsgError(f"{place}: its name, input and options must be texts. Put them in quotes.")
    return Template(*texts, original=original, is_p3="jinja" in entry)


def _short_options(own: Any, usual: UsualOptions, place: str) -> Any:
    if usual is None:
        if own:
            raise ZsgError(f"{place}: it has `options`, but the task's `answers` are free text.")
        return ""
    options = own or (usual if isinstance(usual, str) else [_verbatim(text) for text in usual])
    if not options:
        raise ZsgError(
            f"{place}: it has no options to choose from. Give the task `classes` or `options`, "
            "or `answers` if the model is to write its answer."
        )
    if isinstance(options, list) and all(isinstance(option, str) for option in options):
        return " ||| ".join(options)
    return OPTION_LETTERS if options == "letters" else options


def _verbatim(text: str) -> str:
    """Jinja that prints `text` as it is."""
    if "{" not in text and "|" not in text:
        return text
    return "".join(
        f"{{{{ {character!r} }}}}" if character in "{|" else character for character in text
    )
