"""Other people's data files, against xarray, h5py, zarr and NumPy."""

import subprocess

import h5py
import numpy as np
import pytest
import zarr
from data_tools import (
    assert_dataset,
    assert_same,
    assert_stored,
    assert_variable,
    groups_by_xarray,
    read,
    read_by,
    with_decimals,
)
from harness import CORPUS, lua, output_of, tshell

UNWRITTEN = np.float32(9.969209968386869e36)


def each(*patterns):
    paths = sorted(path for pattern in patterns for path in CORPUS.glob(f"data/*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=lambda path: path.name)


def by_xarray(path):
    """Where tshell is meant to differ: cells that were never written are missing."""
    unwritten_time = path.name == "CRM032_test1.nc"  # which xarray cannot open
    groups = groups_by_xarray(path, decode_times=not unwritten_time)
    for group in groups.values():
        for name, variable in list(group.variables.items()):
            if variable.dtype.kind == "f" and "_FillValue" not in variable.encoding:
                group[name] = variable.where(variable != UNWRITTEN)
    if unwritten_time:
        groups[""]["time"] = np.array(["NaT"], "M8[us]")
    return groups


@each("*.nc", "*.nc4")
def test_netcdf(path):
    got, groups = read(path), by_xarray(path)
    assert set(got) == {f"{at}/{name}" for at, group in groups.items() for name in group.variables}
    for prefix, group in groups.items():
        assert_dataset(got, group, prefix)
        code = f"table.concat(require('tshell.base.text').sorted_keys(files[1]['{prefix}/'].coords), ' ')"
        assert set(output_of(code, path).split()) >= set(group.coords)


@each("*.nc", "*.nc4")
@pytest.mark.parametrize(
    ("name", "options"),
    [("copy.nc", {}), ("copy.zarr", {}), ("copy.zarr", {"zarr_format": 2})],
    ids=["netcdf", "zarr3", "zarr2"],
)
def test_copies(path, name, options):
    output_of(f"ts.save('{name}', files[1], {lua(options)})", path)
    original, copy = read(path), groups_by_xarray(name)
    assert set(original) == {f"{at}/{key}" for at, group in copy.items() for key in group.variables}
    for prefix, group in copy.items():
        for key, variable in group.variables.items():
            if name == "copy.zarr" and "scale_factor" in variable.encoding:  # JSON has only doubles
                variable = variable.copy(
                    data=variable.values.astype(original[f"{prefix}/{key}"].dtype)
                )
            assert_variable(original[f"{prefix}/{key}"], variable, f"{prefix}/{key}")
    if name == "copy.nc":
        subprocess.run(["ncdump", "-c", name], check=True, capture_output=True)
        differences = tshell("diff", path, name).stdout.splitlines()
        assert [line for line in differences if "'flag_" not in line] == []


@each("*.hdf5", "*.mat", "*.h5ad", "*.nxs", "*.nc", "*.nc4")
def test_hdf5(path):
    if not h5py.is_hdf5(path):
        assert "classic netCDF" in output_of("files[1]", path)
        return
    got = read(path, decode=False, engine="hdf5")

    def visit(name, item):
        if not isinstance(item, h5py.Dataset):
            return
        values = got["/" + name].values
        if item.shape is None:
            assert values.size == 0
        elif h5py.check_ref_dtype(item.dtype) is h5py.RegionReference:
            assert "cannot read" in values
        else:
            assert_stored(values, item[...], name, file)

    with h5py.File(path) as file:
        file.visititems(visit)


@each("*.npy", "*.npz")
def test_numpy(path):
    stored = np.load(path)
    got = read_by(f"require('tshell.dataset.open').describe({lua(path)})")
    for name, x in stored.items() if path.suffix == ".npz" else [("__values__", stored)]:
        assert_stored(got["/" + name].values, x, name)
    assert tshell("-e", "files[1]", path).returncode == 0


@each("*.zarr")
def test_zarr(path):
    root, got = zarr.open(path, mode="r"), read(path)
    members = [("__values__", root)] if isinstance(root, zarr.Array) else root.members(None)
    arrays = {"/" + name: x[...] for name, x in members if isinstance(x, zarr.Array)}
    assert set(got) == set(arrays)
    for name, x in arrays.items():
        if x.dtype.kind == "M":
            assert_same(with_decimals(got[name].values), np.datetime_as_string(x, "us"), name)
        else:
            assert_same(got[name].values, x, name)
