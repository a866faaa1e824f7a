import functools
import os
import signal
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from harness import CORPUS, KERNEL_CACHE, TSHELL, Cases


def pytest_configure():
    # A shell starts its background jobs with Ctrl-C ignored, and tshell would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The same goes for SIGHUP under nohup. A handler that does nothing is not inherited.
    if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: None)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the property tests put their tensors")
    parser.addoption("--seed", type=int, default=0, help="changes every random case")
    parser.addoption("--sample", type=int, help="runs only so many of each test's smaller cases")


def pytest_generate_tests(metafunc):
    if "each_isa" in metafunc.fixturenames:
        on_cpu = metafunc.config.getoption("device") == "cpu"
        metafunc.parametrize(
            "each_isa", ["base", "avx2", "avx512"] if on_cpu else [""], indirect=True
        )


@pytest.fixture
def each_isa(request, monkeypatch):
    """Runs a test with each set of vector instructions, up to what the processor has."""
    monkeypatch.setenv("TSHELL_ISA", request.param)


@pytest.fixture
def device(request):
    return request.config.getoption("device")


@pytest.fixture
def agrees(device):
    """Holds a model against ONNX Runtime."""
    import onnx_tools  # the tests of tensors do without its packages

    return functools.partial(onnx_tools.assert_agrees, device=device)


@pytest.fixture
def runs_on_device(device, monkeypatch):
    """Makes onnx_tools.run use the device that the tests were given."""
    monkeypatch.setattr("onnx_tools.DEFAULT_FLAGS", ["--device", device])


def seed_of(request):
    return [zlib.crc32(request.node.name.encode()), request.config.getoption("seed")]


@pytest.fixture(autouse=True)
def own_random_numbers(request):
    """So that a test's inputs do not depend on which tests its process has run before."""
    for module in (sys.modules.get("onnx_tools"), request.module):
        if isinstance(getattr(module, "RANDOM", None), np.random.Generator):
            module.RANDOM.bit_generator.state = np.random.PCG64(seed_of(request)).state


@pytest.fixture
def cases(request, tmp_path):
    seed = seed_of(request)
    return Cases(
        tmp_path, request.config.getoption("device"), seed, request.config.getoption("sample")
    )


@pytest.fixture
def simulator(monkeypatch):
    """Puts the simulated driver in place of any real one."""
    folder = Path(TSHELL).parent / "sim" / ".libs"
    if not (folder / "libcuda.so.1").exists():
        pytest.skip("there is no simulated GPU, which needs the CUDA toolkit")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(folder))
    for name in ("cublas", "cufft", "cusolver", "nccl"):
        monkeypatch.setenv(f"TSHELL_{name.upper()}", str(folder / f"lib{name}.so"))
    monkeypatch.setenv("TSHELL_CUDNN", "off")  # so that tshell's own kernels are tested
    return folder


@pytest.fixture
def corpus():
    if not CORPUS.is_dir():
        pytest.skip("no corpus of real files: name its folder in TSHELL_CORPUS")
    return CORPUS


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("XDG_")]:
        monkeypatch.delenv(name)
    # No test may reach a real object store, or use the keys of whoever runs it.
    for name in [
        n for n in os.environ if n.startswith(("AWS_", "GS_", "GOOGLE_", "CLOUDSDK_", "BOTO_"))
    ]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", "no endpoint")
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "no endpoint")
    monkeypatch.setenv("TSHELL_LEASE_DIR", str(tmp_path / "leases"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(KERNEL_CACHE))
