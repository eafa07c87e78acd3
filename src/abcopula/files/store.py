"""A folder of finished batches, each a Parquet file that says which run it belongs to."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from abcopula.support.arrays import Array
from abcopula.support.atomic import PathLike, replacing
from abcopula.support.checks import fits_in_memory
from abcopula.support.frames import beside
from abcopula.support.threads import thread_map

FORMAT_VERSION = 1
_KEY = b"abcopula"


class Part(NamedTuple):
    """One file, which holds rows `start` to `stop`."""

    start: int
    stop: int
    path: Path


class Store:
    """The batches in `folder`. `header` describes their run, and is None while there are none."""

    def __init__(self, folder: PathLike) -> None:
        self.folder = Path(folder).expanduser()
        self._scan()

    def _scan(self) -> None:
        matches = (re.fullmatch(r"rows-(\d+)-(\d+)\.parquet", path.name) for path in self.folder.glob("rows-*"))
        self.parts = sorted(Part(int(match[1]), int(match[2]), self.folder / match[0]) for match in matches if match)
        self.header: dict[str, Any] | None = None
        if self.parts:
            with self._open(self.parts[0]) as (_, header):
                self.header = header

    @contextmanager
    def _open(self, part: Part) -> Iterator[tuple[parquet.ParquetFile, dict[str, Any]]]:
        try:
            with parquet.ParquetFile(part.path, page_checksum_verification=True) as file:
                header = json.loads(file.metadata.metadata[_KEY])
                if header["format_version"] > FORMAT_VERSION:
                    raise ValueError(f"{part.path} has format {header['format_version']}; upgrade abcopula to read it")
                if header["run"] != (self.header or header)["run"] or file.metadata.num_rows != part.stop - part.start:
                    raise ValueError(f"{part.path} does not belong with the other batches; move it away")
                yield file, header
        except (pa.ArrowException, OSError, KeyError, TypeError) as error:
            raise ValueError(f"{part.path} is damaged ({error}); delete it, and simulate will make it again") from None

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Be the only writer. The system releases the lock even if the process is killed."""
        from filelock import FileLock, Timeout

        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock")
        try:
            lock.acquire(timeout=0.5)
        except Timeout:
            raise ValueError(
                f"another process is simulating into {self.folder}; wait for it, or use another folder"
            ) from None
        try:
            for draft in self.folder.glob(".*.part"):
                draft.unlink()
            self._scan()
            yield
        finally:
            lock.release()

    def missing(self, n: int) -> list[tuple[int, int]]:
        """The ranges among the first `n` rows that no batch holds."""
        stops, starts = [0, *(part.stop for part in self.parts)], [*(part.start for part in self.parts), n]
        if any(start < stop for stop, start in zip(stops, starts[:-1])):
            raise ValueError(f"batches in {self.folder} overlap; were two folders merged?")
        return [(stop, min(start, n)) for stop, start in zip(stops, starts) if stop < min(start, n)]

    def append(self, header: dict[str, Any], start: int, theta: Array, stats: Array) -> None:
        """Write one batch atomically."""
        header = {"format_version": FORMAT_VERSION} | header
        run = header["run"]
        names = [*run["parameters"], *beside(run["parameters"], run["summaries"])]
        columns = [np.ascontiguousarray(column, dtype=run["dtype"]) for column in (*theta.T, *stats.T)]
        table = pa.table(columns, names, metadata={_KEY: json.dumps(header)})
        part = Part(start, start + len(theta), self.folder / f"rows-{start:012}-{start + len(theta):012}.parquet")
        with replacing(part.path) as draft:
            parquet.write_table(table, draft, use_dictionary=False, write_statistics=False, write_page_checksum=True)
        self.parts.append(part)
        self.header = self.header or header

    def read(self, part: Part, columns: Sequence[int] | None = None) -> Array:
        """Some columns of a batch, counting the parameters first; by default all."""
        with self._open(part) as (file, _):
            names = file.schema_arrow.names
            table = file.read(None if columns is None else [names[j] for j in columns], use_threads=False)
        return np.array([column.to_numpy() for column in table.columns]).T

    def read_rows(self, n: int) -> tuple[Array, Array]:
        """The parameters and summaries of the first `n` rows, with any gaps closed and failures kept."""
        assert self.header is not None
        run, parts = self.header["run"], sorted(part for part in self.parts if part.start < n)
        edges = np.cumsum([0, *(min(part.stop, n) - part.start for part in parts)])
        p, width = len(run["parameters"]), len(run["parameters"]) + len(run["summaries"])
        remedy = "Use open_table, or simulate with load=False: rejection streams over the result."
        fits_in_memory(
            int(edges[-1]) * width * np.dtype(run["dtype"]).itemsize, f"a table of {edges[-1]:,} rows", remedy
        )
        values = np.empty((edges[-1], width), run["dtype"], order="F")

        def load(i: int) -> None:
            values[edges[i] : edges[i + 1]] = self.read(parts[i])[: edges[i + 1] - edges[i]]

        thread_map(load, range(len(parts)), "reading", parallel=values.size > 10**6)
        return values[:, :p], values[:, p:]
