"""A damaged HDF5 file ends nothing but the call that reads it."""

import os
import random
import signal
import subprocess
import time
import zipfile
from collections import Counter
from pathlib import Path

import h5py
import pytest
import xarray as xr
from changes import ROWS, Paused, leftovers, load, rows, slow_rows, write
from harness import TSHELL, lua, output_of, tshell
from terminal import Terminal


def damaged_heap(name, at, bit):
    """HDF5 trusts the sizes in its heap of strings."""
    with h5py.File("good.h5", "w") as file:
        file["names"] = ["alpha", "beta"]
    data = bytearray(Path("good.h5").read_bytes())
    data[data.index(b"GCOL") + at] ^= 1 << bit
    Path(name).write_bytes(data)


def helpers_of(process):
    return [
        int(word) for word in Path(f"/proc/{process}/task/{process}/children").read_text().split()
    ]


def test_the_prompt_and_other_files_carry_on():
    damaged_heap("crashes.h5", 26, 7), damaged_heap("loops.h5", 72, 6)
    shell = Terminal("-q", "--no-rc", "good.h5")
    shell.enter("names = good.names;")
    assert "crashes.h5: /names: HDF5" in shell.enter("ts.open('crashes.h5').names:read()")
    assert shell.enter("names[1]") == "beta"
    shell.child.sendline("ts.open('loops.h5').names:read()")
    time.sleep(0.5)
    shell.child.sendintr()
    assert "interrupted" in shell.wait()
    assert shell.enter("names[0]") == "alpha"
    shell.leave()


def test_a_loop_ends_by_itself():
    damaged_heap("loops.h5", 72, 6)
    shown = output_of(
        "print(pcall(function() return loops.names:read() end)); return good.names[0]",
        "loops.h5",
        "good.h5",
    )
    assert "loops.h5: /names: HDF5" in shown and shown.endswith("alpha")


@pytest.mark.parametrize("number", [signal.SIGSEGV, signal.SIGKILL])
def test_a_sound_file_is_not_blamed_for_a_helper_that_has_ended(number):
    write("netcdf4", rows(0, 4))
    with Paused("local ds = ts.open('a.nc'); pause(); ts.save('seen.zarr', ds)") as run:
        (helper,) = helpers_of(run.process.pid)
        os.kill(helper, number)
    assert run.errors == ""
    xr.testing.assert_equal(load("seen.zarr"), rows(0, 4))


def test_a_helper_that_ends_during_an_append_changes_nothing():
    before = Path(write("netcdf4", rows(0, 4))).read_bytes()
    with Paused(f"ts.save('a.nc', {slow_rows(4, 5000)}, {{append = 'time'}})") as run:
        for helper in helpers_of(run.process.pid):
            os.kill(helper, signal.SIGKILL)
    assert "was killed" in run.errors and Path("a.nc").read_bytes() == before and leftovers() == []


def test_helpers_end_with_tshell():
    with Paused(f"{ROWS} ts.save('a.nc', rows(0, 1)); ts.open('a.nc'); pause()") as run:
        helpers = helpers_of(run.process.pid)
        run.process.kill()

    def is_alive(process):
        try:
            return Path(f"/proc/{process}/stat").read_text().split()[2] != "Z"
        except (FileNotFoundError, ProcessLookupError):
            return False

    limit = time.time() + 30
    while any(map(is_alive, helpers)) and time.time() < limit:
        time.sleep(0.01)
    assert len(helpers) == 2 and not any(map(is_alive, helpers))


SWEEP = """local good = ts.open('good.nc').t
  local total = good:sum()
  for _, name in ipairs(%s) do
    local done, problem = pcall(function()
      local ds <close> = ts.open(name)
      local _ = tostring(ds)
      for _, v in ds:walk() do _ = v.size < 1e6 and v:read() end
    end)
    assert(done or problem:find(name, 1, true) and not problem:find('attempt to'), problem)
    assert(good:read():sum() == ts.open('good.nc').t:read():sum() and good:sum() == total, name)
    print(done and 'read' or problem:match('HDF5 crashed') or problem:match('HDF5 went into a loop') or 'refused')
  end"""


@pytest.mark.parametrize("count", [100, pytest.param(3000, marks=pytest.mark.full)])
def test_a_sweep_of_damaged_files(corpus, count):
    """One bit or byte is changed, mostly among the metadata at the start."""
    small = (p for p in corpus.rglob("*") if p.is_file() and 0 < p.stat().st_size < 1e6)
    wholes = [data for data in map(Path.read_bytes, sorted(small)) if b"\x89HDF" in data[:1024]]
    write("netcdf4", rows(0, 4), "good.nc")
    chance, names = random.Random(count), [f"{i}.h5" for i in range(count)]
    for name in names:
        data = bytearray(chance.choice(wholes))
        at = chance.randrange(min(len(data), chance.choice([4096, 20_000, len(data)])))
        data[at] ^= chance.choice([1 << chance.randrange(8), chance.randrange(1, 256)])
        Path(name).write_bytes(data)
    done = subprocess.run(
        [TSHELL, "-"], input=SWEEP % lua(names), capture_output=True, text=True, errors="replace"
    )
    for name in names:
        os.remove(name)
    outcomes = Counter(done.stdout.splitlines())
    print(outcomes)
    assert outcomes.total() == count and outcomes["refused"] > 0, done.stderr[-2000:]
    assert done.returncode == 0, done.stderr[-2000:]


def test_a_file_that_has_lost_its_name_is_opened_again():
    write("netcdf4", rows(0, 4))
    with Paused("local ds = ts.open('a.nc'); pause(); ts.save('seen.zarr', ds)") as run:
        os.remove("a.nc")
        os.kill(*helpers_of(run.process.pid), signal.SIGKILL)
    xr.testing.assert_equal(load("seen.zarr"), rows(0, 4))


def test_what_cannot_be_read_is_not_called_equal():
    with zipfile.ZipFile("a.npz", "w") as archive:
        archive.writestr("x.npy", b"\x93NUMPY\x01\x00\x04\x00junk")
    done = tshell("diff", "a.npz", "a.npz")
    assert done.returncode == 1 and "not compared" in done.stdout
