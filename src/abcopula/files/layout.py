"""Working out how a delimited text file is laid out, from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass, replace

MISSING = ("", "NA", "N/A", "#N/A", "n/a", "na", "null", "NULL", "None", "<NA>")
"""Cells that mark a failed simulation, as NaN does."""
FLAGS = {word: str(int(flag)) for flag in (False, True) for word in (str(flag), str(flag).upper(), str(flag).lower())}
"""How pandas, R and spreadsheets write a column of booleans, and the numbers that those stand for."""

_NUMBER = r"[-+]?((\d+{0}?\d*|{0}\d+)(e[-+]?\d+)?|nan|inf|infinity)"
_PATTERNS = {mark: re.compile(_NUMBER.format(re.escape(mark)), re.IGNORECASE | re.ASCII) for mark in ".,"}
_TYPOGRAPHY = str.maketrans({"\u2212": "-", "\xa0": " ", "\ufeff": None, "\u200b": None, "\x1a": None})


@dataclass(frozen=True)
class Layout:
    """A file's separator (a space stands for any run of blanks), decimal mark, and column names."""

    separator: str
    decimal: str
    names: tuple[str, ...] = ()
    """Blank where a column has none."""
    has_header: bool = False
    first_line: int = 0
    """Of the data, counting from zero."""

    def cells(self, line: str) -> list[str]:
        """The cells of one line, without quotes or padding."""
        line = line.translate(_TYPOGRAPHY)
        line = line.replace("\t", " ").strip() if self.separator == " " else line
        if '"' not in line:
            return line.split() if self.separator == " " else [cell.strip() for cell in line.split(self.separator)]
        try:
            return [cell.strip() for cell in next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))]
        except csv.Error:
            return [line]

    def is_number(self, cell: str) -> bool:
        return cell in FLAGS or _PATTERNS[self.decimal].fullmatch(cell) is not None

    def holds_data(self, cells: list[str]) -> bool:
        """Whether at least half of the filled cells are numbers or marks for a missing one."""
        filled = [cell for cell in cells if cell]
        return 0 < len(filled) <= 2 * sum(self.is_number(cell) or cell in MISSING for cell in filled)


def is_filler(line: str) -> bool:
    """Whether a line is a comment, or holds nothing but separators."""
    return not line.translate(_TYPOGRAPHY).strip(' \t\r\n,;|"`') or bool(re.match(r"\s*#(?!N/A)", line))


def find_layout(lines: list[str], decimal: str | None, expected: set[str]) -> Layout:
    """The layout under which the most cells are numbers. `expected` holds known names, in lower case."""
    sample = [line for line in lines if not is_filler(line)]
    sample = sample[-max(4, min(50, 10**5 // len(sample[-1]))) :] if sample else []
    options = [Layout(separator, mark) for mark in decimal or ".," for separator in "\t,;| "]

    def merit(layout: Layout) -> tuple[float, int, bool]:
        rows = [layout.cells(line) for line in sample]
        cells = [cell for row in rows if layout.holds_data(row) for cell in row if cell not in MISSING]
        # Whole characters are counted, so that splitting a decimal comma's number in two gains nothing.
        share = sum(len(cell) for cell in cells if layout.is_number(cell)) / max(sum(map(len, cells)), 1)
        coverage = sum(map(layout.holds_data, rows)) / max(len(rows), 1)
        return round(share * coverage, 1), -len({len(row) for row in rows[-20:]}), len(rows[-1]) > 1

    layout = max(options, key=merit) if sample else options[0]
    rows = {at: layout.cells(line) for at, line in enumerate(lines[:200]) if not is_filler(line)}
    # A header may be mostly numbers, such as quantile levels or times.
    data = {
        at: row for at, row in rows.items() if layout.holds_data(row) and not expected & set(map(str.casefold, row))
    }
    if not data:
        raise ValueError("it holds no rows of numbers")
    if decimal is None:
        _refuse_ambiguous_commas(layout, data)
    width = Counter(map(len, reversed(data.values()))).most_common(1)[0][0]
    return _with_header(layout, lines, data, width, expected)


def _refuse_ambiguous_commas(layout: Layout, data: dict[int, list[str]]) -> None:
    commas = [(at, cell) for at, cells in data.items() for cell in cells if "," in cell]
    grouped = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for _, cell in commas)
    if layout.decimal == "," and layout.separator != ";" and commas and grouped:
        at, cell = commas[0]
        raise ValueError(
            f'line {at + 1} has {cell!r}, whose comma may mark decimals or thousands. Pass decimal="," for '
            "decimals, or save the file without thousands separators"
        )


def _with_header(
    layout: Layout, lines: list[str], data: dict[int, list[str]], width: int, expected: set[str]
) -> Layout:
    def heading(at: int) -> list[str]:
        # numpy.savetxt comments its header, and writes it as given, whatever the delimiter.
        line, n_marks = re.subn(r"^\s*(#+ *|% +)(?=[^\t,;|])", "", lines[at])
        cells, loose = layout.cells(line), re.split(r"[\s,;]+", line.strip())
        named = expected and expected <= set(map(str.casefold, loose))
        unsplit = len(cells) == 1 or any(cell.endswith(",") for cell in cells)
        return loose if n_marks and unsplit and len(loose) == width and named else cells

    first = next(at for at, cells in data.items() if len(cells) == width)
    counting = [str(i) for i in range(width)]
    if len(data) > 1 and width > 1 and data[first] in (counting, ["", *counting[:-1]]):  # pandas's default names
        return replace(
            layout, names=("",) * width if data[first][0] else ("#", *[""] * (width - 1)), first_line=first + 1
        )
    above = [at for at in range(first) if any(heading(at)) and at not in data]
    named = [at for at in above if expected and expected <= {cell.casefold() for cell in heading(at)}]
    fitting = [at for at in above if len(heading(at)) in (width, width - 1) or not is_filler(lines[at])]
    if not (named or fitting):
        return replace(layout, names=("",) * width, first_line=min(data))
    at = (named or fitting)[-1]
    names, rows = heading(at), [cells for line, cells in data.items() if line > at and len(cells) == width]
    while names and not names[-1] and len(names) > width:
        names.pop()
    if len(names) < width and not any(any(cells[len(names) :]) for cells in rows):
        names += [""] * (width - len(names))
    # R's write.table gives the column of row names no cell in the header.
    labels = [cells[0] for cells in rows]
    if (
        len(names) == width - 1
        and len(set(labels)) == len(labels)
        and all(x.isdigit() or not layout.is_number(x) for x in labels)
    ):
        names = ["", *names]
    if len(names) != width:
        raise ValueError(f"the header on line {at + 1} has {len(names)} names, but the rows have {width} values")
    return replace(layout, names=tuple(names), has_header=True, first_line=at + 1)
