"""Joins keep what numbers mean, and bounds and grid mappings go with their variable. xarray is the judge."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from harness import error_of, output_of, tshell

# Both ways of joining p0.nc and p1.nc along a dimension.
WAYS = ["ts.open('p?.nc')", "ts.concat({ts.open('p0.nc'), ts.open('p1.nc')}, '%s')"]
both_ways = pytest.mark.parametrize("way", WAYS, ids=["open", "concat"])


def saved(code, **options):
    output_of(f"ts.save('out.nc', {code})")
    return xr.load_dataset("out.nc", **options)


def write(*parts, encodings=({}, {})):
    for i, part in enumerate(parts):
        part.to_netcdf(f"p{i}.nc", encoding=encodings[i])


def series(start, values=(1.0, 2.0), **attrs):
    return xr.Dataset(
        {"v": ("t", np.asarray(values), attrs)}, {"t": start + np.arange(len(values))}
    )


@both_ways
@pytest.mark.parametrize("dtype", ["i2", "f4", "i8"])
def test_spans_of_time_get_one_unit(way, dtype):
    parts = []
    for counts, units in [([1, 2], "days"), ([3000, 3060], "minutes")]:
        step = np.array(counts, dtype)
        variables = {
            "wait": ("step", step, {"units": units}),
            "edges": (("step", "nv"), np.c_[step - 1, step]),
        }
        parts.append(
            xr.Dataset(variables, {"step": ("step", step, {"units": units, "bounds": "edges"})})
        )
    write(*parts)
    got = saved(way.replace("%s", "step"), decode_timedelta=True)
    expected = pd.to_timedelta([1440, 2880, 3000, 3060], "min").values
    np.testing.assert_array_equal(got.step, expected)
    np.testing.assert_array_equal(got.wait, expected)
    assert xr.load_dataset("out.nc", decode_cf=False).edges[:, 0].values.tolist() == [
        0,
        1440,
        2999,
        3059,
    ]


@both_ways
def test_spans_along_another_dimension(way):
    steps = [([1, 2], "days"), ([24, 48], "hours")]
    write(
        *(
            series(2 * i).expand_dims(step=2).assign_coords(step=("step", s, {"units": u}))
            for i, (s, u) in enumerate(steps)
        )
    )
    got = saved(way.replace("%s", "t"), decode_timedelta=True)
    np.testing.assert_array_equal(got.step, pd.to_timedelta([1, 2], "D").values)
    assert got.v.shape == (2, 4)
    assert (
        output_of("ts.json(ts.open('p1.nc').step:sel{step = ts.open('p0.nc').step})").replace(
            " ", ""
        )
        == "[24,48]"
    )


SPELLINGS = [
    ["K", "kelvin", "Kelvin", "degK", "degrees_K"],
    ["degC", "°C", "Celsius", "degrees C", "degree_Celsius"],
    ["m s-1", "m/s", "m s**-1", "m.s^-1", "meters per second", "metre second-1"],
    ["km/h", "km hr-1"],
    ["kg m-2 s-1", "kg/m2/s", "kg/(m^2 s)", "kg m⁻² s⁻¹"],
    ["mm/s"],
    ["hPa", "mbar", "millibars", "mb", "100 Pa"],
    ["Pa", "N m-2", "pascals"],
    ["mPa"],
    ["MPa"],
    ["W m-2", "W/m²", "J m-2 s-1"],
    ["1", "kg kg-1", "dimensionless"],
    ["g/kg", "1e-3"],
    ["%", "percent"],
    ["degrees_north", "degree_N", "degrees north"],
    ["furlong"],
    ["(0 - 1)"],
]


def test_spellings_of_units():
    names = [(group, name) for group, names in enumerate(SPELLINGS) for name in names]
    listed = ", ".join(f"'{name}'" for _, name in names)
    got = output_of(f"""local function of(u) return ts.dataset{{v = {{"x", {{1.5}}, {{units = u}}}}}} end
        for _, a in ipairs{{{listed}}} do for _, b in ipairs{{{listed}}} do
          io.write(pcall(ts.concat, {{of(a), of(b)}}, "x") and "1" or "0") end end""")
    pairs = [(a, b) for a in names for b in names]
    assert [
        (a, b) for (a, b), same in zip(pairs, got, strict=True) if (a[0] == b[0]) != (same == "1")
    ] == []


def test_random_texts_as_units():
    code = """local same = require("tshell.dataset.units").same
        local pieces = {"m", "kg", "s", "K", "deg", " ", "/", "(", ")", "^", "*", "-", ".", "0", "2", "9e999",
          "99999999999999999999", "%", "²", "\\255", "\\0", " per ", " since "}
        local function random()
          local parts = {}
          for i = 1, math.random(0, 1 << math.random(0, 7)) do parts[i] = pieces[math.random(#pieces)] end
          return table.concat(parts)
        end
        math.randomseed(1)
        local lopsided = 0
        for _ = 1, 20000 do
          local a, b = random(), random()
          lopsided = lopsided + (same(a, b) == same(b, a) and 0 or 1)
        end
        return lopsided"""
    assert output_of(code) == "0"


@both_ways
def test_other_units_are_refused(way):
    write(series(0, units="K"), series(2, units="degC"))
    error = error_of(way.replace("%s", "t"))
    assert "the units K in" in error and "degC in" in error
    write(series(0, units="K"), series(0, units="degC"))
    assert "the units K in item 1" in error_of("ts.merge{ts.open('p0.nc'), ts.open('p1.nc')}")


@both_ways
def test_packing_and_ranges_that_differ(way):
    parts = [
        series(0, [1.0, np.nan], valid_range=np.array([0, 200], "i2"), actual_range=[1.0, 1.0]),
        series(
            2, [5000.0, -1.0], valid_range=np.array([-9, 9000], "i2"), actual_range=[-1.0, 5000.0]
        ),
    ]
    packings = [
        {"v": {"dtype": "i2", "scale_factor": s, "_FillValue": f}}
        for s, f in [(0.01, -100), (1.0, -9999)]
    ]
    write(*parts, encodings=packings)
    got = saved(way.replace("%s", "t"))
    np.testing.assert_array_equal(got.v, [1, np.nan, 5000, -1])
    assert got.v.attrs == {}


@both_ways
@pytest.mark.parametrize(
    "case", ["scalar last", "scalar first", "both scalar", "scalar time", "transposed"]
)
def test_coordinates_that_are_scalars_in_some_files(way, case):
    parts = [series(0).expand_dims(x=[5, 6, 7]), series(2, [3.0]).expand_dims(x=[5, 6, 7])]
    for i, part in enumerate(parts):
        is_scalar = case in ("both scalar", ["scalar first", "scalar last"][i])
        version = f"000{i}"
        parts[i] = part.assign_coords(
            expver=version if is_scalar else ("t", [version] * part.t.size), height=2.0
        )
    expected = xr.concat(parts, "t", coords="different", compat="equals")
    parts[1] = {"scalar time": parts[1].isel(t=0), "transposed": parts[1].transpose()}.get(
        case, parts[1]
    )
    write(*parts)
    xr.testing.assert_equal(saved(way.replace("%s", "t")), expected)


@both_ways
@pytest.mark.parametrize(
    "blur", [lambda x: x + 1e-13, lambda x: x.astype("f4"), lambda x: x.astype("f4").astype("f8")]
)
def test_coordinates_that_differ_by_rounding(way, blur):
    lat = np.array([-0.3, 0, 0.1, 45.7])

    def part(start, lat, blur=lambda x: x):
        lat, edges = blur(lat), blur(np.c_[lat - 1, lat + 1])
        ds = series(start).expand_dims(lat=4).assign_coords(lat=("lat", lat, {"bounds": "edges"}))
        return xr.Dataset(coords={"lat": ds.lat}).assign(v=ds.v, edges=(("lat", "nv"), edges))

    write(part(0, lat), part(2, lat, blur))
    got = saved(way.replace("%s", "t"))
    assert (got.v.shape, got.edges.shape, got.lat.values.tolist()) == ((4, 4), (4, 2), lat.tolist())
    write(part(0, lat), part(2, lat + [0, 0, 0, 1e-4]))
    assert "45.7" in error_of(way.replace("%s", "t"))


@both_ways
@pytest.mark.parametrize(("first", "second"), [("i8", "i8"), ("u8", "i8"), ("u8", "u8")])
def test_large_integers(way, first, second):
    labels = 2**62 + np.arange(1, 5)
    write(
        *(
            xr.Dataset({"v": ("t", x)}, {"t": x})
            for x in (labels[:2].astype(first), labels[2:].astype(second))
        )
    )
    got = saved(way.replace("%s", "t"))
    assert got.v.values.tolist() == got.t.values.tolist() == labels.tolist()
    assert tshell("-e", way.replace("%s", "t") + ".t.size").stderr == ""
    write(series(0, labels[:2]), series(2))
    assert "4611686018427387905 cannot be joined with float64" in error_of(
        way.replace("%s", "t") + ".v:read()"
    )


def test_fields_stacked_as_channels_have_no_one_unit():
    write(series(0, units="K", source="x"), series(0, units="m/s").rename(v="u"))
    got = saved("ts.concat({ts.open('p0.nc').v, ts.open('p1.nc').u}, 'channel')")
    assert (got.v.shape, got.v.attrs) == ((2, 2), {"source": "x"})
    assert "units" in error_of("ts.concat({ts.open('p0.nc').v, ts.open('p1.nc').u}, 't')")


def test_merging_arrays_without_dimension_names():
    np.savez("a.npz", a=np.ones((2, 3)), b=np.ones(4))
    np.savez("b.npz", c=np.arange(5))
    assert (
        output_of(
            "local m = ts.merge{ts.open('a.npz'), ts.open('b.npz').c}; return m.a.size + m.b.size + m.c[4]"
        )
        == "14"
    )


def test_files_of_fields_at_different_heights():
    write(series(0).assign_coords(height=2.0), series(0).rename(v="u").assign_coords(height=10.0))
    assert set(saved("ts.open('p?.nc')").variables) == {"t", "u", "v"}


def gridded(start=0, meridian=9.0):
    def edges(x, half):
        return np.stack([x - half, x + half], -1)

    t, lat, lon = start + np.arange(2.0), np.array([-10.0, 0, 10]), np.arange(0, 360, 90.0)
    names = {"grid_mapping": "crs", "ancillary_variables": "flag", "cell_measures": "area: area"}
    return xr.Dataset(
        {
            "v": (("t", "lat", "lon"), np.random.default_rng(start).random((2, 3, 4)), names),
            "flag": ("t", [0, 1]),
            "area": (("lat", "lon"), np.ones((3, 4))),
            "crs": (
                (),
                start,
                {
                    "grid_mapping_name": "transverse_mercator",
                    "longitude_of_central_meridian": meridian,
                },
            ),
            "t_bnds": (("t", "nv"), edges(t, 0.5)),
            "lat_bnds": (("lat", "nv"), edges(lat, 5)),
            "lon_bnds": (("lon", "nv"), edges(lon, 45)),
        },
        {
            name: (name, x, {"bounds": name + "_bnds"})
            for name, x in [("t", t), ("lat", lat), ("lon", lon)]
        },
    )


AT = xr.DataArray([2, 0], dims="s")


@pytest.mark.parametrize(
    ("call", "peer"),
    [
        (
            "isel{lat = ts.range(nil, nil, -1), t = 1}",
            lambda ds: ds.isel(lat=slice(None, None, -1), t=1),
        ),
        ("isel{lat = at, lon = at}", lambda ds: ds.isel(lat=AT, lon=AT)),
        ("sortby('lon', {ascending = false})", lambda ds: ds.sortby("lon", ascending=False)),
        ("transpose('lon', 'lat', 't')", lambda ds: ds.transpose("lon", "lat", "t", "nv")),
        ("assign_coords{lat = {-10, 0, 10}}", lambda ds: ds),
        (
            "assign_coords{lon = (ds.lon + 180) % 360 - 180}",
            lambda ds: ds.assign_coords(lon=[0, 90, -180, -90]).assign(
                lon_bnds=ds.lon_bnds.variable - np.c_[[0, 0, 360, 360]]
            ),
        ),
    ],
)
@pytest.mark.parametrize("on", ["ds", "ds.v"])
def test_companions_travel(on, call, peer):
    write(gridded())
    output_of(
        f"local ds, at = ts.open('p0.nc'), ts.dataset{{at = {{'s', {{2, 0}}}}}}.at; ts.save('out.nc', ts.merge{{{on}:{call}}})"
    )
    got, expected = xr.load_dataset("out.nc"), peer(gridded())
    for name in "lat", "lon":  # CF orders the edges as the labels, and xarray leaves them
        labels = expected[name].values
        if expected[name].dims == (name,) and len(labels) > 2 and (np.diff(labels) < 0).all():
            expected[f"{name}_bnds"] = expected[f"{name}_bnds"][:, ::-1]
    for name in ["v", "t_bnds", "lat_bnds", "lon_bnds"]:
        xr.testing.assert_equal(got[name].variable, expected[name].variable)
    assert [got[name].attrs["bounds"] for name in ("t", "lat", "lon")] == [
        "t_bnds",
        "lat_bnds",
        "lon_bnds",
    ]
    assert got[got.v.attrs["grid_mapping"]].attrs == expected.crs.attrs


def test_attributes_follow_names():
    write(gridded())
    got = saved(
        "ts.open('p0.nc'):rename{crs = 'c', flag = 'f', area = 'a', lat_bnds = 'b', lat = 'y'}"
    )
    assert got.v.attrs == {
        "grid_mapping": "c",
        "ancillary_variables": "f",
        "cell_measures": "area: a",
    }
    assert got.y.attrs == {"bounds": "b"}
    code = "local ds = ts.open('p0.nc'):drop_vars{'crs', 'flag', 'area', 'lat_bnds'}; return next(ds.v.attrs) or next(ds.lat.attrs) or 'none'"
    assert output_of(code) == "none"
    assert saved("ts.open('p0.nc'):assign_coords{lat = {1, 2, 3}}").lat.attrs == {}


@pytest.mark.parametrize(
    "way", [*WAYS, "ts.merge{ts.concat({ts.open('p0.nc').v, ts.open('p1.nc').v}, '%s')}"]
)
def test_companions_are_joined(way):
    write(gridded(), gridded(2))
    got = saved(way.replace("%s", "t"))
    xr.testing.assert_equal(got.t_bnds, xr.concat([gridded().t_bnds, gridded(2).t_bnds], "t"))
    assert (got.lat_bnds.dims, got.crs.dims, got.v.attrs["grid_mapping"]) == (
        ("lat", "nv"),
        (),
        "crs",
    )
    write(gridded(), gridded(2, meridian=15.0))
    assert "longitude_of_central_meridian 9 in" in error_of(way.replace("%s", "t"))


@pytest.mark.parametrize("way", ["ts.open('p?.nc', {concat_dim = 'run'})", WAYS[1] % "run"])
def test_companions_gain_no_new_dimension(way):
    write(gridded(), gridded())
    got = saved(way)
    assert (got.v.dims[0], got.lat_bnds.dims, got.crs.dims) == ("run", ("lat", "nv"), ())


def test_bounds_that_only_some_items_have():
    write(gridded(), gridded(2).drop_vars("t_bnds"))
    got = saved(WAYS[1] % "t")
    assert "t_bnds" not in got and got.t.attrs == {} and got.t.size == 4
