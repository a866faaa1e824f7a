"""The layers of docs/architecture.md: a folder's C includes only what lies beneath it."""

import re

from harness import ROOT

# From the bottom up. Folders in one entry may include one another.
LAYERS = [
    ["base"],
    ["tensor/core"],
    ["tensor/ops", "tensor/fuse", "tensor/cpu"],
    ["gpu"],
    ["io"],
    ["graph"],
    ["lua"],
    ["api"],
    ["shell"],
]
# These reach a card only through the device table.
WITHOUT_GPU = ("io/", "graph/")


def level(path):
    found = [i for i, folders in enumerate(LAYERS) for f in folders if path.startswith(f + "/")]
    assert len(found) == 1, f"{path} is in no layer"
    return found[0]


def includes():
    for top in sorted({folder.split("/")[0] for folders in LAYERS for folder in folders}):
        for file in (ROOT / top).rglob("*"):
            if file.suffix in (".c", ".h", ".inc", ".cu", ".cuh") and file.stem != "Makefile":
                for included in re.findall(r'^#include "(.*)"', file.read_text(), re.MULTILINE):
                    yield str(file.relative_to(ROOT)), included


def test_includes_point_down():
    pairs = list(includes())
    assert len(pairs) > 500
    assert [pair for pair in pairs if level(pair[1]) > level(pair[0])] == []
    assert [(a, b) for a, b in pairs if a.startswith(WITHOUT_GPU) and b.startswith("gpu/")] == []
