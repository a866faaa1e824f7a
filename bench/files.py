"""Looking into files beside ncdump, and reading beside h5py and pandas."""

import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import netCDF4
import numpy as np
import pandas as pd
from process import time_to_exit
from timing import TSHELL, duration, in_turn, python_timer, row, shell

PEAK = """local x = files[1].t:read()
print(io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)") * 1024 / x.nbytes)"""

# Each prints the processor time of the reading, and the most kilobytes that the process held.
OUR_JSON = """local start = os.clock(); ts.open("a.json")
print(os.clock() - start, io.open("/proc/self/status"):read("a"):match("VmHWM:%s*(%d+)"))"""
PEER_JSON = """import pandas, time
start = time.process_time(); pandas.read_json("a.json", **{})
status = open("/proc/self/status").read()
print(time.process_time() - start, status.split("VmHWM:")[1].split()[0])"""


def write_weather(path: Path, kind: Any, steps: int, variables: int) -> None:
    with netCDF4.Dataset(path, "w", format=kind) as file:
        for name, length in {"time": steps, "lat": 361, "lon": 720}.items():
            file.createDimension(name, None if name == "time" else length)
            file.createVariable(name, "f8", name)[:] = np.arange(length)
        file["time"].units = "hours since 2000-01-01"
        for number in range(variables):
            field = file.createVariable(f"field{number}", "f4", ("time", "lat", "lon"))
            field.setncatts({"units": "K", "long_name": f"field {number}", "source": "a model"})
            for step in range(steps):
                field[step] = step


def info() -> None:
    row("tshell info", "tshell", "ncdump -h", "time ratio")
    with tempfile.TemporaryDirectory() as folder:
        for label, kind, steps, variables in [
            ("netCDF-4", "NETCDF4", 2, 5),
            ("netCDF-4, 100 variables", "NETCDF4", 1, 100),
            ("netCDF-4", "NETCDF4", 730, 4),
            ("classic", "NETCDF3_64BIT_OFFSET", 2, 5),
            ("classic", "NETCDF3_64BIT_OFFSET", 730, 4),
        ]:
            path = Path(folder, "a.nc")
            write_weather(path, kind, steps, variables)
            commands = [[TSHELL, "info"], [shutil.which("ncdump") or "ncdump", "-h"]]
            samples = [[time_to_exit([*c, str(path)]) for c in commands] for _ in range(100)]
            ours, peer = map(statistics.median, zip(*samples, strict=True))
            label += f", {path.stat().st_size / 1e6:.0f} MB"
            row(label, duration(ours), duration(peer), f"{ours / peer:.2f}")


def temperatures() -> Any:
    """A smooth field with weather on it, to a hundredth of a degree."""
    noise = np.random.default_rng(0).standard_normal((360, 361, 720), "f4").cumsum(-1) / 8
    return (288 - 40 * np.linspace(-1, 1, 361, dtype="f4")[:, None] ** 2 + noise).round(2)


def reading() -> None:
    x = temperatures()
    row("Reading, deflated", "tshell", "h5py", "speed ratio", "peak/result")
    for label, values, chunks, shuffle in [
        ("float32, shuffled", x, (1, 361, 720), True),
        ("float32", x, (1, 361, 720), False),
        ("float32, shuffled, small chunks", x, (8, 32, 64), True),
        ("int16, shuffled", ((x - 270) * 100).astype("i2"), (1, 361, 720), True),
    ]:
        with shell(2) as tshell:
            path = tshell.folder / "a.h5"
            with h5py.File(path, "w") as file:
                file.create_dataset(
                    "t", data=values, chunks=chunks, compression="gzip", shuffle=shuffle
                )
            assert np.array_equal(tshell.value("ts.open('a.h5').t:read()"), values), label
            peer = python_timer("File(path)['t'][...]", {"File": h5py.File, "path": path})
            ours, theirs = in_turn([tshell.timer("ts.open('a.h5').t:read()"), peer])
            peak = float(subprocess.check_output([TSHELL, "--threads", "2", "-e", PEAK, path]))
            row(label, duration(ours), duration(theirs), f"{theirs / ours:.2f}x", f"{peak:.2f}")


def json_reading() -> None:
    random, rows = np.random.default_rng(0), 850_000
    frame = pd.DataFrame(
        {
            "id": np.arange(rows),
            "date": pd.date_range("2020", periods=rows, freq="s"),
            "x": random.standard_normal(rows),
            "y": random.uniform(0, 100, rows).round(2),
            "ok": random.random(rows) < 0.5,
            "station": np.char.add("station ", random.integers(0, 999, rows).astype(str)),
        }
    )
    row("Reading JSON", "tshell", "pandas", "our peak", "its peak")
    forms: dict[str, Any] = {name: {"orient": name} for name in ("records", "columns", "split")}
    with tempfile.TemporaryDirectory() as folder:
        for label, options in (forms | {"lines": {"orient": "records", "lines": True}}).items():
            path = Path(folder, "a.json")
            frame.to_json(path, date_format="iso", **options)
            commands = [[TSHELL, "-e", OUR_JSON], [sys.executable, "-c", PEER_JSON.format(options)]]
            results = [subprocess.check_output(command, cwd=folder).split() for command in commands]
            times = [duration(float(result[0])) for result in results]
            peaks = [f"{int(result[1]) * 1024 / 1e6:.0f} MB" for result in results]
            row(f"{label}, {path.stat().st_size / 1e6:.0f} MB", *times, *peaks)
