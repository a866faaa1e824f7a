"""Each kind of change, stopped at every write, rename and sync in turn."""

import itertools
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import h5py
import netCDF4
import numpy as np
import onnx
import pytest
import xarray as xr
import zarr
from changes import PATHS, ROWS, each_format, leftovers, load, rows, with_stopper, write
from harness import error_of, output_of, tshell
from onnx import numpy_helper
from onnx_tools import model_of, node
from terminal import Terminal

pytestmark = pytest.mark.filterwarnings("ignore")


def with_region():
    ds = rows(0, 4)
    ds["t"][1:4], ds["n"][1:4] = rows(1, 3, -1).t, rows(1, 3, -1).n
    return ds


def dataset_change(form, how):
    path = write(form, rows(0, 4))
    own = {"classic": "engine = 'netcdf3'", "zarr2": "zarr_format = 2"}.get(form, "")
    code, new = {
        "save": (f"rows(7, 2), {{{own}}}", rows(7, 2)),
        "append": ("rows(4, 3), {append = 'time'}", rows(0, 7)),
        "region": ("rows(1, 3, -1), {region = {time = 1}}", with_region()),
    }[how]

    def state():
        found = load(path)
        assert found.equals(rows(0, 4)) or found.equals(new), found
        return "new" if found.equals(new) else "old"

    return path, f"{ROWS} ts.save('{path}', {code})", state


def short_append():
    """To Zarr, in few steps."""
    old, new = (rows(0, count)[["n"]] for count in (4, 7))
    old.to_zarr("a.zarr")

    def state():
        found = load("a.zarr")
        assert found.equals(old) or found.equals(new), found
        return "new" if found.equals(new) else "old"

    return "a.zarr", f"{ROWS} ts.save('a.zarr', rows(4, 3).n, {{append = 'time'}})", state


def group_change():
    rows(0, 4).to_zarr("a.zarr", group="g")

    def state():
        found = xr.load_dataset("a.zarr", engine="zarr", group="g", consolidated=True)
        assert found.equals(rows(0, 4)) or found.equals(rows(7, 2)), found
        return "new" if found.equals(rows(7, 2)) else "old"

    return "a.zarr/g", f"{ROWS} ts.save('a.zarr/g', rows(7, 2))", state


def archive_change():
    np.savez("a.npz", x=[1], y=[1])
    return (
        "a.npz",
        "ts.save('a.npz', {x = {2}, y = {2}})",
        lambda: {(1, 1): "old", (2, 2): "new"}[tuple(v[0] for v in np.load("a.npz").values())],
    )


def model_change():
    """The small weight lies in the model's own file, and the large one beside it."""
    weights = {"w": np.ones(2000, "f"), "b": np.ones(1, "f")}
    nodes = [node("Add", ["x", "w"], ["t"]), node("Add", ["t", "b"], ["y"])]
    model = model_of(nodes, {"x": np.ones(1, "f")}, ["y"], weights)
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.onnx.data")

    def state():
        values = [numpy_helper.to_array(w) for w in onnx.load("m.onnx").graph.initializer]
        return {(1,): "old", (2,): "new"}[tuple(np.unique(np.concatenate(values)))]

    code = "ts.save('m.onnx', ts.open('m.onnx'):with_weights{w = ts.ones(2000) * 2, b = ts.ones(1) * 2}, {external = true})"
    return "m.onnx", code, state


CHANGES = {
    **{
        f"{form} {how}": lambda form=form, how=how: dataset_change(form, how)
        for form in PATHS
        for how in ["save", "append", "region"]
    },
    "short append": short_append,
    "group": group_change,
    "npz": archive_change,
    "model": model_change,
}


def each_stop(make, by, lacks=""):
    """Gives the result of the change after stopping it at each call, in a fresh copy."""
    Path("first").mkdir()
    home = Path.cwd()
    os.chdir("first")
    path, code, state = make()
    for at in itertools.count(1):
        os.chdir(home)
        shutil.rmtree("copy", ignore_errors=True)
        os.chdir(shutil.copytree("first", "copy"))
        done = tshell("-e", code, env=with_stopper(at, by, lacks))
        if "stopped" not in done.stderr:
            assert at > 4 and (done.returncode, state(), leftovers()) == (0, "new", []), done.stderr
            return
        yield done, path, state


def open_once(path, lacks=""):
    done = tshell("-e", f"ts.open('{path}');", env=with_stopper(lacks=lacks))
    assert (done.returncode, done.stderr) == (0, "")


QUICK = {"netcdf4 append", "classic region", "short append", "zarr2 save", "model"}


def cases(ways):
    return [
        pytest.param(change, way, marks=() if change in QUICK and i == 0 else pytest.mark.full)
        for change in CHANGES
        for i, way in enumerate(ways)
    ]


@pytest.mark.parametrize(("change", "lacks"), cases(["", "locks links exchange"]))
@pytest.mark.slow_to_sanitize
def test_a_kill_at_each_step(change, lacks):
    seen = set()
    for done, path, state in each_stop(CHANGES[change], signal.SIGKILL.value, lacks):
        assert done.returncode == -signal.SIGKILL
        open_once(path, lacks)
        seen.add(state())
    assert seen == {"old", "new"}


@pytest.mark.parametrize(("change", "by"), cases(["error", "full"]))
def test_a_failure_at_each_step(change, by):
    """What is reported is what has happened, and other programs need no help to see it."""
    failures = 0
    for done, _, state in each_stop(CHANGES[change], by):
        assert (done.returncode, state()) in [(0, "new"), (1, "old")], done.stderr
        if done.returncode:
            failures += 1
            assert "input/output error" in done.stderr or "no space left" in done.stderr
    assert failures > 1


@pytest.mark.parametrize(("change", "number"), cases([signal.SIGTERM, signal.SIGINT]))
def test_a_signal_at_each_step_leaves_nothing(change, number):
    seen = set()
    for done, _, state in each_stop(CHANGES[change], number.value):
        assert done.returncode in (-number, 128 + number, 0), done.stderr
        assert done.returncode or state() == "new"
        assert leftovers() == []
        seen.add(state())
    assert seen == {"old", "new"}


@pytest.mark.slow_to_sanitize
def test_an_append_after_a_kill_needs_no_opening_first():
    """Without links, a kill can leave a store with no zarr.json at its top."""
    lacks = "locks links exchange"
    for _, path, _ in each_stop(CHANGES["zarr3 append"], signal.SIGKILL.value, lacks):
        code = f"{ROWS} ts.save('{path}', rows(7, 1), {{append = 'time'}})"
        done = tshell("-e", code, env=with_stopper(lacks=lacks))
        assert (done.returncode, done.stderr) == (0, "")
        found = load(path)
        assert found.equals(rows(0, 8)) or found.equals(rows(0, 8).drop_isel(time=[4, 5, 6]))


def is_torn(state):
    try:
        state()
    except Exception:
        return True
    return False


def each_torn(change):
    """The same as each_stop, for the kills that leave no whole file. With links, a store has none."""
    found = 0
    for _, path, state in each_stop(CHANGES[change], signal.SIGKILL.value, "symbolic"):
        if any("journal" in name for name in leftovers()) and is_torn(state):
            found += 1
            yield path, state
    assert found > 0


@pytest.mark.parametrize("change", ["zarr3 append", "model"])
def test_a_backup_that_is_copied_over_half_a_change_is_kept(change):
    for path, state in each_torn(change):
        shutil.copytree("../first", ".", dirs_exist_ok=True, copy_function=shutil.copyfile)
        assert tshell("-e", f"ts.open('{path}');").returncode == 0
        assert state() == "old"


def test_a_model_that_is_exported_over_half_a_change_is_kept():
    for path, _ in each_torn("model"):
        shutil.copyfile("../first/m.onnx", path)
        np.full(2000, 5, "f").tofile("m.onnx.data")
        assert tshell("-e", f"ts.open('{path}');").returncode == 0
        weights = onnx.load(path).graph.initializer
        assert [numpy_helper.to_array(w)[0] for w in weights] == [5, 1]


@pytest.mark.parametrize(
    "change", ["classic region", pytest.param("zarr3 append", marks=pytest.mark.full), "model"]
)
def test_a_kill_at_each_step_of_the_recovery(change):
    for path, state in each_torn(change):
        for at in itertools.count(1):
            done = tshell("-e", f"ts.open('{path}');", env=with_stopper(at, signal.SIGKILL.value))
            if done.returncode != -signal.SIGKILL:
                break
        assert done.returncode == 0 and state() == "old"


def test_a_torn_file_is_mended_under_any_of_its_names():
    def make():
        path, code, state = CHANGES["classic region"]()
        return path, f"os.execute('mkdir far && ln a.nc far/b.nc'); {code}", state

    torn = 0
    for _, _, state in each_stop(make, signal.SIGKILL.value):
        if Path("far/b.nc").exists() and is_torn(state):
            torn += 1
            open_once("far/b.nc")
            assert state() == "old"
    assert torn > 0


@pytest.mark.parametrize("form", ["netcdf4", pytest.param("zarr3", marks=pytest.mark.full)])
def test_a_journal_does_not_undo_what_another_program_wrote_since(form):
    for _, path, _ in each_stop(CHANGES[f"{form} append"], signal.SIGKILL.value):
        if form == "netcdf4":
            Path(path).write_bytes(Path(write(form, rows(0, 40, 2), "other.nc")).read_bytes())
        else:
            shutil.copytree(write(form, rows(0, 40, 2), "other.zarr"), path, dirs_exist_ok=True)
        assert output_of(f"ts.open('{path}').n.size") == "40"
        xr.testing.assert_equal(load(path), rows(0, 40, 2))


def append_in_python(path, ds):
    if path.endswith(".zarr"):
        ds.to_zarr(path, append_dim="time")
        return
    with netCDF4.Dataset(path, "a") as file:
        length = len(file.dimensions["time"])
        for name in ds.variables:
            file[name][length:] = ds[name].values


def is_marked(path):
    head = Path(path).read_bytes()
    return head[3 if head.startswith(b"CDF") else 8] >= 0x80


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(
            change, marks=() if change in ("netcdf4 append", "short append") else pytest.mark.full
        )
        for change in CHANGES
        if change.endswith(("append", "region"))
    ],
)
@pytest.mark.slow_to_sanitize
def test_python_reads_and_appends_after_a_kill(change):
    """It finds a whole store. A netCDF file it finds whole too, or else it refuses to open it."""
    seen = set()
    for _, path, state in each_stop(CHANGES[change], signal.SIGKILL.value):
        if path.endswith(".nc") and is_marked(path):
            with pytest.raises(OSError, match="NetCDF"):
                append_in_python(path, rows(20, 2))
            open_once(path)
        seen.add(state())
        found = load(path)
        added = rows(20, 2)[list(found)]
        expected = xr.concat([found, added], "time")
        append_in_python(path, added)
        xr.testing.assert_equal(load(path), expected)
        assert tshell("-e", f"ts.open('{path}');").returncode == 0
        xr.testing.assert_equal(load(path), expected)
        if path.endswith(".zarr"):
            assert (leftovers(), links()) == ([], [])
    assert seen == {"old", "new"}


def objects_shown():
    return [link for link in links() if link.is_file() and ".tshell-.part" not in link.parts]


def links():
    return [path for path in Path().rglob("*") if path.is_symlink()]


@pytest.mark.full
def test_a_store_is_whole_while_it_has_links():
    """Its recovery needs no journal, which a user may have removed."""
    seen = set()
    for _, path, state in each_stop(CHANGES["zarr2 append"], signal.SIGKILL.value):
        if Path(path, "n/.zarray").is_symlink():
            before = state()
            # Or else a reader that came just before the commit would take a new object for old.
            sealed = Path(path, ".tshell-.journal").stat().st_mtime_ns
            assert all(link.stat().st_ctime_ns > sealed for link in objects_shown())
            Path(path, ".tshell-.journal").unlink()
            open_once(path)
            assert (state(), leftovers(), links()) == (before, [], [])
            seen.add(before)
    assert seen == {"old", "new"}


def copy_without_links(path, to):
    """As `rsync -r` does."""
    shutil.copytree(
        path, to, ignore=lambda at, names: [n for n in names if Path(at, n).is_symlink()]
    )


@pytest.mark.full
@pytest.mark.parametrize("change", ["short append", "zarr2 region"])
def test_copies_that_drop_or_follow_the_links_of_a_killed_change(change):
    refusals = 0
    for _, path, state in each_stop(CHANGES[change], signal.SIGKILL.value):
        if not links():
            continue
        before = state()
        os.rename(path, "original")
        subprocess.run(["cp", "-rL", "original", path], capture_output=True, timeout=10)
        assert not list(Path(path).glob(".tshell-.part/*/*/*")), "the links have a loop"
        open_once(path)
        assert state() == before
        shutil.rmtree(path)

        copy_without_links("original", path)
        files = sorted(Path(path).rglob("[!.]*"))
        done = tshell("-e", f"ts.open('{path}');")
        if done.returncode == 0:
            assert state() == before
        else:
            assert "copied without its symbolic links" in done.stderr
            assert sorted(Path(path).rglob("[!.]*")) == files
            refusals += 1
    assert refusals > 1


def test_a_chunk_that_links_to_nothing_is_not_read_as_missing_values():
    xr.Dataset({"v": ("x", [1.0, 2.0])}).to_zarr("a.zarr", zarr_format=2)
    os.remove("a.zarr/v/0")
    assert output_of("ts.open('a.zarr').v:read():isnan():all()") == "true"
    os.symlink("../gone", "a.zarr/v/0")
    assert "v/0 is a link to a file that is missing" in error_of("ts.open('a.zarr').v:read()")


@pytest.mark.full
def test_without_links_what_python_built_on_half_an_append_is_left_alone():
    def contents(path):
        files = [file for file in Path(path).rglob("*") if file.name != ".tshell-.lock"]
        return {file: file.read_bytes() for file in files if file.is_file()}

    refusals = 0
    for path, _ in each_torn("zarr3 append"):
        append_in_python(path, rows(20, 2))
        before = contents(path)
        assert "may have built on a half of the change" in error_of(f"ts.open('{path}')")
        assert contents(path) == before
        refusals += 1
    assert refusals > 1


@pytest.mark.full
def test_an_append_to_a_group_that_was_just_replaced_is_kept():
    for _, path, _ in each_stop(CHANGES["group"], signal.SIGKILL.value):
        if Path(path).exists():
            rows(20, 2).to_zarr("a.zarr", group="g", append_dim="time")
            expected = xr.load_dataset("a.zarr", engine="zarr", group="g")
            assert tshell("-e", f"ts.open('{path}');").returncode == 0
            xr.testing.assert_equal(xr.load_dataset("a.zarr", engine="zarr", group="g"), expected)


def kill_with_a_sealed_journal(path, code):
    """At the last call of the commit that leaves the file as it was."""
    before = Path(path).read_bytes()
    for at in itertools.count(1):
        tshell("-e", code, env=with_stopper(at, signal.SIGKILL.value))
        has_changed = not Path(path).read_bytes().startswith(before)
        for name in leftovers():
            os.remove(name)
        Path(path).write_bytes(before)
        if has_changed:
            tshell("-e", code, env=with_stopper(at - 1, signal.SIGKILL.value))
            return


@pytest.mark.full
def test_a_count_of_records_that_mixes_our_two_is_another_programs():
    """In bytes, 4 is (0, 4), the 263 that tshell wanted is (1, 7), and 7 is (0, 7)."""
    xr.Dataset({"n": ("time", np.arange(4.0))}).to_netcdf(
        "a.nc", format="NETCDF3_64BIT", unlimited_dims=["time"]
    )
    code = "ts.save('a.nc', {n = {dims = {'time'}, data = ts.zeros(259)}}, {append = 'time'})"
    kill_with_a_sealed_journal("a.nc", code)
    append_in_python("a.nc", xr.Dataset({"n": ("time", np.arange(4.0, 7))}))
    assert tshell("-e", "ts.open('a.nc');").returncode == 0
    np.testing.assert_array_equal(load("a.nc").n, np.arange(7))


@pytest.mark.parametrize(
    "change", ["classic region", pytest.param("netcdf4 append", marks=pytest.mark.full)]
)
def test_a_torn_file_that_is_moved_without_its_journal(change):
    for path, state in each_torn(change):
        os.mkdir("far")
        os.rename(path, "far/a.nc")
        assert "open it where its hidden .tshell- journal lies" in error_of("ts.open('far/a.nc')")
        done = tshell("-e", "ts.save('other.npy', 1)")
        assert ".tshell-a.nc.journal is left from a change to a.nc" in done.stderr
        os.rename("far/a.nc", path)
        open_once(path)
        assert state() == "old"


def test_the_journal_of_a_deleted_file_goes_if_nothing_can_need_it():
    path, code, _ = dataset_change("netcdf4", "append")
    tshell("-e", code, env=with_stopper(5, signal.SIGKILL.value))
    os.remove(path)
    assert ".tshell-a.nc.journal" in leftovers()
    done = tshell("-e", "ts.save('other.npy', 1)")
    assert (done.returncode, done.stderr, leftovers()) == (0, "", [])


@pytest.mark.parametrize("name", ["TERM", "HUP"])
def test_a_job_that_is_told_to_end_leaves_no_lock(name):
    f = f"function(x) os.execute('kill -{name} $PPID'); return x end"
    done = tshell("-e", f"ts.map_batches(ts.ones{{8, 2}}, {f}, {{to = 'a.nc', resume = true}})")
    assert (done.returncode, leftovers()) == (-signal.Signals[f"SIG{name}"], [])


@pytest.mark.parametrize("path", ["a.tif", "a.csv"])
def test_what_a_file_was_written_without_is_said_only_once_it_is_written(path):
    v = xr.DataArray(np.ones((2, 2)), {"y": [0.5, 1.5], "x": [0.5, 1.5], "level": 3}, ("y", "x"))
    v.assign_attrs(units="m").to_dataset(name="v").to_netcdf("a.nc")
    for at in itertools.count(1):
        done = tshell("-e", f"ts.save('{path}', a.v)", "a.nc", env=with_stopper(at, "error"))
        assert ("was written without" in done.stderr) == (done.returncode == 0), done.stderr
        if "stopped" not in done.stderr:
            break
    assert at > 3 and done.returncode == 0


def test_a_damaged_journal_is_named():
    with h5py.File("a.h5", "w") as file:
        file["x"] = [1]
    Path(".tshell-a.h5.journal").write_bytes(b"tshell journal\n\0" + b"\2" + bytes(200))
    assert ".tshell-a.h5.journal to use it as it is" in error_of("ts.open('a.h5')")


@each_format
def test_the_next_save_clears_up(form):
    _, code, _ = dataset_change(form, "save")
    tshell("-e", code, env=with_stopper(5, signal.SIGKILL.value))
    assert any(name.endswith(".part") for name in leftovers())
    output_of("ts.save('other.npy', 1)")
    assert leftovers() == []


@pytest.mark.parametrize("form", ["netcdf4", "zarr3"])
def test_the_prompt_gives_up_its_turn_after_ctrl_c(form):
    path = write(form, rows(0, 1))
    for at in range(1, 7):
        Path("armed").unlink(missing_ok=True)
        shell = Terminal(
            "-q", "--no-rc", env={**with_stopper(at, signal.SIGINT.value), "STOP_FROM": "armed"}
        )
        shell.enter(ROWS.replace("local ", "", 1).replace("\n", " "))
        shown = shell.enter(
            f"io.open('armed', 'w'):close(); ts.save('{path}', rows(1, 1), {{append = 'time'}})"
        )
        assert leftovers() == [] and "interrupted" in shown
        shell.leave()


@pytest.mark.parametrize(
    "edited", ["n", *(pytest.param(name, marks=pytest.mark.full) for name in ["", "time"])]
)
def test_a_torn_store_whose_attributes_another_program_edits(edited):
    for path, _ in each_torn("zarr3 append"):
        group = zarr.open_group(path, mode="r+", use_consolidated=False)
        (group[edited] if edited else group).attrs["note"] = "kept"
        open_once(path)
        found = xr.load_dataset(path, engine="zarr", consolidated=False)
        assert found.equals(rows(0, 4)) or found.equals(rows(0, 7))
        assert (found[edited] if edited else found).attrs["note"] == "kept"


def test_a_limit_on_the_size_of_files_leaves_nothing():
    before = Path(write("classic", rows(0, 1))).read_bytes()
    done = tshell(
        "-e",
        f"{ROWS} ts.save('a.nc', rows(1, 100), {{append = 'time'}})",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
    )
    assert (done.returncode, leftovers(), Path("a.nc").read_bytes()) == (1, [], before)
    assert "too large" in done.stderr


@pytest.mark.parametrize("next_use", ["ts.open('old.nc');", "ts.save('a.nc', {v = 1})"])
def test_a_torn_file_that_is_renamed(next_use):
    for path, state in each_torn("classic region"):
        os.rename(path, "old.nc")
        output_of(next_use)
        os.rename("old.nc", path)
        assert state() == "old"
