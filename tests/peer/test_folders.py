"""Listing files, and changing the working folder."""

import glob
import json
import os
from pathlib import Path

import numpy as np
import xarray as xr
from harness import ROOT, error_of, output_of, tshell


def test_glob_lists_what_python_does():
    for name in ("a/run10.nc", "a/run2.nc", "b/run1.nc", "b/.hidden.nc", "b/two words.txt"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    for pattern in ("*", "*/*.nc", "b/*", "?/run[12].nc", "a/run2.nc", "none*"):
        listed = json.loads(output_of(f"ts.json(ts.glob('{pattern}'))"))
        assert sorted(listed) == sorted(glob.glob(pattern)), pattern
    assert output_of("ts.glob('a/*')") == '{"a/run2.nc", "a/run10.nc"}'
    assert "can be listed" in error_of("ts.glob('http://127.0.0.1:1/*')")


def test_what_is_open_stays_the_same_after_cd():
    """The other folder has files of the same names."""
    for folder, value in (("here", 1.0), ("there", 100.0)):
        os.mkdir(folder)
        for i in range(20):
            part = xr.Dataset({"v": ("t", [value])}, {"t": [i]})
            part.to_netcdf(f"{folder}/{i}.nc", engine="scipy")
        part.to_zarr(f"{folder}/a.zarr", consolidated=False)
    Path("here/m.onnx").symlink_to(ROOT / "examples/digits.onnx")
    entries = """joined, store, m = ts.open('*.nc'), ts.open('a.zarr'), ts.open('m.onnx')
      log = ts.logging.get_logger{file = 'job.log'}
      .cd ../there
      joined.v:sum(), store.v:sum(), ts.open('*.nc').v:sum()
      log:info('moved')
      ts.save('copy.onnx', m:simplify())
      !ls *.onnx"""
    done = tshell(stdin="\n".join(line.strip() for line in entries.splitlines()), cwd="here")
    assert done.stdout.splitlines() == [
        str(Path("there").resolve()),
        "20.0\t1.0\t2000.0",
        "copy.onnx",
    ], done.stderr
    assert "moved" in Path("here/job.log").read_text() and not Path("there/job.log").exists()


def test_a_saved_session_follows_its_changes_of_folder():
    os.mkdir("data")
    np.save("a.npy", [1])
    np.save("data/b.npy", [20])
    np.save("data/c.npy", [300])
    entries = ".cd data\n.open b.npy\na[0] + b[0] + ts.open('c.npy')[0]\n.save ../kept.lua\n"
    assert tshell("a.npy", stdin=entries).returncode == 0
    assert tshell("notebook", "kept.lua").stdout.splitlines()[-1] == "321"


def test_cd_goes_home_and_refuses_what_is_no_folder():
    done = tshell(stdin=".cd /\n.cd\n.cd nowhere\n")
    assert done.stdout.splitlines() == ["/", str(Path.home().resolve())]
    assert "nowhere: No such file" in done.stderr
