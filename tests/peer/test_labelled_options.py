"""The options of grouping, windows, masks and statistics have xarray's meaning, or are refused."""

import collections
import itertools
import json

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from harness import error_of, lua, output_of
from labelled_tools import assert_as_xarray, weather


def resampled(rule, **options):
    peer = options | ({"offset": pd.Timedelta(options["offset"])} if "offset" in options else {})
    return (
        f"v:resample({lua({'time': rule})}, {lua(options)}):sum()",
        f"v.resample(time={rule!r}, **{peer}).sum()".replace("Timedelta", "pd.Timedelta"),
    )


SIDES = [
    {name: side for name, side in [("closed", closed), ("label", label)] if side}
    for closed, label in itertools.product([None, "left", "right"], repeat=2)
]
ORIGINS = ["epoch", "start", "start_day", "end", "end_day", "1999-12-01T05:00"]


@pytest.mark.parametrize(
    ("start", "step", "calendar"),
    [
        ("1999-12-01", "12h", "standard"),
        ("1999-10-31T06:00", "19h", "standard"),
        ("1999-11-30", "1D", "360_day"),
        ("2000-01-01T03:00", "21h", "noleap"),
    ],
)
def test_resampling(start, step, calendar):
    is_standard = calendar == "standard"
    time = xr.date_range(
        start, periods=125, freq=step, calendar=calendar, use_cftime=not is_standard
    )
    v = xr.DataArray(np.arange(125.0) ** 2, {"time": time})
    xr.Dataset({"v": v, "w": v}).to_netcdf("a.nc")
    rules = ["1D", "31h", "MS", "2MS", "ME", "2ME", "QS-DEC", "QE", "YS", "YE-NOV"]
    assert_as_xarray(
        [
            *(
                resampled(rule, **sides)
                for rule in rules + ["W", "2W-WED"] * is_standard
                for sides in SIDES
            ),
            *(resampled("72h", offset=offset) for offset in ["9h", "-30min", "1h30min", "4D"]),
            *(
                resampled("31h", origin=origin, **sides)
                for origin in (ORIGINS if is_standard else ORIGINS[:3])
                for sides in [{}, {"closed": "left"}, {"closed": "right", "offset": "2h"}]
            ),
            (
                "v:resample{time = '1D', closed = 'right'}:max()",
                "v.resample(time='1D', closed='right').max()",
            ),
        ]
    )


@pytest.mark.filterwarnings("ignore:this date/calendar/year zero")
@pytest.mark.parametrize("calendar", ["julian", "noleap"])
def test_months_around_the_year_before_1(calendar):
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("time", 200)
        time = file.createVariable("time", "f8", "time")
        time.units, time.calendar, time[:] = "days since 0001-01-01", calendar, np.arange(-100, 100)
        file.createVariable("v", "f8", "time")[:] = 1
        dates = netCDF4.num2date(time[:], time.units, calendar)
    days = collections.Counter((date.year, date.month) for date in dates)
    counted = output_of("ts.json(a.v:resample{time = 'MS'}:count())", "a.nc")
    assert json.loads(counted) == list(days.values())


def test_coarsening():
    weather().drop_vars(["zone", "n"]).to_netcdf("a.nc")
    choices = [
        {"boundary": boundary, "side": side, "coord_func": function}
        for boundary in ["trim", "pad"]
        for side in ["left", "right", {"time": "right", "lat": "left"}]
        for function in ["mean", {"lat": "median"}, "max" if boundary == "trim" else {"lat": "min"}]
    ]
    assert_as_xarray(
        [
            *(
                (
                    f"ds:coarsen({{time = 8, lat = 3}}, {lua(options)}):max()",
                    f"ds.coarsen(time=8, lat=3, **{options}).max()",
                )
                for options in choices
            ),
            ("v:coarsen{time = 2}:mean{skipna = false}", "v.coarsen(time=2).reduce(np.mean)"),
            (
                "v:coarsen{time = 5}:std{ddof = 1}",
                "v.coarsen(time=5).reduce(lambda x, axis: np.nanstd(x, axis, ddof=1))",
            ),
        ]
    )


def test_masks_and_groups():
    weather().to_netcdf("a.nc")
    assert_as_xarray(
        [
            ("v:where(ds.lat:greater(0), {drop = true})", "v.where(ds.lat > 0, drop=True)"),
            (
                "ds:where(w:greater(1.8), nil, {drop = true})",
                "ds.where(w > 1.8, drop=True)",
            ),
            ("v:where(v:greater(308), -1, {drop = true})", "v.where(v > 308, -1, drop=True)"),
            ("v:where(v:greater(999), {drop = true})", "v.where(v > 999, drop=True)"),
            ("v:where(v:greater(280), {other = 0})", "v.where(v > 280, other=0)"),
            ("v:where(function(x) return x:less(280) end)", "v.where(lambda x: x < 280)"),
            ("ds:fillna(ds:drop_vars('w'):min('time'))", "ds.fillna(ds[['v', 'n']].min('time'))"),
            ("v:mean{dim = {'lat', 'lon'}}", "v.mean(dim=['lat', 'lon'])"),
            ("v:groupby('time.year'):max('...')", "v.groupby('time.year').max(...)"),
            (
                "v:groupby(w:round()):max{'lon', 'lat', 'time'}",
                "v.groupby(w.round()).max(...)",
            ),
            (
                "ds:groupby(w:round():rename('k')):sum().n",
                "ds.groupby(w.round().rename('k')).sum().n.T",
            ),
            (
                "v:groupby('time.month'):mean() - v:groupby('time.month')",
                "v.groupby('time.month').mean() - v.groupby('time.month')",
            ),
        ]
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("v:mean('time', {ddof = 1})", "'ddof'"),
        ("v:count('time', {skipna = false})", "'skipna'"),
        ("v:mean('time', {dim = 'lat'})", "given twice"),
        ("v:mean('time', {keep_attrs = 0})", "keep_attrs must be true or false"),
        ("v:rolling{time = 3}:mean{ddof = 1}", "'ddof'"),
        ("v:rolling{time = 3}:count{skipna = false}", "'skipna'"),
        ("v:coarsen{time = 2}:count{skipna = false}", "'skipna'"),
        ("v:coarsen{time = 2, side = 'top'}", "side must be one of"),
        ("v:coarsen{time = 2, side = {lat = 'right'}}", "'lat', and that is not coarsened"),
        ("v:coarsen{time = 2, coord_func = 'mode'}", "coord_func must be one of"),
        ("v:groupby('time.month', {squeeze = false})", "'squeeze'"),
        ("v:groupby('time.month'):mean{keepdims = true}", "'keepdims'"),
        ("v:groupby(a.w:round()):mean('lat')", "all of those or none"),
        ("v:weighted(a.w):sum('lat', {min_count = 1})", "'min_count'"),
        ("v:resample({time = '1D'}, {loffset = '1h'})", "'loffset'"),
        ("v:resample{time = '1D', loffset = '1h'}", "'loffset'"),
        ("v:resample({time = 'MS'}, {offset = '1D'})", "offset needs a frequency of fixed length"),
        ("v:resample({time = '1D'}, {offset = '1MS'})", "the offset '1MS'"),
        ("v:resample({time = '1D'}, {origin = 'noon'})", "the origin must be"),
        ("v:resample({time = '1D'}, {closed = 'both'})", "closed must be one of"),
        ("v:where(v:greater(0), {dorp = true})", "'dorp'"),
        ("v:where(true, {drop = true})", "must be a variable"),
        ("a:fillna{v = 0}", "fillna needs a value"),
        ("ts.concat({v, v}, {dim = 'time', join = 'outer'})", "'join'"),
    ],
)
def test_refusals(code, message):
    weather(10).to_netcdf("a.nc")
    assert message in error_of(f"local v = a.v; return {code}", "a.nc")


@pytest.mark.filterwarnings("ignore:Duplicate dimension")
def test_a_dimension_that_is_there_twice():
    k = np.random.default_rng(0).random((3, 2, 2))
    xr.Dataset({"k": (("t", "l", "l"), k), "w": ("t", [1.0, 2, 3])}, {"l": [5, 6]}).to_netcdf(
        "a.nc"
    )
    for code, expected in {
        "a.k * 2 + a.k": 3 * k,
        "a.w * a.k": k * [[[1]], [[2]], [[3]]],
        "a.k + ts.tensor{{1}, {2}}": k + [[1], [2]],
        "a.k:where(a.k:greater(0.5), 0)": np.where(k > 0.5, k, 0),
        "a.k:mean('t')": k.mean(0),
        "a.k:sum('l')": k.sum((1, 2)),
        "a:max('t').k": k.max(0),
        "a.k:weighted(a.w):mean('t')": np.average(k, 0, [1, 2, 3]),
        "a.k:groupby(a.w:greater(1)):min()": np.stack([k[0], k[1:].min(0)]),
        "a.k:coarsen{l = 2}:sum()": k.sum((1, 2), keepdims=True),
        "a.k:isel{l = {1, 0}}": k[:, ::-1, ::-1],
    }.items():
        output_of(f"ts.save('r.npy', ({code}):read())", "a.nc")
        np.testing.assert_allclose(np.load("r.npy"), expected, err_msg=code)
    assert "twice" in error_of("a.k * a.l", "a.nc")
    assert "twice" in error_of("a.k:groupby('l'):sum()", "a.nc")


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_weighted_variances_are_never_negative(dtype):
    lat = np.linspace(-90, 90, 91, dtype=dtype)
    lanes = np.random.default_rng(1).normal(280, 10, 3000)
    flat = xr.DataArray(np.ones((91, 1)) * lanes, dims=("lat", "x"))
    weights = ("lat", np.cos(np.deg2rad(lat)))
    xr.Dataset({"v": flat, "turned": flat.T, "w": weights}).to_netcdf("a.nc")
    output_of("ts.save('b.nc', a:weighted(a.w):std('lat'))", "a.nc")
    spread = xr.load_dataset("b.nc")
    np.testing.assert_array_equal([spread.v, spread.turned], 0)


def test_spans_of_time():
    start, hours = pd.date_range("2020-01-01", periods=2), pd.to_timedelta([0, 6, 36], "h")
    ds = xr.Dataset({"v": ("lead", hours), "w": ("time", pd.to_timedelta([1, 2], "D"))})
    ds = ds.assign_coords(time=start)
    ds.assign(months=("time", [1, 2], {"units": "months"})).to_netcdf("a.nc")
    for code, expected in {
        "a.time + a.v": ds.time + ds.v,
        "a.time:read() - a.w": ds.time - ds.w,
        "a.w + a.time": ds.w + ds.time,
        "a.time - a.v:mean('lead', {keepdims = true})": ds.time - ds.v.mean("lead", keepdims=True),
        "a.time + (a.v - a.w)": ds.time + (ds.v - ds.w),
        "a.time + a.v * 2": ds.time + ds.v * 2,
        "a.time + (a.time - a.time:isel({time = 0}, {drop = true}))": ds.time
        + (ds.time - start.values[0]),
        "a.time + a.v * 12": ds.time + ds.v * 12,
        "a.time + a.v * 3600": ds.time + ds.v,
        "a.time + 3600": ds.time + pd.Timedelta("1h"),
        "a.time - '36h'": ds.time - pd.Timedelta("36h"),
        "'90s' + a.time": ds.time + pd.Timedelta("90s"),
        "a.v:greater(a.w)": ds.v > ds.w,
        "a.v / a.w": ds.v / ds.w,
    }.items():
        output_of(f"ts.save('r.nc', {{r = {code}}})", "a.nc")
        np.testing.assert_array_equal(xr.load_dataset("r.nc").r, expected, code)
    for numbers in ["a.v:max()", "a.v[1]", "a.w:read()", "{1, 2}"]:
        for times in ["a.time", "a.time:isel{time = {1, 0}}", "a:isel{lead = {0, 2}}.time"]:
            assert "could count seconds, or " in error_of(f"{times} - {numbers}", "a.nc")
    assert "unclear what unit of time" in error_of("a.time + (a.v / 24 + 1)", "a.nc")
    assert "'months' is no fixed length" in error_of("a.time + a.months", "a.nc")
    ds.assign(seen=("time", start), t=("time", [1.0, 2]))[["seen", "t"]].to_netcdf("b.nc")
    assert "it holds times" in error_of("b - 273.15", "b.nc")


def test_a_number_from_the_spans_of_another_file_is_not_taken_for_seconds():
    time = pd.date_range("2020-01-01", periods=3)
    xr.Dataset(coords={"time": time}).to_netcdf("a.nc")
    xr.Dataset(coords={"lead": ("lead", [0, 6, 72], {"units": "hours"})}).to_netcdf("b.nc")
    for numbers in [
        "b.lead:max()",
        "b.lead:mean()",
        "b.lead[1]",
        "b.lead:read()",
        "ts.max(b.lead)",
    ]:
        assert "or hours as 'lead' does" in error_of(f"a.time + {numbers}", "a.nc", "b.nc")
    for span, expected in {"60": "60s", "b.lead:max() * 3600": "72h"}.items():
        output_of(f"ts.save('r.nc', {{r = a.time + {span}}})", "a.nc", "b.nc")
        np.testing.assert_array_equal(xr.load_dataset("r.nc").r, time + pd.Timedelta(expected))


def test_rolling_takes_skipna():
    weather(12).to_netcdf("a.nc")
    cases = []
    for name in ["mean", "sum", "max", "std", "median"]:
        for window, skipna in [({"time": 3}, False), ({"time": 3, "min_periods": 1}, True)]:
            code = f"v:rolling({lua(window)}):{name}({lua({'skipna': skipna})})"
            cases.append((code, f"v.rolling(**{window}).{name}(skipna={skipna})"))
    assert_as_xarray(cases)
    both = "a.v:rolling{time = 3, min_periods = 1}:mean{skipna = false}"
    assert "leave one of them out" in error_of(both, "a.nc")


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [([330.1, 350, 10], [-29.9, -10, 10]), ([0, 90, 180, 270], [-180, -90, 0, 90])],
)
def test_the_advice_for_longitudes_a_turn_apart_works(ours, theirs):
    a = xr.DataArray(np.arange(len(ours)) * 10.0, {"lon": ours}, name="a")
    b = xr.DataArray(np.arange(len(ours)) ** 2.0, {"lon": theirs}, name="b")
    a.to_netcdf("p.nc")
    b.to_netcdf("q.nc")
    names = "local a, b = p.a, q.b;"
    advice = error_of(f"{names} return a - b", "p.nc", "q.nc").split("first, by ")[1].split("\n")[0]
    output_of(f"{names} ts.save('r.nc', {{r = a - {advice}}})", "p.nc", "q.nc")
    expected = a - b.assign_coords(lon=(b.lon % 360).round(6)).sel(lon=ours)
    xr.testing.assert_equal(xr.load_dataset("r.nc").r, expected)
    other = f"{names} return a - b:assign_coords{{lon = b.lon + 1}}"
    assert "whole turn" not in error_of(other, "p.nc", "q.nc")


def test_messages_name_both_calendars():
    for name, calendar in [("a", "360_day"), ("b", "noleap")]:
        weather(4 if name == "a" else 5, calendar).to_netcdf(f"{name}.nc")
    for code in [
        "a.v - b.v",
        "a.v:where(b.v:greater(0))",
        "a.v:weighted(b.n)",
        "a.time:rename{time = 't'}:less(b.time)",
        "ts.merge{a.v, b.n}",
    ]:
        message = error_of(code, "a.nc", "b.nc")
        assert "360_day" in message and "noleap" in message, code


def test_labels_that_differ_by_rounding():
    lat = np.arange(30) / 10 + 40
    for name, labels in [("a", lat), ("b", lat.astype("f4")), ("c", lat + 0.01)]:
        xr.Dataset({"v": ("lat", lat)}, {"lat": labels}).to_netcdf(f"{name}.nc")
    assert output_of("(a.v - b.v):abs():max()", "a.nc", "b.nc") == "0.0"
    assert "40 against 40.01" in error_of("a.v - c.v", "a.nc", "c.nc")


def test_longitudes_are_averaged_round_the_globe():
    def circular_mean(degrees):
        return np.angle(np.exp(1j * np.deg2rad(degrees)).sum(-1), deg=True)

    for lon, west in [(np.arange(0.0, 360, 2), -6), (np.arange(-180, 180, 2, "f4"), 174)]:
        edges = np.stack([lon - 1, lon + 1], 1)
        coords = {"x": ("x", lon, {"units": "degrees_east", "bounds": "edges"})}
        xr.Dataset({"v": ("x", lon * 0), "edges": (("x", "nv"), edges)}, coords).to_netcdf("a.nc")
        box, select = west + np.arange(6) * 2.0, f"a:sel{{x = ts.range({west}, {west + 10})}}"
        output_of(f"ts.save('b.nc', {select}:coarsen{{x = 2}}:mean())", "a.nc")
        saved, centres = xr.load_dataset("b.nc"), circular_mean(box.reshape(3, 2))
        np.testing.assert_allclose(saved.x % 360, centres % 360, 1e-6)
        np.testing.assert_allclose(saved.edges - saved.x, [[-2, 2]] * 3)
        assert lon.min() <= saved.x.min() and saved.x.max() < lon.min() + 360
        mean = float(output_of(f"{select}.x:mean()", "a.nc"))
        assert mean % 360 == pytest.approx(circular_mean(box) % 360)
        assert float(output_of("a.x:mean()", "a.nc")) == lon.mean()


def test_groups_below_a_dataset():
    top = weather(12).drop_vars("zone")
    own = xr.Dataset({"u": (("time", "z"), np.arange(24.0).reshape(12, 2))}, {"z": [1, 2]})
    other = xr.Dataset({"u": ("z", [1.0, 2, 4])}, {"z": [7, 8, 9]}, {"title": "other"})
    tree = xr.DataTree.from_dict({"/": top, "/a": own, "/a/deep": own * 2, "/b": other})
    tree.to_netcdf("a.nc")
    for code, expected in {
        "a * 2": tree * 2,
        "a - a": tree - tree,
        "a:isel{time = {3, 1}}": tree.isel(time=[3, 1]),
        "a:sel{time = '1999-12'}": tree.sel(time="1999-12"),
        "a:max()": tree.max(),
        "a:mean('time')": tree.mean("time"),
        "a:isel{['b/z'] = 0}.b": xr.DataTree(other.isel(z=0)),
        "ts.merge{a:isel{time = ts.range(0, 2)}}": tree.isel(time=slice(2)),
        "a:resample{time = 'MS'}:max().a": xr.DataTree.from_dict(
            {p: tree["a/" + p].to_dataset()[["u"]].resample(time="MS").max() for p in ["", "deep"]}
        ),
    }.items():
        output_of(f"ts.save('r.nc', {code})", "a.nc")
        with xr.open_datatree("r.nc") as saved:
            assert set(saved.groups) == set(expected.groups), code
            for path in expected.groups:
                assert set(saved[path].data_vars) == set(expected[path].data_vars), code
                assert saved[path].attrs == expected[path].attrs, code
                for name, variable in expected[path].data_vars.items():
                    xr.testing.assert_allclose(saved[path][name], variable)


def test_groups_that_alone_have_a_dimension():
    parts = {name: weather(6, seed=seed)[["v"]] for seed, name in enumerate(["p", "q"])}
    xr.DataTree.from_dict(parts).to_netcdf("a.nc")
    output_of("ts.save('r.nc', a:sel{lon = 90}:mean('lat'))", "a.nc")
    for name, part in parts.items():
        xr.testing.assert_allclose(
            xr.load_dataset("r.nc", group=name), part.sel(lon=90).mean("lat")
        )
    assert not xr.load_dataset("r.nc").variables


def test_large_integers_keep_their_digits():
    ids = 2**60 + np.array([1, 3, 0, 3, 7, 5])
    with netCDF4.Dataset("a.nc", "w") as file:
        file.createDimension("x", 6)
        file.createVariable("plain", "i8", "x")[:] = ids
        file.createVariable("gaps", "i8", "x", fill_value=2**60)[:] = ids
        file.createVariable("x", "i4", "x")[:] = np.arange(6)
    plain, gaps = np.ma.array(ids), np.ma.masked_equal(ids, 2**60)
    odd = np.ma.masked_where(np.arange(6) % 2 == 0, ids)
    for code, expected in {
        "a.plain:where(a.x % 2)": odd,
        "a.gaps:where(a.x % 2)": odd,
        "a.gaps:fillna(-1)": gaps.filled(-1),
        "a.gaps:fillna(0):astype('int64')": gaps.filled(0),
        f"a.gaps:equal({2**60 + 3})": ids == 2**60 + 3,
        "a.gaps - a.plain:isel{x = 0}": gaps - ids[0],
        "a.gaps:max('x', {keepdims = true})": [gaps.max()],
        "a.gaps:min('x')": gaps.min(),
        "a.plain:where(a.x % 2):isel{x = {5, 0, 1}}": odd[[5, 0, 1]],
        "a.gaps:groupby(a.x // 3):min()": gaps.reshape(2, 3).min(1),
        "a.gaps:coarsen{x = 2}:sum()": gaps.reshape(3, 2).sum(1),
        "a.plain:coarsen{x = 4, boundary = 'pad'}:min()": [ids[:4].min(), ids[4:].min()],
        "a.plain:rolling{x = 2}:sum()": np.ma.concatenate(
            [np.ma.masked_all(1, "i8"), plain[1:] + plain[:-1]]
        ),
        "a.x:groupby(a.gaps):count().gaps": np.unique(gaps.compressed()),
    }.items():
        output_of(f"ts.save('r.nc', {{r = {code}}})", "a.nc")
        with netCDF4.Dataset("r.nc") as file:
            assert file["r"][:].tolist() == np.ma.array(expected).tolist(), code
