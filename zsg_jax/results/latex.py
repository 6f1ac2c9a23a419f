"""A table in LaTeX, no wider than the line that it is put on."""

import re
import unicodedata
from collections.abc import Iterator, Sequence

from zsg_jax.results.layout import Layout, Shown, in_blocks

Block = list[list[Shown]]

# In points. A one-column paper's text is about this wide, and a narrower line shrinks the table.
WIDTH = 400
# Of a character in \small and in a superscript, and of the gap between columns.
LETTER, SMALL_LETTER, GAP = 4.7, 3.2, 7
# A tabular cannot break, so a longer table is several.
LINES_ON_A_PAGE = 40

SYMBOLS = {
    "±": "pm",
    "↑": "uparrow",
    "↓": "downarrow",
    "→": "rightarrow",
    "≤": "leq",
    "≥": "geq",
    "≈": "approx",
    "\N{MULTIPLICATION SIGN}": "times",
}
GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
SYMBOLS |= {letter: name.title() if letter.isupper() else name for letter, name in GREEK.items()}
ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {character: rf"$\{name}$" for character, name in SYMBOLS.items()}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        # After \\ or a rule, these would be read as its argument.
        "[": "{[}",
        "*": "{*}",
        "\N{EN DASH}": "--",
        "\N{MINUS SIGN}": "$-$",
    }
)
OPENING = r"""% Needs \usepackage{booktabs,graphicx}. \input it in a table or a table*.
\par\smallskip\begingroup\centering\small\setlength{\tabcolsep}{3.5pt}"""
# Only ever smaller, and only where graphicx is loaded.
FITTED = r"""\ifdim\wd0>\linewidth\ifdefined\resizebox
  \sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0\par\smallskip"""


def as_latex(layout: Layout, columns: int | None = None) -> str:
    """Figures that do not fit side by side go on in a block below. `columns` sets how many do."""
    lines = [OPENING]
    for blocks in _pages(in_blocks(layout, columns or _columns_that_fit(layout))):
        lines += [*_tabular(blocks, layout), FITTED]
    notes = [
        rf"\textsuperscript{{{letter}}}\,{escaped(text.rstrip('.'))}."
        for letter, text in layout.footnotes.items()
    ]
    lines += [r"\footnotesize\raggedright", *map(escaped, layout.legend), r"\par"]
    return "\n".join([*lines, *notes, r"\par\endgroup"]) + "\n"


def escaped(text: str) -> str:
    words = unicodedata.normalize("NFC", " ".join(text.split()))
    printable = "".join(filter(str.isprintable, words))
    # TeX would join each of these pairs into another sign.
    parts = re.split(r"(?<=-)(?=-)|(?<=')(?=')|(?<=,)(?=,)", printable)
    return "{}".join(part.translate(ESCAPES) for part in parts)


def _tabular(blocks: Sequence[Block], layout: Layout) -> Iterator[str]:
    """A figure and its marks take a column each, with no gap, so that the digits line up."""
    figures = max(len(block[0]) for block in blocks) - layout.naming
    yield rf"\sbox0{{\begin{{tabular}}{{@{{}}{'l' * layout.naming}*{{{figures}}}{{r@{{}}l}}@{{}}}}"
    for number, (header, *body) in enumerate(blocks):
        yield r"\midrule" if number else r"\toprule"
        titles = [rf"\multicolumn{{2}}{{c}}{{{_whole(cell)}}}" for cell in header[layout.naming :]]
        yield " & ".join([*map(_whole, header[: layout.naming]), *titles]) + r" \\"
        yield r"\midrule"
        for row in body:
            if layout.ends_in_average and row[0] is layout.rows[-1][0]:
                yield r"\midrule"
            parts = [f"{_text(cell)} & {_beside(cell)}".strip() for cell in row[layout.naming :]]
            yield " & ".join([*map(_whole, row[: layout.naming]), *parts]) + r" \\"
    yield r"\bottomrule"
    yield r"\end{tabular}}"


def _whole(cell: Shown) -> str:
    return _text(cell) + _beside(cell)


def _text(cell: Shown) -> str:
    return rf"\textbf{{{escaped(cell.text)}}}" if cell.is_bold else escaped(cell.text)


def _beside(cell: Shown) -> str:
    deviation = cell.deviation and rf"{{\scriptsize$\pm${cell.deviation}}}"
    marks = cell.marks and rf"\textsuperscript{{{','.join(cell.marks)}}}"
    return f"{deviation}{escaped(cell.arrow)}{marks or ''}"


def _columns_that_fit(layout: Layout) -> int:
    figures = len(layout.rows[0]) - layout.naming
    for columns in range(figures, 3, -1):
        rows = [row for block in in_blocks(layout, columns) for row in block]
        widths = [
            max(_width(row[at]) for row in rows if at < len(row)) for at in range(len(rows[0]))
        ]
        if sum(widths) <= WIDTH:
            return columns
    return 3


def _width(cell: Shown) -> float:
    small = len(",".join(cell.marks)) + (len(cell.deviation) + 3 if cell.deviation else 0)
    return LETTER * len(cell.text + cell.arrow) + SMALL_LETTER * small + GAP


def _pages(blocks: Sequence[Block]) -> list[list[Block]]:
    pages: list[list[Block]] = [[]]
    for header, *body in blocks:
        for start in range(0, max(1, len(body)), LINES_ON_A_PAGE - 1):
            part = [header, *body[start : start + LINES_ON_A_PAGE - 1]]
            if sum(map(len, pages[-1])) + len(part) > LINES_ON_A_PAGE:
                pages.append([])
            pages[-1].append(part)
    return pages
