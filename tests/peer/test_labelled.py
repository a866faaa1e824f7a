"""Lazy computing by the names of dimensions, against xarray."""

import numpy as np
import pytest
import xarray as xr
from conftest import seed_of
from harness import error_of, lua, output_of, sanitizer_runtime, tshell
from labelled_tools import assert_as_xarray, weather

STATISTICS = ["sum", "mean", "min", "max", "var", "std", "median", "count"]
PACKED = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -32768}


@pytest.fixture(params=["chunked", "packed, in little memory", "many files"])
def check(request):
    ds, path, budget = weather(), "a.nc", 2**30
    if request.param == "chunked":
        ds.to_netcdf(path, encoding={"v": {"zlib": True, "chunksizes": (9, 2, 8)}})
    elif request.param == "many files":
        path = "p*.nc"
        for i in range(0, 70, 2):
            ds.isel(time=slice(i, i + 2)).to_netcdf(f"p{i}.nc")
    else:
        budget = 4096
        ds.to_netcdf(path, encoding={"v": {**PACKED, "zlib": True, "chunksizes": (8, 3, 3)}})
    return lambda cases: assert_as_xarray(cases, path, budget)


def keyed(method, lua_keys, keys, then="", on="v"):
    return (
        f"{on}:{method}({lua_keys}){then}",
        f"{on.replace(':', '.')}.{method}({keys}){then.replace(':', '.')}",
    )


def test_selecting(check):
    check(
        [
            keyed("isel", "{time = 3}", "time=3"),
            keyed("isel", "{time = -1, lon = {7, 0, 0}}", "time=-1, lon=[7, 0, 0]", on="ds"),
            keyed("isel", "{lat = ts.range(nil, nil, -2)}", "lat=slice(None, None, -2)"),
            keyed("isel", "{lat = {}}", "lat=[]"),
            keyed("isel", "{lat = 1}, {drop = true}", "lat=1, drop=True"),
            keyed("isel", "{lat = ds.lat:greater(0)}", "lat=ds.lat > 0"),
            keyed("sel", "{lat = 30.2, lon = {90, 45}}", "lat=30.2, lon=[90, 45]"),
            keyed("sel", "{time = '2000'}", "time='2000'", on="ds"),
            keyed("sel", "{time = '2000-02'}", "time='2000-02'"),
            keyed("sel", "{time = '1999-11-08'}", "time='1999-11-08'"),
            keyed(
                "sel", "{time = {'1999-11-08', '1999-11-03'}}", "time=['1999-11-08', '1999-11-03']"
            ),
            keyed(
                "sel", "{time = ts.range('1999-12', '2000-03')}", "time=slice('1999-12', '2000-03')"
            ),
            keyed("sel", "{time = ts.range(nil, '2000-01-07')}", "time=slice(None, '2000-01-07')"),
            keyed("sel", "{lon = ts.range(45, 180)}", "lon=slice(45, 180)"),
            keyed("sel", "{lat = ts.range(45, -45)}", "lat=slice(45, -45)"),
            *(
                keyed("sel", f"{{{at}}}, {{method = '{way}'}}", f"{at}, method='{way}'")
                for way in ["nearest", "ffill", "bfill"]
                for at in ["lat=20", "lon=22.5", "lat=-45, lon=100", "time='2000-03-03T05'"]
            ),
            ("v:sel{zone = 'warm'}", "v.isel(lat=[1, 3])"),
            keyed("isel", "{lat = {2}}", "lat=[2]", ":squeeze()"),
            "v:sortby('lat')",
            "v:transpose()",
            "ds:transpose('lon', 'time', 'lat')",
            ("v:transpose('lon', '...')", "v.transpose('lon', ...)"),
            keyed("rename", "{lat = 'y', n = 'm'}", "lat='y', n='m'", on="ds"),
            "ds:drop_vars('zone')",
            keyed("assign_coords", "{n = ds.lat * 2}", "n=ds.lat * 2", on="ds"),
            keyed(
                "assign_coords",
                "{lon = (ds.lon + 180) % 360 - 180}",
                "lon=(ds.lon + 180) % 360 - 180",
                ":sortby('lon')",
            ),
        ]
    )


def test_ranges_of_latitude_and_longitude(check):
    check(
        [
            ("v:sel{lat = ts.range(-35, 35)}", "v.isel(lat=[1, 2, 3])"),
            ("v:sortby('lat'):sel{lat = ts.range(35, 0)}", "v.isel(lat=[2, 1])"),
            ("v:sel{lat = ts.range(0, nil)}", "v.isel(lat=[2, 3, 4])"),
            ("v:sel{lon = ts.range(-50, 50)}", "v.isel(lon=[7, 0, 1])"),
            ("v:sel{lon = ts.range(300, 50)}", "v.isel(lon=[7, 0, 1])"),
            ("v:sel{lon = ts.range(-100, -40)}", "v.isel(lon=[6, 7])"),
            ("v:sel{lon = ts.range(-180, 180)}", "v.isel(lon=[4, 5, 6, 7, 0, 1, 2, 3])"),
            ("v:sel{lon = ts.range(0, 360)}", "v"),
            (
                "v:assign_coords{lon = ds.lon - 180}:sel{lon = ts.range(130, 230)}",
                "v.assign_coords(lon=ds.lon - 180).isel(lon=[7, 0, 1])",
            ),
        ]
    )


def test_arithmetic(check):
    check(
        [
            *["v - 273.15", "2 / v", "v * w", "w * v", "-v", "ds.n // 2 + w", "v - v:mean('time')"],
            *["ds.n * ds.n", "ds.n / 3", "v:isnull()", "v:fillna(0)", "v:fillna(w)", "v:round()"],
            *["v:astype('float64')", "v:clip(270, 290)", "ds * 2", "ds - ds:mean('lat')", "ds + w"],
            ("v ^ 2", "v ** 2"),
            ("ts.cos(ts.deg2rad(ds.lat))", "np.cos(np.deg2rad(ds.lat))"),
            ("v:greater(w * 280)", "v > w * 280"),
            ("v:where(w:greater(1))", "v.where(w > 1)"),
            ("ds.n:where(ds.n:greater(0))", "ds.n.where(ds.n > 0)"),
            ("v:where(ds.lat:less(0), -1)", "v.where(ds.lat < 0, -1)"),
            ("ts.where(w:greater(1), v, 0)", "xr.where(w > 1, v, 0)"),
            ("v + ts.arange(8):astype('float32')", "v + np.arange(8, dtype='f4')"),
            ("v:isel{time = 0} - v:isel{time = 1}", "v.isel(time=0) - v.isel(time=1)"),
            *(
                f"ds.time.dt.{part}"
                for part in ["year", "month", "day", "dayofyear", "dayofweek", "hour", "season"]
            ),
        ]
    )


def test_reducing(check):
    check(
        [
            *(
                (f"{on}:{name}({lua(dims)})", f"{on}.{name}({dims!r})")
                for on in ["v", "ds.n"]
                for name in STATISTICS
                for dims in [None, "time", "lat", ["time", "lat"]]
            ),
            *["ds:mean('time')", "ds:max()", "v:sum('lon')", "w:prod('lon')", "ds.time:max()"],
            *["w:argmax('lon')", "ds.n:argmin('time')", "ds.n:any('lat')", "ds.n:all('time')"],
            "v:quantile(0.3, 'time')",
            ("v:quantile({0.1, 0.9}, 'lon')", "v.quantile([0.1, 0.9], 'lon')"),
            keyed("mean", "'lon', {skipna = false}", "'lon', skipna=False"),
            keyed("max", "'time', {skipna = false}", "'time', skipna=False"),
            keyed("std", "'time', {ddof = 1}", "'time', ddof=1"),
            keyed("sum", "'lon', {min_count = 8}", "'lon', min_count=8"),
            (
                "ds.n:astype('int64'):sum('lat', {min_count = 6, skipna = true})",
                "ds.n.astype('int64').sum('lat', min_count=6, skipna=True)",
            ),
            keyed("mean", "{'lon', skipna = false}", "'lon', skipna=False"),
            *(
                (f"v:weighted({by}):{name}({lua(dims)})", f"v.weighted({by}).{name}({dims!r})")
                for by in ["w", "(ds.lon + 1)"]
                for name in ["mean", "sum", "var", "std", "sum_of_weights"]
                for dims in [None, "time", ["lat", "lon"]]
            ),
        ]
    )


def test_grouping(check):
    check(
        [
            *(
                f"{on}:groupby('time.month'):{name}()"
                for name in STATISTICS
                for on in ["v", "ds.n"]
            ),
            *(
                f"v:groupby('{by}'):mean()"
                for by in ["time.season", "time.year", "time.dayofyear", "zone"]
            ),
            "v:transpose():groupby('time.month'):max()",
            "ds:drop_vars('w'):groupby('time.month'):mean()",
            "v:groupby('time.month') - v:groupby('time.month'):mean()",
            "v:groupby('zone') / v:groupby('zone'):max()",
            "v:groupby(w:round()):mean()",
            "v:groupby('time.month'):mean('lon')",
            (
                "v:groupby('time.year'):mean({'time', 'lon'})",
                "v.groupby('time.year').mean(['time', 'lon'])",
            ),
            (
                "v:groupby(ds.n:isel({lat = 0}, {drop = true})):sum()",
                "v.groupby(ds.n.isel(lat=0, drop=True)).sum()",
            ),
            *(
                keyed("resample", f"{{time = '{rule}'}}", f"time='{rule}'", ":mean()")
                for rule in [
                    "1MS",
                    "2MS",
                    "ME",
                    "3ME",
                    "QS",
                    "QS-DEC",
                    "QE",
                    "YS",
                    "YE",
                    "YS-JUL",
                    "7D",
                    "W",
                    "2W-WED",
                    "60h",
                ]
            ),
            *(keyed("resample", "{time = '3D'}", "time='3D'", f":{name}()") for name in STATISTICS),
        ]
    )


@pytest.mark.slow_to_sanitize
def test_windows(check):
    check(
        [
            *(
                keyed(
                    method,
                    f"{{{windows}}}",
                    windows.replace("true", "True"),
                    f":{name}()",
                    "v:drop_vars('zone')",
                )
                for name in STATISTICS
                for method, windows in [
                    ("rolling", "time=5"),
                    ("rolling", "time=4, center=true, min_periods=2"),
                    ("rolling", "lat=2, lon=3, min_periods=1"),
                    ("coarsen", "time=7, lon=2"),
                    ("coarsen", "lat=2, boundary='trim'"),
                    ("coarsen", "lon=3, boundary='pad'"),
                ]
            ),
            keyed("rolling", "{time = 3}", "time=3", ":mean()", "ds"),
        ]
    )


def test_combining(check):
    halves = "v:isel{time = ts.range(40, nil)}, v:isel{time = ts.range(0, 3)}"
    check(
        [
            (f"ts.concat({{{halves}}}, 'time')", "xr.concat([v[40:], v[:3]], 'time')"),
            (
                f"ts.concat({{{halves}}}, 'time'):mean('time')",
                "xr.concat([v[40:], v[:3]], 'time').mean('time')",
            ),
            ("ts.concat({v, v * 2}, 'member')", "xr.concat([v, v * 2], 'member')"),
            (
                "ts.concat({v:isel{time = 5}, v:isel{time = 1}}, 'time')",
                "xr.concat([v[5], v[1]], 'time')",
            ),
            ("ts.concat({ds, ds + 1}, 'run')", "xr.concat([ds, ds + 1], 'run')"),
            ("ts.merge{v, (w * 2):rename('u'), v}", "xr.merge([v, (w * 2).rename('u'), v])"),
        ]
    )


def random_step(random, sizes):
    """One call in Lua and in Python. It changes `sizes` to those of its result."""
    dim = str(random.choice(list(sizes)))
    kind, length = random.integers(7), sizes[dim]
    if kind == 0 and len(sizes) > 1:
        del sizes[dim]
        at = random.integers(-length, length)
        return f":isel{{{dim} = {at}}}", f".isel({dim}={at})"
    if kind == 1:
        picks = random.integers(length, size=random.integers(1, 9)).tolist()
        sizes[dim] = len(picks)
        return f":isel{{{dim} = {lua(picks)}}}", f".isel({dim}={picks})"
    if kind == 2:
        start, step = random.integers(length), random.choice([1, 1, 2, 3, -1, -2])
        sizes[dim] = len(range(length)[start::step])
        return (
            f":isel{{{dim} = ts.range({start}, nil, {step})}}",
            f".isel({dim}=slice({start}, None, {step}))",
        )
    if kind == 3 and len(sizes) > 1:
        del sizes[dim]
        code = f":{random.choice(['sum', 'mean', 'min', 'max', 'median'])}('{dim}')"
    elif kind == 4:
        code = f":transpose({', '.join(repr(str(d)) for d in random.permutation(list(sizes)))})"
    elif kind == 5:
        window = f"{dim}={random.integers(1, length + 1)}, min_periods=1"
        return f":rolling{{{window}}}:max()", f".rolling({window}).max()"
    else:
        code = ":clip(275, 1e4)"
    return code, code.replace(":", ".")


@pytest.mark.slow_to_sanitize
def test_random_selections_and_reductions(check, request):
    random, cases = np.random.default_rng(seed_of(request)), []
    for _ in range(150):
        sizes = {"time": 70, "lat": 5, "lon": 8}
        steps = [random_step(random, sizes) for _ in range(random.integers(1, 6))]
        cases.append(tuple("v" + "".join(side) for side in zip(*steps, strict=True)))
    check(cases)


@pytest.mark.parametrize("calendar", ["noleap", "360_day", "all_leap", "julian"])
def test_calendars(calendar):
    weather(200, calendar, "61h").to_netcdf("a.nc")
    assert_as_xarray(
        [
            *(
                f"v:groupby('time.{part}'):mean()"
                for part in ["month", "dayofyear", "hour", "season"]
            ),
            *(
                keyed("resample", f"{{time = '{r}'}}", f"time='{r}'", ":max()")
                for r in ["MS", "ME", "QS-DEC", "YE", "10D"]
            ),
            keyed("sel", "{time = '2000-02'}", "time='2000-02'"),
            keyed(
                "sel",
                "{time = ts.range('2000-02-03', '2000-12')}",
                "time=slice('2000-02-03', '2000-12')",
            ),
        ]
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("v:mean('tim')", "no dimension 'tim' (did you mean 'time'?)"),
        ("v:sel{lat = 31}", "the nearest is 30.2"),
        ("v:sel({lat = 35}, {method = 'nearest', tolerance = 1})", "within the tolerance"),
        ("v:sel{time = '2020'}", "no time in 2020"),
        ("v:isel{lat = 5}", "position 5 is out of range for 'lat'"),
        ("v + v:sortby('lat')", "the coordinates 'lat' disagree"),
        ("v + v:isel{lat = {0, 1}}", "'lat' has length"),
        ("v + ts.ones(3)", "does not fit"),
        ("v < 3", "use :less"),
        ("v:resample{time = 'fortnight'}", "the frequency 'fortnight'"),
        ("v:resample{lat = '1D'}", "no times to resample"),
        ("v:groupby('time.moon')", "moon"),
        ("v:coarsen{lat = 2}", "no whole cells of 2"),
        ("v:weighted(v):mean()", "weights cannot be missing"),
        ("ts.merge{v, v:where(v:greater(280))}", "'v' differs"),
        ("ts.concat({v, v:sortby('lat')}, 'time')", "'lat' disagree"),
        ("v.mean('time')", "called with a colon"),
        ("v:sel({lat = 1}, {tolerance = 2})", "tolerance needs a method"),
        ("v:astype('complex64'):weighted(v.lon):mean()", "complex64 cannot take weights"),
        ("a.n:isel{time = {}}:min('time'):read()", "no element to pick"),
        ("a:rename{v = 'u', w = 'u'}", "the name 'u' is taken"),
        ("v:quantile({}, 'time')", "needs a share"),
        ("v:assign_coords{area = a.w:sortby('lat')}", "'lat' disagree"),
        ("ts.merge{v, v.lat * 2}", "'lat' differs"),
        ("ts.concat({v:drop_vars('time'), v}, 'time')", "'time' is in item 2"),
        ("ts.save('b.nc', {p = v, q = v:sortby('lat')})", "/q: its coordinate 'lat' differs"),
    ],
)
def test_refusals(code, message):
    weather().to_netcdf("a.nc")
    assert message in error_of(f"local v = a.v; return {code}", "a.nc")


def test_labels_that_are_unsorted_or_missing():
    v = xr.DataArray([1, 2, 3, 4], {"band": ["red", "green", "blue", "nir"]})
    w = xr.DataArray([1, 2, 3], {"x": [1, np.nan, 3]})
    xr.Dataset({"v": v, "w": w, "word": ("x", ["a", "", "b"])}).to_netcdf("a.nc")
    assert_as_xarray(
        [
            keyed("sel", "{band = ts.range('red', 'blue')}", "band=slice('red', 'blue')"),
            keyed("sel", "{band = ts.range('green', nil)}", "band=slice('green', None)"),
            ("w:sel({x = 9}, {method = 'nearest'})", "w[2]"),
            ("ds.word:count()", "(ds.word != '').sum()"),
        ]
    )
    assert "no label grey" in error_of("a.v:sel{band = ts.range('grey', nil)}", "a.nc")


def test_arrays_whose_unnamed_axes_differ():
    np.savez("a.npz", long=np.ones((6, 2)), short=np.ones((2, 2)), last=np.ones((6, 2)))
    np.savez("b.npz", long=np.ones((6, 2)), short=np.ones((2, 1)), last=np.ones((6, 2)))
    for code in ["a:isel{dim_0 = ts.range(0, 5)}", "a:batches(4)", "a:coarsen{dim_0 = 3}"]:
        assert "/short: its dimension 'dim_0' has length 2" in error_of(code, "a.npz")
    assert "'short' has other lengths" in error_of("ts.concat({a, b}, 'dim_0')", "a.npz", "b.npz")
    code = "a:sum('dim_0').short[0], ts.concat({a, a}, 'dim_0').short.shape"
    assert output_of(code, "a.npz") == "2.0\t(4, 2)"


def test_variables_saved_together_keep_the_coordinates_that_they_share():
    weather().to_netcdf("a.nc")
    output_of("ts.save('b.nc', {p = a.v:isel{time = 0}, q = a.v:isel{time = 1}})", "a.nc")
    assert set(xr.load_dataset("b.nc").coords) == {"lat", "lon", "zone"}
    output_of("ts.save('b.nc', {p = a.v:isel{time = 0}, q = a.v})", "a.nc")
    xr.testing.assert_equal(xr.load_dataset("b.nc").q, weather().v)


@pytest.mark.parametrize("path", ["b.nc", "b.zarr"])
def test_results_are_saved_with_their_coordinates(path):
    weather().to_netcdf("a.nc", encoding={"v": PACKED})
    output_of(f"local g = a.v:groupby('time.month'); ts.save('{path}', g - g:mean())", "a.nc")
    groups = xr.load_dataset("a.nc").v.groupby("time.month")
    saved = xr.load_dataset(path).v
    xr.testing.assert_allclose(saved, groups - groups.mean())
    assert saved.attrs == {"units": "K"}


def test_a_result_larger_than_the_budget_is_never_whole():
    x = np.random.default_rng(0).random((400, 256, 256), "f4")
    xr.Dataset({"v": (("time", "y", "x"), x)}).to_netcdf("a.nc")
    growth = output_of(
        """local function peak() return io.open('/proc/self/status'):read('a'):match('VmHWM:%s*(%d+)') * 1024 end
        ts.memory_budget(16e6)
        ts.save('warm.nc', a.v:isel{time = {0}} + 1)
        local before = peak()
        ts.save('b.nc', (a.v - a.v:mean('time')):rolling{time = 3}:max())
        print(peak() - before)""",
        "a.nc",
    )
    assert sanitizer_runtime() or int(growth) < x.nbytes / 2
    np.testing.assert_allclose(
        xr.load_dataset("b.nc").v[-1], (x[-3:] - x.mean(0)).max(0), atol=1e-5
    )


def test_grouping_a_dataset_by_one_of_its_variables():
    columns = {"v": [1.0, 2, 3, 4], "w": [5, 1, 5, 5], "place": ["b", "a", "a", "b"]}
    xr.Dataset({name: ("row", x) for name, x in columns.items()}).to_netcdf("a.nc")
    assert_as_xarray(
        [
            "ds:drop_vars('place'):groupby('w'):sum()",
            "ds:groupby('place'):count()",
            "ds:groupby(ds.w):count()",
            (
                "v:assign_coords{w = w}:sortby('w', {ascending = false})",
                "v.assign_coords(w=w).sortby(-w)",
            ),
        ]
    )
    done = tshell("-e", "ts.save('b.nc', a.w:groupby(a.w):count()); ts.save('c.nc', a.w)", "a.nc")
    assert done.stderr.count("the coordinate 'w' is left out") == 1


def test_no_digits_are_lost():
    count, most = 5_000_001, 2**31 - 1
    code = f"ts.dataset{{v = {{'x', ts.full({{{count}}}, {most}, {{dtype = 'int32'}})}}}}.v:sum()"
    assert output_of(code) == str(count * most)
    np.savez("a.npz", wide=np.zeros(2), narrow=np.zeros(2, "f4"), z=[1j, 2 + 3j, 5j])
    code = "(a.wide + {0.1, 0.2})[0] == 0.1, a.wide:where({true, false}, {0, 0.2})[1] == 0.2, (a.narrow + {0.1, 0.2}).dtype"
    assert output_of(code, "a.npz").split() == ["true", "true", "float32"]
    output_of("ts.save('z.npy', a.z:rolling{dim_0 = 2}:mean()['1:'])", "a.npz")
    np.testing.assert_array_equal(np.load("z.npy"), [1 + 2j, 1 + 4j])
