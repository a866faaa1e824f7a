"""Missing cells, times, text and large integers as they are read, against netCDF4-python, cftime and xarray."""

import json

import cftime
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cf_tools import masked, write
from data_tools import as_iso, assert_same, read, with_decimals
from harness import error_of, output_of, tshell

NAN = np.nan
ID = 1700000000123456789

RANGES = {
    "range": (np.int16([-1, 0, 100, 101]), {"valid_range": np.int16([0, 100])}),
    "least": (np.float32([-1, 0, NAN, 5]), {"valid_min": np.float32(0)}),
    "most": (np.uint8([0, 250, 251, 255]), {"valid_max": np.uint8(250)}),
    "range_wins": (np.int32([1, 5, 9]), {"valid_range": np.int32([0, 6]), "valid_min": 3}),
    "wider": (np.int16([-5, 5]), {"valid_min": 0.0}),
    "too_wide": (np.int8([-100, 5]), {"valid_range": np.int16([0, 255])}),
    "text": (np.int16([-5, 5]), {"valid_min": "zero"}),
    "long": (np.int64([-5, 5]), {"valid_min": np.int64(0)}),
    "packed": (
        np.int16([-31, -30, 250, 251, -99]),
        {"scale_factor": -0.5, "add_offset": 9.0, "valid_range": np.int16([-30, 250])},
    ),
    "fills": (
        np.int16([1, 2, 3, 4, 50]),
        {"_FillValue": np.int16(1), "missing_value": np.int16(3), "valid_max": np.int16(9)},
    ),
    "unsigned": (
        np.int8([0, 1, -56, -55, -1]),
        {"_Unsigned": "true", "valid_range": np.int8([1, -56]), "scale_factor": 2.0},
    ),
    "unwritten": (np.int16([4, -32767, 6]), {"scale_factor": 0.5}),
    "unwritten_too": (np.int32([4, -2147483647, 6]), {"add_offset": 1.0, "missing_value": 6}),
    "bytes": (np.int8([4, -127]), {"scale_factor": 0.5}),
}


def test_missing_cells_and_their_statistics():
    write("a.nc", **{name: (name + "_x", *entry) for name, entry in RANGES.items()})
    got = read("a.nc")
    code = "r = {} for _, v in a:walk() do r[v.name] = {v:mean(), v:count()} end return ts.json(r)"
    statistics = json.loads(output_of(code, "a.nc"))
    for name in RANGES:
        expected = masked("a.nc", name)
        assert_same(got["/" + name].values.astype("f8"), expected, name)
        count = np.isfinite(expected).sum()
        assert statistics[name] == pytest.approx([np.nanmean(expected), count]), name


@pytest.mark.parametrize("scale", [0.01, -0.01])
def test_a_range_in_unpacked_values(scale):
    real = np.array([185.15, 185.16, 280, 331.16, 331.17])
    attrs = {"scale_factor": np.float32(scale), "add_offset": np.float32(477.66)}
    attrs["valid_range"] = np.float32([185.16, 331.16])
    write("a.nc", v=("x", np.rint((real - 477.66) / scale).astype("i2"), attrs))
    np.testing.assert_allclose(read("a.nc")["/v"].values, [NAN, *real[1:4], NAN], 1e-6)


def test_coordinates_and_bounds_are_never_masked():
    limit = {"valid_range": [-180.0, 180.0]}
    write(
        "a.nc",
        lon=("lon", [10.0, 350], limit | {"bounds": "edges"}),
        edges=("lon ends", [[0.0, 20], [340, 360]], limit),
        other=("lon", [10.0, 350], limit),
        v=("lon", [10.0, 350], limit | {"coordinates": "other"}),
    )
    assert [name for name, v in read("a.nc").items() if np.isnan(v.values).any()] == ["/v"]


def test_masking_is_told_once_and_can_be_turned_off():
    attrs = {"valid_max": np.int16(9), "_FillValue": np.int16(99)}
    write("a.nc", v=("x", np.int16([1, 50]), attrs), quiet=("x", np.int16([1, 99]), attrs))
    done = tshell(
        "-e", "a.v:mean(), a.v[1], a.quiet:sum(), a.quiet[1], a.v.attrs.valid_max", "a.nc"
    )
    assert done.stdout == "1.0\tnan\t1.0\tnan\t9\n"
    assert done.stderr.count("\n") == 1 and "/v" in done.stderr
    assert "valid_range = false" in done.stderr
    assert read("a.nc", valid_range=False)["/v"].values.tolist() == [1, 50]


def test_times_outside_their_range():
    attrs = {"units": "days since 2000-01-01", "valid_min": 0}
    write("a.nc", whole=("x", np.int32([-1, 1]), attrs), real=("x", [-1.0, 1], attrs))
    for v in read("a.nc").values():
        assert v.values.tolist() == ["NaT", "2000-01-02T00:00:00"]


@pytest.mark.parametrize("name", ["a.nc", "a.zarr"])
def test_missing_spans_of_time(name):
    lead = pd.to_timedelta([1, 3, None], "h")
    ds = xr.Dataset({"lead": ("step", lead)}, {"step": pd.to_timedelta([0, 6, 12], "h")})
    (ds.to_netcdf if name == "a.nc" else ds.to_zarr)(name)
    code = "a.lead:mean(), a.lead:count(), a.lead.attrs.units, a.step[1]"
    assert output_of(code, name) == "2.0\t2\thours\t6"
    output_of("ts.save('b.nc', a); ts.save('c.zarr', a:isel{step = {2, 0}})", name)
    xr.testing.assert_identical(xr.load_dataset("b.nc"), ds)
    xr.testing.assert_identical(xr.load_dataset("c.zarr"), ds.isel(step=[2, 0]))


@pytest.mark.parametrize("units", ["days", "hours", "seconds", "milliseconds"])
@pytest.mark.parametrize("origin", ["0001-01-01", "1601-01-01", "2100-01-01 00:00:00.5"])
def test_float_times_snap_as_in_cftime(units, origin):
    units = f"{units} since {origin}"
    start = cftime.date2num(cftime.datetime(2019, 1, 1), units)
    day = cftime.date2num(cftime.datetime(2019, 1, 2), units) - start
    counts = start + np.arange(500) * day / 144
    got = read(write("a.nc", v=("x", counts, {"units": units})))["/v"].values
    assert_same(with_decimals(got), as_iso(cftime.num2date(counts, units)))


@pytest.mark.parametrize(
    ("written", "meant"),
    [("360", "360_day"), (360, "360_day"), ("365", "noleap"), ("366", "all_leap"), ("tai", "tai")],
)
def test_other_names_of_calendars(written, meant):
    units = "days since 2001-01-01"
    write("a.nc", v=("x", [59.0, 800], {"units": units, "calendar": written}))
    expected = as_iso(cftime.num2date([59, 800], units, meant))
    assert_same(with_decimals(read("a.nc")["/v"].values), expected)
    output_of("ts.save('b.nc', a)", "a.nc")
    with netCDF4.Dataset("b.nc") as file:
        assert (file["v"].calendar, file["v"][:].tolist()) == (meant, [59, 800])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("calendar", ["standard", "julian", "proleptic_gregorian", "noleap"])
def test_years_before_the_first(calendar):
    attrs = {"units": "days since -4713-01-01 12:00", "calendar": calendar}
    counts = np.array([0, 1721057, 1721423, 1721424, 2451545.0])
    write("a.nc", v=("x", counts, attrs))
    code = "local d = a.v.dt return ts.json{d.year, d.month, d.day}"
    expected = [(t.year, t.month, t.day) for t in cftime.num2date(counts, **attrs)]
    assert list(zip(*json.loads(output_of(code, "a.nc")), strict=True)) == expected


@pytest.mark.parametrize(
    ("encoding", "word"),
    [("latin-1", "Zürich"), ("cp1252", "5 €"), ("shift_jis", "東京"), ("ISO-8859-7", "Αθήνα")],
)
def test_the_encoding_of_characters(encoding, word):
    ds = xr.Dataset({"name": ("t", np.array([word, ""], object))})
    ds.name.encoding.update(dtype="S1", _Encoding=encoding)
    ds.to_netcdf("a.nc", unlimited_dims=["t"])
    assert output_of("ts.save('b.zarr', a); ts.save('b.nc', a); return a.name[0]", "a.nc") == word
    output_of(f"ts.save('a.nc', {{name = {{'t', {{'{word}'}}}}}}, {{append = 't'}})")
    assert xr.load_dataset("a.nc").name.values.tolist() == [word, "", word]
    for copy in "b.zarr", "b.nc":
        assert xr.load_dataset(copy).name.values.tolist() == [word, ""]
    code = "ts.save('a.nc', {name = {'t', {'ก'}}}, {append = 't'})"
    assert "cannot be converted" in error_of(code)


def test_large_integers_are_never_rounded_when_read():
    write("a.nc", v=("x", np.int64([ID, 7, -1]), {"_FillValue": -1}))
    assert output_of("a.v[0], a.v[1], a.v[2], a.v:count()", "a.nc") == f"{ID}\t7.0\tnan\t2"
    assert "decode = false" in error_of("a.v:read()", "a.nc")
    assert "x: 3" in output_of("a.v", "a.nc")


@pytest.mark.parametrize("attrs", [{}, {"_FillValue": 1}])
@pytest.mark.parametrize(("dtype", "large"), [("i8", ID), ("u8", 2**64 - 9)])
def test_diff_of_large_integers(attrs, dtype, large):
    for name, step in ("a.nc", 0), ("b.nc", 3):
        own = attrs | {"serial": np.array(large + step, dtype)}
        write(name, v=("x", np.array([1, large + step], dtype), own))
    assert tshell("diff", "a.nc", "a.nc").returncode == 0
    for options, count in ([], 2), (["--atol", "2"], 2), (["--atol", "3"], 1):
        assert tshell("diff", "a.nc", "b.nc", *options).stdout.count(str(large + 3)) == count


def test_diff_of_an_integer_and_the_float_nearest_to_it():
    write("a.nc", v=("x", np.int64([ID, 2**60]), {}))
    write("b.nc", v=("x", np.float64([ID, 2**60]), {}))
    assert "1 of 2 values differ" in tshell("diff", "a.nc", "b.nc").stdout


def test_coordinates_in_a_group_above():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("x", 1)
        for name in "lat", "lon", "crs":
            file.createVariable(name, "f4", "x")[:] = 1
        v = file.createGroup("g").createVariable("v", "f4", "x")
        v[:] = 1
        v.coordinates, v.grid_mapping = "lat ../lon", "/crs"
    code = "ts.save('b.nc', a.g); ts.save('c.nc', a); return a.g.v.lat[0], a.g.v.lon[0]"
    assert output_of(code, "a.nc") == "1.0\t1.0"
    alone = xr.load_dataset("b.nc")
    assert (set(alone.coords), set(alone)) == ({"lat", "lon"}, {"v", "crs"})
    with netCDF4.Dataset("c.nc") as file:
        assert file["g/v"].__dict__ == {"coordinates": "lat ../lon", "grid_mapping": "/crs"}
        assert file["g"].__dict__ == {}


@pytest.mark.parametrize("dtype", ["m8[h]", ">m8[ms]", "m8[15m]", "m8[ns]"])
def test_numpys_spans_are_seconds(dtype):
    x = np.array([3, "NaT"], dtype)
    np.savez("a.npz", v=x)
    assert_same(read("a.npz")["/v"].values, x / np.timedelta64(1, "s"))
    assert output_of("a.v.attrs.units", "a.npz") == "seconds"


def test_zero_as_a_fill_value_in_zarr_2():
    ds = xr.Dataset({"v": ("x", [10.0, NAN, 30.0])})
    packing = {"dtype": "u2", "scale_factor": 0.5, "_FillValue": 0}
    ds.to_zarr("a.zarr", zarr_format=2, encoding={"v": packing})
    assert_same(read("a.zarr")["/v"].values, ds.v.values)
