"""The Python package of the build that is being tested."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from harness import TSHELL

PACKAGES = Path(TSHELL).parent / "site-packages"


def package():
    """Imports it, or skips the tests of the calling file."""
    if Path(TSHELL).parent.name in ("sanitize", "races"):
        pytest.skip("a sanitised library needs a sanitised Python", allow_module_level=True)
    if not PACKAGES.is_dir():
        pytest.skip("the Python package needs libpython3-dev", allow_module_level=True)
    sys.path.insert(0, str(PACKAGES))
    import tshell

    return tshell


def python(code):
    """Runs the code in a new Python, and gives what it has printed."""
    done = subprocess.run(
        [
            sys.executable,
            "-X",
            "faulthandler",
            "-c",
            "import numpy as np, tshell\n" + textwrap.dedent(code),
        ],
        capture_output=True,
        text=True,
        timeout=300,
        env=os.environ | {"PYTHONPATH": str(PACKAGES)},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
