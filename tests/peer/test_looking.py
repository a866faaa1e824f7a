"""tshell info and tshell diff."""

import json

import h5py
import numpy as np
import pytest
import xarray as xr
from data_tools import info
from harness import ROOT, tshell


def weather():
    ds = xr.Dataset(
        {"t": (("time", "x"), [[1.0, np.nan], [3, 4]], {"units": "K"})},
        {"time": xr.date_range("2000-01-01", periods=2, freq="36h")},
    )
    ds.t.encoding.update(zlib=True, chunksizes=(1, 2))
    return ds


def test_info():
    weather().to_netcdf("a.nc")
    weather().to_netcdf("a.nc", "a", group="inner")
    shown = tshell("info", "a.nc").stdout
    for part in [
        "netCDF-4",
        "inner/",
        "float64",
        "(time: 2, x: 2)",
        " K ",
        "chunks 1x2, zlib",
        "2000-01-01 to 2000-01-02T12:00:00",
    ]:
        assert part in shown
    facts = info("a.nc")["groups"]["inner"]
    t = facts["variables"]["t"]
    assert (t["shape"], t["dims"], t["encoding"]["chunks"], facts["dims"]) == (
        [2, 2],
        ["time", "x"],
        [1, 2],
        {"time": 2, "x": 2},
    )


def test_a_large_tree_is_folded():
    with h5py.File("a.h5", "w") as file:
        for i in range(1000):
            file[f"many/{i}"] = [i]
        file["z"] = 1
    shown = tshell("info", "a.h5").stdout
    assert shown.count("\n") < 500 and " more\n" in shown and "\n  z " in shown
    assert len(info("a.h5")["groups"]["many"]["variables"]) == 1000


def test_info_goes_on_after_a_failure():
    np.save("a.npy", np.ones((2, 3)))
    done = tshell("info", "nothing.nc", "a.npy", ROOT / "examples" / "digits.onnx")
    assert done.returncode == 1 and "nothing.nc: no such file" in done.stderr
    assert "(2, 3)" in done.stdout and "ONNX" in done.stdout
    assert info(ROOT / "examples" / "digits.onnx")["engine"] == "onnx"
    assert tshell("info").returncode == 2


def test_the_same_values_in_another_format():
    weather().to_netcdf("a.nc")
    weather().to_zarr("b.zarr", consolidated=False)
    done = tshell("diff", "a.nc", "b.zarr")
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda ds: ds.copy(data={"t": ds.t + [0.5, 0.25]}),
            "/t: 3 of 4 values differ; the worst, at [0, 0], is 1 against 1.5",
        ),
        (lambda ds: ds.fillna(2), "1 of 4 values differ; the worst, at [0, 1], is nan against 2"),
        (lambda ds: ds.astype("f4"), "/t: dtype float64 against float32"),
        (lambda ds: ds.isel(x=[0]), "/t: shape (2, 2) against (2, 1)"),
        (lambda ds: ds.rename(x="y"), "/t: dims"),
        (lambda ds: ds.assign(u=1), "/u: only in the second"),
        (lambda ds: ds.assign_attrs(title="x"), "/: attribute 'title' is absent against"),
        (
            lambda ds: ds.assign_coords(time=ds.time + np.timedelta64(1, "s")),
            "/time: 2 of 2 values differ",
        ),
    ],
)
def test_differences(change, message):
    weather().to_netcdf("a.nc")
    change(weather()).drop_encoding().to_netcdf("b.nc")
    done = tshell("diff", "a.nc", "b.nc")
    assert done.returncode == 1 and message in done.stdout
    assert not json.loads(tshell("diff", "a.nc", "b.nc", "--json").stdout)["same"]


def test_tolerances():
    for name, x in {
        "a": [100.0, np.inf],
        "b": [101.0, np.inf],
        "c": [2**62],
        "d": [2**62 + 1],
        "e": [np.nan, np.inf],
    }.items():
        np.save(name, x)
    for arguments, status in {
        "a b": 1,
        "a b --rtol 0.01": 0,
        "a b --atol 0.9": 1,
        "a b --atol 1": 0,
        "c d": 1,
        "a e --atol 1e300": 1,
    }.items():
        first, second, *rest = arguments.split()
        assert tshell("diff", first + ".npy", second + ".npy", *rest).returncode == status, (
            arguments
        )
