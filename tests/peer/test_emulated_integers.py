"""The tests of integer layers again, with the modules for instructions that the processor may lack.
Each is built over SIMDe, and takes the place of the portable module."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, TSHELL

pytestmark = pytest.mark.full


@pytest.mark.parametrize("kind", ["AVX512_VNNI", "AVX_VNNI", "DOTPROD"])
def test_emulated_module(kind, tmp_path):
    if not Path("/usr/include/simde").exists():
        pytest.skip("needs libsimde-dev")
    built = Path(TSHELL).parent / "modules"
    for module in [*built.glob(".libs/*.so"), *built.glob("*-helper")]:
        if not module.name.startswith("integer-"):
            (tmp_path / module.name).symlink_to(module)
    flags = f"-O1 -shared -fPIC -fwrapv -Wno-psabi -D_GNU_SOURCE -DINTEGER_{kind}".split()
    includes = [f"-I{ROOT}", f"-I{ROOT}/tests/simde"]
    sources = (ROOT / "tensor/cpu/integer/simd").glob("*.c")
    subprocess.run(
        ["cc", *flags, *includes, *sources, "-lm", "-o", tmp_path / "integer-base.so"], check=True
    )
    subprocess.run(
        [sys.executable, "-m", "pytest", ROOT / "tests/peer/test_integers.py", "-k", "base"],
        env=os.environ | {"TSHELL_MODULE_DIR": str(tmp_path)},
        check=True,
    )
