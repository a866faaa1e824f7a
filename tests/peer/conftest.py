import os
import zlib

import pytest
from harness import CORPUS, Cases


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="where the property tests put their tensors")
    parser.addoption("--seed", type=int, default=0, help="changes every random case")


@pytest.fixture
def cases(request, tmp_path):
    seed = [zlib.crc32(request.node.name.encode()), request.config.getoption("seed")]
    return Cases(tmp_path, request.config.getoption("device"), seed)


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
