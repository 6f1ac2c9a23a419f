"""Files of ready prompts: a JSON object a line, with `input` and `options`."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from zsg_jax.errors import located
from zsg_jax.text.columns import Record
from zsg_jax.text.documents import read_json_lines
from zsg_jax.text.prompts import check_texts
from zsg_jax.text.tables import TableRow, match_columns


def read_prompt_file(path: Path, needed: tuple[str, ...] = ()) -> Iterator[TableRow]:
    lines = ((f"{path}, line {number}", record) for number, record in read_json_lines(path))
    return read_prompts(lines, needed)


def read_prompts(records: Iterable[Record], needed: tuple[str, ...]) -> Iterator[TableRow]:
    for place, record in records:
        names = ("input", "options", *needed)
        keys = {name: name for name in names}
        if not keys.keys() <= record.keys():
            keys = match_columns(list(record), names, (), place)
        fields = {name: record[key] for name, key in keys.items()}
        with located(place):
            fields["input"], fields["options"] = check_texts(fields["input"], fields["options"])
        yield TableRow(place, fields, record)


def json_line(record: Mapping[str, object]) -> bytes:
    # Escaped, since some readers take U+2028 and its kin for the end of a line.
    return json.dumps(record, default=str).encode() + b"\n"
