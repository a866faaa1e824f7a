"""Variables as indexers, labels that differ by rounding, longitudes and sorting, against xarray."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from harness import error_of, lua, output_of, peak_of
from labelled_tools import assert_as_xarray, weather

SIZES = {"time": 24, "lat": 5, "lon": 8}
INDEXER_DIMS = [("s",), ("t",), ("s", "t"), ("t", "s"), ()]


def with_indexers(random):
    """For each dimension `d` and each shape k: positions `i_d_k`, their labels, and labels beside those."""
    ds = weather(SIZES["time"]).assign_coords(s=list("abcdef"), height=("s", np.arange(6.0)))
    lengths = {"s": 6, "t": 3}
    for dim, length in SIZES.items():
        for k, dims in enumerate(INDEXER_DIMS):
            at = random.integers(-length, length, [lengths[d] for d in dims])
            nudge = np.timedelta64(7, "h") if dim == "time" else 3.3
            ds[f"i_{dim}_{k}"] = (dims, at)
            ds[f"l_{dim}_{k}"] = (dims, ds[dim].values[at])
            ds[f"near_{dim}_{k}"] = (dims, ds[dim].values[at] + nudge)
    ds["peak"] = ds.v.fillna(0).argmax("time")
    return ds


MANY_FILES = pytest.param("many files", marks=pytest.mark.full)  # xarray is slow to open them


@pytest.fixture(params=["contiguous", "chunked, in little memory", MANY_FILES])
def check(request):
    ds, path, budget = with_indexers(np.random.default_rng(1)), "a.nc", 2**30
    if request.param == "contiguous":
        ds.to_netcdf(path)
    elif request.param == "many files":
        path = "p*.nc"
        for i in range(0, SIZES["time"], 2):
            ds.isel(time=slice(i, i + 2)).to_netcdf(f"p{i}.nc")
    else:
        budget = 2048
        ds.to_netcdf(path, encoding={"v": {"zlib": True, "chunksizes": (5, 2, 3)}})
    return lambda cases: assert_as_xarray(cases, path, budget)


def random_key(random, dim, prefix):
    """In Lua and in Python."""
    kind, length = random.integers(8), SIZES[dim]
    if kind < len(INDEXER_DIMS):
        return (f"ds.{prefix}_{dim}_{kind}",) * 2
    if kind == 5:
        at = random.integers(length, size=4).tolist()
        if prefix == "i":
            return lua(at), repr(at)
        return f"ds.{dim}:read()[ts.tensor{lua(at)}]", f"ds.{dim}.values[{at}]"
    if prefix != "i":
        return None
    return (
        ("ts.range(1, nil, 2)", "slice(1, None, 2)")
        if kind == 6
        else ("ts.range(nil, nil, -1)", "slice(None, None, -1)")
    )


def test_seeded_selections(check):
    random, cases = np.random.default_rng(2), []
    while len(cases) < 90:
        method, prefix = [("isel", "i"), ("sel", "l"), ("sel", "near")][len(cases) % 3]
        keys = {dim: random_key(random, dim, prefix) for dim in SIZES if random.random() < 0.8}
        keys = {dim: key for dim, key in keys.items() if key}
        ours = ", ".join(f"{dim} = {key[0]}" for dim, key in keys.items())
        theirs = ", ".join(f"{dim}={key[1]}" for dim, key in keys.items())
        options = {"method": "nearest"} if prefix == "near" else {"drop": bool(random.integers(2))}
        on = [("v", "v"), ("ts.merge{v, w, ds.n}", "ds[['v', 'w', 'n']]")][random.integers(2)]
        if keys:
            cases.append(
                (
                    f"{on[0]}:{method}({{{ours}}}, {lua(options)})",
                    f"{on[1]}.{method}({theirs}, **{options})",
                )
            )
    check(cases)


def test_idioms(check):
    check(
        [
            (
                "v - v:groupby('time.month'):mean():sel{month = v.time.dt.month}",
                "v - v.groupby('time.month').mean().sel(month=v.time.dt.month)",
            ),
            ("v:isel{time = ds.peak}", "v.isel(time=ds.peak)"),
            (
                "v:isel{time = ds.peak:isel{lat = {3, 0}}, lat = {3, 0}}",
                "v.isel(time=ds.peak[[3, 0]], lat=[3, 0])",
            ),
            ("v.time:isel{time = ds.peak}", "v.time.isel(time=ds.peak)"),
            ("v.zone:isel{lat = ds.i_lat_2}", "v.zone.isel(lat=ds.i_lat_2)"),
            ("v:isel{lat = ds.i_lat_0:isel{s = {}}}", "v.isel(lat=ds.i_lat_0[[]])"),
            ("v:sel{lat = w:isel{lat = {3, 1}}.lat}", "v.sel(lat=w.lat[[3, 1]])"),
            ("v:sel{lon = ts.tensor{90}}", "v.sel(lon=[90])"),
            ("v:sel{lat = ds.lat:greater(0)}", "v.sel(lat=ds.lat > 0)"),
            (
                "v:sel({lat = ds.near_lat_0, lon = ts.range(40, 100), time = '1999-11-09'}, {method = 'nearest'})",
                "v.sel(lon=slice(40, 100)).sel(lat=ds.near_lat_0, time='1999-11-09', method='nearest')",
            ),
            ("v[ds.i_time_2]", "v[ds.i_time_2]"),
            ("v[{'2:9:3', ds.i_lat_0, ds.i_lon_0}]", "v[2:9:3, ds.i_lat_0, ds.i_lon_0]"),
            ("v[{'-1, ...', ds.i_lon_3}]", "v[-1, ..., ds.i_lon_3]"),
            ("v[{lon = ds.i_lon_0, time = 2}]", "v[dict(lon=ds.i_lon_0, time=2)]"),
            ("v:isel{lat = {2}}:squeeze{drop = true}", "v.isel(lat=[2]).squeeze(drop=True)"),
            (
                "v:isel{lat = {2}}:squeeze('lat', {drop = true})",
                "v.isel(lat=[2]).squeeze('lat', drop=True)",
            ),
            ("v:sortby{'zone', 'lat', -ds.lon}", "v.sortby(['zone', 'lat', -ds.lon])"),
            (
                "w:sortby(w:mean('lat'), {ascending = false})",
                "w.sortby(w.mean('lat'), ascending=False)",
            ),
        ]
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "v:isel{lat = ds.i_lat_0, lon = ds.i_lon_0:isel{s = {0, 1}}}",
            "2 entries along 's', which has 6",
        ),
        (
            "v:isel{lat = ds.i_lat_0, lon = ds.i_lon_0:assign_coords{s = {1, 2, 3, 4, 5, 6}}}",
            "'s' disagree",
        ),
        ("v:isel{time = ds.peak:assign_coords{lat = ds.lat + 1}}", "'lat' disagree"),
        ("v:isel{lat = ds.i_lat_0 + 20}", "out of range"),
        ("v:isel{lat = ds.l_lat_0}", "expected positions"),
        ("v:isel{lat = ds.i_lat_0:greater(0)}", "a mask must lie along it"),
        (
            "v:sel({lat = ds.near_lat_0}, {method = 'nearest', tolerance = 3})",
            "within the tolerance",
        ),
        ("v:sel({lat = ds.l_lat_0 * ts.nan}, {method = 'nearest'})", "no label"),
        ("v:sel({lat = 0}, {tolerance = 3})", "needs a method"),
        ("v:sel({lat = ts.range(0, 9)}, {method = 'nearest'})", "method has no use"),
        ("v:sel{zone = {'warm', 'hot'}}", "warm 2 times"),
        ("v:sel{lat = 30.2001}", "no label 30.2001 (the nearest is 30.2,"),
        ("v[{ds.i_time_0, 'None'}]", "not 'None'"),
        ("v:sortby(w)", "one dimension"),
        ("v:sortby('lat', {ascending = 0})", "true or false"),
    ],
)
def test_refusals(code, message):
    with_indexers(np.random.default_rng(1)).to_netcdf("a.nc")
    assert message in error_of(
        "local ds = ts.open('a.nc'); local v, w = ds.v, ds.w; return " + code
    )


def test_points_of_more_files_than_are_kept_open():
    x = np.random.default_rng(6).integers(99, size=(40, 4, 5))
    for i in range(0, 40, 2):
        xr.Dataset({"v": (("t", "y", "x"), x[i : i + 2])}, {"t": [i, i + 1]}).to_netcdf(f"p{i}.nc")
    code = "at = ts.dataset{at = {'s', {3, 0, 2}}}.at; return ts.json(ts.open('p*.nc').v:isel{y = at, x = at}['3::3'])"
    assert json.loads(output_of(code)) == x[3::3, [3, 0, 2], [3, 0, 2]].tolist()


def test_each_needed_chunk_is_read_once():
    random = np.random.default_rng(3)
    y, x = random.integers(60, size=(2, 20))
    counts = output_of(f"""
        local seen = ts.zeros({{4, 6, 6}}, {{dtype = "int64"}})
        local function read(start, count)
          local key = {{}}
          for i = 1, 3 do key[i] = ts.range(start[i] // 10, (start[i] + count[i] - 1) // 10 + 1) end
          seen[key] = seen[key] + 1
          return ts.zeros(count)
        end
        local v = ts.dataset{{v = {{dims = {{"t", "y", "x"}}, shape = {{40, 60, 60}}, dtype = "float32",
          read = read, encoding = {{chunks = {{10, 10, 10}}}}}}}}.v
        local at = ts.dataset{{y = {{"s", {lua(y.tolist())}}}, x = {{"s", {lua(x.tolist())}}}}}
        ts.save("out.nc", v:isel{{y = at.y, x = at.x}})
        return ts.json(seen)""")
    expected = np.zeros((4, 6, 6), int)
    expected[:, y // 10, x // 10] = 1
    np.testing.assert_array_equal(json.loads(counts), expected)


def test_points_are_picked_within_the_budget():
    with open("pick.lua", "w") as file:
        file.write("""ts.memory_budget(1 << 24)
        local function read(_, count) return ts.ones(count) end
        local v = ts.dataset{v = {dims = {"t", "y", "x"}, shape = {tonumber(arg[1]), 500, 500}, dtype = "float32",
          read = read, encoding = {chunks = {1, 500, 500}}}}.v
        local at = ts.dataset{i = {"s", {0, 499, 7}}}.i
        assert(v:isel{y = at, x = at}:sum() == 3 * arg[1])""")
    assert peak_of("pick.lua", 1500) < peak_of("pick.lua", 500) + 200e6  # the cube grows by 1000 MB


def test_transposing_a_dimension_that_is_there_twice():
    code = "ts.json(ts.dataset{v = {{'l', 'l'}, {{1, 2}, {3, 4}}}}.v:transpose())"
    assert json.loads(output_of(code)) == [[1, 3], [2, 4]]


def test_axes_without_names_are_not_paired():
    x, order = np.arange(9).reshape(3, 3), np.array([2, 0, 1])
    np.savez("a.npz", x=x, order=order)
    for code in ["d.x[{':', d.order}]", "d.x:isel{dim_1 = d.order}"]:
        assert (
            json.loads(output_of(f"d = ts.open('a.npz'); return ts.json({code})"))
            == x[:, order].tolist()
        )


def picked(index, labels, options=None, dtype="f8", name="lon"):
    """The positions that a variable of labels picks."""
    xr.Dataset(
        {"v": (name, np.arange(len(index))), "at": ("s", labels)}, {name: np.asarray(index, dtype)}
    ).to_netcdf("a.nc")
    return json.loads(
        output_of(
            f"local d = ts.open('a.nc'); return ts.json(d.v:sel({{{name} = d.at}}, {lua(options)}))"
        )
    )


@pytest.mark.parametrize(
    "index",
    [
        np.arange(0, 360, 7.5),
        np.arange(-180, 180, 2.5),
        np.arange(355, -5, -5),
        np.arange(250, 300),
        [340, 350, 0, 10],
    ],
)
def test_longitude_is_circular(index):
    labels = np.random.default_rng(4).uniform(-360, 540, 300)
    apart = abs((labels[:, None] - np.asarray(index) + 180) % 360 - 180)
    assert picked(index, labels, {"method": "nearest"}) == apart.argmin(1).tolist()
    near = apart.min(1) <= 1
    assert (
        picked(index, labels[near], {"method": "nearest", "tolerance": 1})
        == apart.argmin(1)[near].tolist()
    )
    for turn in (-360, 360):
        assert picked(index, np.asarray(index) + turn) == list(range(len(index)))


def test_filling_around_the_globe():
    index = np.arange(0, 360, 90)
    assert picked(index, [-1, 359, -91, 361], {"method": "ffill"}) == [3, 3, 2, 0]
    assert picked(index, [-1, 359, -91, 361], {"method": "bfill"}) == [0, 0, 3, 1]
    assert picked(index, [-1, 359], {"method": "nearest"}, name="x") == [0, 3]


@pytest.mark.parametrize("stored", ["f4", "f8", "f4 widened"])
@pytest.mark.parametrize("given", ["f4", "f8"])
def test_labels_that_differ_by_rounding(stored, given):
    index = np.arange(-5, 60, 0.1).astype(stored[:2])
    dtype, labels, all_of_them = (
        stored if len(stored) == 2 else "f8",
        np.arange(-50, 600) / 10,
        list(range(650)),
    )
    assert picked(index, (labels % 360).astype(given), None, dtype) == all_of_them
    for method in (None, "ffill", "bfill"):
        assert (
            picked(index, labels.astype(given), method and {"method": method}, dtype, "x")
            == all_of_them
        )
    assert output_of("ts.open('a.nc').v:sel{x = ts.range(0.3, 40.3)}.size") == "401"
    assert "no label 40.301" in error_of("ts.open('a.nc').v:sel{x = 40.301}")


def test_close_labels_stay_apart():
    for index, dtype in [
        (2**62 + np.arange(3), "i8"),
        (2**63 + np.arange(3, dtype="u8"), "u8"),
        (np.array([1e-20, 1e-19, 1]), "f8"),
    ]:
        for options in (None, {"method": "nearest"}):
            assert picked(index, index[::-1], options, dtype, "x") == [2, 1, 0]
    assert "no label 2e-20" in error_of("ts.open('a.nc').v:sel{x = 2e-20}")


@pytest.mark.parametrize("ascending", [True, False])
def test_sorting_a_table(ascending):
    random = np.random.default_rng(5)
    table = pd.DataFrame(
        {
            "place": np.arange(200),
            "name": random.choice(["b", "a", "c", None], 200),
            "size": random.choice([1.5, -2, np.nan], 200),
            "day": pd.to_datetime(random.choice(["2001-01-01", "1960-05-05", None], 200)),
        }
    )
    table.to_csv("t.csv", index=False)
    keys = ["size", "name", "day"]
    got = output_of(
        f"ts.json(ts.open('t.csv'):sortby({lua(keys)}, {{ascending = {lua(ascending)}}}).place)"
    )
    assert (
        json.loads(got)
        == table.sort_values(keys, ascending=ascending, kind="stable").place.tolist()
    )
