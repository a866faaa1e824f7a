"""Appends and region writes keep what values mean, or change nothing."""

from pathlib import Path

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cf_tools import dates, masked, stored, write
from harness import error_of, output_of

NAN = np.nan
ID = 1700000000123456789
DAYS = {"units": "days since 1900-01-01"}
TIME = "ts.tensor({'2020-01-03T01:02'}, 'datetime')"


@pytest.mark.parametrize("how", ["append = 't'", "region = {t = 0}"])
@pytest.mark.parametrize(
    ("dtype", "attrs", "data", "message"),
    [
        ("f4", DAYS, TIME, "would become"),
        ("f4", DAYS | {"_FillValue": -1}, TIME, "would become"),
        ("f8", {"units": "days since 0001-01-01"}, TIME.replace(":02", ":00"), "would become"),
        ("i4", DAYS | {"scale_factor": 0.5}, TIME, "would become"),
        ("i8", DAYS, TIME, "not a whole number"),
        (
            "f8",
            DAYS,
            "ts.tensor({'2020-01-01'}, {dtype = 'datetime', calendar = 'noleap'})",
            "noleap",
        ),
        ("i2", {}, "{2.5}", "does not fit"),
        ("i2", {"_FillValue": -1}, "{2.00000001}", "does not fit"),
        ("i2", {"_FillValue": -1}, "{-1}", "read as missing"),
        ("f4", {"_FillValue": -9}, "{-9.0}", "read as missing"),
        ("i2", {"scale_factor": 0.5}, "{-16383.5}", "read as missing"),
        ("f4", {"valid_max": 9.0}, "{10.0}", "outside its valid range"),
        ("i2", {}, "{ts.missing}", "no _FillValue"),
        ("f4", {}, "{16777217}", "does not fit"),
        ("f4", {}, "{1e39}", "does not fit"),
        ("f8", {}, f"{{{ID}}}", "does not fit"),
        ("i8", {"_FillValue": -1}, "{2.0^60}", "over 2^53"),
        ("u8", {}, "{-1}", "does not fit"),
        ("i1", {"dtype": "bool"}, "{2}", "does not fit"),
        ("f8", {}, "ts.tensor({-1.0}):astype('complex64'):sqrt()", "does not fit"),
    ],
)
def test_values_that_the_file_would_alter(how, dtype, attrs, data, message):
    before = Path(write("a.nc", v=("t", np.ones(1, dtype), attrs))).read_bytes()
    assert message in error_of(f"ts.save('a.nc', {{v = {{'t', {data}}}}}, {{{how}}})")
    assert Path("a.nc").read_bytes() == before


PACKINGS = {
    "floats": (np.float32([2, -999]), {"_FillValue": -999}),
    "others": (np.float32([2, -9999]), {"missing_value": np.float32(-9999)}),
    "packed": (np.int16([4, -1]), {"scale_factor": 0.5, "_FillValue": -1}),
    "unwritten": (np.int16([1, -32767]), {"add_offset": 1.0}),
    "range": (np.int16([2, 99]), {"valid_max": np.int16(9)}),
}


@pytest.mark.parametrize("decode", ["true", "false"])
@pytest.mark.parametrize("into", PACKINGS)
def test_appended_cells_stay_missing(into, decode):
    write("a.nc", v=("t", *PACKINGS[into]))
    for name, entry in PACKINGS.items():
        write(f"{name}.nc", v=("t", *entry))
        output_of(f"ts.save('a.nc', ts.open('{name}.nc', {{decode = {decode}}}), {{append = 't'}})")
    np.testing.assert_array_equal(masked("a.nc"), [2, NAN] * (len(PACKINGS) + 1))


def test_undecoded_times_and_their_bounds():
    for name, units in ("a.nc", "hours since 2000-01-01"), ("b.nc", "days since 2001-01-01"):
        time = ("t", [1.0], {"units": units, "bounds": "ends"})
        write(name, t=time, ends=("t two", [[0.0, 2]], {}))
    output_of("ts.save('a.nc', ts.open('b.nc', {decode = false}), {append = 't'})")
    assert dates("a.nc")[1:] == dates("b.nc")
    assert dates("a.nc", "ends", like="t")[2:] == dates("b.nc", "ends", like="t")


def test_times_go_into_the_calendar_of_the_file():
    write("a.nc", t=("t", [0.0], {"units": "hours since 0001-01-01"}))
    output_of("ts.save('a.nc', {t = {'t', ts.tensor({'2020-01-01'}, 'datetime')}}, {append = 't'})")
    assert dates("a.nc")[1] == "2020-01-01T00:00:00"


def test_large_integers_beside_a_fill_value():
    write("a.nc", v=("t", np.int64([ID, -1]), {"_FillValue": -1}))
    output_of(f"ts.save('a.nc', {{v = {{'t', {{{ID + 1}, ts.missing}}}}}}, {{append = 't'}})")
    assert stored("a.nc") == [ID, -1, ID + 1, -1]


@pytest.mark.parametrize("first_appends", [True, False])
@pytest.mark.parametrize(
    ("name", "options"), [("o.zarr", ""), ("o.nc", ""), ("o.nc", "engine = 'netcdf3',")]
)
def test_a_new_file_takes_finer_times_later(name, options, first_appends):
    times = pd.to_datetime(
        ["2000-01-01", "2000-01-01T06", "2031-05-05T01:02:03.25"], format="mixed"
    )
    for i, time in enumerate(times):
        part = xr.Dataset({"v": ("time", [1.0])}, {"time": [time]})
        part.to_netcdf(f"{i}.nc", unlimited_dims=["time"])
        how = "append = 'time'" if i or first_appends else ""
        output_of(f"ts.save('{name}', ts.open('{i}.nc'), {{{options} {how}}})")
    assert (xr.load_dataset(name).time.dt.round("us").values == times).all()


def test_spans_of_time_in_other_units():
    hours = [[24, 48], [54, 60]]
    for i, part in enumerate(hours):
        xr.Dataset(coords={"step": pd.to_timedelta(part, "h")}).to_netcdf(f"{i}.nc")
        output_of(f"ts.save('o.zarr', ts.open('{i}.nc'), {{append = 'step'}})")
    assert (xr.load_dataset("o.zarr").step.values == pd.to_timedelta(np.ravel(hours), "h")).all()


@pytest.mark.parametrize("link", ["hard", "soft"])
def test_an_array_with_two_names(link):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=[1], maxshape=[None])
        file["g/y"] = file["x"] if link == "hard" else h5py.SoftLink("/x")
    for given in "{x = {2}}", "{g = {y = {3}}}", "{x = {4}, g = {y = {4}}}":
        output_of(f"ts.save('a.h5', {given}, {{append = 'dim_0'}})")
    for how in "append = 'dim_0'", "region = {dim_0 = 0}":
        code = f"ts.save('a.h5', {{x = {{5}}, g = {{y = {{6}}}}}}, {{{how}}})"
        assert "another name for" in error_of(code)
    with h5py.File("a.h5") as file:
        assert file["x"][:].tolist() == file["g/y"][:].tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("path", "has_coordinate"),
    [("a.nc", True), ("a.nc", False), ("b.nc", True), ("b.nc", False), ("b.zarr", True)],
)
def test_groups_with_a_time_of_their_own(path, has_coordinate):
    with netCDF4.Dataset("a.nc", "w") as file:
        for group in file, file.createGroup("one"), file.createGroup("two"):
            group.createDimension("time", None)
            for name in ["v", "time"] if has_coordinate else ["v"]:
                group.createVariable(name, "f8", "time")[:] = [0]
    if path != "a.nc":
        output_of(f"ts.save('{path}', a)", "a.nc")
    step = (
        "{v = {'time', {1.0}}, time = {'time', {1.0}}}"
        if has_coordinate
        else "{v = {'time', {1.0}}}"
    )
    for given in f"{{one = {step}}}", step, f"{{one = {step}}}":
        output_of(f"ts.save('{path}', {given}, {{append = 'time'}})")
    lengths = {name: group.v.size for name, group in xr.open_groups(path).items()}
    assert lengths == {"/": 2, "/one": 3, "/two": 1}


def test_a_variable_whose_bounds_the_file_lacks():
    write("a.nc", t=("t", [0.0], {}), v=("t", [1.0], {}))
    write("b.nc", t=("t", [1.0], {"bounds": "e"}), e=("t two", [[0.0, 2]], {}), v=("t", [2.0], {}))
    output_of("ts.save('a.nc', b.v, {append = 't'})", "b.nc")
    assert stored("a.nc") == [1, 2]


def test_a_number_that_an_enum_does_not_name():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("v", data=[1], dtype=h5py.enum_dtype({"a": 1, "b": 2}), maxshape=[None])
    output_of("ts.save('a.h5', {v = {2}}, {append = 'dim_0'})")
    assert "its enum" in error_of("ts.save('a.h5', {v = {7}}, {append = 'dim_0'})")
    with h5py.File("a.h5") as file:
        assert file["v"][:].tolist() == [1, 2]


def test_the_bounds_of_spans_are_converted_too():
    for name, units, end in ("a.nc", "hours", 24.0), ("b.nc", "days", 2.0):
        write(name, t=("t", [end], {"units": units, "bounds": "e"}), e=("t two", [[0, end]], {}))
    output_of("ts.save('a.nc', b, {append = 't'})", "b.nc")
    assert (stored("a.nc", "t"), stored("a.nc", "e")) == ([24, 48], [[0, 24], [0, 48]])
