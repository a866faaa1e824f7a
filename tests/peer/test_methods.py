"""The labelled methods along dimensions, between grids, of time, groups and shape, against xarray."""

import re

import numpy as np
import pytest
import xarray as xr
from conftest import seed_of
from harness import ROOT, lua, output_of
from labelled_tools import assert_as_xarray, weather

STORAGE = [
    "chunked",
    pytest.param("in little memory", marks=pytest.mark.full),
    pytest.param("many files", marks=pytest.mark.full),
]


@pytest.fixture(params=STORAGE)
def check(request):
    ds, path, budget = weather(30, frequency="7D", seed=seed_of(request)), "a.nc", 2**30
    if request.param == "many files":
        path = "p*.nc"
        for i in range(0, 30, 3):
            ds.isel(time=slice(i, i + 3)).to_netcdf(f"p{i:02}.nc")
    else:
        budget = 4096 if request.param == "in little memory" else budget
        ds.to_netcdf(path, encoding={"v": {"zlib": True, "chunksizes": (2, 5, 8)}})
    with xr.set_options(use_bottleneck=True):  # which xarray ranks and fills with
        yield lambda cases: assert_as_xarray(cases, path, budget)


def call(method, /, *arguments, on="v", then="", **options):
    """The same call in both languages. A dict among the arguments is a table by dimension."""
    ours = [lua(argument) for argument in arguments] + ([lua(options)] if options else [])
    theirs = [repr(argument) for argument in arguments] + [f"{k}={x!r}" for k, x in options.items()]
    return (
        f"{on}:{method}({', '.join(ours)}){then}",
        f"{on.replace(':', '.')}.{method}({', '.join(theirs)}){then.replace(':', '.')}",
    )


def without(case, *names):
    """Leaves out coordinates that only one side has, or has in another form."""
    drops = [f":drop_vars({lua(list(names))})", f".drop_vars({list(names)!r})"]
    return tuple(side + drop for side, drop in zip(case, drops, strict=True))


def test_along_a_dimension(check):
    check(
        [
            *(call("diff", dim, on=on) for on in ["v", "ds", "ds.n"] for dim in ["time", "lat"]),
            call("diff", "lon", 2),
            call("diff", "lon", label="lower"),
            ("v:greater(280):diff('time')", "(v > 280).astype(int).diff('time') != 0"),
            ("ds.time:diff('time')", "ds.time.diff('time') / np.timedelta64(1, 's')"),
            *(call("shift", {"time": k}, on="ds") for k in [1, -4, 0, 31]),
            call("shift", {"lat": 2, "lon": -1}, fill_value=0),
            call("shift", {"time": 1}, on="ds.n", fill_value=-9),
            *(call("roll", {"lon": k}, on="ds") for k in [3, -11, 8]),
            call("roll", {"lat": 1, "time": 2}, roll_coords=True),
            ("v:pad{time = {2, 1}, lon = 1}", "v.pad(time=(2, 1), lon=1)"),
            ("ds.n:pad({time = 2}, {constant_values = 7})", "ds.n.pad(time=2, constant_values=7)"),
            *(
                (f"v:pad({{lon = {{11, 3}}}}, {{mode = '{m}'}})", f"v.pad(lon=(11, 3), mode='{m}')")
                for m in ["edge", "reflect", "symmetric", "wrap"]
            ),
            *(call(name, "time", on=on) for name in ["cumsum"] for on in ["v", "ds.n"]),
            call("cumsum", "lon", skipna=False),
            call("cumsum", ["lat", "lon"]),
            call("cumprod", "lon", on="w"),
            call("cumprod", "lat", on="ds.n"),
            call("differentiate", "lon", on="w"),
            call("differentiate", "lat", on="w", edge_order=2),
            call("differentiate", "time", datetime_unit="D"),
            *(call("integrate", dim, on="w") for dim in ["lat", "lon", ["lon", "lat"]]),
            call("integrate", "time", datetime_unit="h"),
            call("cumulative_integrate", "lon", on="w"),
            *(call("rank", "time", on=on) for on in ["v", "ds.n"]),
            call("rank", "lon", pct=True),
            *(call(name, dim) for name in ["idxmin", "idxmax"] for dim in ["time", "lon"]),
            call("idxmax", "lat", on="ds.n"),
            call("idxmin", "lon", skipna=False, on="w"),
            call("dropna", "time", thresh=36),
            ("v:isel{time = 3}:dropna('lon')", "v.isel(time=3).dropna('lon')"),
            (
                "v:isel{lat = 1}:dropna('lon', {how = 'all'})",
                "v.isel(lat=1).dropna('lon', how='all')",
            ),
            call("dropna", "time", on="ds", subset=["n"]),
            *(call(name, dim) for name in ["ffill", "bfill"] for dim in ["time", "lon"]),
            call("ffill", "time", limit=1),
            call("bfill", "lat", on="ds", limit=2),
            call("interpolate_na", "time"),
            call("interpolate_na", "lon", method="nearest"),
            call("interpolate_na", "time", limit=1),
            call("interpolate_na", "time", max_gap="14D"),
            call("interpolate_na", "lon", use_coordinate=False),
        ]
    )


def test_fitting(check):
    sort = "xr.apply_ufunc({}, input_core_dims={}, output_core_dims={})"
    check(
        [
            *(
                (ours + ":drop_vars('zone')", theirs)  # xarray keeps only the labels of dimensions
                for ours, theirs in [
                    call("polyfit", "time", 1),
                    call("polyfit", "lon", 2, on="w"),
                    call("polyfit", "time", 0, on="ds.n"),
                    ("ds[{'v', 'n'}]:polyfit('time', 1)", "ds[['v', 'n']].polyfit('time', 1)"),
                ]
            ),
            (
                "v - ts.polyval(v.time, v:polyfit('time', 2).polyfit_coefficients)",
                "v - xr.polyval(v.time, v.polyfit('time', 2).polyfit_coefficients)",
            ),
            ("ts.corr(v, ds.n, 'time')", "xr.corr(v.astype('f8'), ds.n, 'time')"),
            ("ts.corr(v, w, {'lat', 'lon'})", "xr.corr(v.astype('f8'), w, ['lat', 'lon'])"),
            ("ts.corr(v, w)", "xr.corr(v.astype('f8'), w)"),
            (
                "ts.corr(v, ds.n, {'lat', 'lon'}, {weights = w})",
                "xr.corr(v.astype('f8'), ds.n, ['lat', 'lon'], weights=w)",
            ),
            ("ts.cov(v, ds.n, 'time')", "xr.cov(v.astype('f8'), ds.n, 'time')"),
            (
                "ts.cov(v, ds.n, {'lat', 'lon'}, {weights = w})",
                "xr.cov(v.astype('f8'), ds.n, ['lat', 'lon'], weights=w)",
            ),
            (
                "ds.n:groupby('time.month'):cumsum()",
                "ds.n.groupby('time.month').map(lambda x: x.cumsum('time')).transpose(*ds.n.dims)",
            ),
            ("v:cov(w, 'lon', {ddof = 0})", "xr.cov(v.astype('f8'), w, 'lon', ddof=0)"),
            ("ds.n:dot(w)", "ds.n.dot(w)"),
            ("ts.dot(v, w, 'lon')", "xr.dot(v, w, dim='lon')"),
            (
                "v:apply(function(x) return x:sort(-1) end, {dims = {'time'}})",
                sort.format("np.sort, v", [["time"]], [["time"]]),
            ),
            (
                "w:apply(function(x) return x:ptp({-2, -1}) end, {dims = {'lat', 'lon'}})",
                "w.max() - w.min()",
            ),
            (
                "ds.n:apply(function(x) return ts.fft.rfft(x):abs() end, "
                "{dims = 'time', output_dims = 'f'})",
                sort.format("lambda x: abs(np.fft.rfft(x)), ds.n", [["time"]], [["f"]]),
            ),
            (
                "v:apply(function(x, y) return (x * y):sum(-1) end, {dims = 'lon', with = {w}})",
                sort.format("lambda x, y: (x * y).sum(-1), v, w", [["lon"], ["lon"]], [[]]),
            ),
        ]
    )


def test_between_labels(check):
    ours = "ts.dataset{{y = {{'p', {y}}}, x = {{'p', {x}}}}}:astype('float64')"
    points = ours.format(y="{-50, 10.5, 70, 45}", x="{10, 300, 20, 100}")
    theirs = "lat=xr.DataArray([-50, 10.5, 70, 45], dims='p'), lon=xr.DataArray([10., 300, 20, 100], dims='p')"
    check(
        [
            *(
                call("interp", at, on=f"{on}:drop_vars('zone')", method=method)
                for method in ["linear", "nearest"]
                for on, at in [
                    ("w", {"lat": [40.1, 41.3, -70.0]}),
                    ("w", {"lat": 3.5, "lon": [20.0, 301.5]}),
                    ("ds:astype('float64')", {"lat": [-12.5, 50.0]}),
                ]
            ),
            call("interp", {"time": ["1999-11-04", "2000-02-01T06", "2030-01-01"]}),
            (
                "w:interp({lat = {-80., 75.}}, {extrapolate = true}):drop_vars('zone')",
                "w.interp(lat=[-80., 75.], kwargs={'fill_value': 'extrapolate'}).drop_vars('zone')",
            ),
            (
                f"v:drop_vars('zone'):interp{{lat = {points}.y, lon = {points}.x}}",
                f"v.drop_vars('zone').interp({theirs})",
            ),
            without(
                (
                    "v:interp{lon = ds.n * 30 + 151.5}",
                    "v.astype('f8').interp(lon=ds.n * 30 + 151.5).assign_coords(lon=ds.n * 30 + 151.5)",
                ),
                "zone",
            ),
            (
                "w:interp_like(ts.dataset{coords = {lon = {10, 20, 200}}})",
                "w.interp_like(xr.Dataset(coords={'lon': [10, 20, 200]}))",
            ),
            call("reindex", {"lon": [90.0, 91.0, 0.0]}, on="ds"),
            call("reindex", {"lon": [90.0, 91.0]}, fill_value=-1),
            *(
                call("reindex", {"lon": [-5.0, 44.0, 100.0, 400.0]}, method=method, **more)
                for method in ["nearest", "ffill", "bfill"]
                for more in [{}, {"tolerance": 6}]
            ),
            ("v:isel{time = {3, 1}}:reindex_like(v)", "v.isel(time=[3, 1]).reindex_like(v)"),
            ("v:isel{lon = {}}:reindex_like(v)", "v.isel(lon=[]).reindex_like(v)"),
            *(
                (
                    f"select({i + 1}, ts.align(v:isel{{lon = {{5, 1, 2}}}}, w:isel{{lon = {{2, 3, 5}}}},"
                    f" {{join = '{join}'}}))",
                    f"xr.align(v.isel(lon=[5, 1, 2]), w.isel(lon=[2, 3, 5]), join='{join}')[{i}]",
                )
                for join in ["inner", "outer", "left", "right"]
                for i in range(2)
            ),
            (
                "v:isel{lon = {1, 2}}:combine_first(v:isel{lon = {2, 3}}:fillna(0))",
                "v.isel(lon=[1, 2]).combine_first(v.isel(lon=[2, 3]).fillna(0))",
            ),
        ]
    )


def test_groups(check):
    midpoints = "{0}.assign_coords({1}=[edges.mid for edges in {0}.{1}.values])"
    check(
        [
            *(
                (
                    f"v:groupby{{'time.year', 'time.month'}}:{name}()",
                    f"v.groupby(['time.year', 'time.month']).{name}().transpose('year', 'month', ...)",
                )
                for name in ["mean", "max", "median"]
            ),
            (
                "ds.n:groupby{'zone', 'time.season'}:sum()",
                "ds.n.groupby(['zone', 'time.season']).sum()",
            ),
            (
                "v:groupby{'time.year', 'zone'} - v:groupby{'time.year', 'zone'}:max()",
                "v - v.groupby(['time.year', 'zone']).max().sel(year=v.time.dt.year, zone=v.zone)",
            ),
            *(
                (ours, midpoints.format(theirs, "lon_bins"))
                for ours, theirs in [
                    call("groupby_bins", "lon", [0, 90, 100, 110, 400], then=":mean()"),
                    call("groupby_bins", "lon", [0, 90, 315], right=False, then=":median()"),
                ]
            ),
            call("groupby_bins", "lat", 3, labels=[1, 2, 3], then=":max()"),
            call("groupby_bins", "lon", [0, 90], labels=[5], include_lowest=True, then=":count()"),
            *(
                (f"v:groupby('time.month'):{ours}", f"v.groupby('time.month').{theirs}")
                for ours, theirs in [
                    ("first()", "first()"),
                    ("last()", "last()"),
                    ("last{skipna = false}", "last(skipna=False)"),
                    ("quantile(0.2, {'time', 'lon'})", "quantile(0.2, ['time', 'lon'])"),
                    (
                        "map(function(g) return g - g:mean('time') end)",
                        "map(lambda g: g - g.mean('time'))",
                    ),
                    ("map(function(g) return g:max('time') end)", "map(lambda g: g.max('time'))"),
                    ("map(function(g) return g:count() end)", "map(lambda g: g.count())"),
                ]
            ),
            ("v:resample{time = 'MS'}:first()", "v.resample(time='MS').first()"),
            *(
                (f"v:resample{{time = '3D'}}:{name}()", f"v.resample(time='3D').{name}()")
                for name in ["ffill", "bfill", "nearest"]
            ),
            ("v:resample{time = 'D'}:asfreq()", "v.resample(time='D').asfreq()"),
            ("ds.n:resample{time = '2D'}:interpolate()", "ds.n.resample(time='2D').interpolate()"),
            *(
                (
                    f"v:rolling({{time = 6}}, {{min_periods = 1, center = true}}):quantile({q})",
                    f"v.rolling(time=6, center=True).construct('k').quantile({q}, 'k').astype('f4')",
                )
                for q in [0, 0.3, 1]
            ),
            ("v:weighted(w):quantile(0.3, 'lon')", "v.weighted(w).quantile(0.3, dim='lon')"),
            (
                "v:weighted(w):quantile({0, 0.5, 1}, {'lat', 'lon'})",
                "v.weighted(w).quantile([0, 0.5, 1], dim=['lat', 'lon'])",
            ),
        ]
    )


def test_shapes(check):
    stacked = ("v:stack{cell = {'lat', 'lon'}}", "v.stack(cell=['lat', 'lon'])")
    check(
        [
            (
                "ds:assign{u = v * 2, n = function(d) return -d.n end}",
                "ds.assign(u=v * 2, n=-ds.n)",
            ),
            ("ds[{'w'}]", "ds[['w']]"),
            ("ds:map(ts.abs)", "ds.map(abs)"),
            *[
                "v:expand_dims('e')",
                "ds:set_coords('w')",
                "ds:reset_coords()",
                "ds:drop_dims('time')",
            ],
            *[
                "v:head(2)",
                "ds:tail(3)",
                "v:thin(3)",
                "w:broadcast_like(v)",
                "v:to_dataset()",
                "v:load()",
            ],
            call("expand_dims", {"e": [3, 5]}, axis=1),
            call("expand_dims", {"e": 2}, on="ds"),
            ("v:isel{lat = 1}:expand_dims('lat')", "v.isel(lat=1).expand_dims('lat')"),
            call("swap_dims", {"lat": "zone"}, on="ds"),
            call("set_index", {"lat": "zone"}),
            call("reset_coords", "zone", drop=True),
            call("drop_sel", {"lon": [45, 90]}),
            call("drop_isel", {"time": [0, -1]}),
            *(
                (
                    f"v:set_index{{lat = 'zone'}}:drop_duplicates('lat', {{keep = {lua(keep)}}})",
                    f"v.set_index(lat='zone').drop_duplicates('lat', keep={keep!r})",
                )
                for keep in ["first", "last", False]
            ),
            ("ds[{'v', 'w'}]:to_dataarray()", "ds[['v', 'w']].to_dataarray()"),
            (stacked[0], stacked[1] + ".reset_index('cell')"),
            ("ds:stack{c = {'lon', 'time'}}", "ds.stack(c=['lon', 'time']).reset_index('c')"),
            (stacked[0] + ":unstack()", stacked[1] + ".unstack()"),
            without(
                (
                    stacked[0]
                    + ":dropna('cell', {how = 'all'}):isel{cell = ts.range(2, 30)}:unstack('cell')",
                    stacked[1]
                    + ".dropna('cell', how='all').isel(cell=slice(2, 30)).unstack('cell')",
                ),
                "zone",
            ),
            (
                "w:describe():drop_vars('statistic')",
                "xr.DataArray(w.to_series().describe().values, dims='statistic')",
            ),
        ]
    )


@pytest.mark.parametrize("calendar", [None, "noleap", "360_day"])
def test_time(calendar):
    weather(40, calendar, "557h").to_netcdf("a.nc")
    own = calendar or "standard"
    check = [
        *(f"ds.time.dt.{part}" for part in ["days_in_month", "is_leap_year", "microsecond"]),
        *(f"ds.time.dt:{way}('{by}')" for way in ["floor", "ceil", "round"] for by in ["D", "2h"]),
        call("strftime", "%Y-%m-%d %H:%M:%S, %j %b %B %y %I%p 100%%", on="ds.time.dt"),
        *(
            call("convert_calendar", other, align_on=way)
            for other, ways in [("all_leap", ["date"]), ("360_day", ["date", "year"])]
            for way in ways
        ),
        call("convert_calendar", "noleap", align_on="year" if own == "360_day" else "date"),
        *(
            (
                f"ts.dataset{{t = {{'i', ts.date_range{lua({**ends, 'freq': by, 'calendar': own})}}}}}.t",
                f"xr.DataArray(xr.date_range(**{ends!r}, freq='{by}', calendar='{own}').values, dims='i')".replace(
                    "'stop'", "'end'"
                ),
            )
            for by in [
                "36h",
                "MS",
                "2ME",
                "QS-FEB",
                "YE",
                *(["W", "W-TUE"] if not calendar else []),
            ]
            for ends in [
                {"start": "2000-01-30", "periods": 5},
                *([] if calendar else [{"stop": "2001-03-01", "periods": 3}]),
                {"start": "1999-12-01T06", "stop": "2001-02-01T06"},
            ]
        ),
    ]
    assert_as_xarray(check)


@pytest.mark.parametrize("frequency", ["MS", "ME", "D"])
def test_a_calendar_is_converted_with_missing_values(frequency):
    weather(40, None, frequency).to_netcdf("a.nc")
    assert_as_xarray(
        [
            (
                "v:convert_calendar('all_leap', {missing = ts.nan})",
                "v.convert_calendar('all_leap', missing=np.nan)",
            )
        ]
    )


def test_a_coordinate_that_varies_by_column(request):
    random = np.random.default_rng(seed_of(request))
    pressure = np.sort(random.uniform(100, 1000, (3, 7, 4)), 1)[:, ::-1]
    pressure[0, :2, 1] = np.nan  # below the ground
    t, wanted = random.normal(250, 20, pressure.shape), [850.0, 500.0, 50.0]
    dims = ("time", "level", "x")
    xr.Dataset(
        {"t": (dims, t), "p": (dims, pressure), "top": ("x", [300.0, 400, 500, 600])}
    ).to_netcdf("a.nc")
    output_of(
        f"""ts.save('b.nc', a[{{'t', 'p'}}]:interp{{p = {lua(wanted)}}})
        ts.save('c.nc', a.t:assign_coords{{p = a.p}}:interp({{p = a.top}}, {{dim = 'level'}}))""",
        "a.nc",
    )

    def column(i, j, at):
        present = np.isfinite(pressure[i, ::-1, j])
        return np.interp(at, pressure[i, ::-1, j][present], t[i, ::-1, j][present], np.nan, np.nan)

    levels, tops = xr.load_dataset("b.nc").t, xr.load_dataset("c.nc").t
    assert (levels.dims, tops.dims) == (("time", "p", "x"), ("time", "x"))
    for i, j in np.ndindex(3, 4):
        np.testing.assert_allclose(levels[i, :, j], column(i, j, wanted))
        np.testing.assert_allclose(tops[i, j], column(i, j, 300 + 100 * j))


def test_where_tshell_differs():
    """Interpolation goes round the globe, and a value at a label does not need its neighbours."""
    weather(4).to_netcdf("a.nc")
    closed = "xr.concat([w, w.isel(lon=[0]).assign_coords(lon=[360.0])], 'lon')"
    assert_as_xarray(
        [
            (
                "w:interp{lon = {-10., 350., 725.}}",
                closed + ".interp(lon=[350, 350, 5]).assign_coords(lon=[-10.0, 350, 725])",
            ),
            ("v:interp{lon = {45., 135.}}", "v.sel(lon=[45, 135]).astype('f8')"),
            (
                "ds.zone:interp{lat = {50., -5.}}:drop_vars('zone')",
                "xr.DataArray(['polar', 'hot'], {'lat': [50.0, -5]}, 'lat')",
            ),
            ("ds.n:isel{lat = 0, time = 0}:mean()", "ds.n.isel(lat=0, time=0).mean()"),
        ]
    )


def test_axis_numbers_still_give_tensors():
    calls = [
        *["diff()", "diff(1, 0)", "diff{axis = 0}", "cumsum()", "cumsum(1)", "cumprod{axis = 0}"],
        *[
            "roll(1)",
            "roll(1, 0)",
            "roll({1, 1}, {0, 1})",
            "pad(1)",
            "pad({{1, 0}, {0, 1}}, 'edge')",
        ],
        *["expand_dims(0)", "cov()", "dot(ts.ones({3}))", "interp({0, 9}, {0, 1})", "unstack()[2]"],
    ]
    checks = "".join(
        f"assert(ts.array_equal(v:{c}, x:{c}) and ts.is_tensor(v:{c}))\n" for c in calls
    )
    output_of(
        f"""x = ts.arange(6):reshape{{2, 3}} ^ 2.0
        v = ts.dataset{{v = {{{{'a', 'b'}}, x}}, coords = {{rank = {{'a', {{7, 8}}}}}}}}.v
        {checks}
        assert(ts.stack({{v, v}}, 1).shape == {{2, 2, 3}} and ts.cov(v, v).shape == {{4, 4}})
        assert(v.rank[1] == 8 and v:rank('b')[{{0, 2}}] == 3 and (v * 2).rank[0] == 7)"""
    )


def test_weeks_of_the_year():
    weather(900, frequency="4D").to_netcdf("a.nc")
    assert_as_xarray(
        [
            (f"ds.time.dt.{ours}", f"ds.time.dt.isocalendar().{theirs}.astype('i8')")
            for ours, theirs in [("week", "week"), ("isoyear", "year")]
        ]
    )


def test_spans_of_time_are_selected_by_text():
    code = """lead = {'step', {0, 1.5, 6, 24}, {units = 'hours'}}
        v = ts.dataset{v = {'step', {0, 15, 60, 240}}, coords = {step = lead}}.v
        print(v:sel{step = '6h'}:sum(), v:sel{step = {'90min', '1D'}}:sum())
        print(v:sel{step = ts.range('1h', '12h')}:sum(), v:interp{step = '3h'}:sum())
        print(pcall(v.sel, v, {step = 'noon'}))"""
    shown = output_of(code)
    assert shown.split()[:4] == ["60", "255", "75", "30.0"]
    assert "the label 'noon' is not a span" in shown


def test_quantiles_of_windows_along_several_dimensions(check):
    cases = [
        call("rolling", windows, then=":median()", center=center, min_periods=least)
        for windows, center, least in [
            ({"time": 7, "lon": 4}, True, 1),
            ({"time": 2, "lat": 3, "lon": 5}, False, 20),
            ({"lat": 9, "lon": 1}, True, 2),
        ]
    ]
    lower = "v.rolling(time=3, lat=2, min_periods=1).construct(time='i', lat='j')"
    cases.append(
        (
            "v:rolling({time = 3, lat = 2}, {min_periods = 1}):quantile(0.3, {method = 'lower'})",
            f"{lower}.quantile(0.3, ['i', 'j'], method='lower').astype('f4')",
        )
    )
    check(cases)


def test_attributes_stay_while_they_are_true():
    ds = weather(4)
    ds.v.attrs.update(long_name="warmth", cell_methods="time: mean", valid_range=[0.0, 400.0])
    ds.lat.attrs["units"] = "degree"
    ds.to_netcdf("a.nc")
    kept = "cell_methods long_name units=K"
    notes = "units_of_places units_of_values"
    expected = {
        "shift{time = 1}": kept + " valid_range",
        "shift({time = 1}, {fill_value = -1})": kept,
        "roll{lon = 1}": kept + " valid_range",
        "diff('time')": kept,
        "interp{lat = {1.5}}": kept,
        "regrid({lat = {0, 9}, lon = {5, 9}}, {method = 'conservative'})": kept,
        "ffill('time')": kept,
        "cumsum('time')": "long_name units=K",
        "differentiate('time', {datetime_unit = 'D'})": "units=K d-1",
        "integrate('lat')": "units=K degree",
        "cov(a.v, 'time')": "units=K2",
        "corr(a.w, 'lat')": "units=1",
        "rank('time')": "",
        "apply(ts.exp)": "",
        "idxmax('lat')": "units=degree",
        "polyfit('lat', 1).polyfit_coefficients": notes,
        "polyfit('lat', 2).polyfit_coefficients:sel{degree = 2}": "units=K degree-2 " + notes,
        "polyfit('lat', 2).polyfit_coefficients:isel({degree = -1}, {drop = true})": "units=K "
        + notes,
        "polyfit('time', 1, {datetime_unit = 'D'}):sel{degree = 1}.polyfit_coefficients": "datetime_unit units=K d-1 "
        + notes,
        "pipe(function(v) return ts.polyval(v.time, v:polyfit('time', 1).polyfit_coefficients) end)": "units=K",
        "pipe(function(v) return ts.polyval(v.time, a:polyfit('time', 1)).v_polyfit_coefficients end)": "units=K",
    }
    shown = output_of(
        "for _, code in ipairs"
        + lua(list(expected))
        + """ do
          local names = {}
          for name, value in pairs(load("return a.v:" .. code)().attrs) do
            names[#names + 1] = name == "units" and "units=" .. value or name
          end
          table.sort(names)
          print(table.concat(names, " "))
        end""",
        "a.nc",
    )
    assert dict(zip(expected, shown.splitlines(), strict=True)) == expected


def test_mistakes_are_named():
    weather(4).to_netcdf("a.nc")
    mistakes = {
        "v:shift{tiem = 1}": "no dimension 'tiem' (did you mean 'time'?)",
        "v:shift{time = 1.5}": "must be an integer",
        "v:roll{tiem = 1}": "no dimension 'tiem'",
        "v:diff('time', {lable = 'lower'})": "unknown option 'lable'",
        "v:pad({lon = 1}, {mode = 'edge', constant_values = 0})": "has no use",
        "v:differentiate('lat', {datetime_unit = 'D'})": "holds no times",
        "v:differentiate('zone')": "numbers or times",
        "v:polyfit('time', 9)": "needs 10 different labels",
        "v:interp{lat = {'a'}}": "its labels are float32",
        "v:isel{lon = {0, 0}}:interp{lon = 1}": "there twice",
        "v:isel{lon = {0, 0}}:reindex{lon = {0}}": "several times",
        "ts.align(v, v:isel{lon = {1}}, {join = 'exact'})": "length",
        "v:apply(function(x) return x:sum() end, {dims = 'time'})": "must keep the axes",
        "v:apply(function(x) return x[':,:,:,None'] end, {dims = 'time'})": "output_dims",
        "v:interpolate_na('time', {max_gap = 2})": "must be a span",
        "v:groupby('time.year'):idxmax()": "use map",
        "v:rolling{time = 2}:construct('w')": "have no construct",
        "v:unstack('lon')": "was not stacked",
        "v:convert_calendar('360_day')": "needs align_on",
        "v:regrid(v, {extrapolate = true})": "has no use",
        "v:regrid(v.time)": "no latitude and longitude",
        "v:groupby('zone'):ffill()": "periods of resample",
        "v.time.dt:floor('MS')": "fixed length",
        "v.time.dt:strftime('%Q')": "a code of strftime",
        "v:assign{a = 1}": "is for a dataset",
        "a[{'v', 'u'}]": "no coordinate or variable 'u'",
        "ts.date_range('2000')": "give two of",
    }
    shown = output_of(
        "v = a.v; for _, code in ipairs"
        + lua(list(mistakes))
        + " do print(select(2, pcall(load('return ' .. code)))) end",
        "a.nc",
    )
    for (code, wanted), line in zip(mistakes.items(), shown.splitlines(), strict=True):
        assert wanted in line, code


def names_on_the_page():
    present, absent = (ROOT / "docs/xarray.md").read_text().split("## Absent")
    rows = [
        re.findall(r"^\|.*?\| (.*) \|$", present, re.M),
        re.findall(r"^\| (.*?) \|", absent, re.M),
    ]
    return [set(re.findall(r"`(\w+)`", " ".join(cells))) for cells in rows]


def test_what_the_page_calls_present_is():
    weather(4).to_netcdf("a.nc")
    output_of(
        "for _, name in ipairs"
        + lua(sorted(names_on_the_page()[0]))
        + " do assert(pcall(function() return assert(a.v[name]) end) or a[name], name) end",
        "a.nc",
    )


@pytest.mark.full
def test_the_page_has_all_of_xarray():
    public = {name for kind in [xr.DataArray, xr.Dataset] for name in dir(kind) if name[0] != "_"}
    assert public == set.union(*names_on_the_page())
