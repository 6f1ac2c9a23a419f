"""The table of medians, as rows of text and in Markdown, LaTeX and CSV."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from zsg_jax.results.run_folder import Run
from zsg_jax.results.schema import DatasetResult
from zsg_jax.storage import absolute, as_path
from zsg_jax.text.table_writing import as_spreadsheet_text

Rows = list[list[str]]

LATEX_ESCAPES = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}
FIGURES = ("Median", "95% interval", "IQR", "Chance", "Majority", "Templates", "Rows")
CSV_OF_DATASET = "median low high iqr".split()
CSV_OF_TEMPLATE = """accuracy correct n standard_error chance majority macro_f1 accuracy_per_token
accuracy_per_character""".split()


def percent(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}"


def interval_text(low: float | None, high: float | None) -> str:
    return "" if low is None else f"{percent(low)} to {percent(high)}"


def labels_of(runs: Sequence[Run]) -> list[str]:
    """The models' names where those tell the runs apart, and else the folders'."""
    folders = [as_path(absolute(run.folder)).name for run in runs]
    for labels in ([run.label for run in runs], folders):
        if len(set(labels)) == len(runs):
            return labels
    return [f"{number}: {run.label}" for number, run in enumerate(runs, 1)]


def dataset_names(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(name for run in runs for name in run.result.datasets))


def suite_lines(run: Run) -> list[str]:
    return [
        f"{name}: mean of medians {percent(s.mean_of_medians)}, over {s.sets} of {s.of} sets"
        for name, s in run.result.suites.items()
        if s.sets
    ]


def median_rows(runs: Sequence[Run]) -> Rows:
    """A header, then a row for each data set and run, with subtasks under their mean."""
    rows = [["Data set", "Run", *FIGURES, "Read with care"]]
    for name in dataset_names(runs):
        for label, run in zip(labels_of(runs), runs, strict=True):
            if name in run.result.datasets:
                rows += _dataset_rows(name, label, run.result.datasets[name])
    return rows if len(runs) > 1 else [[name, *rest] for name, _, *rest in rows]


def _dataset_rows(name: str, label: str, dataset: DatasetResult) -> Iterator[list[str]]:
    median = percent(dataset.median), interval_text(dataset.low, dataset.high)
    beside = map(percent, (dataset.iqr, dataset.chance, dataset.majority))
    counts = str(len(dataset.graded_templates)), str(dataset.examples)
    yield [name, label, *median, *beside, *counts, "; ".join(dataset.cautions.values())]
    for subtask, part in dataset.subtasks.items():
        yield [f"  {subtask}", label, percent(part.accuracy), "", "", "", "", "", str(part.n), ""]


def as_markdown(runs: Sequence[Run]) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~!#])", r"\\\1", " ".join(text.split()))

    header, *body = [list(map(escaped, row)) for row in median_rows(runs)]
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]
    return "\n".join(lines + [f"\n{escaped(line)}" for line in _footnotes(runs)]) + "\n"


def as_latex(runs: Sequence[Run]) -> str:
    def escaped(text: str) -> str:
        return " ".join(text.split()).translate(str.maketrans(LATEX_ESCAPES))

    header, *body = [" & ".join(map(escaped, row)) + r" \\" for row in median_rows(runs)]
    columns = ("ll" if len(runs) > 1 else "l") + "r" * len(FIGURES) + "p{4cm}"
    lines = [r"% Needs \usepackage{booktabs}.", rf"\begin{{tabular}}{{{columns}}}"]
    lines += [r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines + [f"\n{escaped(line)}" for line in _footnotes(runs)]) + "\n"


def as_csv(runs: Sequence[Run]) -> str:
    """A row for each template, in full precision, with its data set's figures beside it."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["run", "dataset", *CSV_OF_DATASET, "cautions", "template", *CSV_OF_TEMPLATE])
    for label, run in zip(labels_of(runs), runs, strict=True):
        for name, dataset in run.result.datasets.items():
            figures = [getattr(dataset, column) for column in CSV_OF_DATASET]
            shared = [label, name, *figures, "; ".join(dataset.cautions.values())]
            for template, entry in dataset.templates.items():
                own = [getattr(entry, column) for column in CSV_OF_TEMPLATE]
                writer.writerow(map(as_spreadsheet_text, [*shared, template, *own]))
    return text.getvalue()


def _footnotes(runs: Sequence[Run]) -> list[str]:
    labelled = zip(labels_of(runs), runs, strict=True)
    return [f"{label}, {line}." for label, run in labelled for line in suite_lines(run)]
