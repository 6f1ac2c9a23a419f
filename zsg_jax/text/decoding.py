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
from typing import IO, Any, NamedTuple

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
# Central European, Western, Turkish and Baltic. No detector can tell these apart by a few names.
LATIN_CODE_PAGES = ("cp1250", "cp1252", "cp1254", "cp1257")


def _characters_in_doubt() -> str:
    """Those whose byte is another character in another Latin code page, as ø is ř."""
    in_doubt = ""
    for byte in range(128, 256):
        readings = {bytes([byte]).decode(page, "ignore") for page in LATIN_CODE_PAGES} - {""}
        if len(readings) > 1:
            in_doubt += "".join(readings)
    return in_doubt


IN_DOUBT = re.compile(f"[{_characters_in_doubt()}]")
# With so many of them, the detector hardly ever takes another language for a Western one.
ENOUGH_TO_TELL = 50


class _Encoding(NamedTuple):
    name: str
    # Whether the file has enough accented letters to show that it is Western European.
    is_western: bool


def format_suffix(path: Path) -> str:
    """The ending that names the format: ".csv" for rows.CSV and for rows.csv.gz."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in DECOMPRESSORS else name.suffix


def read_text(path: Path) -> str:
    with _open_text(path) as (file, encoding):
        return _checked(file.read(), path, encoding, first_line=1)


def read_lines(path: Path) -> Iterator[str]:
    """Each line with its ending. Any kind of line break reads as a line feed."""
    with _open_text(path) as (file, encoding):
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise ZsgError(f"{path}, line {number}: over {MAX_LINE_CHARACTERS:,} characters.")
            yield _checked(line, path, encoding, number)


def _checked(text: str, path: Path, encoding: _Encoding, first_line: int) -> str:
    may_be_faulty = "\0" in text or not text.isascii()
    if may_be_faulty and (fault := NOT_TEXT.search(text)):
        line = first_line + text.count("\n", 0, fault.start())
        cause = "a NUL character" if fault[0] == "\0" else "bytes that are not text"
        raise ZsgError(f"{path}, line {line}: {cause}. Save the file as UTF-8 text.")
    if not encoding.name.startswith("utf") and not text.isascii():
        for number, each in enumerate(text.split("\n"), first_line):
            _refuse_doubtful(each, encoding, f"{path}, line {number}")
    return text.removeprefix(BYTE_ORDER_MARK) if first_line == 1 else text


def _refuse_doubtful(line: str, code_page: _Encoding, place: str) -> None:
    """The code page is a guess, so a line is taken only if nothing speaks for another reading."""
    stored = line.encode(code_page.name, "replace")
    as_utf8 = stored.decode("utf-8", "surrogateescape")
    # By chance, one East Asian character is often a valid pair of UTF-8 bytes, but rarely three.
    may_be_chance = len(stored) > len(line) and max(as_utf8) < "\u0800"
    if as_utf8 != line and not NOT_TEXT.search(as_utf8) and not may_be_chance:
        raise ZsgError(
            f"{place} is UTF-8, but other lines are not, as when files are joined. Save each of "
            "those files as UTF-8, and join them again."
        )
    if not code_page.is_western and (found := IN_DOUBT.search(line)):
        around = line[max(0, found.start() - 20) : found.end() + 20]
        raise ZsgError(
            f"{place}: the file is not UTF-8, and does not say which code page it is in. The "
            f"{found[0]!r} in {around!r} would be another character in another one. Save the file "
            'as UTF-8, which Excel calls "CSV UTF-8".'
        )


@contextlib.contextmanager
def _open_text(path: Path) -> Iterator[tuple[io.TextIOWrapper, _Encoding]]:
    with reading(path) as stored, contextlib.ExitStack() as stack:
        file = stored
        if not stored.seekable():  # A pipe cannot be read twice.
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stored, file)
            file.seek(0)
        if decompress := DECOMPRESSORS.get(path.suffix.lower()):
            file = stack.enter_context(decompress(file))
        try:
            encoding = _encoding(file)
            # Bytes that cannot be decoded are let through, so that their line can be named.
            with io.TextIOWrapper(file, encoding.name, errors="surrogateescape") as text:
                yield text, encoding
        except (
            EOFError,
            UnicodeDecodeError,
            gzip.BadGzipFile,
            lzma.LZMAError,
            zlib.error,
        ) as error:
            raise ZsgError(f"{path} is damaged, or is not what its name says ({error}).") from error


def _encoding(file: IO[bytes]) -> _Encoding:
    """As a browser finds it. Leaves the file at its start."""
    # Here, so that the accelerator benchmarks run where only JAX and Flax are installed.
    import chardetng_py
    import webencodings

    detector = chardetng_py.EncodingDetector()
    in_doubt = 0
    while chunk := file.read(1 << 20):
        detector.feed(chunk, last=False)
        if in_doubt < ENOUGH_TO_TELL and not chunk.isascii():
            in_doubt += len(IN_DOUBT.findall(chunk.decode("cp1252", "ignore")))
    detector.feed(b"", last=True)
    # A Western European domain keeps a few accents from being taken for another script.
    guess = detector.guess(tld=b"uk", allow_utf8=True)
    guess = guess.replace("cp874", "windows-874")  # The one name that is Python's, not the web's.
    file.seek(0)
    _, encoding = webencodings.decode(file.read(3), guess)  # A byte-order mark overrules it.
    file.seek(0)
    is_western = detector.guess(tld=None, allow_utf8=True) == guess == "windows-1252"
    return _Encoding(encoding.codec_info.name, is_western and in_doubt >= ENOUGH_TO_TELL)
