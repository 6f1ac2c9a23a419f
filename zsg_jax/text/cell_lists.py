"""Lists and objects that were written into a table's cell as text."""

import ast
import json
import re
from typing import Any

from zsg_jax.text.documents import deeper_than
from zsg_jax.text.limits import MAX_NESTING

_ESCAPE = r"""\\[\\'"abfnrtvxuU]"""
_TEXT = rf"""'(?:[^'\\\n]|{_ESCAPE})*+'|"(?:[^"\\\n]|{_ESCAPE})*+\""""
_NUMBER = r"[-+]?\d++\.?\d*+(?:[eE][-+]?\d++)?"
# NumPy 2 prints its values in a Python list as np.str_('yes') and np.int64(3).
_TOKEN = re.compile(
    rf"\s*+(?:(?P<mark>[][{{}}:,])|(?P<numpy>np\.\w+\()?"
    rf"(?P<value>{_TEXT}|{_NUMBER}|True|False|None|nan)(?(numpy)\))(?=[]}}:,\s]))"
)

# Within an object, NumPy prints a list as array(['a', 'b'], dtype=object).
_AROUND_AN_ARRAY = re.compile(r"\s*+array\((?=\[)|(?<=\])(?:,\s*+dtype=[\w'<]++)?\)")


def list_in_cell(text: str) -> list[Any] | None:
    """The list that `text` spells as JSON, Python or NumPy print one, or None. Runs no code."""
    return data_in_cell(text) if text.lstrip().startswith("[") else None


def data_in_cell(text: str) -> Any:
    """The same for a list or an object."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    for parse in (json.loads, _parse_printed):
        try:
            value = parse(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if isinstance(value, list | dict) and not deeper_than(value, MAX_NESTING):
            return value
    return None


def _parse_printed(text: str) -> Any:
    """NumPy leaves out the commas, and Python alone would join 'yes' 'no' into one text."""
    tokens, position, after_value = [], 0, False
    while position < len(text):
        if around := _AROUND_AN_ARRAY.match(text, position):
            position = around.end()
            continue
        match = _TOKEN.match(text, position)
        if not match:
            raise ValueError("not data")
        token = match["mark"] or match["value"]
        if after_value and token not in ("]", "}", ":", ","):
            tokens.append(",")
        tokens.append("None" if token == "nan" else token)
        after_value = token not in ("[", "{", ":", ",")
        position = match.end()
    value = ast.literal_eval("".join(tokens))
    json.dumps(value)  # Refuses a set, whose order would change from run to run.
    return value
