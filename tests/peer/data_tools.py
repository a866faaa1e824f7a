"""What tshell reads from a dataset, and whether xarray and h5py read the same."""

import json
import warnings
from dataclasses import dataclass

import h5py
import numpy as np
import xarray as xr
from harness import HERE, lua, tshell


@dataclass
class Read:
    """`values` is an array, a list of rows, a dict of fields, or the message of an error."""

    values: object
    dtype: str | None
    dims: tuple


def read_by(code, **options):
    """Each variable by its path, of the dataset that the Lua expression gives."""
    done = tshell(HERE / "dump.lua", code, **options)
    assert done.returncode == 0, done.stderr
    arrays = np.load("dump.npz")

    def values(facts):
        if "fields" in facts:
            return {name: values(field) for name, field in facts["fields"].items()}
        if "rows" in facts:
            return [arrays[str(number)] for number in facts["rows"]]
        return facts.get("error") or arrays[str(facts["array"])]

    return {
        path: Read(values(facts), facts.get("dtype"), tuple(facts["dims"]))
        for path, facts in json.loads(done.stdout).items()
    }


def read(path, **options):
    return read_by(f"ts.open({lua(path)}, {lua(options)})")


def info(path):
    done = tshell("info", "--json", path)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def as_text(x):
    """Strings of any kind as UTF-8 bytes. A missing one is empty."""
    items = [s.encode() if isinstance(s, str) else s if s == s else b"" for s in np.asarray(x).flat]
    return np.array(items, "S").reshape(np.shape(x))


def as_iso(times):
    """NumPy's or cftime's times, with six decimals."""
    if times.dtype.kind == "M":
        return np.datetime_as_string((times + np.timedelta64(500, "ns")).astype("M8[us]"))
    texts = [t.isoformat(timespec="microseconds") if t == t else "NaT" for t in times.flat]
    return np.array(texts, str).reshape(times.shape)


def with_decimals(texts):
    full = [t if t == "NaT" else (t if "." in t else t + ".").ljust(26, "0") for t in texts.flat]
    return np.array(full, str).reshape(texts.shape)


def assert_same(got, expected, label="", rtol=0):
    expected = np.asarray(expected)
    assert isinstance(got, np.ndarray), f"{label}: {got}"
    if expected.dtype.kind in "SUOT":
        got, expected = as_text(got).astype("O"), as_text(expected).astype("O")
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype.newbyteorder("=")), (
        label,
        got.dtype,
        expected.dtype,
    )
    if rtol and got.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol, err_msg=label)
    else:
        np.testing.assert_array_equal(got, expected, label)


def assert_variable(got, expected, label):
    """Packed floats may differ in their last places, as they depend on the order of rounding."""
    values = expected.values
    named = [dim for dim in got.dims if not dim.startswith("dim_")]
    assert named == [dim for dim in expected.dims if "dim_" not in dim], label
    if got.dtype == "datetime":
        return assert_same(with_decimals(got.values), as_iso(values), label)
    packed = {"scale_factor", "add_offset"} & expected.encoding.keys()
    assert_same(got.values, values, label, 4 * np.finfo(values.dtype).eps if packed else 0)


def assert_dataset(got, expected, prefix=""):
    for name, variable in expected.variables.items():
        assert_variable(got[f"{prefix}/{name}"], variable, f"{prefix}/{name}")


def groups_by_xarray(path, **options):
    with warnings.catch_warnings(action="ignore"):
        groups = xr.open_groups(path, decode_timedelta=False, **options)
        return {name.rstrip("/"): group.load() for name, group in groups.items()}


def assert_as_xarray(path, **options):
    got, groups = read(path), groups_by_xarray(path, **options)
    assert set(got) == {f"{at}/{name}" for at, group in groups.items() for name in group.variables}
    for prefix, group in groups.items():
        assert_dataset(got, group, prefix)


def assert_stored(got, expected, label, file=None):
    """Against an array of h5py or NumPy, which may hold records, ragged rows or references."""
    if expected.dtype.names == ("real", "imag"):
        assert_same(got, expected["real"] + 1j * expected["imag"], label)
    elif expected.dtype.names:
        assert set(got) == set(expected.dtype.names), label
        for name in expected.dtype.names:
            assert_stored(got[name], expected[name], f"{label}.{name}", file)
    elif isinstance(got, list):
        for row, other in zip(got, expected.flat, strict=True):
            assert_same(row, other, label)
    elif expected.size and isinstance(expected.flat[0], h5py.Reference):
        names = [file[reference].name if reference else "" for reference in expected.flat]
        assert_same(got, np.reshape(names, expected.shape), label)
    else:
        assert_same(got, expected, label)
