"""Labelled computing as whole processes, beside xarray, xarray with dask, and CDO."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import netCDF4
import numpy as np
from timing import ROUNDS, TSHELL, duration, require_agreement, row

# Each program leaves its result in out.nc, and prints its peak memory in kB.
LUA = "{}; print(io.open('/proc/self/status'):read('a'):match('VmHWM:%s*(%d+)'))"
PYTHON = (
    "import xarray as xr; {}; print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
)


def write_days(path: Path, first: int, count: int) -> None:
    """A smooth field with weather on it, packed and deflated, a chunk a day."""
    random, lat = np.random.default_rng(first), np.linspace(90, -90, 361)
    with netCDF4.Dataset(path, "w") as file:
        for name, values in [
            ("time", np.arange(first, first + count)),
            ("lat", lat),
            ("lon", np.arange(720) / 2),
        ]:
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file["time"].units = "days since 2000-01-01"
        t = file.createVariable(
            "t",
            "i2",
            ("time", "lat", "lon"),
            zlib=True,
            complevel=1,
            chunksizes=(1, 361, 720),
            fill_value=-32767,
        )
        t.setncatts({"scale_factor": 0.002, "add_offset": 270.0})
        for day in range(count):
            noise = random.standard_normal((361, 720), "f4").cumsum(-1) / 8
            t[day] = 288 - 40 * (lat[:, None] / 90) ** 2 + noise + 5 * np.sin((first + day) / 58)


def ours(code: str) -> list[str]:
    return [TSHELL, "-e", LUA.format(code)]


def theirs(code: str) -> list[str]:
    return [sys.executable, "-c", PYTHON.format(code)]


def race(folder: Path, commands: Sequence[list[str]]) -> list[tuple[float, float]]:
    """Each one's best time, and its peak in MB. Their results must agree."""
    best, results = [(float("inf"), 0.0)] * len(commands), []
    for round_ in range(ROUNDS):
        for i, command in enumerate(commands):
            (folder / "out.nc").unlink(missing_ok=True)
            start = time.perf_counter()
            shown = subprocess.run(
                command, cwd=folder, text=True, capture_output=True, check=True
            ).stdout
            best[i] = min(best[i], (time.perf_counter() - start, int(shown or 0) * 1024 / 1e6))
            if round_ == 0:
                with netCDF4.Dataset(folder / "out.nc") as file:
                    results.append(file["t"][::7].filled(np.nan))
                require_agreement(command[-1], results[0], results[-1])
    return best


def compare(folder: Path, label: str, code: str, peers: dict[str, list[str]]) -> None:
    (time_taken, peak), *others = race(folder, [ours(code), *peers.values()])
    row(label, duration(time_taken), f"{peak:.0f} MB")
    for name, (seconds, megabytes) in zip(peers, others, strict=True):
        memory = f"{megabytes:.0f} MB" if megabytes else ""
        row(f"  {name}", duration(seconds), memory, f"{seconds / time_taken:.1f}x")


def mean_of(path: str) -> str:
    return f"ts.save('out.nc', ts.open('{path}').t:mean('time'))"


def labelled() -> None:
    mean, anomaly = (
        ".t.mean('time').to_netcdf('out.nc')",
        "g = {}.t.groupby('time.month'); (g - g.mean()).to_netcdf('out.nc')",
    )
    row("Labelled computing", "time", "peak", "tshell's lead")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_days(folder / "a.nc", 0, 730)
        plain, dask = "xr.open_dataset('a.nc')", "xr.open_dataset('a.nc', chunks={'time': 30})"
        compare(
            folder,
            "time mean",
            mean_of("a.nc"),
            {"xarray": theirs(plain + mean), "xarray with dask": theirs(dask + mean)},
        )
        for day in range(365):
            write_days(folder / f"day{day:03}.nc", day, 1)
        compare(
            folder,
            "time mean of 365 files",
            mean_of("day*.nc"),
            {"open_mfdataset": theirs("xr.open_mfdataset('day*.nc')" + mean)},
        )
        compare(
            folder,
            "monthly anomaly, to disk",
            "local g = ts.open('a.nc').t:groupby('time.month'); ts.save('out.nc', g - g:mean())",
            {
                "xarray": theirs(anomaly.format(plain)),
                "CDO": ["cdo", "-s", "-b", "F64", "ymonsub", "a.nc", "-ymonmean", "a.nc", "out.nc"],
            },
        )
        write_days(folder / "tenth.nc", 0, 73)
        (small, small_peak), (large, large_peak) = (
            race(folder, [ours(mean_of(p))])[0] for p in ["tenth.nc", "a.nc"]
        )
        row(
            "ten times the data",
            f"{large / small:.1f} times",
            f"{large_peak / small_peak:.2f} times",
        )
