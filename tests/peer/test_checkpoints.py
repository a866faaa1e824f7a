"""Sharded checkpoints, attributes in safetensors, and the options that each format takes."""

import functools
import http.server
import json
import threading
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import xarray as xr
from data_tools import assert_as_xarray, assert_dataset, assert_same, read
from harness import error_of, output_of

ARRAYS = {f"layer.{i}.weight": np.full((2, 3), i, "f2") for i in range(5)}
INDEX = "m/model.safetensors.index.json"


def write_index(weight_map):
    Path(INDEX).write_text(json.dumps({"metadata": {"total_size": 60}, "weight_map": weight_map}))


@pytest.fixture
def weight_map():
    Path("m").mkdir()
    shards = {name: f"part {i // 2}.safetensors" for i, name in enumerate(ARRAYS)}
    for shard in set(shards.values()):
        arrays = {name: x for name, x in ARRAYS.items() if shards[name] == shard}
        safetensors.numpy.save_file(arrays, f"m/{shard}", {"format": "pt", "own": shard})
    write_index(shards)
    return shards


def assert_checkpoint(path):
    got = read(path)
    assert list(got) == [f"/{name}" for name in ARRAYS]
    for name, x in ARRAYS.items():
        assert_same(got[f"/{name}"].values, x)


@pytest.mark.parametrize("path", [INDEX, "m", "m/"])
def test_a_sharded_checkpoint(weight_map, path):
    Path("m/part 0.safetensors").rename("blob")
    Path("m/part 0.safetensors").symlink_to("../blob")
    assert_checkpoint(path)
    assert output_of(f"ts.open('{path}').attrs.total_size") == "60"


def test_a_merged_checkpoint_keeps_what_all_shards_say(weight_map):
    output_of("ts.save('one.safetensors', ts.open('m'))")
    with safetensors.safe_open("one.safetensors", "numpy") as file:
        assert file.metadata()["format"] == "pt"
        assert "own" not in file.metadata()


def test_a_sharded_checkpoint_on_a_server(weight_map):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert_checkpoint(f"http://127.0.0.1:{server.server_port}/{INDEX}?a=b/c")
        server.shutdown()


@pytest.mark.parametrize(
    "shard, message",
    [
        ("../m/part 0.safetensors", "not inside"),
        ("x/../../a.safetensors", "not inside"),
        ("/a.safetensors", "not inside"),
        (3, "not inside"),
        ("pytorch_model.bin", "no safetensors file"),
        ("gone.safetensors", "gone.safetensors"),
        ("part 1.safetensors", "has no array 'layer.0.weight'"),
    ],
)
def test_a_wrong_index(weight_map, shard, message):
    write_index(weight_map | {"layer.0.weight": shard})
    assert message in error_of("ts.open('m')")


def test_a_shard_that_is_cut_off_or_replaced(weight_map):
    swap = "os.rename('m/part 2.safetensors', 'm/part 0.safetensors')"
    Path("m/copy").write_bytes(Path("m/part 1.safetensors").read_bytes())
    assert "changed" in error_of(f"local m = ts.open('m'); {swap}; m['layer.0.weight']:read()")
    Path("m/part 0.safetensors").write_bytes(Path("m/copy").read_bytes()[:-1])
    assert "part 0.safetensors: the file is cut off" in error_of("ts.open('m')")


@pytest.mark.parametrize("name", ["b.safetensors", "b.json"])
def test_attributes_and_packing_are_kept(name):
    ds = xr.Dataset(
        {"v": ("x", [280.0, np.nan], {"units": "K", "range": np.float32([1, np.inf])})},
        {"x": [3, 4]},
    )
    packing = {"dtype": "i2", "scale_factor": np.float32(0.1), "_FillValue": -9}
    ds.to_netcdf("a.nc", encoding={"v": packing})
    output_of(f"ts.save('{name}', ts.open('a.nc', {{decode = false}}))")
    assert_dataset(read(name), xr.load_dataset("a.nc"))
    output_of(f"ts.save('c.nc', ts.open('{name}'))")
    xr.testing.assert_identical(xr.load_dataset("c.nc"), xr.load_dataset("a.nc"))
    assert_as_xarray("c.nc")
    if name == "b.safetensors":
        assert_same(safetensors.numpy.load_file(name)["v"], np.int16([2800, -9]))


SAVE_OPTIONS = {
    "compress = true": "npz h5 nc zarr",
    "level = 3": "h5 nc zarr",
    "chunks = {1, 1}": "h5 nc zarr",
    "zarr_format = 2": "zarr",
    "delimiter = ';'": "csv",
    "quality = 50": "jpg",
    "orient = 'xarray'": "json",
    "sample_rate = 8000": "wav flac",
}
OPEN_OPTIONS = {
    "delimiter = ','": "csv",
    "dtype = 'float64'": "csv json jsonl",
    "decode = false": "npz h5 nc zarr csv json jsonl safetensors png jpg",
    "optimize = false": "",
}


@pytest.mark.parametrize(
    "kind",
    [
        "npy",
        "npz",
        "h5",
        "nc",
        "zarr",
        "csv",
        "json",
        "jsonl",
        "safetensors",
        "png",
        "jpg",
        "wav",
        "flac",
    ],
)
def test_an_option_that_the_format_does_not_use_is_refused(kind):
    needed = "sample_rate = 8000" if kind in ("wav", "flac") else ""
    save = f"ts.save('a.{kind}', ts.zeros({{2, 2}}), {{%s, {needed}}})"
    calls = {save % option: users for option, users in SAVE_OPTIONS.items()}
    calls[save % "engine = nil"] = kind
    calls |= {f"ts.open('a.{kind}', {{{option}}})": users for option, users in OPEN_OPTIONS.items()}
    script = "".join(
        f"print(select(2, pcall(function() {call}; return 'used' end)))" for call in calls
    )
    for (call, users), said in zip(calls.items(), output_of(script).splitlines(), strict=True):
        assert said == "used" if kind in users.split() else "unknown option" in said, (call, said)


def test_options_that_cancel_each_other():
    assert "'level'" in error_of("ts.save('a.nc', {1}, {compress = false, level = 3})")
    assert "'compress'" in error_of("ts.save('a.nc', {1}, {region = {x = 0}, compress = true})")
    assert "compress = true" in error_of("ts.save('a.npz', {1}, {compress = 'zstd'})")
