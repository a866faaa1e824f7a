"""What each release stored still opens, whole."""

import os
import shutil

import pytest
from harness import CORPUS, tshell

RELEASED = CORPUS.parent / "released"


def test_the_files_of_every_release():
    releases = [path for path in RELEASED.glob("*") if path.is_dir()]
    if not releases:
        pytest.skip("no files of earlier releases: they lie in `released`, beside TSHELL_CORPUS")
    for release in releases:
        copy = shutil.copytree(release, release.name, copy_function=shutil.copyfile)
        for path in [release, *release.rglob("*/")]:
            os.chmod(f"{copy}/{path.relative_to(release)}", 0o755)
        done = tshell(RELEASED / "stored.lua", "check", cwd=copy)
        assert (done.returncode, done.stdout) == (0, "all open whole\n"), done.stderr
