"""Reading the numbers of a delimited text file, with pyarrow doing the parsing."""

import json
import lzma
import re
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import csv

from abcopula.files.layout import FLAGS, MISSING, Layout, find_layout, is_filler
from abcopula.support.checks import fits_in_memory

_CHUNK = 2**22
_HEAD = 2**21
_LONGEST_LINE = 2**24


class TextFile:
    """A delimited text file, which may be compressed, and its layout."""

    def __init__(self, path: Path, encoding: str | None, decimal: str | None, expected: set[str]) -> None:
        self.path = path
        with self._bytes() as stream:
            self.encoding = encoding or json.detect_encoding(stream.read(4))
        self.lines = _split(next(self._chunks(_HEAD), b"").decode())
        self.layout: Layout = find_layout(self.lines, decimal, expected)

    def _bytes(self) -> Any:
        if self.path.suffix.lower() == ".zip":
            with zipfile.ZipFile(self.path) as archive:
                members = [name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1] != "/"]
                if len(members) != 1:
                    raise ValueError(f"the archive must hold one file, not {len(members)}")
                return pa.PythonFile(archive.open(members[0]), "r")
        return (
            pa.PythonFile(lzma.open(self.path), "r")
            if self.path.suffix.lower() == ".xz"
            else pa.input_stream(self.path)
        )

    def _utf8(self) -> Any:
        # Pyarrow skips a byte-order mark itself, and is quickest on a stream that is not transcoded.
        return pa.transcoding_input_stream(self._bytes(), self.encoding.removesuffix("-sig"), "utf-8")

    def _chunks(self, size: int) -> Iterator[bytes]:
        """The text as UTF-8, in pieces that end with whole lines."""
        with self._utf8() as stream:
            rest = b""
            while block := stream.read(size):
                end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
                if len(block) < size:
                    end = len(block)
                if end:
                    yield b"".join([rest, memoryview(block)[:end]])
                rest = block[end:] if end else rest + block
                if len(rest) > _LONGEST_LINE:
                    raise ValueError(f"a line is longer than {_LONGEST_LINE:,} bytes")
            if rest:
                yield rest

    def read(self, columns: Sequence[int], as_text: bool = False) -> pa.Table:
        """These columns as floats or as text, without empty rows, comments or repeats of the header."""
        fits_in_memory(1.5 * self.path.stat().st_size, "this table", "Split the file, or save it as Parquet.")
        kinds = dict.fromkeys(map(str, columns), pa.string() if as_text else pa.float64())
        with suppress(pa.ArrowInvalid), self._utf8() as stream:
            return self._parse(stream, kinds, self.layout.separator, self.layout.first_line)
        parts = []
        for at, chunk in enumerate(self._chunks(_CHUNK)):
            skipped = 0 if at else self.layout.first_line
            try:
                parts.append(self._parse(pa.BufferReader(chunk), kinds, self.layout.separator, skipped))
            except pa.ArrowInvalid:
                # Only a piece that pyarrow cannot take as it stands pays for a pass in Python.
                parts.append(self._parse_untidy(_split(chunk.decode()), kinds, at, skipped))
        return pa.concat_tables(parts)

    def _parse(self, source: Any, kinds: dict[str, Any], separator: str, skipped: int) -> pa.Table:
        names = list(map(str, range(len(self.layout.names))))
        return csv.read_csv(
            source,
            csv.ReadOptions(column_names=names, skip_rows=skipped, block_size=max(2**20, 4096 * len(names))),
            csv.ParseOptions(delimiter=separator),
            csv.ConvertOptions(
                column_types=kinds,
                include_columns=list(kinds),
                null_values=MISSING,
                decimal_point=self.layout.decimal,
            ),
        )

    def _parse_untidy(self, lines: list[str], kinds: dict[str, Any], chunk: int, skipped: int) -> pa.Table:
        layout, width = self.layout, len(self.layout.names)
        header = [name for name in layout.names if name]
        least = max((j + 1 for j, name in enumerate(layout.names) if name), default=width)

        def refuse(at: int, problem: str) -> ValueError:
            before = sum(len(_split(text.decode())) for text in islice(self._chunks(_CHUNK), chunk))
            return ValueError(f"line {before + at + 1} {problem}")

        rows = {}
        for at, line in islice(enumerate(lines), skipped, None):
            cells = [] if is_filler(line) else layout.cells(line)
            if not cells or (header and header[-1] in cells and [cell for cell in cells if cell] == header):
                continue
            if any(cells[width:]) or len(cells) < least:
                raise refuse(at, f"has {len(cells)} values, where the other rows have {width}")
            rows[at] = "\t".join((list(map(FLAGS.get, cells, cells)) + [""] * width)[:width])
        try:
            return self._parse(pa.BufferReader("\n".join(["", *rows.values(), ""]).encode()), kinds, "\t", 0)
        except pa.ArrowInvalid:
            for at, row in rows.items():
                cells = row.split("\t")
                for j in map(int, kinds):
                    if cells[j] not in MISSING and not layout.is_number(cells[j]):
                        name = f" ({layout.names[j]})" if layout.names[j] else ""
                        raise refuse(
                            at, f"has {cells[j][:40]!r} in column {j + 1}{name}, which is not a number"
                        ) from None
            raise


def _split(text: str) -> list[str]:
    return re.split("\r\n|\r|\n", text.removesuffix("\n").removesuffix("\r"))
