"""The tests of float layers again, with the loops for AVX-512 on a processor that has only AVX2.
Their vectors, tiles and panels are twice as wide, so they meet other edges."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import ROOT, TSHELL

pytestmark = pytest.mark.full

FLAGS = ["-O1", "-std=c11", "-shared", "-fPIC", "-fwrapv", "-fopenmp-simd", "-fno-math-errno"]
FLAGS += ["-fvisibility=hidden", "-Wno-psabi", "-D_GNU_SOURCE", "-DSIMULATED=64"]
FLAGS += ["-mavx2", "-mfma", "-mf16c", "-mbmi2"]


def test_the_loops_for_avx512(tmp_path):
    if "avx2" not in Path("/proc/cpuinfo").read_text() or not Path("/usr/include/simde").exists():
        pytest.skip("needs AVX2 and libsimde-dev")
    built = Path(TSHELL).parent / "modules"
    for module in [*built.glob(".libs/*.so"), *built.glob("*-helper")]:
        if module.name != "loops-avx2.so":
            (tmp_path / module.name).symlink_to(module)
    includes = [f"-I{ROOT}", "-include", ROOT / "tests/isa/simulated.h"]
    sources = (ROOT / "tensor/cpu/simd").glob("*.c")
    subprocess.run(
        ["cc", *FLAGS, *includes, *sources, "-lm", "-o", tmp_path / "loops-avx2.so"], check=True
    )
    environment = os.environ | {"TSHELL_MODULE_DIR": str(tmp_path), "TSHELL_ISA": "avx2"}
    asked = [TSHELL, "-e", "require('tshell.core').instruction_set()"]
    assert "avx512" in subprocess.check_output(asked, env=environment, text=True)
    files = [
        ROOT / f"tests/peer/test_{name}.py" for name in ["packed", "layers", "passes", "decoders"]
    ]
    chosen = ["-k", "not base and not avx512", "-m", "not full"]
    subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *files, *chosen], env=environment, check=True
    )
