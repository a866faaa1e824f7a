"""Models over labelled data. ONNX Runtime, on the whole array, is the judge."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import xarray as xr
from harness import ROOT, error_of, lua, output_of, peak_of, tshell
from model_tools import text_model
from onnx_tools import model_of, reference, saved
from over_tools import (
    OPEN,
    Net,
    RandomGraph,
    assert_close,
    exact_reference,
    excited,
    over,
    refusal,
    save_recurrent,
    save_unet,
    scene,
    unet,
    whole,
    with_classes,
)

pytestmark = pytest.mark.filterwarnings("ignore")


def random_region(random, shape):
    starts = [int(random.choice([0, n - 1, *random.integers(n, size=3)])) for n in shape]
    return [
        slice(s, int(random.integers(s, n)) + 1, int(random.choice([1, 1, 1, 2, 7])))
        for s, n in zip(starts, shape)
    ]


@pytest.mark.parametrize("first, count", [(0, 21), pytest.param(1000, 300, marks=pytest.mark.full)])
def test_regions_of_random_graphs(first, count, request):
    first += 10000 * request.config.getoption("seed")
    code, expected = [], {}
    for seed in range(first, first + count):
        rank = 1 + seed % 3
        random, path = np.random.default_rng(seed), RandomGraph(rank, seed).save(f"{seed}.onnx")
        lengths = random.integers(*[(200, 400), (72, 110), (26, 34)][rank - 1], rank)
        x = random.standard_normal((2, 2, *lengths)).astype("f4")
        y = exact_reference(path, x) if rank == 1 else reference(path, {"image": x})["out"]
        np.save(f"{seed}.npy", x)
        dims = ["band", *"zyx"[-rank:]]
        code.append(f"""do local v = ts.dataset{{v = {{{lua(["n", *dims])}, ts.open('{seed}.npy')}}}}.v
          local out = ts.open('{path}'):over(v, {{dims = {lua(dims)}, tile = {random.integers(8, 24)}}}).out""")
        for i, region in enumerate(
            [[slice(0, n, 1) for n in y.shape]] + [random_region(random, y.shape) for _ in range(4)]
        ):
            key = ",".join(f"{s.start}:{s.stop}:{s.step}" for s in region)
            code.append(f"all['{seed} {i}'] = out['{key}']")
            expected[f"{seed} {i}"] = y[tuple(region)], abs(y).max()
        code.append("end")
    Path("run.lua").write_text("\n".join(["all = {}", *code, "ts.save('all.npz', all)"]))
    done = tshell("run.lua")
    assert done.returncode == 0, done.stderr
    got = np.load("all.npz")
    for name, (y, largest) in expected.items():
        np.testing.assert_allclose(got[name], y, 0, 3e-5 * largest, err_msg=name, strict=True)


def test_the_field_is_what_a_changed_cell_reaches():
    """A linear graph, in which each cell of the field has a part in the result."""
    net = Net(1, 1)
    x = net.conv(net.conv("image", 1, 5, strides=[2]), 1, 3, dilations=[2], pads=[2, 2])
    net.save([net.conv(net.pool(x, "AveragePool"), 1, 3, name="out")])
    changes = reference("model.onnx", {"image": np.eye(101, 100, dtype="f4")[:, None]})["out"][:, 0]
    seen = np.flatnonzero(changes[:100, 12] != changes[100, 12])
    code = "local f = ts.open('model.onnx'):receptive_field().out"
    shown = output_of(
        f"{code}; print(f.axes[1], f.stride[1], f.offset[1], f.reach[1], f.size[1], #f.axes)"
    )
    middle = (seen[0] + seen[-1]) / 2
    assert list(map(float, shown.split())) == [
        2,
        4,
        middle - 48,
        seen[-1] - middle,
        np.ptp(seen) + 1,
        1,
    ]
    net = Net()
    net.save([unet(net, middle=excited(net))])
    shown = output_of("ts.open('model.onnx'):receptive_field{outputs = {'mask', 'down1'}}")
    assert "'mask' is not local: node 'squeeze_node' (GlobalAveragePool)" in shown


def test_labels_follow():
    net, ds = Net(), scene(days=3)
    net.save([mask := unet(net), with_classes(net, mask), "down1"])
    out = over("tile = 16, names = {mask = 'kind'}")
    assert out.mask.dims == ("time", "kind", "y", "x") and out["class"].dims == ("time", "y", "x")
    assert out.down1.dims == ("time", "down1_dim_1", "down1_y", "down1_x")
    for name in ["mask", "down1"]:
        assert_close(out[name], whole(ds.v, name))
    np.testing.assert_array_equal(out["class"], whole(ds.v, "class"), strict=True)
    for name in ["time", "y", "x", "x_bounds"]:
        np.testing.assert_array_equal(out[name], ds[name])
    np.testing.assert_array_equal(out.down1_x, ds.x.coarsen(x=2).mean())
    assert out.mask.attrs == {"grid_mapping": "crs"} and "band" not in out.coords
    half = over("outputs = {'down1'}")
    np.testing.assert_array_equal(half.y, ds.y.coarsen(y=2).mean())
    assert half.crs.GeoTransform == "500000 20 0 4101000 0 -20" and half.x.attrs == {"units": "m"}


def test_times_and_curved_grids_are_rescaled():
    net = Net(2, 1)
    net.save(
        [
            net.add(
                "Identity",
                [net.resize(net.pool("image", kernel=[2, 1], stride=[2, 1]), [1, 2])],
                name="x",
            )
        ]
    )
    time, x = xr.date_range("2020-01-01", periods=6), np.array([358.0, 359, 0, 1])
    height = np.add.outer(np.arange(6.0), 10 * np.arange(4))
    coords = {
        "time": time,
        "x": ("x", x, {"units": "degrees_east"}),
        "height": (("time", "x"), height),
    }
    xr.Dataset({"v": (("band", "time", "x"), np.ones((1, 6, 4), "f4"))}, coords).to_netcdf(
        "scene.nc"
    )
    out = over("dims = v.dims")
    assert out.x_output.dims == ("band", "time", "x")
    np.testing.assert_array_equal(out.time, time[::2] + np.timedelta64(12, "h"))
    np.testing.assert_allclose(out.x % 360, (357.75 + np.arange(8) / 2) % 360)
    np.testing.assert_allclose(out.height, np.add.outer([0.5, 2.5, 4.5], 5 * np.arange(8) - 2.5))


def test_the_result_outlives_its_model():
    ds = scene()
    save_unet()
    output_of(f"""{OPEN} ts.save('apart.onnx', m, {{external = true}}); m = ts.open('apart.onnx')
      local out = m:over(v, {{dims = dims}}); m:close(); collectgarbage(); ts.save('out.nc', out)""")
    assert_close(xr.load_dataset("out.nc").mask, whole(ds.v))


def test_results_compose():
    net, ds = Net(), scene(days=4)
    net.save([unet(net, classes=3)])
    once = xr.DataArray(whole(ds.v), ds.v.drop_vars("band").coords, ds.v.dims)
    output_of(f"""{OPEN} local mask = m:over(v, {{dims = dims, tile = 16}}).mask
      ts.save('out.nc', {{monthly = mask:groupby('time.month'):mean(), twice = m:over(mask, {{dims = dims}}).mask,
        change = (mask - v):mean({{'y', 'x'}})}})
      ts.save('part.nc', mask:sel{{x = ts.range(500100, 500200), time = '2020-02-01'}})
      ts.save('map.png', mask:isel{{time = 0, band = 0}}:plot())""")
    out = xr.load_dataset("out.nc")
    assert_close(out.monthly.transpose("month", ...), once.groupby("time.month").mean().values)
    assert_close(out.twice, whole(once))
    assert_close(out.change, (once - ds.v).mean(["y", "x"]).values)
    assert_close(xr.load_dataset("part.nc").mask.squeeze(), once.values[2, :, :, 10:20])


def test_the_super_resolution_model(corpus):
    import onnx

    path = corpus / "models/onnxruntime-extensions/pytorch_super_resolution.onnx"
    model, ds = onnx.load(path), scene(70, 93)
    for port in [model.graph.input[0], model.graph.output[0]]:
        port.type.tensor_type.ClearField("shape")
    expected = reference(saved(model), {"input": ds.v.values[None, :1]})["output"][0]
    output_of(f"""local v = ts.open('scene.nc').v:isel{{band = {{0}}}}
      local out = ts.open({lua(path)}):over(v, {{dims = {{'band', 'y', 'x'}}, tile = 32}}).output
      ts.save('out.nc', out); ts.save('part.npy', out[':, 100:140, 250:'])""")
    out = xr.load_dataset("out.nc")
    assert_close(out.output, expected)
    assert_close(np.load("part.npy"), expected[:, 100:140, 250:])
    np.testing.assert_allclose(out.x.coarsen(x=3).mean(), ds.x, 1e-14)
    np.testing.assert_allclose(np.diff(out.x), 10 / 3, 1e-9)


def shuffling(shapes):
    """A pixel shuffle by Reshape, whose shapes may have the input's size in them."""
    net = Net()
    x = net.add("Reshape", [net.conv(net.conv("image", 4), 4), net.constant(shapes[0])])
    x = net.add("Transpose", [x], perm=[0, 1, 4, 2, 5, 3])
    net.add("Reshape", [x, net.constant(shapes[1])], name="mask")
    return net


def test_a_size_that_is_written_into_the_graph():
    ds = scene(37, 50)
    shuffling([[1, 1, 2, 2, 37, 50], [1, 1, 74, 100]]).save(["mask"], "whole.onnx")
    net = shuffling([[1, 1, 2, 2, 16, 16], [1, 1, 32, 32]])
    net.save(["mask"], sizes=[16, 16], batch=1)
    assert_close(over().mask, whole(ds.v, path="whole.onnx"))
    assert "must have the length 16, since node 'reshape2_node'" in refusal("tile = 20")
    assert "lengths such as 16 and 17" in refusal(data="v:isel{x = ts.range(0, 9)}")


def test_a_function_that_was_exported():
    """Its padding and its resizing are Gathers, whose indices come from the input's shape."""
    ds = scene()
    output_of("""local layer = ts.nn.Conv2d(3, 3, 3)
      local f = ts.compile(function(x)
        local deep = layer(x:max_pool(2):pad({{0, 0}, {0, 0}, {1, 1}, {2, 0}}, 'reflect'))
        deep = deep:resize({x.shape[2], x.shape[3]}, 'nearest') + x
        return layer(deep:pad({{0, 0}, {0, 0}, {0, 2}, {1, 1}}, 'symmetric'))
      end)
      ts.save('model.onnx', f:to_model(ts.zeros{1, 3, 16, 24},
        {inputs = {'image'}, outputs = {'mask'}, dynamic = {image = {[2] = 'h', [3] = 'w'}}}))""")
    assert_close(over("tile = 10").mask, whole(ds.v))


def test_a_fixed_batch_and_size():
    ds = scene(days=5)
    expected = whole(ds.v, path=save_unet(path="free.onnx"))
    save_unet(sizes=[16, 16], batch=2)
    assert_close(over("tile = 32").mask, expected)


@pytest.mark.parametrize("pad", ["reflect", "edge", 1.5])
def test_padding_to_a_size_that_the_model_takes(pad):
    ds = scene(45, 62)
    save_unet()
    assert "along 'y' it can be tiled at lengths such as 48 and 52: pad =" in refusal()
    mode = {"mode": pad} if isinstance(pad, str) else {"constant_values": pad}
    padded = np.pad(ds.v, [(0, 0), (0, 3), (0, 2)], **mode)
    out = over(f"pad = {lua(pad)}, tile = 8")
    assert_close(out.mask, whole(padded)[:, :45, :62])
    np.testing.assert_array_equal(out.y, ds.y)


NOT_LOCAL = {
    "GlobalAveragePool": lambda net, x: excited(net)(x),
    "InstanceNormalization": lambda net, x: net.add(
        "InstanceNormalization", [x, net.noise(4), net.noise(4)]
    ),
    "Resize": lambda net, x: net.resize(
        x, 2, mode="linear", coordinate_transformation_mode="align_corners"
    ),
    "ReduceMax": lambda net, x: net.add("Sub", [x, net.add("ReduceMax", [x])]),
    "Softmax": lambda net, x: net.add("Softmax", [x], axis=2),
    "Pad": lambda net, x: net.add("Pad", [x, net.constant([0, 0, 1, 1] * 2)], mode="wrap"),
    "Div": lambda net, x: net.add(
        "Div", [x, net.add("Cast", [net.add("Shape", [x], start=2, end=3)], to=1)]
    ),
    "MatMul": lambda net, x: net.add(
        "MatMul", [net.add("MatMul", [x, net.add("Transpose", [x], perm=[0, 1, 3, 2])]), x]
    ),
}


@pytest.mark.parametrize("op", NOT_LOCAL)
def test_a_node_that_is_not_local_is_named(op):
    net, ds = Net(), scene(16, 16)
    net.save([net.conv(NOT_LOCAL[op](net, net.conv("image", 4)), 2, name="mask")])
    message = refusal()
    assert (
        f"({op})" in message and "give tile and overlap" in message and "tile = {16, 16}" in message
    )
    assert_close(over("tile = 16").mask, whole(ds.v))


def test_blending():
    net, ds = Net(), scene(48, 68)
    net.save([mask := unet(net, middle=excited(net)), with_classes(net, mask)])
    total, weights = np.zeros((2, 48, 68)), np.zeros((48, 68))
    ramp = np.minimum(np.minimum(np.arange(32), np.arange(32)[::-1]) + 0.5, 8)
    for y in [0, 16]:
        for x in [0, 24, 36]:
            total[:, y : y + 32, x : x + 32] += np.outer(ramp, ramp) * whole(
                ds.v[:, y : y + 32, x : x + 32]
            )
            weights[y : y + 32, x : x + 32] += np.outer(ramp, ramp)
    out = over("tile = 32, overlap = 8")
    assert_close(out.mask, total / weights)
    np.testing.assert_array_equal(
        out["class"][:24, 28:46], whole(ds.v[:, :32, 24:56], "class")[:24, 4:22]
    )
    part = over("tile = 32, overlap = 8", ":isel{y = ts.range(20, 41, 3), x = ts.range(30, 60)}")
    assert_close(part.mask, (total / weights)[:, 20:41:3, 30:60])
    assert "give overlap" in refusal("tile = 32")
    assert "must be less than the tile" in refusal("tile = 32, overlap = 32")
    assert over("outputs = 'down1'").down1.shape == (8, 24, 34)


def test_a_size_that_a_model_which_is_not_local_does_not_take():
    net, ds = Net(), scene(30, 32)
    net.save([unet(net, middle=excited(net))])
    message = refusal()
    assert "(GlobalAveragePool)" in message and "a length of 32 but not 30" in message
    assert "a tile of 16, but not one of 14" in refusal("tile = 14, overlap = 4")
    output_of(f"{OPEN} m:quantize{{calibration = v, dims = dims}}")
    padded = np.pad(ds.v, [(0, 0), (0, 2), (0, 0)], "edge")
    assert_close(over("tile = 40, pad = 'edge'").mask, whole(padded)[:, :30])


def test_a_classifier_takes_samples_whole_or_in_patches():
    images = xr.load_dataset(
        ROOT / "examples/digits.h5", engine="h5netcdf", phony_dims="sort"
    ).images.values[:24]
    expected = reference(ROOT / "examples/digits.onnx", {"images": images})["probabilities"]
    xr.Dataset(
        {
            "v": (("y", "a", "x", "b"), images.reshape(4, 6, 8, 8).transpose(2, 0, 3, 1)),
            "page": (
                ("row", "column"),
                images.reshape(4, 6, 8, 8).transpose(0, 2, 1, 3).reshape(32, 48),
            ),
        }
    ).to_netcdf("in.nc")
    start = f"local m, ds = ts.open({lua(ROOT / 'examples/digits.onnx')}), ts.open('in.nc'); "
    output_of(f"""{start} ts.save('a.nc', m:over(ds.v, {{dims = {{'y', 'x'}}, batch = 5}}))
      ts.save('b.nc', m:over(ds.page, {{dims = {{'row', 'column'}}, overlap = 0}}))""")
    assert_close(xr.load_dataset("a.nc").probabilities, expected.reshape(4, 6, 10))
    assert_close(xr.load_dataset("b.nc").probabilities, expected.T.reshape(10, 4, 6))
    message = error_of(f"{start} m:over(ds.page, {{dims = {{'row', 'column'}}}})")
    assert "(batch, 8, 8)" in message and "(row: 32, column: 48)" in message
    assert "give overlap" in message and "blend" not in message


def test_samples_that_would_see_one_another_run_alone():
    net, ds = Net(), scene(8, 8, days=3)
    net.save(
        [net.add("Sub", ["image", net.add("ReduceMax", ["image"])], name="mask")], sizes=[8, 8]
    )
    assert_close(over().mask, ds.v.values - ds.v.values.max((1, 2, 3), keepdims=True))


def test_several_inputs():
    ds, net = scene(days=2), Net()
    net.channels["height"] = 1
    net.add("Mul", [net.conv(net.join("image", "height"), 2), "gain"], name="mask")
    height = ds.v[0, :1].values * 2
    inputs = {"image": ds.v.values, "height": np.stack([height] * 2), "gain": np.array(3, "f4")}
    shapes = {"image": ["n", 3, "h", "w"], "height": ["n", 1, "h", "w"]}
    expected = reference(
        saved(model_of(net.nodes, inputs, ["mask"], net.weights, 17, shapes)), inputs
    )
    output_of(f"""{OPEN} local height = (v:isel{{time = 0, band = {{0}}}} * 2):drop_vars('time'):rename{{band = 'layer'}}
      ts.save('out.nc', m:over({{image = v, height = height, gain = 3}},
        {{dims = {{image = dims, height = {{'layer', 'y', 'x'}}}}, tile = 20}}))""")
    assert_close(xr.load_dataset("out.nc").mask, expected["mask"])
    assert "input 'height' is missing" in refusal()


def test_missing_cells():
    net, ds = Net(), scene(days=2)
    x = net.add("Pad", ["image", net.constant([0, 0, 3, 0, 0, 0, 0, 3])], mode="reflect")
    x = net.conv(net.pool(net.conv(x, 2, 4, auto_pad="VALID"), "AveragePool"), 2)
    net.save([net.conv(net.resize(x, 2), 2, name="mask")])
    ds.v[1, 2, 20, 31] = ds.v[1, 0, 3, 60] = ds.v[1, 1, 47, 0] = np.nan
    ds.to_netcdf("scene.nc")
    assert (
        "missing cell at time = 2020-01-31T00:00:00, band = r, y = 4100965.0, x = 500605.0"
        in refusal()
    )
    assert_close(over("", ":isel{y = ts.range(30, 38)}").mask, whole(ds.v)[:, :, 30:38])
    filled = whole(ds.v.fillna(0.5))
    assert_close(over("fill = 0.5, tile = 16").mask, filled)
    masked = np.where(ds.v.isnull().any("band").values[:, None], np.nan, filled)
    assert_close(over("missing = 'mask', fill = 0.5, tile = 16").mask, masked)
    assert_close(over("missing = 'carry', tile = 16").mask, whole(ds.v))


def test_what_is_carried_does_not_hide_behind_a_class():
    net, ds = Net(), scene(12, 12)
    net.save([with_classes(net, net.conv("image", 4))])
    ds.v[0, 5, 5] = np.nan
    ds.to_netcdf("scene.nc")
    expected = whole(ds.v.fillna(0), "class").astype("f4")
    expected[4:7, 4:7] = np.nan
    np.testing.assert_array_equal(over("missing = 'carry'")["class"], expected, strict=True)


@pytest.mark.parametrize(
    "data, options, parts",
    [
        ("v:isel{band = {0, 1}}", "", ["(batch, 3, height, width)", "(band: 2, y: 48, x: 64)"]),
        ("v", "dims = {'y', 'x'}", ["(batch, 3, height, width)", "(y: 48, x: 64)", "3 dimensions"]),
        (
            "v",
            "dims = {'y', 'x', 'band'}",
            ["(batch, 3, height, width)", "(y: 48, x: 64, band: 3)"],
        ),
        ("v", "dims = {'band', 'y', 'lon'}", ["no dimension 'lon'"]),
        ("v", "tile = {band = 1}", ["'band' cannot be cut"]),
        ("v", "pad = 0 / 0", ["cannot be NaN"]),
        ("ts.open('scene.nc')", "", ["no data variable 'image'"]),
        ("v:read()", "", ["expected a variable"]),
        ("v", "tile = 0", ["tile takes whole numbers"]),
        ("v", "tile = {z = 8}", ["tile has 'z'"]),
        ("v", "tiles = 8", ["did you mean 'tile'"]),
        ("v", "missing = 'carry', fill = 1", ["fill has no effect"]),
        ("v", "along = 'y'", ["it has none"]),
        ("v", "outputs = {'botom'}", ["bottom"]),
        ("v", "names = {mask = {'a', 'b'}}", ["names gives 2"]),
    ],
)
def test_what_does_not_fit_is_refused(data, options, parts):
    scene()
    save_unet()
    message = refusal(options, data)
    assert all(part in message for part in parts), message


def test_a_region_reads_only_its_chunks_in_little_memory():
    """The store has 120 GB. All its chunks but those that the region needs are damaged or absent."""
    import zarr

    values = np.random.default_rng(0).standard_normal((3, 768, 768)).astype("f4")
    store = zarr.open_group("big.zarr").create_array(
        "v",
        shape=(3, 100000, 100000),
        chunks=(3, 256, 256),
        dtype="f4",
        dimension_names=["band", "y", "x"],
    )
    store[:, 51200:51968, 25600:26368] = values
    for y, x in np.ndindex(5, 5):
        chunk = Path(f"big.zarr/v/c/0/{199 + y}/{99 + x}")
        if not chunk.exists():
            chunk.parent.mkdir(exist_ok=True)
            chunk.write_text("damaged")
    Path(
        "look.lua"
    ).write_text("""local out = ts.open('model.onnx'):over(ts.open('big.zarr').v, {dims = {'band', 'y', 'x'}})
      ts.save('out.npy', out.mask:isel{y = ts.range(51300, 51812), x = ts.range(25830, 26342)}:read())""")
    save_unet()
    Path("idle.lua").write_text("")
    assert peak_of("look.lua") - peak_of("idle.lua") < 200e6
    assert_close(np.load("out.npy"), whole(values)[:, 100:612, 230:742])


@pytest.mark.parametrize(
    "chunks", [(1, 3, 32, 32), (1, 1, 20, 37), (2, 3, 96, 256), (1, 1, 1, 256)]
)
def test_a_small_budget_and_any_chunks(chunks):
    ds = scene(96, 256, days=2)
    ds.to_netcdf("scene.nc", encoding={"v": {"chunksizes": chunks, "zlib": True}})
    save_unet()
    output_of(f"""ts.memory_budget(1 << 20); {OPEN} local mask = m:over(v, {{dims = dims}}).mask
      ts.save('out.zarr', {{mask = mask, most = mask:max('mask_dim_1'), series = mask:mean{{'y', 'x'}}}})""")
    out, expected = xr.load_dataset("out.zarr"), whole(ds.v)
    assert_close(out.mask, expected)
    assert_close(out.most, expected.max(1))
    assert_close(out.series, expected.mean((2, 3)))


def test_inside_a_gpu_function(simulator):
    ds, net = scene(8, 8), Net()
    net.save([net.add("Relu", [net.conv("image", 2)], name="mask")])
    shown = output_of(f"""{OPEN} local out = m:over(v, {{dims = dims, tile = 4}})
      ts.onnx.register('', 'Relu', function(_, x) device = x.device; return x:relu() end)
      ts.gpu.fn(function() ts.save('out.nc', out); ts.save('part.npy', out.mask[':, 3:7']) end)()
      print(device)""")
    assert shown == "cuda:0"
    assert_close(xr.load_dataset("out.nc").mask, whole(ds.v))
    assert_close(np.load("part.npy"), whole(ds.v)[:, 3:7])


@pytest.mark.full
def test_a_job_with_two_outputs_inside_a_gpu_function(simulator):
    ds, net = scene(16, 40), Net()
    net.save([unet(net, width=2), "down1"])
    output_of(f"""{OPEN} local out = m:over(v, {{dims = dims, tile = 16}})
      ts.gpu.fn(function() ts.save('out.zarr', out, {{resume = true}}) end)()""")
    for name in ["mask", "down1"]:
        assert_close(xr.load_dataset("out.zarr")[name], whole(ds.v, name))


def test_a_stateful_model_runs_along_a_dimension():
    x = np.random.default_rng(0).standard_normal((50, 5, 3)).astype("f4")
    time = xr.date_range("2020-01-01", periods=50)
    ds = xr.Dataset({"v": (("time", "station", "feature"), x)}, {"time": time})
    ds["holed"] = ds.v.copy()
    ds.holed[20, 1, 0] = np.nan
    ds.to_netcdf("in.nc")
    save_recurrent(["n", 3])
    inputs = {"x": x.transpose(1, 0, 2), "h": np.zeros((1, 5, 4), "f4")}
    expected = reference(save_recurrent(["n", "t", 3]), inputs)["y"].transpose(1, 0, 2)
    output_of("""local ds, m = ts.open('in.nc'), ts.open('gru2.onnx')
      local y = m:over(ds.v, {dims = {'feature'}, along = 'time', batch = 2}).y
      ts.save('parts.npz', {late = y['30:40'], later = y['43::2'], early = y['3:9'], one = y['20:, 3, 1:3']})
      ts.save('steps.nc', y)
      ts.save('carried.nc', m:over(ds.holed, {dims = {'feature'}, along = 'time', missing = 'carry'}))
      ts.save('pieces.nc', ts.open('gru3.onnx'):over(ds.v, {dims = {'time', 'feature'}, along = 'time', tile = 16}))""")
    for name in ["steps", "pieces"]:
        y = xr.load_dataset(f"{name}.nc").y.transpose("time", ...)
        assert_close(y, expected)
        np.testing.assert_array_equal(y.time, time)
    keys = {
        "late": np.s_[30:40],
        "later": np.s_[43::2],
        "early": np.s_[3:9],
        "one": np.s_[20:, 3, 1:3],
    }
    for name, key in keys.items():
        assert_close(np.load("parts.npz")[name], expected[key])
    expected[20:, 1] = np.nan
    assert_close(xr.load_dataset("carried.nc").y, expected)
    assert "'h' is a state" in error_of(
        "ts.open('gru2.onnx'):over(ts.open('in.nc').v, {dims = {'feature'}})"
    )


def test_a_stateful_model_is_calibrated_on_the_states_that_it_comes_to():
    ports = "(float[n, 3] x, float[n, 3] h) => (float[n, 3] y, float[n, 3] h_out)"
    weights = "<float[3, 3] w = {1, 0.5, -1, 0.25, 1, 0.75, -0.5, 0.5, 1}>"
    text_model(f"g {ports} {weights} {{ h_out = Add(h, x)  y = MatMul(h, w) }}")
    x = np.random.default_rng(0).random((40, 2, 3)).astype("f4")
    holed = x.copy()
    holed[30, 1, 0] = np.nan
    dims = ("time", "station", "feature")
    xr.Dataset({"v": (dims, x), "holed": (dims, holed)}).to_netcdf("in.nc")
    quantize = """local ds, m = ts.open('in.nc'), ts.open('model.onnx')
      ts.save('q.onnx', m:quantize{dims = {'feature'}, along = 'time', max_error = 0.02, %s})"""
    late = {"x": x[35], "h": x[:35].sum(0)}
    for options in ["calibration = ds.v", "calibration = ds.holed, missing = 'carry'"]:
        output_of(quantize % options)
        assert "QuantizeLinear" in [node.op_type for node in onnx.load("q.onnx").graph.node]
        got, expected = reference("q.onnx", late)["y"], reference("model.onnx", late)["y"]
        np.testing.assert_allclose(got, expected, atol=0.02 * abs(expected).max())
    message = error_of(quantize % "calibration = ds.holed")
    assert "a missing cell at" in message and "time = 30" in message and "station = 1" in message


def test_a_voice_detector_along_a_recording(corpus):
    import onnxruntime
    import soundfile

    path = corpus / "models/silero-vad/silero_vad.onnx"
    sound = soundfile.read(corpus / "models/silero-vad/test.wav", 512 * 40, dtype="float32")[0]
    xr.Dataset({"v": ("time", sound)}, {"time": np.arange(len(sound)) / 16000}).to_netcdf("in.nc")
    session, state, expected = onnxruntime.InferenceSession(path), np.zeros((2, 1, 128), "f4"), []
    for piece in sound.reshape(-1, 1, 512):
        y, state = session.run(None, {"input": piece, "state": state, "sr": np.array(16000)})
        expected.append(y[0])
    output_of(f"""ts.save('out.nc', ts.open({lua(path)}):over({{input = ts.open('in.nc').v, sr = 16000}},
      {{dims = {{'time'}}, along = 'time', tile = 512}}))""")
    out = xr.load_dataset("out.nc")
    np.testing.assert_allclose(out.output, expected, atol=1e-4)
    np.testing.assert_allclose(out.time, (np.arange(40) * 512 + 255.5) / 16000)
