"""Holds labelled results against xarray's: values, dtypes, dimensions and coordinates."""

import json
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from data_tools import as_iso, assert_same, with_decimals
from harness import HERE, tshell


def weather(days=70, calendar=None, frequency="5D", seed=0):
    """`v` has gaps, `w` lacks time, and `n` holds integers."""
    random = np.random.default_rng(seed)
    v = random.normal(280, 10, (days, 5, 8)).astype("f4")
    v[random.random(v.shape) < 0.1] = np.nan
    v[:, 1, 2] = np.nan
    options = {"calendar": calendar, "use_cftime": True} if calendar else {}
    return xr.Dataset(
        {
            "v": (("time", "lat", "lon"), v, {"units": "K"}),
            "w": (("lon", "lat"), random.uniform(0, 2, (8, 5))),
            "n": (("time", "lat"), random.integers(-4, 5, (days, 5), "i2")),
        },
        {
            "time": xr.date_range("1999-11-03", periods=days, freq=frequency, **options),
            "lat": np.array([60.1, 30.2, 0, -30.2, -60.1], "f4"),
            "lon": np.arange(8) * 45.0,
            "zone": ("lat", ["polar", "warm", "hot", "warm", "polar"]),
        },
    )


def assert_values(got, expected, dtype):
    if dtype == "datetime":
        return assert_same(with_decimals(got), as_iso(expected))
    if expected.dtype.kind != "f":
        return assert_same(got, expected)
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), (got.dtype, expected.dtype)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    tolerance = 2e-5 if got.dtype == "f4" else 1e-6
    np.testing.assert_allclose(got, expected, tolerance, tolerance * scale)


def assert_variable(facts, expected, arrays):
    assert tuple(facts["dims"]) == expected.dims, (facts["dims"], expected.dims)
    assert_values(arrays[str(facts["array"])], expected.values, facts["dtype"])
    if expected.ndim:
        part = expected.values[(slice(1, None, 2),) * expected.ndim]
        assert_values(arrays[str(facts["part"])], part, facts["dtype"])


def assert_result(facts, expected, arrays):
    assert "error" not in facts, facts["error"]
    if "value" in facts:
        got, values = arrays[str(facts["value"])], expected.values
        assert got.dtype.kind == values.dtype.kind.replace("M", "U"), (got.dtype, values.dtype)
        is_time = values.dtype.kind == "M"
        return assert_values(
            got if is_time else got.astype(values.dtype), values, "datetime" * is_time
        )
    variables = expected.data_vars if isinstance(expected, xr.Dataset) else {"": expected}
    for kind, wanted in [("vars", variables), ("coords", expected.coords)]:
        assert set(facts[kind]) == set(wanted), (kind, sorted(facts[kind]), sorted(wanted))
        for name, variable in wanted.items():
            assert_variable(facts[kind][name], variable, arrays)


def assert_as_xarray(cases, path="a.nc", budget=2**30):
    """A case is Lua and Python over `ds`, `v` and `w`, or Lua that needs only dots for its colons."""
    cases = [c if isinstance(c, tuple) else (c, c.replace(":", ".")) for c in cases]
    with open("cases.txt", "w") as file:
        file.writelines(code + "\n" for code, _ in cases)
    done = tshell(HERE / "labelled.lua", path, budget)
    assert done.returncode == 0, done.stderr
    ds = (
        xr.open_mfdataset(path, data_vars="minimal").load()
        if "*" in path
        else xr.load_dataset(path)
    )
    names, arrays, faults = (
        {"ds": ds, "v": ds.v, "w": ds.w, "xr": xr, "np": np, "pd": pd},
        np.load("out.npz"),
        [],
    )
    for (code, peer), line in zip(cases, done.stdout.splitlines(), strict=True):
        with warnings.catch_warnings(action="ignore"):
            expected = eval(peer, names)
        try:
            assert_result(json.loads(line), expected, arrays)
        except AssertionError as fault:
            faults.append(f"{code}: {' '.join(str(fault).split())[:300]}")
    assert not faults, f"{len(faults)} of {len(cases)} differ:\n" + "\n".join(faults[:25])
