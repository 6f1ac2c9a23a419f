"""Notes and progress on standard error, and tables on standard output."""

import contextlib
import datetime
import io
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TextIO

from zsg_jax.observer import Observer

# Without a terminal, as in a pod's log, progress is a line now and then.
LOG_EVERY_SECONDS = 30


def printable(text: str) -> str:
    """Users' text must not be able to steer the terminal."""
    return re.sub(
        r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text
    )


class UnfailingStream:
    """Notes that cannot be shown, because nobody reads them any more, must not end a job."""

    def __init__(self, stream: TextIO | None):
        self._stream = stream or io.StringIO()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with contextlib.suppress(OSError, ValueError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            self._stream.flush()


class Terminal(Observer):
    def __init__(self) -> None:
        from rich.console import Console  # Not before it is needed, to keep --help quick.

        stream: Any = UnfailingStream(sys.stderr)
        self._console = Console(file=stream, markup=False, highlight=False, emoji=False)

    def note(self, message: str) -> None:
        self._console.print(printable(message), soft_wrap=True)

    @contextlib.contextmanager
    def progress(self, title: str, total: float | None) -> Iterator[Callable[[float], None]]:
        from rich import progress

        if not (self._console.is_terminal or self._console.is_jupyter):
            yield self._logger(title, total or 1)
            return
        columns = [
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
        ]
        if total:
            columns += [
                progress.TaskProgressColumn(),
                progress.TimeRemainingColumn(),
                progress.TextColumn("left"),
            ]
        with progress.Progress(
            *columns,
            console=self._console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=120,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(printable(title), total=total)
            yield lambda amount: bar.advance(task, amount)

    def _logger(self, title: str, total: float) -> Callable[[float], None]:
        started = logged = time.monotonic()
        done = 0.0

        def advance(amount: float) -> None:
            nonlocal done, logged
            done += amount
            if done and (now := time.monotonic()) - logged >= LOG_EVERY_SECONDS:
                left = datetime.timedelta(seconds=round(max(0, total / done - 1) * (now - started)))
                self.note(f"{title}: {done / total:.0%}, {left} left")
                logged = now

        return advance


def say(text: str = "") -> None:
    print(printable(text))


def show_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header. A column that is empty throughout is left out."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for header, *cells in columns:
        is_number = all(re.fullmatch(r"[-+<\d.,%/ to]*", cell) for cell in cells)
        is_prose = max(map(len, cells)) > 45
        table.add_column(
            Text(printable(header)),
            justify="right" if is_number else "left",
            no_wrap=not is_prose,
            overflow="fold",
        )
    for row in list(zip(*columns, strict=True))[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 200)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))
