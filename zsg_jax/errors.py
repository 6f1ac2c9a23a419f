"""The error that users can act on, and the wording of messages."""

import contextlib
import difflib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator


class ZsgError(Exception):
    """Bad input or a missing resource. The message names the cause and the place."""


@contextlib.contextmanager
def located(place: str) -> Iterator[None]:
    """Puts `place` before the cause that an error from within gives."""
    try:
        yield
    except ZsgError as error:
        raise at_place(place, error) from error


def at_place(place: str, error: ZsgError) -> ZsgError:
    cause = str(error)
    return ZsgError(f"{place}: {cause}" if cause.endswith((".", "?")) else f"{place}: {cause}.")


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing when none is near."""
    by_lower_case = {name.lower(): name for name in known}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""


def refuse_unknown(names: Iterable[str], known: Collection[str], complaint: str) -> None:
    if unknown := sorted(set(names).difference(known)):
        raise ZsgError(f"{complaint} {unknown[0]!r}.{did_you_mean(unknown[0], known)}")


def first_repeated(names: Iterable[str]) -> str | None:
    return next((name for name, count in Counter(names).items() if count > 1), None)


def counted(number: int, noun: str) -> str:
    """As in "1 row" and "2,000 rows"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
