"""The columns of one Parquet or text file: which hold data, and which only label the rows."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from abcopula.files.delimited import TextFile
from abcopula.support.arrays import Array, is_whole
from abcopula.support.atomic import PathLike
from abcopula.support.checks import distinct, fits_in_memory, listing, one_of, position, warn
from abcopula.support.frames import default_names
from abcopula.support.threads import thread_map

Keys = Sequence[str | int] | str | None
_ROW_LABEL = re.compile(r"unnamed: \d+|__index_level_\d+__|\.\.\.\d+|row\.?names?|#")
_MAYBE_ROW_LABEL = re.compile(
    r"(index|idx|level_0|id|key|name|row|no\.?|sim|simulation|sample|draw|trial|job|iter|iteration|run|rep|replicate)"
    r"([ _.]?(id|no|number))?"
)


class Source:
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
            self.whole = {j for j, kind in enumerate(self.schema.types) if pa.types.is_integer(kind)}
        else:
            names = {key.strip().casefold() for key in as_list(expected) if isinstance(key, str)}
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
            self.whole = {j for j, x in enumerate(zip(*rows)) if all(re.fullmatch(r"\d+([.,]0*)?", cell) for cell in x)}
            is_label = all(row[0].lstrip("-").isdigit() for row in rows) or 0 in self.textual
            self.labels = {0} if layout.has_header and not self.names[0] and is_label else set()
        for j, name in enumerate(map(str.casefold, self.names)):
            if (
                _ROW_LABEL.fullmatch(name)
                or name in ("chain", ".chain")
                or (j in self.textual and _MAYBE_ROW_LABEL.fullmatch(name))
            ):
                self.labels.add(j)
        self.unlabelled = [j for j in range(len(self.names)) if j not in self.labels]

    def find(self, keys: Keys, kind: str) -> list[int]:
        """The columns with these names, or at these positions after any row labels."""
        names = [self.names[j] for j in self.unlabelled]
        if not any(names) and any(isinstance(key, str) for key in as_list(keys)):
            raise ValueError(f"there is no header, so give each {kind} by position, counting from 0")
        return [self.unlabelled[position(key, names, "column")] for key in as_list(keys)]

    def read(self, named: list[int], others: bool) -> tuple[Array, list[int]]:
        """The `named` columns and, with `others`, then all the rest that hold data; and which they are."""
        rest = [j for j in self.unlabelled if others and j not in named and j not in self.labels]
        if notes := [self.names[j] for j in rest if j in self.notes]:
            warn(f"{self.path}: these columns hold words, and were left out: {listing(notes)}")
        columns = named + [j for j in rest if j not in self.notes]
        values = self._read_parquet(columns) if self.text is None else self._read_text(self.text, columns)
        if len(values) == 0:
            raise ValueError("it holds no rows of numbers")
        kept = [c for c, j in enumerate(columns) if c < len(named) or self._holds_data(j, values[:, c])]
        if empty := [self.names[columns[c]] for c in kept if np.isnan(values[0, c]) and np.isnan(values[:, c]).all()]:
            raise ValueError(f"these columns have no values: {listing(empty)}")
        if 0 in named and not self.names[0] and _is_index(values[:, named.index(0)]):
            raise ValueError("its first column only numbers the rows; give the positions of the others, from 1")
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
        labelled = _MAYBE_ROW_LABEL.fullmatch(name.casefold()) and len(np.unique(column)) > len(column) / 4
        return not (labelled or _is_index(column))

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

    def possible_labels(self) -> dict[str, int | None]:
        """The columns that might label the rows, by name in lower case. None is a range that pandas did not store."""
        found: dict[str, int | None] = {str(entry["name"] or "").casefold(): None for entry in self._ranges()}
        for j in sorted(self.labels | self.textual | self.whole):
            name = self.names[j].casefold()
            if name or j in self.labels:
                found["" if _ROW_LABEL.fullmatch(name) else name] = j
        return found

    def _ranges(self) -> list[dict[str, Any]]:
        index = [] if self.text else (self.schema.pandas_metadata or {}).get("index_columns", [])
        return [entry for entry in index if isinstance(entry, dict)]

    def looks_like_labels(self, j: int | None) -> bool:
        return j is None or j in self.labels or bool(_MAYBE_ROW_LABEL.fullmatch(self.names[j].casefold()))

    def row_labels(self, j: int | None) -> pd.Index:
        """One of the `possible_labels`, as numbers if it holds them and otherwise as text."""
        if j is None:
            return pd.RangeIndex(*(self._ranges()[0][key] for key in ("start", "stop", "step"))).astype(float)
        if self.text is None:
            labels = pd.Index(parquet.read_table(self.path, columns=[self.schema.names[j]])[0].to_pandas())
        else:
            labels = pd.Index(self.text.read([j], as_text=True)[0].to_pandas()).str.strip()
            labels = labels[(labels != "") & (labels != self.names[j])]
        numbers = pd.to_numeric(labels, errors="coerce")
        return labels if numbers.hasnans else numbers.astype(float)

    def names_of(self, columns: list[int], prefix: str) -> list[str]:
        names = [self.names[j] or default for j, default in zip(columns, default_names(prefix, len(columns)))]
        return list(distinct(names, "column"))


def as_list(keys: Keys) -> list[str | int]:
    return [] if keys is None else [keys] if isinstance(keys, str | int) else list(keys)


def _is_index(column: Array) -> bool:
    """Whether whole numbers count up, or never repeat in a range so short that counts would have, many times."""
    if len(column) < 5 or not is_whole(column):
        return False
    counts_up = np.mean(np.diff(column) == 1) > 0.9
    return bool(counts_up or (np.ptp(column) < len(column) ** 2 / 40 and len(np.unique(column)) == len(column)))


def _is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _fill(target: Array, column: pa.ChunkedArray) -> None:
    np.concatenate(
        [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks] or [[]], out=target, casting="unsafe"
    )
