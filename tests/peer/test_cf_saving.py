"""What new files mean to netCDF4-python, cftime and xarray."""

from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cf_tools import attributes, dates, masked, stored, write
from harness import error_of, output_of, tshell

NAN = np.nan
ID = 1700000000123456789

SOURCES = {
    "plain": (np.float32([280, 290.5, 400]), {"valid_range": np.float32([150, 350])}),
    "whole": (np.int16([280, 290, 400]), {"valid_range": np.int16([150, 350])}),
    "packed": (
        np.int16([0, 105, 999]),
        {"scale_factor": 0.1, "add_offset": 280.0, "valid_range": np.int16([-30, 250])},
    ),
    "filled": (
        np.int8([10, -106, 0]),
        {"scale_factor": 0.5, "add_offset": 275.0, "_Unsigned": "true", "_FillValue": np.int8(0)},
    ),
    "unwritten": (np.int16([560, 581, -32767]), {"scale_factor": 0.5}),
}


@pytest.mark.parametrize("source", SOURCES)
def test_a_copy_has_the_same_numbers_and_attributes(source):
    output_of("ts.save('b.nc', a)", write("a.nc", v=("x", *SOURCES[source])))
    assert (stored("b.nc"), attributes("b.nc")) == (stored("a.nc"), attributes("a.nc"))


@pytest.mark.parametrize("source", SOURCES)
def test_another_packing_means_the_same(source):
    write("a.nc", v=("x", *SOURCES[source]))
    encodings = [
        "",
        "dtype = 'float64'",
        "dtype = 'int16', scale_factor = 0.01, add_offset = 280",
        "dtype = 'int32', scale_factor = -0.5, add_offset = 280, _FillValue = 1",
    ]
    for i, encoding in enumerate(encodings):
        options = f"{{encoding = {{v = {{{encoding}}}}}}}"
        code = f"ts.save('{i}.nc', a:isel{{x = {{2, 1, 0}}}}, {options}); ts.save('{i}.zarr', a, {options})"
        output_of(code, "a.nc")
        np.testing.assert_allclose(masked(f"{i}.nc")[::-1], masked("a.nc"), err_msg=encoding)
        if encoding or source == "unwritten":
            np.testing.assert_allclose(xr.load_dataset(f"{i}.zarr").v, masked("a.nc"))


def test_packing_that_is_assigned():
    write("a.nc", v=("x", *SOURCES["plain"]), w=("x", *SOURCES["packed"]))
    output_of("a.v.encoding = {dtype = 'int16', scale_factor = 0.5}; ts.save('b.nc', a.v)", "a.nc")
    np.testing.assert_allclose(masked("b.nc"), masked("a.nc"))
    assert attributes("b.nc")["v"]["valid_range"] == ([300, 700], "i")
    done = tshell("-e", "a.w.encoding.scale_factor = 0.01; ts.save('c.nc', a)", "a.nc")
    assert "outside its valid range" in done.stderr and not Path("c.nc").exists()


def test_packing_that_uses_the_default_fill_value():
    options = "{encoding = {v = {dtype = 'int16', scale_factor = 0.5}}}"
    output_of(f"ts.save('a.nc', {{v = {{-16383.5, 16383.5}}}}, {options})")
    assert masked("a.nc").tolist() == [-16383.5, 16383.5]


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        ("{0.4}", "dtype = 'int16', _FillValue = -1", "0.4 does not fit in int16"),
        ("{40000}", "dtype = 'int16', _FillValue = -1", "40000 does not fit in int16"),
        ("{0, 3}", "dtype = 'int16', _FillValue = 0", "packs to the fill value"),
        ("{-8}", "dtype = 'int16', missing_value = {-9, -8}", "packs to the fill value"),
        ("{false}", "dtype = 'int8', _FillValue = 0", "packs to the fill value"),
        ("{-1}", "dtype = 'uint64'", "does not fit in uint64"),
        ("{2.0^63}", "dtype = 'int64'", "does not fit in int64"),
        (f"{{{ID}}}", "dtype = 'float64'", "does not fit in float64"),
    ],
)
def test_values_that_would_change(data, encoding, message):
    assert message in error_of(
        f"ts.save('a.nc', {{v = {data}}}, {{encoding = {{v = {{{encoding}}}}}}})"
    )


@pytest.mark.parametrize(("dtype", "large", "fill"), [("i8", ID, -1), ("u8", 2**64 - 9, 2**64 - 2)])
def test_large_integers_with_a_fill_value(dtype, large, fill):
    x = np.array([large, fill, large + 1], dtype)
    write("a.nc", v=("t", x, {"_FillValue": x[1], "serial": x[0], "serials": x}))
    output_of(
        """ts.save('b.zarr', a); ts.save('b.nc', ts.open('b.zarr'))
        ts.save('c.nc', a:isel{t = {2, 1}}); ts.save('d.nc', ts.concat({a, a}, 't'))
        ts.save('c.nc', a:isel{t = ts.range(0, 2)}, {append = 't'})""",
        "a.nc",
    )
    assert stored("b.nc") == x.tolist()
    assert attributes("b.nc")["v"]["serial"][0] == large
    assert attributes("b.nc")["v"]["serials"][0] == x.tolist()
    assert stored("c.nc") == x[[2, 1, 0, 1]].tolist()
    with netCDF4.Dataset("d.nc") as file:
        assert file["v"][:].tolist() == [large, None, large + 1] * 2
    assert "over 2^53" in error_of("ts.save('b.npz', a)", "a.nc")


def test_large_integers_beside_missing_ones_in_a_list():
    output_of(f"ts.save('a.nc', {{v = {{{ID}, ts.missing}}}})")
    with netCDF4.Dataset("a.nc") as file:
        assert file["v"][:].tolist() == [ID, None]


def test_a_copy_keeps_nanoseconds():
    ds = xr.Dataset({"v": ("x", np.array([ID, ID + 1], "M8[ns]"))})
    ds.to_netcdf("a.nc")
    output_of("ts.save('b.zarr', a)", "a.nc")
    xr.testing.assert_identical(xr.load_dataset("b.zarr"), ds)


@pytest.mark.parametrize("engine", ["netcdf4", "netcdf3"])
@pytest.mark.parametrize(
    "encoding",
    [
        "dtype = 'float32'",
        "dtype = 'int32'",
        "units = 'days since 1900-01-01'",
        "units = 'days since 1900-01-01', dtype = 'float32', _FillValue = -1",
        "units = 'days since 0001-01-01', dtype = 'float64'",
        "units = 'days since 2020-01-01', dtype = 'int16', scale_factor = 0.1",
    ],
)
def test_times_are_not_moved(engine, encoding):
    times = ["2020-01-03T01:00:00", "2020-01-03T01:02:00"]
    ds = f"{{coords = {{t = ts.tensor({{'{times[0]}', '{times[1]}'}}, 'datetime')}}}}"
    output_of(f"ts.save('a.nc', {ds}, {{engine = '{engine}', encoding = {{t = {{{encoding}}}}}}})")
    assert dates("a.nc") == times
    if "units" not in encoding:
        assert xr.load_dataset("a.nc").t.encoding["dtype"] == encoding.split("'")[1]


def described():
    since = {"units": "days since 2000-01-01"}
    return write(
        "a.nc",
        t=("t", np.int32([15]), since | {"bounds": "t_ends"}),
        t_ends=("t ends", [[0.25, 31]], {}),
        z=("z", [0.5], {"formula_terms": "sigma: z ps: ps", "bounds": "z_ends"}),
        z_ends=("z ends", [[0.0, 1]], {}),
        height=("", 2.0, {}),
        crs=("", 0, {"grid_mapping_name": "latitude_longitude"}),
        other_crs=("", 0, {"grid_mapping_name": "mercator"}),
        ps=("t", [1000.0], {"grid_mapping": "other_crs: t"}),
        area=("z", [1.0], {}),
        v=(
            "t z",
            [[5.0]],
            {
                "coordinates": "height",
                "grid_mapping": "crs",
                "ancillary_variables": "ps area",
                "cell_measures": "area: area",
            },
        ),
    )


def test_a_copy_adds_no_attributes():
    output_of("ts.save('b.zarr', a); ts.save('b.nc', ts.open('b.zarr'))", described())
    assert attributes("b.nc") == attributes("a.nc")


@pytest.mark.parametrize(
    "encoding",
    ["units = 'hours since 1990-01-01'", "units = 'days since 1990-01-01', dtype = 'int32'"],
)
def test_bounds_have_the_units_of_their_coordinate(encoding):
    output_of(f"ts.save('b.nc', a, {{encoding = {{t = {{{encoding}}}}}}})", described())
    assert dates("b.nc") == dates("a.nc")
    assert dates("b.nc", "t_ends", like="t") == dates("a.nc", "t_ends", like="t")
    assert attributes("b.nc")["t_ends"] == {}
    code = f"ts.save('c.nc', a, {{encoding = {{t_ends = {{{encoding}}}}}}})"
    assert "must have the same units" in error_of(code, "a.nc")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("value", ["a.v", "a.v * 2", "{v = a.v}", "a.v:isel{t = {0}}"])
def test_a_variable_brings_what_describes_it(value):
    output_of(f"ts.save('b.nc', {value})", described())
    saved = attributes("b.nc")
    assert set(saved) == {"/", "v", "t", "t_ends", "z", "z_ends", "height", "crs"}
    assert set(saved["v"]) - {"_FillValue"} == {"coordinates", "grid_mapping"}
    assert set(saved["z"]) == {"bounds"}
    assert "crs" in xr.load_dataset("b.nc", decode_coords="all").v.coords


def test_what_came_along_is_not_in_the_way():
    output_of("ts.save('ps.csv', a.ps); ts.save('ps.npz', a.ps:drop_vars{'t'})", described())
    assert "ps" in pd.read_csv("ps.csv") and "other_crs" not in np.load("ps.npz")


@pytest.mark.parametrize("as_coordinate", [False, True])
def test_two_grid_mappings_of_one_name(as_coordinate):
    for name in "ab":
        own = {"grid_mapping": "crs"} | ({"coordinates": "crs"} if as_coordinate else {})
        write(f"{name}.nc", v=("x", [1.0], own), crs=("", 0, {"of": name}))
    output_of("ts.save('c.nc', {a = a.v, b = b.v, c = b.v})", "a.nc", "b.nc")
    with netCDF4.Dataset("c.nc") as file:
        assert [file[file[name].grid_mapping].of for name in "abc"] == ["a", "b", "b"]


def test_cell_measures_in_another_file():
    write("a.nc", v=("x", [1.0], {"cell_measures": "area: areacella volume: gone"}))
    output_of("a.attrs.external_variables = 'areacella'; ts.save('b.nc', a)", "a.nc")
    assert attributes("b.nc")["v"]["cell_measures"][0] == "area: areacella"


@pytest.mark.parametrize("engine", ["netcdf4", "netcdf3", "hdf5"])
def test_reserved_attributes(engine):
    attrs = "{_NCProperties = 'version=2', _Netcdf4Dimid = 7, _nczarr_attr = 'x', DIMENSION_LIST = 1, kept = 1}"
    ds = f"{{attrs = {attrs}, v = {{'x', {{1.0}}, {attrs}}}, x = {{'x', {{2.0}}, {{NAME = 'x'}}}}}}"
    output_of(f"ts.save('a.nc', {ds}, {{engine = '{engine}'}})")
    assert set(attributes("a.nc")["/"]) == set(attributes("a.nc")["v"]) == {"kept"}
    assert xr.load_dataset("a.nc").v.sel(x=2) == 1


def test_assignments_that_take_effect():
    output_of(
        """a.v.attrs.units = 'K'; a.ps.attrs = {units = 'Pa'}; a.attrs = {title = 'new'}
        a.v.encoding.dtype = 'float32'; a.v.encoding.chunksizes = {7, 1}
        a.t.attrs.units = 'hours since 2000-01-01'; a.encoding.unlimited = {'t', 'z'}
        ts.save('b.nc', a)
        local twice = a.v * 2
        twice.name = 'twice'; twice.z.attrs.axis = 'Z'
        ts.save('c.nc', twice)""",
        described(),
    )
    with netCDF4.Dataset("b.nc") as file:
        assert (file["v"].units, file["ps"].__dict__, file.title) == ("K", {"units": "Pa"}, "new")
        assert (file["v"].dtype, file["v"].chunking()) == ("f4", [7, 1])
        assert file["t"][0] == 360 and file.dimensions["z"].isunlimited()
    assert stored("c.nc", "twice") == [[10]] and attributes("c.nc")["z"]["axis"][0] == "Z"


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("a.v.name = 'w'", "use :rename"),
        ("local _ = a.v.dims; a.v.dims = {'p', 'q'}", "use :rename"),
        ("a.v.shape = {1}", "cannot be changed"),
        ("a.v.attrs = 'K'", "must be a table"),
        ("a.w = a.v", "cannot be changed"),
        ("local _ = a.coords; a.coords = {}", "cannot be changed"),
        ("a.coords.new = {1}", "assign_coords"),
        ("a.v.coords.z = {1}; ts.save('b.nc', a.v)", "assign_coords"),
        ("a.dims.new = 3", "cannot be changed"),
        ("a.v.encoding.zlibb = true; ts.save('b.nc', a)", "did you mean 'zlib'"),
        ("a.encoding.unlimited_dims = {'z'}; ts.save('b.nc', a)", "unlimited_dims"),
        ("a.v.encoding._FillValue = 1; a.v.attrs._FillValue = 2; ts.save('b.nc', a)", "keep one"),
        ("a.v:read(0)", "argument"),
        ("a:keys(true)", "argument"),
        ("ts.dataset({}, {attrs = {}})", "dataset"),
        ("ts.dataset{v = {'x', {1}, units = 'K'}}", "'units' is not used"),
        ("ts.dataset{v = {dims = 'x', data = {1}, shape = {2}}}", "has the shape"),
    ],
)
def test_what_would_do_nothing_raises(code, message):
    assert message in error_of(code, described())
