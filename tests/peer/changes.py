"""Files of each format that can be changed, as their own libraries write and read them."""

import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from harness import TSHELL

PATHS = {"netcdf4": "a.nc", "classic": "a.nc", "zarr2": "a.zarr", "zarr3": "a.zarr"}
each_format = pytest.mark.parametrize("form", PATHS)

STOPPER = Path(TSHELL).parent / "tests/.libs/libstopper.so"

# rows(first, count, factor) is the same dataset in Lua as in Python.
ROWS = """local function rows(first, count, factor)
  local time = ts.arange(first, first + count):astype('int32')
  local t = (time:reshape({-1, 1}) * 1000 + ts.arange(700)):astype('float32') * (factor or 1)
  return ts.dataset{t = {{'time', 'x'}, t}, n = {'time', time * (factor or 1)}, coords = {time = time}}
end;"""


def rows(first, count, factor=1):
    time = np.arange(first, first + count, dtype="i4")
    t = (time[:, None] * 1000 + np.arange(700)).astype("f4") * factor
    return xr.Dataset({"t": (("time", "x"), t), "n": ("time", time * factor)}, {"time": time})


def write(form, ds, path=None, chunk=3):
    path = path or PATHS[form]
    if form.startswith("zarr"):
        encoding = {"t": {"chunks": (chunk, 400)}}
        ds.to_zarr(path, zarr_format=int(form[-1]), mode="w", encoding=encoding)
    elif form == "classic":
        ds.to_netcdf(path, format="NETCDF3_64BIT", unlimited_dims=["time"])
    else:
        encoding = {"t": {"zlib": True, "chunksizes": (chunk, 400)}}
        ds.to_netcdf(path, unlimited_dims=["time"], encoding=encoding)
    return path


def load(path):
    """A store must say the same with and without its consolidated metadata."""
    if not path.endswith(".zarr"):
        return xr.load_dataset(path, engine="netcdf4")
    ds = xr.load_dataset(path, engine="zarr", consolidated=True)
    xr.testing.assert_equal(ds, xr.load_dataset(path, engine="zarr", consolidated=False))
    return ds


def leftovers():
    return sorted(str(path) for path in Path().rglob(".tshell-*"))


def with_stopper(at=0, by="", lacks=""):
    """The environment that tests/stopper/stopper.c describes."""
    assert STOPPER.exists(), "run make check first"
    return {
        "LD_PRELOAD": str(STOPPER),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
        "STOP_AT": str(at),
        "STOP_BY": str(by),
        "STOP_LACKS": lacks,
    }


class Paused:
    """A tshell whose code calls pause(), where it waits until the block ends."""

    def __init__(self, code, env=None):
        pause = "local function pause() io.open('paused', 'w'):close(); io.read(); os.remove('paused') end;"
        self.process = subprocess.Popen(
            [TSHELL, "-e", pause + ROWS + code],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, **(env or {})},
        )

    def __enter__(self):
        while not Path("paused").exists():
            assert self.process.poll() is None, self.process.stderr.read()
            time.sleep(0.005)
        return self

    def __exit__(self, *_):
        self.output, self.errors = self.process.communicate(timeout=600)
        Path("paused").unlink(missing_ok=True)


def slow_rows(first, count):
    """Lua for rows whose last variable pauses when it is read, after the others were written."""
    return f"""(function()
      local ds = rows({first}, {count})
      local function read() pause(); return ds.t:read() end
      return {{n = ds.n, t = {{dims = {{'time', 'x'}}, shape = {{{count}, 700}}, dtype = 'float32', read = read}}}}
    end)()"""
