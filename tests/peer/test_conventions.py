"""The CF conventions, against xarray and cftime."""

import itertools
from pathlib import Path

import cftime
import netCDF4
import numpy as np
import pytest
import xarray as xr
from data_tools import as_iso, assert_as_xarray, assert_same, info, read, with_decimals
from harness import error_of, output_of, tshell

CALENDARS = [
    "standard",
    "gregorian",
    "proleptic_gregorian",
    "julian",
    "noleap",
    "365_day",
    "all_leap",
    "366_day",
    "360_day",
]
NAN = np.nan


def written(variables, path="a.nc", format="NETCDF4"):
    """A file with exactly these stored vectors and attributes."""
    with netCDF4.Dataset(path, "w", format=format) as file:
        for name, (x, attrs) in variables.items():
            file.createDimension(f"along_{name}", len(x))
            v = file.createVariable(
                name, x.dtype, f"along_{name}", fill_value=attrs.get("_FillValue")
            )
            v.set_auto_maskandscale(False)
            v.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
            v[:] = x
    return path


def stored(path):
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        return {name: (v[:], v.__dict__) for name, v in file.variables.items()}


def packings():
    factors = [None, np.float32(0.3), np.float64(0.3)]
    for number, (dtype, scale, offset, fill) in enumerate(
        itertools.product(
            ["i1", "i2", "i4", "f4", "f8"], factors, factors, [None, "_FillValue", "missing_value"]
        )
    ):
        attrs = {
            "scale_factor": scale,
            "add_offset": offset and offset * 100,
            fill: np.dtype(dtype).type(-9),
        }
        yield (
            f"v{number}",
            (np.array([-9, 0, 7, 120], dtype), {k: v for k, v in attrs.items() if k and v}),
        )


@pytest.mark.parametrize(
    "format", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
)
def test_masking_and_scaling(format):
    assert_as_xarray(written(dict(packings()), format=format))


@pytest.mark.parametrize("engine", ["netcdf4", "netcdf3", "hdf5"])
def test_writing_packs_the_same_way(engine):
    variables = {name: entry for name, entry in packings() if entry[0].dtype.kind == "i"}
    variables["unsigned"] = (
        np.int8([-1, -2, 5]),
        {"_Unsigned": "true", "_FillValue": np.int8(-1), "scale_factor": 2.0},
    )
    variables["times"] = (
        np.int32([3, -1]),
        {"units": "days since 1-1-1", "calendar": "noleap", "_FillValue": np.int32(-1)},
    )
    output_of(f"ts.save('b.nc', a, {{engine = '{engine}'}})", written(variables))
    for name, (x, attrs) in stored("b.nc").items():
        assert_same(x, variables[name][0], name)
        assert (
            {k: (v, type(v)) for k, v in attrs.items()}
            == {k: (v, type(v)) for k, v in stored("a.nc")[name][1].items()}
            if name == "unsigned"
            else attrs == variables[name][1]
        )


def test_fill_values():
    got = read(
        written(
            {
                "unsigned": (
                    np.int8([-1, -2, 5]),
                    {"_Unsigned": "true", "_FillValue": np.int8(-1), "scale_factor": np.float32(2)},
                ),
                "signed": (np.uint8([255, 5]), {"_Unsigned": "false"}),
                "several": (
                    np.int16([1, 2, 3, 4]),
                    {"_FillValue": np.int16(1), "missing_value": np.int16([2, 4])},
                ),
                "nan": (
                    np.float32([NAN, 1, -9]),
                    {"_FillValue": np.float32(NAN), "missing_value": np.float32(-9)},
                ),
                "wider": (np.float32([1e20, 1]), {"missing_value": 1e20}),
                "close": (np.int64([2**62 + 1, 2**62]), {"_FillValue": np.int64(2**62 + 1)}),
                "no_such": (np.int8([44, 1]), {"missing_value": np.int32(300)}),
            }
        )
    )
    for name, expected in {
        "unsigned": np.float32([NAN, 508, 10]),
        "signed": np.int8([-1, 5]),
        "several": np.float32([NAN, NAN, 3, NAN]),
        "nan": np.float32([NAN, 1, NAN]),
        "wider": np.float32([NAN, 1]),
        "close": np.float64([NAN, 2**62]),
        "no_such": np.float32([44, 1]),
    }.items():
        assert_same(got["/" + name].values, expected, name)


@pytest.mark.parametrize("format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_cells_never_written(format):
    with netCDF4.Dataset("a.nc", "w", format=format) as file:
        file.createDimension("t", None)
        file.createVariable("long", "f4", "t")[:3] = 1
        file.createVariable("short", "f8", "t")[1] = 2
    assert_same(read("a.nc")["/short"].values, [NAN, 2, NAN])
    assert_same(
        read("a.nc", decode=False)["/short"].values, [9.969209968386869e36, 2, 9.969209968386869e36]
    )


def test_times_in_every_calendar():
    random, variables = np.random.default_rng(0), {}
    units = {"days": 2e5, "hours": 4e6, "minutes": 1e8, "seconds": 2e9, "milliseconds": 2e9}
    for calendar, unit, origin in itertools.product(
        CALENDARS, units, ["1582-10-04", "2000-02-28 23:30:15", "0850-1-1"]
    ):
        counts = random.integers(-units[unit], units[unit], 20)
        for dtype, x in [("i4", counts), ("f8", counts / 4)]:
            variables[f"v{len(variables)}"] = (
                x.astype(dtype),
                {"units": f"{unit} since {origin}", "calendar": calendar},
            )
    got = read(written(variables))
    for name, (x, attrs) in variables.items():
        assert_same(
            with_decimals(got["/" + name].values), as_iso(cftime.num2date(x, **attrs)), str(attrs)
        )
    output_of("ts.save('b.nc', a)", "a.nc")
    for name, (x, attrs) in stored("b.nc").items():
        assert_same(x, variables[name][0], str(attrs))
        assert attrs == variables[name][1]


@pytest.mark.parametrize(
    ("units", "calendar", "count", "expected"),
    [
        ("hours since 1-1-1 00:00:0.0", "standard", 17067072, "1948-01-01T00:00:00"),
        ("days since 0000-01-01", "noleap", 365, "0001-01-01T00:00:00"),
        ("days since 0-1-1", "proleptic_gregorian", 366, "0001-01-01T00:00:00"),
        ("Hours Since 2000-01-01 6", "Gregorian", 1, "2000-01-01T07:00:00"),
        ("SECONDS since 1992-10-8 15:15:42.5 -6:00", "standard", 0, "1992-10-08T21:15:42.5"),
        ("hours since 2000-01-01T00:00:00+0530", "standard", 0, "1999-12-31T18:30:00"),
        ("hours since 2000-01-01 00:00 -6", "standard", 0, "2000-01-01T06:00:00"),
        ("min since 2000-01-01T12:00:00Z", "standard", 1, "2000-01-01T12:01:00"),
        ("s since 2000-01-01 00:00:00 UTC", "standard", 1, "2000-01-01T00:00:01"),
        ("days since 1582-10-04", "standard", 1, "1582-10-15T00:00:00"),
        ("months since 2000-01-01", "360_day", 1.5, "2000-02-16T00:00:00"),
    ],
)
def test_awkward_origins(units, calendar, count, expected):
    got = read(written({"t": (np.float64([count]), {"units": units, "calendar": calendar})}))
    assert with_decimals(got["/t"].values) == with_decimals(np.array([expected]))


@pytest.mark.parametrize(
    "units",
    [
        "months since 2000-01-01",
        "years since 1850",
        "days since the start",
        "days since 2001-02-30",
    ],
)
def test_units_that_are_no_times(units):
    done = tshell(
        "-e", "a.t[0], a.t.attrs.units", written({"t": (np.int32([5]), {"units": units})})
    )
    assert done.stdout == f"5\t{units}\n" and done.stderr.count("left as numbers") == 1


def assorted():
    times = np.array(["2001-01-01", "2001-01-02T06"], "M8[ns]")
    ds = xr.Dataset(
        {
            "t": (("time", "x"), np.float32([[1, NAN, 3], [4, 5, 6]]), {"units": "K"}),
            "time_bounds": (("time", "ends"), times[:, None] + np.array([0, 6], "m8[h]")),
            "flag": ("x", [True, False, True]),
            "word": ("x", ["a", "", "ñandú"]),
            "bytes": ("x", np.array([b"ab", b"", b"c"])),
            "seen": ("x", np.array(["2020-01-01", "NaT", "1969-12-31T23:59:59"], "M8[ns]")),
            "one": ((), 1.5),
        },
        {
            "time": ("time", times, {"bounds": "time_bounds"}),
            "lon": ("x", [1.0, 2, 3]),
            "height": 2,
        },
        {"title": "é", "numbers": [1, 2]},
    )
    ds.time.encoding["units"] = "hours since 2000-01-01"
    return ds


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("how", ["NETCDF4", "NETCDF4_CLASSIC", "NETCDF3_64BIT", "h5netcdf", 2, 3])
def test_what_xarray_writes(how):
    path = "a.zarr" if how in (2, 3) else "a.nc"
    if how in (2, 3):
        assorted().to_zarr(path, zarr_format=how)
    else:
        assorted().to_netcdf(path, **{"engine" if how == "h5netcdf" else "format": how})
    assert_as_xarray(path)
    facts = info(path)
    assert (facts["coords"], facts["attrs"]) == (["height", "lon", "time"], assorted().attrs)
    assert facts["variables"]["t"]["attrs"] == {"units": "K"}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("b.nc", ""),
        ("b.nc", "engine = 'netcdf3'"),
        ("b.h5", ""),
        ("b.zarr", ""),
        ("b.zarr", "zarr_format = 2"),
    ],
)
def test_what_xarray_reads(name, options):
    assorted().to_netcdf("a.nc")
    output_of(f"ts.save('{name}', a, {{{options}}})", "a.nc")
    copy, expected = xr.open_dataset(name, engine="netcdf4" if name == "b.h5" else None), assorted()
    copy["bytes"] = copy["bytes"].astype("S2")
    xr.testing.assert_identical(copy, expected)


def test_text_that_is_not_utf8():
    written({"x": (np.int8([1]), {"place": "Zurich\x1b[2J"})}, format="NETCDF3_CLASSIC")
    Path("a.nc").write_bytes(Path("a.nc").read_bytes().replace(b"Zurich", b"Z\xfcrich"))
    assert (
        output_of(
            "ts.save('b.nc', a); return a.x.attrs.place:byte(2), ts.open('b.nc').x.attrs.place:byte(2)",
            "a.nc",
        )
        == "252\t252"
    )
    assert "\x1b" not in output_of("a.x", "a.nc") and "rich\\" in output_of("a.x", "a.nc")
    assert info("a.nc")["variables"]["x"]["attrs"]["place"].endswith("rich\x1b[2J")


@pytest.mark.parametrize("format", ["NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"])
def test_a_classic_file_cut_off_anywhere(format):
    with netCDF4.Dataset("a.nc", "w", format=format) as file:
        file.createDimension("t", None)
        for name in "ab":
            file.createVariable(name, "i4", "t")[:] = [1, 2, 3]
    whole = Path("a.nc").read_bytes()
    for length in range(1, len(whole)):
        Path(f"{length}.nc").write_bytes(whole[:length])
    code = f"for i = 1, {len(whole) - 1} do print(select(2, pcall(ts.open, i .. '.nc'))) end"
    assert all("cut off" in line for line in output_of(code).splitlines())


@pytest.mark.parametrize(
    ("data", "encoding", "message"),
    [
        ("{400}", "dtype = 'int8', scale_factor = 1", "does not fit in int8"),
        ("{ts.missing}", "dtype = 'int16'", "no _FillValue"),
        ("{-9.0}", "dtype = 'int16', scale_factor = 1, _FillValue = -9", "packs to the fill value"),
        ("{ts.missing}", "dtype = 'int8', missing_value = 300", "no _FillValue"),
    ],
)
def test_values_that_their_packing_cannot_hold(data, encoding, message):
    error = error_of(f"ts.save('a.nc', {{t = {data}}}, {{encoding = {{t = {{{encoding}}}}}}})")
    assert "/t: " in error and message in error and not Path("a.nc").exists()


def test_bounds_with_units_and_no_calendar():
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("time", 1)
        file.createDimension("ends", 2)
        time = file.createVariable("time", "f8", "time")
        time.setncatts({"units": "days since 1850-1-1", "calendar": "360_day", "bounds": "span"})
        span = file.createVariable("span", "f8", ("time", "ends"))
        span.units, time[:], span[:] = time.units, [54015], [[54000, 54030]]
    assert_as_xarray("a.nc")


@pytest.mark.parametrize(
    ("name", "options"), [("b.nc", ""), ("b.zarr", ""), ("b.zarr", "zarr_format = 2")]
)
def test_the_default_fill_value_of_uint64(name, options):
    fill = np.uint64(2**64 - 2)
    written({"n": (np.uint64([1, fill]), {"_FillValue": fill})})
    output_of(f"ts.save('{name}', a, {{{options}}})", "a.nc")
    assert_same(xr.load_dataset(name).n.values, [1, NAN])


@pytest.mark.parametrize("options", ["engine = 'netcdf3'", "encoding = {n = {dtype = 'int8'}}"])
def test_a_fill_value_that_a_narrower_dtype_would_wrap(options):
    written({"n": (np.int64([1, 2]), {"_FillValue": np.int64(-(2**63) + 2)})})
    output_of(f"ts.save('b.nc', a, {{{options}}})", "a.nc")
    assert xr.load_dataset("b.nc").n.values.tolist() == [1, 2]


def test_times_saved_in_another_calendar():
    assorted().to_netcdf("a.nc")
    code = "ts.save('b.nc', a.time, {encoding = {time = {units = 'hours since 0001-01-01', calendar = '%s'}}})"
    output_of(code % "standard", "a.nc")
    counts, attrs = stored("b.nc")["time"]
    times = cftime.num2date(counts, attrs["units"], attrs["calendar"])
    assert attrs["calendar"] == "standard"
    assert_same(as_iso(times), as_iso(assorted().time.values))
    assert "cannot be stored in noleap" in error_of(code % "noleap", "a.nc")


@pytest.mark.parametrize(
    ("options", "level"),
    [
        ("level = 7", 7),
        ("encoding = {t = {}}", 3),
        ("encoding = {t = {zlib = false}}", 0),
        ("compress = true, encoding = {t = {zlib = false}}", 0),
        ("level = 7, encoding = {t = {complevel = 2}}", 2),
    ],
)
def test_what_is_asked_for_a_variable_comes_first(options, level):
    assorted().to_netcdf("a.nc", encoding={"t": {"zlib": True, "complevel": 3}})
    output_of(f"ts.save('b.nc', a, {{{options}}})", "a.nc")
    with netCDF4.Dataset("b.nc") as file:
        assert file["t"].filters()["complevel"] == level
        assert file["lon"].filters()["zlib"] == options.startswith(("level", "compress"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("encoding = {t = {scale_facter = 2}}", "did you mean 'scale_factor'"),
        ("encoding = {t = {units = 'K'}}", "only times are encoded with units"),
        ("encoding = {t = {chunks = {1}}}", "/t: its chunks need 2 lengths"),
        ("chunks = {1, 1, 1}", "no variable has that many axes"),
    ],
)
def test_options_that_do_nothing_are_refused(options, message):
    assert message in error_of(f"ts.save('a.zarr', {{t = ts.eye(2)}}, {{{options}}})")
    assert not Path("a.zarr").exists()


@pytest.mark.parametrize("option", ["chunks = 2", "level = 'high'", "encoding = 'utf-8'"])
def test_saving_options_of_the_wrong_type(option):
    assert f"{option.split()[0]} must be" in error_of(f"ts.save('a.zarr', {{1}}, {{{option}}})")


def test_a_variables_own_encoding_as_an_option():
    assorted().to_zarr("a.zarr", zarr_format=2)
    output_of("ts.save('b.nc', a.t, {encoding = {t = a.t.encoding}, chunks = false})", "a.zarr")
    xr.testing.assert_equal(xr.load_dataset("b.nc").t, assorted().t)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options"),
    [("a.nc", ""), ("a.nc", "engine = 'netcdf3'"), ("a.zarr", ""), ("a.zarr", "zarr_format = 2")],
)
def test_packing_given_as_lua_numbers_or_tensors(name, options):
    encodings = {
        "whole": "dtype = 'int16', scale_factor = 2, _FillValue = -9",
        "tensor": "dtype = 'int16', scale_factor = ts.tensor{0.5}, add_offset = ts.tensor(1.0), _FillValue = -9",
        "narrow": "dtype = 'float32', missing_value = 1e20",
        "several": "dtype = 'int16', missing_value = {-8, -9}",
    }
    variables = [
        f"{key} = {{dims = 'x', data = {{2, ts.missing, 4}}, encoding = {{{encoding}}}}}"
        for key, encoding in encodings.items()
    ]
    output_of(f"ts.save('{name}', {{{', '.join(variables)}}}, {{{options}}})")
    for key, v in xr.load_dataset(name).items():
        np.testing.assert_array_equal(v, [2, NAN, 4], key)
    for x, attrs in stored(name).values() if name == "a.nc" else []:
        assert attrs.get("missing_value", x).dtype == x.dtype


@pytest.mark.parametrize("options", ["append = 'along_t'", "encoding = {t = {add_offset = 1}}"])
def test_values_that_are_still_packed(options):
    written({"t": (np.int16([10]), {"scale_factor": 0.5})})
    output_of("ts.save('b.zarr', a)", "a.nc")
    output_of(f"ts.save('b.zarr', ts.open('a.nc', {{decode = false}}), {{{options}}})")
    assert xr.load_dataset("b.zarr").t.values.tolist() == [5] * (2 if "append" in options else 1)


def test_a_calendar_with_months_of_its_own():
    attrs = {"units": "days since 1-1-1", "month_lengths": np.int32([34, 31, 32, *[30] * 9])}
    done = tshell("-e", "a.t[0]", written({"t": (np.int32([33]), attrs)}))
    assert done.stdout == "33\n" and "months of its own" in done.stderr
