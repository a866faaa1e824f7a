"""What may be deleted, and consolidated metadata that stays true."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from changes import ROWS, Paused, load, rows, slow_rows, write
from harness import error_of, output_of

pytestmark = pytest.mark.filterwarnings("ignore")

each_version = pytest.mark.parametrize("version", [2, 3])

REPLACING = {
    "save": "ts.save('a.zarr', {v = 1})",
    "job": "ts.map_batches(ts.ones({2, 2}), function(x) io.open('ran', 'w'); return x end, {to = 'a.zarr'})",
}


@each_version
@pytest.mark.parametrize("how", REPLACING)
@pytest.mark.parametrize(
    "name",
    [
        "README",
        "notes/thesis.txt",
        "t/plot.png",
        "t/c/0/notes",
        "2020",
        "t/2024",
        "t/c/2024.01.05",
        ".git/HEAD",
    ],
)
def test_a_store_with_foreign_files_is_not_replaced(version, how, name):
    write(f"zarr{version}", rows(0, 2))
    foreign = Path("a.zarr", name)
    foreign.parent.mkdir(parents=True, exist_ok=True)
    foreign.write_text("the only copy")
    assert f"holds {name}," in error_of(REPLACING[how])
    assert foreign.exists() and os.listdir() == ["a.zarr"]
    foreign.unlink()
    output_of(REPLACING[how])


@pytest.mark.parametrize(
    "how", [*REPLACING.values(), "ts.save('a.zarr', {v = {'t', {1}}}, {append = 't'})"]
)
@pytest.mark.parametrize("name", ["zarr.json", "inner/.zgroup", "my zarr.json notes"])
def test_a_folder_that_only_looks_like_a_store(how, name):
    Path("a.zarr", name).parent.mkdir(parents=True)
    Path("a.zarr", name).write_text("{}")
    assert "not a Zarr store" in error_of(how) and Path("a.zarr", name).exists()


def test_a_file_that_comes_during_the_save_is_kept():
    write("zarr3", rows(0, 2))
    with Paused(f"ts.save('a.zarr', {slow_rows(5, 1)})") as run:
        Path("a.zarr/notes").touch()
    assert "holds notes" in run.errors
    xr.testing.assert_equal(load("a.zarr"), rows(0, 2))


def test_a_job_leaves_foreign_files_among_its_parts():
    f = "function(x) io.open('a.nc.parts/notes', 'w'):close(); return x end"
    output_of(f"ts.map_batches(ts.ones({{2, 2}}), {f}, {{to = 'a.nc'}});")
    assert os.listdir("a.nc.parts") == ["notes"]


def nested(version):
    rows(0, 2).to_zarr("a.zarr", group="g/h", zarr_format=version)
    for group in ["a.zarr/g/h", "a.zarr/g", "a.zarr"]:
        zarr.consolidate_metadata(group, zarr_format=version)


def assert_all_see(expected):
    for path, group in [("a.zarr", "g/h"), ("a.zarr/g", "h"), ("a.zarr/g/h", None)]:
        for consolidated in [True, False]:
            found = xr.load_dataset(path, engine="zarr", group=group, consolidated=consolidated)
            xr.testing.assert_equal(found, expected)


@each_version
@pytest.mark.parametrize(
    ("path", "value"),
    [("a.zarr", "{g = {h = %s}}"), ("a.zarr/g", "{h = %s}"), ("a.zarr/g/h", "%s")],
)
def test_every_copy_of_the_metadata_sees_an_append(version, path, value):
    nested(version)
    output_of(f"{ROWS} ts.save('{path}', {value % 'rows(2, 3)'}, {{append = 'time'}})")
    assert_all_see(rows(0, 5))


@each_version
def test_every_copy_sees_a_group_that_is_replaced(version):
    nested(version)
    output_of(f"{ROWS} ts.save('a.zarr/g/h', {{n = rows(7, 4).n}})")
    assert_all_see(rows(7, 4)[["n"]])


@each_version
def test_an_append_keeps_every_digit_of_the_metadata(version):
    attrs = {
        "_ARRAY_DIMENSIONS": ["x"],
        "id": 2**64 - 1,
        "huge": -(10**30) - 1,
        "list": [2**63, 1],
        "none": [],
        "x": 0.1,
    }
    group = zarr.open_group("a.zarr", zarr_format=version, attributes={"id": 10**25 + 1})
    names = {"dimension_names": ["x"]} if version == 3 else {}
    made = group.create_array(
        "v", shape=(2,), chunks=(3,), dtype="u8", fill_value=2**64 - 2, attributes=attrs, **names
    )
    made[0] = 1
    zarr.consolidate_metadata("a.zarr")
    shown = output_of(
        "local v = ts.open('a.zarr', {decode = false}).v; return ts.json{v:read(), v.attrs.id}"
    )
    assert json.loads(shown) == [[1, 2**64 - 2], 2**64 - 1]
    output_of("ts.save('a.zarr', {v = {'x', {7}}}, {append = 'x'})")
    for consolidated in [True, False]:
        found = zarr.open_group("a.zarr", use_consolidated=consolidated)
        assert (found["v"].attrs, found.attrs["id"]) == (attrs, 10**25 + 1)
        np.testing.assert_array_equal(found["v"][:], np.array([1, 2**64 - 2, 7], "u8"))


def test_an_array_is_not_replaced_by_a_group():
    write("zarr3", rows(0, 2))
    assert "an array of a store" in error_of("ts.save('a.zarr/t', {v = 1})")
    xr.testing.assert_equal(load("a.zarr"), rows(0, 2))
