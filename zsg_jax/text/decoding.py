"""The text of users' files, whatever their encoding and compression."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from zsg_jax.errors import ZsgError
from zsg_jax.storage import reading
from zsg_jax.text.limits import MAX_LINE_CHARACTERS

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
BYTE_ORDER_MARK = "\ufeff"
# NUL, and the stand-ins for bytes that could not be decoded.
NOT_TEXT = re.compile("[\0\udc80-\udcff]")


def format_suffix(path: Path) -> str:
    """The ending that names the format: ".csv" for rows.CSV and for rows.csv.gz."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in DECOMPRESSORS else name.suffix


def read_text(path: Path) -> str:
    with _open_text(path) as file:
        return _checked(file.read(), path, first_line=1)


def read_lines(path: Path) -> Iterator[str]:
    """Each line with its ending. Any kind of line break reads as a line feed."""
    with _open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise ZsgError(f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters.")
            yield _checked(line, path, number)


def _checked(text: str, path: Path, first_line: int) -> str:
    may_be_faulty = "\0" in text or not text.isascii()
    if may_be_faulty and (fault := NOT_TEXT.search(text)):
        line = first_line + text.count("\n", 0, fault.start())
        cause = "a NUL character" if fault[0] == "\0" else "bytes that are not text"
        raise ZsgError(f"{path}, line {line}: {cause}. Save the file as UTF-8 text.")
    return text.removeprefix(BYTE_ORDER_MARK) if first_line == 1 else text


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[IO[str]]:
    with reading(path) as stored, contextlib.ExitStack() as stack:
        file = stored
        if not stored.seekable():  # A pipe cannot be read twice.
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stored, file)
            file.seek(0)
        if decompress := DECOMPRESSORS.get(path.suffix.lower()):
            file = stack.enter_context(decompress(file))
        try:
            # Bytes that cannot be decoded are let through, so that their line can be named.
            with io.TextIOWrapper(file, _encoding(file), errors="surrogateescape") as text:
                yield text
        except (
            EOFError,
            UnicodeDecodeError,
            gzip.BadGzipFile,
            lzma.LZMAError,
            zlib.error,
        ) as error:
            raise ZsgError(f"{path} is damaged, or is not what its name says ({error}).") from error


def _encoding(file: IO[bytes]) -> str:
    """As a browser finds it. Leaves the file at its start."""
    # Here, so that the accelerator benchmarks run where only JAX and Flax are installed.
    import chardetng_py
    import webencodings

    detector = chardetng_py.EncodingDetector()
    while chunk := file.read(1 << 20):
        detector.feed(chunk, last=False)
    detector.feed(b"", last=True)
    # A Western European domain settles what a few accents leave open: £5 is not Ł5.
    guess = detector.guess(tld=b"uk", allow_utf8=True)
    file.seek(0)
    _, encoding = webencodings.decode(file.read(3), guess)  # A byte-order mark overrules it.
    file.seek(0)
    return str(encoding.codec_info.name)
