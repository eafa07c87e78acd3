"""A posterior as one NumPy archive of plain arrays and a JSON header. Nothing in it is pickled."""

import json
import zipfile
from typing import Any

import numpy as np
import pandas as pd

from abcopula.distributions.empirical import EmpiricalDensity, EmpiricalMass
from abcopula.distributions.meta_gaussian import MetaGaussian
from abcopula.posterior import Posterior
from abcopula.support.arrays import Array
from abcopula.support.atomic import PathLike, replacing

FORMAT_VERSION = 1


def save_posterior(posterior: Posterior, path: PathLike) -> None:
    """Write the draws, weights, settings, reports and density to `path`, atomically."""
    frames = {"draws": posterior.draws} | {f"reports/{name}": frame for name, frame in posterior.reports.items()}
    arrays: dict[str, Any] = {"weights": posterior.weights}
    for key, frame in frames.items():
        arrays[f"{key}/index"] = _plain(frame.index)
        arrays |= {f"{key}/{j}": _plain(column) for j, (_, column) in enumerate(frame.items())}
    if posterior.density is not None:
        arrays["corr"] = posterior.density.corr
        for j, margin in enumerate(posterior.density.marginals):
            if isinstance(margin, EmpiricalDensity):
                arrays[f"density/{j}"] = np.array([margin.grid, margin.log_density])
            elif isinstance(margin, EmpiricalMass):
                arrays[f"mass/{j}"] = np.array([margin.values, margin.mass])
            else:
                raise TypeError(f"only margins fitted by abcopula can be saved, not {margin!r}")
    header = {
        "format_version": FORMAT_VERSION,
        "method": posterior.method,
        "bounds": {name: bounds.as_json() for name, bounds in posterior.bounds.items()},
        "settings": posterior.settings,
        "informative": posterior.informative,
        "frames": {key: {"columns": list(frame.columns), "index": frame.index.name} for key, frame in frames.items()},
    }
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, allow_pickle=False, header=json.dumps(header), **arrays)


def load_posterior(path: PathLike) -> Posterior:
    """The posterior that `save_posterior` wrote."""
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        header = json.loads(arrays["header"].item())
        version = header["format_version"]
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
        raise ValueError(f"{path} is not a saved posterior, or is damaged: {error}") from None
    if version > FORMAT_VERSION:
        raise ValueError(f"{path} has format {version}; upgrade abcopula to read it")
    frames = {
        key.removeprefix("reports/") if key != "draws" else "": pd.DataFrame(
            {name: arrays[f"{key}/{j}"] for j, name in enumerate(frame["columns"])},
            pd.Index(arrays[f"{key}/index"], name=frame["index"]),
        )
        for key, frame in header["frames"].items()
    }
    draws, density = frames.pop(""), None
    if "corr" in arrays:
        margins = [
            EmpiricalDensity.from_grid(arrays[f"density/{j}"][0], arrays[f"density/{j}"][1], header["bounds"][name])
            if f"density/{j}" in arrays
            else EmpiricalMass(*arrays[f"mass/{j}"])
            for j, name in enumerate(draws.columns)
        ]
        density = MetaGaussian(arrays["corr"], margins, list(draws.columns))
    described = {key: header[key] for key in ("method", "bounds", "settings", "informative")}
    return Posterior(draws, arrays["weights"], density=density, reports=frames, **described)


def _plain(values: pd.Series | pd.Index) -> Array:
    return values.to_numpy() if values.dtype.kind in "biuf" else np.array(values.tolist(), dtype=str)
