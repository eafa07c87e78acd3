"""Tables and observations from other programs' files."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from abcopula.files.delimited import TextFile
from abcopula.files.stored_table import open_table
from abcopula.support.arrays import Array, is_whole
from abcopula.support.atomic import PathLike
from abcopula.support.checks import distinct, fits_in_memory, listing, one_of, position, warn
from abcopula.support.threads import thread_map
from abcopula.table import Table, default_names

Keys = Sequence[str | int] | str | None
_ROW_LABEL = re.compile(r"unnamed: \d+|__index_level_\d+__|\.\.\.\d+|row\.?names?|#")
_MAYBE_ROW_LABEL = re.compile(
    r"(index|idx|level_0|id|row|no\.?|sim|simulation|iter|iteration|run|rep|replicate)([ _.]?(id|no|number))?"
)


@contextmanager
def _about(path: PathLike) -> Iterator[None]:
    """Put the file's name in any error."""
    try:
        yield
    except UnicodeError as error:
        raise ValueError(
            f'{path} is not UTF-8 text ({error}); save it as UTF-8, or pass encoding="cp1252" or the like'
        ) from None
    except FileNotFoundError:
        raise FileNotFoundError(f"there is no file {path} (looking from {Path.cwd()})") from None
    except (ValueError, EOFError, OSError, pa.ArrowException, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path}: {error}") from None


class _Source:
    """The columns of one Parquet or text file."""

    def __init__(self, path: PathLike, expected: Keys, encoding: str | None, decimal: str | None) -> None:
        self.path, self.text = Path(path).expanduser(), None
        if self.path.suffix.lower() in (".xlsx", ".xls", ".ods", ".rds", ".rdata", ".pkl", ".pickle", ".npy"):
            raise ValueError("this format is not read; save the table as CSV or Parquet")
        with self.path.open("rb") as file:
            is_parquet = file.read(4) == b"PAR1"
        if is_parquet:
            self.metadata = parquet.read_metadata(self.path)
            self.schema = self.metadata.schema.to_arrow_schema()
            index = (self.schema.pandas_metadata or {}).get("index_columns", [])
            self.names = [name.strip() for name in self.schema.names]
            self.labels = {j for j, name in enumerate(self.schema.names) if name in index}
            self.textual = {j for j, kind in enumerate(self.schema.types) if not _is_numeric(kind)}
            self.notes = self.textual
        else:
            names = {key.strip().casefold() for key in _as_list(expected) if isinstance(key, str)}
            self.text = TextFile(self.path, encoding, one_of(decimal, "decimal", (None, ".", ",")), names)
            layout = self.text.layout
            self.names = list(layout.names)
            lines = self.text.lines[layout.first_line :][:50]
            rows = [
                cells
                for cells in map(layout.cells, lines)
                if len(cells) == len(self.names) and layout.holds_data(cells)
            ]
            self.textual = {
                j for j, x in enumerate(zip(*rows)) if any(x) and not any(layout.holds_data([cell]) for cell in x)
            }
            # Digits suggest numbers in a spelling that is not understood, which must not be skipped.
            self.notes = {
                j for j in self.textual if self.names[j] and not any(re.search(r"\d", row[j]) for row in rows)
            }
            is_label = all(row[0].lstrip("-").isdigit() for row in rows) or 0 in self.textual
            self.labels = {0} if layout.has_header and not self.names[0] and is_label else set()
        for j, name in enumerate(map(str.casefold, self.names)):
            if _ROW_LABEL.fullmatch(name) or (j in self.textual and _MAYBE_ROW_LABEL.fullmatch(name)):
                self.labels.add(j)
        self.unlabelled = [j for j in range(len(self.names)) if j not in self.labels]

    def find(self, keys: Keys, kind: str) -> list[int]:
        """The columns with these names, or at these positions after any row labels."""
        names = [self.names[j] for j in self.unlabelled]
        if not any(names) and any(isinstance(key, str) for key in _as_list(keys)):
            raise ValueError(f"there is no header, so give each {kind} by position, counting from 0")
        return [self.unlabelled[position(key, names, "column")] for key in _as_list(keys)]

    def read(self, named: list[int], others: bool) -> tuple[Array, list[int]]:
        """The `named` columns and, with `others`, then all the rest that hold data; and which they are."""
        rest = [j for j in self.unlabelled if others and j not in named]
        if notes := [self.names[j] for j in rest if j in self.notes]:
            warn(f"{self.path}: these columns hold words, and were left out: {listing(notes)}")
        columns = named + [j for j in rest if j not in self.notes]
        values = self._read_parquet(columns) if self.text is None else self._read_text(self.text, columns)
        if len(values) == 0:
            raise ValueError("it holds no rows of numbers")
        kept = [c for c, j in enumerate(columns) if c < len(named) or self._holds_data(j, values[:, c])]
        if empty := [self.names[columns[c]] for c in kept if np.isnan(values[0, c]) and np.isnan(values[:, c]).all()]:
            raise ValueError(f"these columns have no values: {listing(empty)}")
        for to, c in enumerate(kept):
            if to != c:
                values[:, to] = values[:, c]
        return values[:, : len(kept)], [columns[c] for c in kept]

    def _holds_data(self, j: int, column: Array) -> bool:
        name = self.names[j]
        if not name and np.isnan(column).all():  # a separator at the end of each line
            return False
        if not name and self.text is not None and self.text.layout.has_header:
            raise ValueError(f"column {j + 1} has values but no name")
        if not is_whole(column):
            return True
        counts_up = len(column) >= 5 and np.mean(np.diff(column) == 1) > 0.9
        labelled = _MAYBE_ROW_LABEL.fullmatch(name.casefold()) and len(np.unique(column)) > len(column) / 4
        return not (counts_up or labelled)

    def _read_text(self, text: TextFile, columns: list[int]) -> Array:
        table = text.read(sorted(columns))
        if all(column.null_count for column in table.columns):  # spreadsheets save empty rows as bare separators
            table = table.filter(np.any([column.is_valid().to_numpy() for column in table.columns], axis=0))
        values = np.empty((len(table), len(columns)), order="F")
        thread_map(
            lambda c: _fill(values[:, c], table[str(columns[c])]), range(len(columns)), parallel=values.size > 10**6
        )
        return values

    def _read_parquet(self, columns: list[int]) -> Array:
        if words := [self.names[j] for j in columns if j in self.textual]:
            raise ValueError(f"these columns do not hold numbers: {listing(words)}")
        floats = {self.schema.types[j] for j in columns if pa.types.is_floating(self.schema.types[j])}
        dtype, n = np.dtype(np.float32 if floats == {pa.float32()} else float), self.metadata.num_rows
        fits_in_memory(n * len(columns) * dtype.itemsize, "this table", "Read fewer columns with summaries=.")
        values = np.empty((n, len(columns)), dtype, order="F")

        def read_column(c: int) -> None:
            with parquet.ParquetFile(self.path, metadata=self.metadata, memory_map=True) as file:
                _fill(values[:, c], file.read([self.schema.names[columns[c]]], use_threads=False)[0])

        thread_map(read_column, range(len(columns)), "reading", parallel=values.size > 10**6)
        return values

    def names_of(self, columns: list[int], prefix: str) -> list[str]:
        names = [self.names[j] or default for j, default in zip(columns, default_names(prefix, len(columns)))]
        return list(distinct(names, "column"))


def read_table(
    path: PathLike,
    parameters: Keys = None,
    summaries: Keys = None,
    bounds: Mapping[Any, Any] | None = None,
    *,
    summary_file: PathLike | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
) -> Table:
    """A table from Parquet, from delimited text (which may be compressed), or from a `store` folder.

    Parameters
    ----------
    parameters
        The parameters' columns: names in any letter case, or positions. With `summary_file`, the
        default is every column of `path`.
    summaries
        The summaries' columns. The default is all the others, except any that number the rows.
    bounds
        `{parameter: (low, high)}`.
    summary_file
        A second file that holds the summaries, row for row.
    encoding, decimal
        For text that is not Unicode, or whose decimal mark cannot be told from its contents.
    """
    if Path(path).is_dir():
        table = open_table(path).load()
        if parameters is None and summaries is None and bounds is None:
            return table
        i = [position(key, table.parameter_names, "parameter") for key in _as_list(parameters) or table.parameter_names]
        j = [position(key, table.summary_names, "summary") for key in _as_list(summaries) or table.summary_names]
        kept = {table.parameter_names[at]: table.bounds[table.parameter_names[at]] for at in i}
        return Table(table.parameters.iloc[:, i], table.summaries.iloc[:, j], kept | dict(bounds or {}))
    with _about(path):
        source = _Source(path, parameters, encoding, decimal)
        first = source.find(parameters, "parameter")
        if summary_file is None:
            if not first:
                raise ValueError(
                    f"say which columns are parameters, with parameters=[...]. It has: {listing(source.names, 12)}"
                )
            second = source.find(summaries, "summary")
            if len(set(first + second)) < len(first + second):
                raise ValueError("a column is asked for twice, among the parameters and summaries")
            values, columns = source.read(first + second, others=not second)
            theta, stats = values[:, : len(first)], values[:, len(first) :]
            names = source.names_of(first, "theta"), source.names_of(columns[len(first) :], "s")
            distinct([*names[0], *names[1]], "column")
        else:
            theta, first = source.read(first, others=not first)
    if summary_file is not None:
        with _about(summary_file):
            other = _Source(summary_file, summaries, encoding, decimal)
            stats, second = other.read(other.find(summaries, "summary"), others=not summaries)
            names = source.names_of(first, "theta"), other.names_of(second, "s")
            if len(stats) != len(theta):
                raise ValueError(f"it has {len(stats):,} rows, but {path} has {len(theta):,}")
    with _about(path):
        if not (theta.size and stats.size):
            raise ValueError("a table needs at least one column of parameters and one of summaries")
        return Table.adopt(theta, stats, *names, bounds)


def read_observed(path: PathLike, *, encoding: str | None = None, decimal: str | None = None) -> pd.Series:
    """An observation from a file that holds one row under a header, or a name and a value on each line.

    Bare numbers, in a row or a column, are matched to the summaries by position.
    """
    with _about(path):
        source = _Source(path, None, encoding, decimal)
        if source.text is not None and len(source.names) == 2 and 0 in source.textual:
            layout = source.text.layout
            rows = [cells for cells in map(layout.cells, source.text.lines) if len(cells) == 2 and cells[0]]
            rows = rows[0 if layout.holds_data(rows[0][1:]) else 1 :]
            if words := [row for row in rows if not layout.is_number(row[1])]:
                raise ValueError(f"{words[0][0]} is {words[0][1]!r}, which is not a number")
            names = distinct([name for name, _ in rows], "summary")
            return pd.Series([float(value.replace(",", ".")) for _, value in rows], names, name="observed")
        values, columns = source.read([], others=True)
        if not any(source.names[j] for j in columns) and 1 in values.shape:
            return pd.Series(values.ravel(), name="observed")
        if len(values) != 1:
            raise ValueError(f"an observation is one row of summaries, but there are {len(values):,} rows")
        return pd.Series(values[0], source.names_of(columns, "s"), name="observed")


def _as_list(keys: Keys) -> list[str | int]:
    return [] if keys is None else [keys] if isinstance(keys, str | int) else list(keys)


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _fill(target: Array, column: pa.ChunkedArray) -> None:
    np.concatenate(
        [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks] or [[]], out=target, casting="unsafe"
    )
