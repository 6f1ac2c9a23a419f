"""Tables whose values come with their columns' names: JSON, Parquet, Arrow and Python's objects."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from zsg_jax.errors import ZsgError
from zsg_jax.storage import reading
from zsg_jax.text.columns import Record, Wanted, check_distinct, count_filled, is_missing
from zsg_jax.text.decoding import read_lines, read_text
from zsg_jax.text.documents import parse_json, read_json_lines, read_json_object
from zsg_jax.text.grids import grid_records
from zsg_jax.text.limits import TOP_ROWS


class TypedName(str):
    """A column's name that brings its Arrow type from the reader to the writer.

    Python's values do not tell int32 from int64, and an empty column has none to tell by.
    """

    arrow_type: Any


def json_lines_records(path: Path) -> Iterator[Record]:
    for number, record in read_json_lines(path):
        yield f"{path}, line {number}", record


def json_records(path: Path, wanted: Wanted) -> Iterator[Record]:
    if _has_an_object_a_line(path):
        yield from json_lines_records(path)
        return
    items = parse_json(read_text(path), path, unique_keys=True)
    if isinstance(items, dict):
        items = _rows_of_mapping(items, wanted, str(path))
    if not isinstance(items, list):
        raise ZsgError(f"{path} must hold a list of objects, one for each row.")
    placed = ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))
    if items and not any(isinstance(item, dict) for item in items):
        grid = [(place, _as_cells(item)) for place, item in placed]
        if not any(count_filled(cells) for _, cells in grid[:TOP_ROWS]):
            raise ZsgError(f"{path} is empty, or its first {TOP_ROWS} items hold no row.")
        yield from grid_records(grid, wanted, delimited=False)
        return
    for place, item in placed:
        if not isinstance(item, dict):
            raise ZsgError(f"{place}: expected an object in braces.")
        yield place, item


def _as_cells(item: Any) -> list[Any]:
    if isinstance(item, list):
        return item
    return ["" if is_missing(item) else item]


def _has_an_object_a_line(path: Path) -> bool:
    """pandas and Hugging Face datasets write JSON Lines under the name .json."""
    try:
        lines = (line for line in read_lines(path) if line.strip())
        first, _ = next(lines), next(lines)
        return isinstance(parse_json(first, path), dict)
    except (ZsgError, StopIteration):
        return False


def _rows_of_mapping(table: Mapping[Any, Any], wanted: Wanted, place: str) -> list[Any]:
    """In each of pandas' layouts, under a key such as "data", or as one row."""
    values = list(table.values())
    has_columns = wanted.needed_among(table) > 0
    if all(isinstance(table.get(key), list) for key in ("columns", "data")):
        return _rows_of_split(table, place)
    if not has_columns:
        keys = [key for key, value in table.items() if _is_list_of_objects(value)]
        if len(keys) > 1:
            keys = [key for key in keys if wanted.needed_among(table[key][0])] or keys
        if len(keys) > 1:
            raise ZsgError(f"{place}: both {keys[0]!r} and {keys[1]!r} hold rows. Keep one.")
        if keys:
            return list(table[keys[0]])
    if values and all(isinstance(value, dict) for value in values):
        is_by_row = wanted.needed_among(values[0]) or all(str(key).isdecimal() for key in table)
        if is_by_row and not has_columns:
            return _with_index(list(table), values)
        index = list(dict.fromkeys(itertools.chain.from_iterable(values)))
        rows = [{name: column.get(key) for name, column in table.items()} for key in index]
        return _with_index(index, rows)
    if values and all(isinstance(value, list) for value in values):
        if len(set(map(len, values))) > 1:
            lengths = ", ".join(f"{name} has {len(column):,}" for name, column in table.items())
            raise ZsgError(f"{place}: the columns differ in length: {lengths[:300]}.")
        return [dict(zip(table, row, strict=True)) for row in zip(*values, strict=True)]
    return [table]


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _rows_of_split(table: Mapping[str, Any], place: str) -> list[dict[str, Any]]:
    """pandas' orient="split"."""
    if _is_list_of_objects(table["data"]):
        return list(table["data"])
    names = [str(name) for name in table["columns"]]
    check_distinct(names, place)
    for number, cells in enumerate(table["data"], 1):
        if not isinstance(cells, list) or len(cells) != len(names):
            raise ZsgError(f"{place}, item {number}: expected a value for each of the columns.")
    rows = [dict(zip(names, cells, strict=True)) for cells in table["data"]]
    index = table.get("index")
    return _with_index(index, rows) if isinstance(index, list) and len(index) == len(rows) else rows


def _with_index(index: Sequence[Any], rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """An index that does more than count the rows becomes a column."""
    if all(str(key) == str(at) for at, key in enumerate(index)):
        return rows
    return [{"index": key, **row} for key, row in zip(index, rows, strict=True)]


def arrow_records(path: Path, suffix: str) -> Iterator[Record]:
    import pyarrow.ipc
    import pyarrow.parquet

    with reading(path) as file:
        try:
            if suffix == ".parquet":
                batches = pyarrow.parquet.ParquetFile(file).iter_batches(batch_size=1024)
            elif file.read(6) == b"ARROW1":
                reader = pyarrow.ipc.open_file(file)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                file.seek(0)
                batches = pyarrow.ipc.open_stream(file)
            rows = (row for batch in batches for row in _batch_rows(batch, str(path)))
            for number, row in enumerate(rows, 1):
                yield f"{path}, row {number}", row
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            kind = "a Parquet" if suffix == ".parquet" else "an Arrow"
            raise ZsgError(f"{path} is damaged, or is not {kind} file ({error}).") from error


def _batch_rows(batch: Any, place: str) -> Iterator[dict[str, Any]]:
    check_distinct(batch.schema.names, place)
    names = []
    for field in batch.schema:
        name = TypedName(field.name)
        name.arrow_type = field.type
        names.append(name)
    for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
        yield dict(zip(names, values, strict=True))


def saved_dataset_records(folder: Path) -> Iterator[Record]:
    """What `save_to_disk` of Hugging Face datasets writes."""
    if (folder / "dataset_dict.json").exists():
        raise ZsgError(f"{folder} has several splits. Name the folder of one of them.")
    if not (folder / "state.json").exists():
        raise ZsgError(f"{folder} is a folder. Name a table in it.")
    try:
        shards = read_json_object(folder / "state.json")["_data_files"]
        paths = [folder / shard["filename"] for shard in shards]
    except (KeyError, TypeError) as error:
        raise ZsgError(f"{folder / 'state.json'} does not list a data set's files.") from error
    for path in paths:
        yield from arrow_records(path, ".arrow")


def object_records(source: Any, wanted: Wanted) -> Iterator[Record]:
    """From a data frame, or from an iterable of mappings or texts. Python counts from 0."""
    for number, item in enumerate(_items(source, wanted)):
        if isinstance(item, Mapping):
            yield f"Row {number}", {str(name): _plain(value) for name, value in item.items()}
            continue
        text = _plain(item)
        if not isinstance(text, str) and not is_missing(text):
            raise ZsgError(f"Text {number} is {item!r:.60}, which is not a text.")
        yield f"Text {number}", {"text": text}


def _items(source: Any, wanted: Wanted) -> Iterable[Any]:
    pandas = sys.modules.get("pandas")  # Whoever has one of its objects has imported it.
    if pandas and isinstance(source, pandas.Series):
        if any(isinstance(item, Mapping) for item in source.head(1)):
            return source
        name = source.name if wanted.needed_among([source.name]) else "text"
        return _frame_rows(source.to_frame(name))
    if pandas and isinstance(source, pandas.DataFrame):
        return _frame_rows(source)
    if isinstance(source, Mapping):
        if not wanted.needed_among(source) and any(hasattr(v, "features") for v in source.values()):
            raise ZsgError(f"The data set has the splits {', '.join(source)}. Pass one of them.")
        columns = {name: _plain(value) for name, value in source.items()}
        return _rows_of_mapping(columns, wanted, "The dictionary")
    if hasattr(source, "to_pylist"):  # Arrow's tables and arrays.
        return source.to_pylist()
    if isinstance(source, bytes) or not isinstance(source, Iterable):
        raise ZsgError(f"Expected a path, a data frame or several texts, not {source!r:.60}.")
    return source


def _frame_rows(frame: Any) -> Iterator[dict[str, Any]]:
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [str(name) for name in frame.columns]
    check_distinct(names, "The data frame")
    for values in frame.itertuples(index=False, name=None):
        yield dict(zip(names, values, strict=True))


def _plain(value: Any) -> Any:
    """Python's own value for one of NumPy's or pandas'."""
    pandas = sys.modules.get("pandas")
    if pandas and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, tuple):
        return list(value)
    return value.tolist() if hasattr(value, "tolist") else value
