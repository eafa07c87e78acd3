"""CSV files that are safe to open in a spreadsheet."""

import re
from typing import Any

import pandas as pd

from abcopula.support.atomic import PathLike, replacing


def write_csv(frame: pd.DataFrame, path: PathLike) -> None:
    """Write `frame` atomically, with its index if that is named. Text that looks like a formula stays text."""
    flat = frame.reset_index() if any(frame.index.names) else frame.copy(deep=False)
    for name, column in flat.items():
        if column.dtype.kind not in "biuf":
            flat[name] = column.map(_as_text)
    with replacing(path) as draft:
        flat.to_csv(draft, index=False, header=[_as_text(name) for name in flat.columns], lineterminator="\n")


def _as_text(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and re.match(r"\s*[-+=@]|[\t\r]", value) else value
