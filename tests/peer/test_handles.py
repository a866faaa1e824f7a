"""An open handle gives what it opened, or says that the file has changed."""

import json
import os
import shutil
import time
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import xarray as xr
import zarr
from changes import ROWS, Paused, each_format, load, rows, slow_rows, write
from harness import error_of, output_of
from onnx_tools import model_of, node
from test_remote import server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")

CHANGED = "since it was opened: open it again"


@each_format
def test_this_process_changes_the_file(form):
    """The handle has read nothing before, not even the metadata of `t`."""
    path = write(form, rows(0, 4))
    output_of(f"""{ROWS} local ds = ts.open('{path}')
      local n = ds.n
      for first = 4, 8 do ts.save('{path}', rows(first, 1), {{append = 'time'}}) end
      ts.save('{path}', rows(1, 7, -1), {{region = {{time = 1}}}})
      assert(not pcall(ts.save, '{path}', {{n = {{'time', {{1}}}}, t = {{{{'time', 'x'}}, {{{{1}}}}}}}}, {{append = 'time'}}))
      ts.save('seen.nc', ds)""")
    xr.testing.assert_equal(load("seen.nc"), rows(0, 4))


@each_format
def test_a_change_that_is_going_on_is_not_seen(form):
    path = write(form, rows(0, 4))
    with Paused(f"ts.save('{path}', {slow_rows(4, 5000)}, {{append = 'time'}})"):
        output_of(f"ts.save('seen.nc', ts.open('{path}'))")
    xr.testing.assert_equal(load("seen.nc"), rows(0, 4))
    xr.testing.assert_equal(load(path), rows(0, 5004))


@each_format
@pytest.mark.parametrize("how", ["region", "rewrite"])
def test_another_process_changes_the_file(form, how):
    path = write(form, rows(0, 300))
    with Paused(
        f"local t = ts.open('{path}').t; local first = t[0]; pause(); return t[{{200, 0}}]"
    ) as run:
        if how == "region":
            output_of(f"{ROWS} ts.save('{path}', rows(0, 300, -1), {{region = {{time = 0}}}})")
        elif path == "a.zarr":
            write(form, rows(0, 3, -1))
        else:
            shutil.copyfile(write(form, rows(0, 300, -1), "other.nc"), path)
    assert (CHANGED in run.errors and path in run.errors) or run.output == "200000.0\n"


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors", "a.zarr.zip", "a.h5"])
def test_a_file_that_is_rewritten_in_place_at_once(name):
    code = f"""ts.save('other-{name}', {{x = ts.ones(50000) * 2}}); ts.save('{name}', {{x = ts.ones(50000)}})
      local other = io.open('other-{name}'):read('a')
      local x = ts.open('{name}').x
      io.open('{name}', 'r+'):write(other):close()
      return x:sum()"""
    assert CHANGED in error_of(code)


@pytest.mark.parametrize(
    "harm",
    ["ts.save('a.zarr', rows(9, 1))", "os.remove('a.zarr/t/c/1/0')", "os.rename('a.zarr', 'b')"],
)
def test_a_missing_chunk_is_not_taken_for_fill_values(harm):
    write("zarr3", rows(0, 6))
    assert CHANGED in error_of(f"{ROWS} local t = ts.open('a.zarr').t; {harm}; return t:read()")


def test_a_file_that_is_replaced_by_another_stays_readable():
    write("netcdf4", rows(0, 4))
    output_of(
        f"{ROWS} local ds = ts.open('a.nc'); ts.save('a.nc', rows(9, 1)); ts.save('seen.nc', ds)"
    )
    xr.testing.assert_equal(load("seen.nc"), rows(0, 4))


def test_one_of_many_files_that_is_replaced():
    for i in range(20):
        write("classic", rows(i, 1), f"{i}.nc")
    code = f"{ROWS} local ds = ts.open('*.nc'); ts.save('0.nc', rows(0, 1, 2)); return ds.t:read()"
    assert CHANGED in error_of(code)


def test_a_linked_file_that_is_replaced():
    for name, values in [("far.h5", [1, 2]), ("new.h5", [3, 4])]:
        with h5py.File(name, "w") as file:
            file["x"] = values
    with h5py.File("a.h5", "w") as file:
        file["g/x"] = h5py.ExternalLink("far.h5", "x")
    assert CHANGED in error_of("os.rename('new.h5', 'far.h5'); return a.g.x:read()", "a.h5")


@pytest.mark.parametrize("consolidated", [True, False])
def test_a_store_that_changes_on_its_server(server, consolidated):  # noqa: F811
    def publish(scale):
        encoding = {"t": {"dtype": "i4", "scale_factor": scale, "_FillValue": -1}}
        rows(0, 4).to_zarr(
            "a.zarr", mode="w", zarr_format=2, consolidated=consolidated, encoding=encoding
        )

    publish(0.5)
    with Paused(f"local t = ts.open('{server.url}a.zarr').t; pause(); return t:read()") as run:
        publish(0.25)
    assert CHANGED in run.errors


def save_model(path, value, count, size):
    """Its output is the sum of its weights, each in a file of its own."""
    weights = {f"w{i}": np.full(size, value, "f") for i in range(count)}
    model = model_of([node("Sum", ["x", *weights], ["y"])], {"x": np.zeros(1, "f")}, ["y"], weights)
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, all_tensors_to_one_file=False)


@pytest.mark.parametrize("size", [1000, 300_000])
@pytest.mark.parametrize("count", [1, 20])
@pytest.mark.parametrize("harm", ["mv", "cp"])
@pytest.mark.parametrize("use", ["m", "m:expose()"])
def test_external_weights_that_change_before_the_first_run(size, count, harm, use):
    save_model("m.onnx", 1, count, size)
    time.sleep(0.02)
    save_model("new/m.onnx", 2, count, size)
    code = f"os.execute('{harm} new/w0 w0'); return ts.json{{pcall(function() return {use}:run({{x = ts.zeros(1)}}).y:max() end)}}"
    ran, result = json.loads(output_of(code, "m.onnx"))
    assert result == count if ran else CHANGED in result
    assert ran or (count, harm) != (1, "mv")


def test_a_region_that_is_written_on_the_server(server):  # noqa: F811
    server.fault = lambda path: "Last-Modified"
    write("zarr3", rows(0, 6))
    with Paused(f"local t = ts.open('{server.url}a.zarr').t; pause(); return t:read()") as run:
        time.sleep(1.1)
        rows(3, 3, -1).to_zarr("a.zarr", region={"time": slice(3, 6)})
    assert CHANGED in run.errors


@pytest.mark.parametrize("age", [0, 100])
def test_a_store_that_changes_in_the_second_of_its_opening(server, age):  # noqa: F811
    server.fault = lambda path: "Last-Modified"
    time.sleep(1 - time.time() % 1)
    zarr.open_group("a.zarr").create_array("t", data=np.full(2, 5), chunks=(1,))
    zarr.consolidate_metadata("a.zarr")
    for path in Path("a.zarr").rglob("*"):
        os.utime(path, (time.time() - age,) * 2)
    opening = f"local t = ts.open('{server.url}a.zarr').t"
    with Paused(f"{opening}; local first = t[0]; pause(); return first, t[1]") as run:
        zarr.open_array("a.zarr/t", mode="r+")[:] = 1
    assert CHANGED in run.errors


def test_a_chunk_that_was_written_just_before_the_opening(server):  # noqa: F811
    server.fault = lambda path: "Last-Modified"
    write("zarr3", rows(0, 6, -1))
    time.sleep(1 - time.time() % 1)
    rows(0, 6).to_zarr("a.zarr", region={"time": slice(0, 6)})
    output_of(f"ts.save('seen.nc', ts.open('{server.url}a.zarr'))")
    xr.testing.assert_equal(load("seen.nc"), rows(0, 6))


def test_a_server_that_calls_every_answer_new(server):  # noqa: F811
    server.fault = lambda path: "always new"
    write("zarr3", rows(0, 6))
    time.sleep(1 - time.time() % 1)
    output_of(f"ts.save('seen.nc', ts.open('{server.url}a.zarr'))")
    xr.testing.assert_equal(load("seen.nc"), rows(0, 6))


def test_a_file_that_changes_in_the_second_of_its_opening(server):  # noqa: F811
    server.fault = lambda path: "Last-Modified"
    time.sleep(1 - time.time() % 1)
    np.savez("a.npz", x=np.zeros(100_000))
    with Paused(f"local x = ts.open('{server.url}a.npz').x; pause(); return x[50000]") as run:
        np.savez("a.npz", x=np.ones(100_000))
    assert CHANGED in run.errors


def test_objects_have_the_time_of_their_commit():
    """Which is all that a reader through a server can go by."""
    zeros = {"data": np.zeros(2), "chunks": (1,), "dimension_names": ["t"]}
    for name in "xy":
        zarr.open_group("a.zarr").create_array(name, **zeros)
    output_of(
        """local function slow(_, count) os.execute('sleep 0.1; touch mark'); return ts.ones(count) end
        local y = {dims = {'t'}, shape = {2}, dtype = 'float32', read = slow}
        ts.save('a.zarr', ts.dataset{x = {'t', {1, 1}}, y = y}, {region = {t = ts.range(0, 2)}})"""
    )
    assert os.stat("a.zarr/x/c/0").st_mtime_ns >= os.stat("mark").st_mtime_ns


@pytest.mark.parametrize("first_read", ["x[0]", "nil"])
@pytest.mark.parametrize("name", ["x", "virtual"])
def test_the_raw_file_of_external_storage(name, first_read):
    np.zeros(4).tofile("raw")
    with h5py.File("a.h5", "w") as file:
        layout = h5py.VirtualLayout((4,), "f8")
        layout[:] = h5py.VirtualSource(file.create_dataset("x", (4,), "f8", external="raw"))
        file.create_virtual_dataset("virtual", layout)
    with Paused(
        f"local x = ts.open('a.h5').{name}; local _ = {first_read}; pause(); return x[3]"
    ) as run:
        np.ones(4).tofile("raw")
    assert CHANGED in run.errors
    assert output_of(f"return ts.open('a.h5').{name}:sum()") == "4.0"


def test_one_of_many_files_that_is_swapped_for_another_of_its_size_and_time():
    for i in range(21):
        write("classic", rows(i, 1), f"{i:02}.nc")
    os.rename("20.nc", "other")
    os.utime("other", ns=(0, os.stat("00.nc").st_mtime_ns))
    code = "local t = ts.open('*.nc').t; t:sum(); os.rename('other', '00.nc'); return t[0]"
    assert CHANGED in error_of(code)


def test_a_group_that_this_process_replaces():
    for group in "gh":
        rows(0, 4).to_zarr("a.zarr", group=group)
    code = f"""{ROWS} local ds = ts.open('a.zarr'); local t = ds.h.t
      ts.save('a.zarr/h', rows(0, 4, 2)); ts.save('seen.nc', ds.g); return t:read()"""
    assert CHANGED in error_of(code)
    xr.testing.assert_equal(load("seen.nc"), rows(0, 4))


def test_a_folder_of_older_chunks_that_is_moved_in():
    write("zarr3", rows(0, 6, 2), "other.zarr"), write("zarr3", rows(0, 6))
    move = "os.rename('a.zarr/t', 'aside'); os.rename('other.zarr/t', 'a.zarr/t')"
    assert CHANGED in error_of(
        f"local t = ts.open('a.zarr').t; local first = t[0]; {move}; return t[5]"
    )
