"""What was made from a tensor is not changed by later writes to it, nor by writes to what it gave."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from harness import output_of, peak_of, sanitizer_runtime
from model_tools import text_model


def result_of(code, *files):
    return json.loads(output_of(code, *files))


def field(rows):
    """The same values in Lua and in xarray. Above 4 kB, a dataset shares its tensor's memory."""
    code = f"(ts.arange({rows * 4}) % 7):astype('float64'):reshape({{{rows}, 4}})"
    return code, xr.DataArray((np.arange(rows * 4.0) % 7).reshape(rows, 4), dims=["t", "c"])


WRITES = [
    "x:add_(1)",
    "x[{0, 0}] = 99",
    "x[':, 1']:multiply_(5)",
    "x[x:greater(2)] = 0",
    "x[{ts.tensor({1, 2})}] = 8",
    "x:view('uint8')[':'] = 0",
    "ts.exp(x, {out = x})",
    "x:free()",
    "ts.compile(function() x[':'] = x * 2 + 1; x:add_(x * x) end)()",
    "ts.gpu.fn(function() x:add_(1) end)()",
]


def after_writes(rows, writes, device="cpu"):
    code, v = field(rows)
    got = result_of(
        f"""local results = {{}}
        for i, write in ipairs{{{", ".join(f"function(x) {write} end" for write in writes)}}} do
          local x = {code}:to('{device}')
          local v = ts.dataset{{v = {{{{'t', 'c'}}, x}}}}.v
          local mean, product = v:mean('t'), v * x
          mean:read()
          write(x)
          results[i] = {{(v - mean):var('t'):read(), (v - mean):max('t'):read(), product:sum('t'):read()}}
        end
        print(ts.json(results))"""
    )
    anomaly = v - v.mean("t")
    for write, result in zip(writes, got, strict=True):
        expected = [anomaly.var("t"), anomaly.max("t"), (v * v).sum("t")]
        np.testing.assert_allclose(result, expected, rtol=1e-9, err_msg=write)


@pytest.mark.parametrize("rows", [5, 500, 20_000])
def test_a_write_does_not_reach_a_dataset(rows):
    after_writes(rows, WRITES)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("rows", [5, 9000])
def test_a_write_on_a_card_does_not_reach_a_dataset(rows):
    after_writes(rows, WRITES[-1:])
    after_writes(rows, WRITES[:2], "cuda")


@pytest.mark.usefixtures("simulator")
def test_a_dataset_that_is_made_in_a_gpu_function():
    got = result_of(
        """local outer, kept = ts.zeros({70000}), {}
        ts.gpu.fn(function()
          local inner = ts.zeros({70000})
          for _ = 1, 2 do
            for _, x in ipairs{outer, inner} do kept[#kept + 1] = ts.dataset{x = x:add_(1)}.x end
          end
          outer:add_(1); inner:add_(1)
        end)()
        print(ts.json{kept[1]:mean(), kept[2]:mean(), kept[3]:mean(), kept[4]:mean(), outer:mean()})"""
    )
    assert got == [1, 1, 2, 2, 3]


def test_views_of_one_buffer():
    got = result_of(
        """local x, kept = ts.arange(400000):reshape({4, 100000}), {}
        local views = {x, x, x[1], x.T, x['::-1, ::2'], x[2]:broadcast_to({3, 100000}), x:astype('string')}
        for i, view in ipairs(views) do kept[i] = ts.dataset{v = view}.v end
        x[':'] = 0
        views[7][':'] = '0'
        for i, v in ipairs(kept) do kept[i] = v:read():flatten()['::997']:astype('int64') end
        print(ts.json(kept))"""
    )
    x = np.arange(400000).reshape(4, 100000)
    views = [x, x, x[1], x.T, x[::-1, ::2], np.broadcast_to(x[2], (3, 100000)), x]
    assert got == [view.flatten()[::997].tolist() for view in views]


def test_a_large_coordinate_that_has_been_searched():
    got = result_of(
        """local t = ts.arange(50000) * 2
        local v = ts.dataset{v = {'t', ts.arange(50000)}, coords = {t = t}}.v
        local before = v:sel{t = 10}:read()
        t:add_(4)
        print(ts.json{before:item(), v:sel{t = 10}:read():item(), v.t:min()})"""
    )
    v = xr.DataArray(np.arange(50000), {"t": np.arange(50000) * 2})
    assert got == [v.sel(t=10), v.sel(t=10), v.t.min()]


def test_other_operands_are_kept_too():
    code, v = field(6)
    got = result_of(
        f"""local t, keys = ts.arange(6) * 10, ts.tensor({{0, 1, 0, 1, 1, 2}})
        local picks, labels, mask = ts.tensor({{4, 0, 3}}), ts.tensor({{30, 0, 20}}), ts.tensor({{true, false, true, true}})
        local w, low, least = ts.arange(6):astype('float64'), ts.full({{4}}, 2.0), ts.full({{1}}, 2.0)
        local ds = ts.dataset{{v = {{{{'t', 'c'}}, {code}}}, w = {{'t', w}}, coords = {{t = t}}}}
        local v = ds.v:assign_coords{{k = {{'t', keys}}}}
        local lazy = {{v:isel{{t = picks}}, v:sel{{t = labels}}, v:where(mask, low), v:clip(low, 5), v:clip{{min = least}},
          v:weighted(ds.w):mean('t'), v:groupby('k'):sum(), v.t, v.k}}
        for _, x in ipairs{{t, keys, picks, labels, mask, w, low, least}} do x[':'] = 1 end
        for i, result in ipairs(lazy) do lazy[i] = result:read() end
        print(ts.json(lazy))"""
    )
    v = v.assign_coords(t=np.arange(6) * 10, k=("t", [0, 1, 0, 1, 1, 2]))
    mask, w = xr.DataArray([True, False, True, True], dims="c"), xr.DataArray(range(6), dims="t")
    expected = [
        v.isel(t=[4, 0, 3]),
        v.sel(t=[30, 0, 20]),
        v.where(mask, 2),
        v.clip(2, 5),
        v.clip(2),
    ]
    expected += [v.weighted(w).mean("t"), v.groupby("k").sum(), v.t, v.k]
    for result, right in zip(got, expected, strict=True):
        np.testing.assert_allclose(result, right)


@pytest.mark.parametrize("rows", [5, 20_000])
def test_a_write_to_what_was_read_reaches_nothing(rows):
    code, v = field(rows)
    results = {
        "v": v,
        "v:mean('t')": v.mean("t"),
        "v:astype('float64')": v,
        "v:transpose()": v.T,
        "v:isel{c = 1}": v.isel(c=1),
        "v:isel{c = {1, 0}}": v.isel(c=[1, 0]),
        "ts.real(v)": v,
        "ts.concat({v, v:astype('float32')}, 'c')": xr.concat([v, v], "c"),
        "v:coarsen{t = 1}:max()": v,
        "ts.map_batches(v, function(b) return {y = b} end, {batch = 1 << 20}).y": v,
    }
    got = result_of(
        f"""local x = {code}
        local v, sums = ts.dataset{{v = {{{{'t', 'c'}}, x}}}}.v, {{}}
        for i, result in ipairs{{{", ".join(results)}}} do
          for _ = 1, 2 do
            for _, y in ipairs{{result:read(), result[':'], result['0:1'], ts.tensor(result), ts.flatten(result)}} do
              y[':'] = -1
            end
            for batch in result:batches(1 << 20) do batch[':'] = -1 end
          end
          sums[i] = result:read():sum()
        end
        print(ts.json{{sums, x:sum()}})"""
    )
    np.testing.assert_allclose(got[0], [right.sum() for right in results.values()])
    assert got[1] == v.sum()


def test_attributes_are_copied():
    got = result_of(
        """local range, list = ts.tensor({1, 2}), {3, 4}
        local ds = ts.dataset{v = {'x', {1, 2}, {range = range, list = list}}, attrs = {range = range}}
        local twice = ds.v * 2
        range[':'], list[1] = 0, 0
        twice.attrs.range[':'], twice.attrs.list[1] = 9, 9
        print(ts.json{ds.v.attrs.range, ds.attrs.range, ds.v.attrs.list})"""
    )
    assert got == [[1, 2], [1, 2], [3, 4]]


def test_a_read_function_may_be_described_by_a_table_that_is_used_again():
    got = result_of(
        """local given, kept = {dims = {'x'}, shape = {2}, dtype = 'int64'}, {}
        for i = 1, 2 do
          function given.read(_, count) return ts.full(count, i) end
          given.shape[1] = i
          kept[i] = ts.dataset{v = given}.v
        end
        print(ts.json{kept[1]:read(), kept[2]:read()})"""
    )
    assert got == [[1], [2, 2]]


@pytest.mark.parametrize(
    ("code", "copies"),
    [
        ("local v = ts.dataset{x = x}.x; print((v * x):mean())", 0),
        ("ts.save('x.h5', x); x:add_(1); ts.save('x.npy', x); x:add_(1)", 0),
        (
            "local t = {}; for i, part in ipairs(ts.split(x, 1024)) do t['p' .. i] = part end; ts.save('x.npz', t)",
            0,
        ),
        ("local a, b = ts.dataset{x = x}, ts.dataset{x = x}; x:add_(1); x:add_(1)", 1),
    ],
)
def test_a_large_tensor_is_copied_only_for_a_write(code, copies):
    size, start = 200 << 20, "local x = ts.ones({50 << 20}); "
    Path("start.lua").write_text(start)
    Path("all.lua").write_text(start + code)
    more = peak_of("all.lua") - peak_of("start.lua")
    assert sanitizer_runtime() or more < (copies + 0.5) * size


def test_a_model_sees_a_write_to_what_it_is_fed():
    text_model(
        """g (float[2,2] x, float[2,2] w) => (float[2,2] y) <float[2,2] w = {1, 0, 0, 1}, float[2] b = {1, 2}> {
          c = Sin(b)  p = MatMul(x, w)  y = Add(p, c) }"""
    )
    got = result_of(
        """local x, w, ys = ts.ones({2, 2}), ts.ones({2, 2}), {}
        local edited = model:with_weights{w = w}
        local factor = ts.ones({2})
        ts.onnx.register('', 'Sin', function(_, b) return b * factor end)
        for i = 1, 2 do
          table.insert(ys, model:run{x = x, w = w}.y)
          table.insert(ys, edited(x))
          model:run({x = x}, {outputs = {'c'}}).c:add_(100)
          w:add_(1); x:add_(1); factor:add_(1)
        end
        print(ts.json(ys))""",
        "model.onnx",
    )
    ones, b = np.ones((2, 2)), np.array([1, 2])
    expected = [n * ones @ (w * ones) + n * b for n, w in [(1, 1), (1, 1), (2, 2), (2, 1)]]
    np.testing.assert_allclose(got, expected)


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("wrap", ["", "ts.compile", "ts.gpu.fn"])
def test_a_function_sees_a_write_to_the_tensors_that_it_uses(wrap):
    got = result_of(
        f"""local linear, conv, scale = ts.nn.Linear(4, 4, {{bias = false}}), ts.nn.Conv2d(1, 1, 1, {{bias = false}}), ts.ones(4)
        local f, ys = {wrap}(function(x) return conv(linear(x * scale + 1)) end), {{}}
        for i = 1, 3 do
          linear.weight[':'], conv.weight[':'], scale[':'] = i, 2 * i, 3 * i
          ys[i] = f(ts.ones({{1, 1, 1, 4}}))
        end
        print(ts.json(ys))"""
    )
    expected = [np.full((1, 1, 1, 4), 3 * i + 1) @ np.full((4, 4), i) * 2 * i for i in (1, 2, 3)]
    np.testing.assert_allclose(got, expected)


def test_a_plot_shows_what_it_was_given():
    same = output_of(
        """local x = ts.arange(12):astype('float64')
        local plots, before = {ts.plot(x, x), ts.imshow(x:reshape({3, 4})), ts.hist(x, {bins = x})}, {}
        for i, plot in ipairs(plots) do before[i] = ts.save(nil, plot, {engine = 'png'}) end
        x[':'] = 0
        for i, plot in ipairs(plots) do print(before[i] == ts.save(nil, plot, {engine = 'png'})) end"""
    )
    assert same.split() == ["true"] * 3
