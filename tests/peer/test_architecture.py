"""The layers of docs/architecture.md: code uses only what lies beneath it, and nothing in a circle."""

import graphlib
import re

from harness import ROOT

# From the bottom up. Folders in one entry may include one another.
LAYERS = [
    ["base"],
    ["tensor/core"],
    ["tensor/ops", "tensor/fuse", "tensor/cpu"],
    ["gpu"],
    ["io"],
    ["graph/model"],
    ["graph/ops"],
    ["graph/passes"],
    ["graph/run"],
    ["lua"],
    ["api"],
    ["shell"],
    ["python"],
]
# These reach a card only through the device table.
WITHOUT_GPU = ("io/", "graph/")

# The second word of a module's name. `init` is the table `ts`, and fills the registry.
LUA_LAYERS = [
    "base",
    "tensor",
    "grad",
    "show",
    "gpu",
    "dataset",
    "formats",
    "labelled",
    "nn",
    "onnx",
    "pretrained",
    "jobs",
    "plot",
    "train",
    "init",
    "shell",
]
# The bindings, the modules that lua/embed.lua makes, a key of safetensors files, and operators.
NOT_IN_FILES = {
    f"tshell.{name}"
    for name in [
        "core",
        "shell.host",
        "signatures",
        "manual",
        "variables",
        "GatherPacked",
        "MatMulPacked",
    ]
}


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


def lua_modules():
    for top, folder in [("lua/tshell", ""), ("io/formats", "formats."), ("shell", "shell.")]:
        for file in (ROOT / top).rglob("*.lua"):
            name = ".".join(file.relative_to(ROOT / top).with_suffix("").parts)
            yield f"tshell.{folder}{name}", file.read_text()


def requires():
    """Every module that a module names in a string, wherever it is loaded."""
    return {
        name: set(re.findall(r'"(tshell\.[\w.]*)"', source)) - NOT_IN_FILES
        for name, source in lua_modules()
    }


def test_includes_point_down():
    pairs = list(includes())
    assert len(pairs) > 500
    assert [pair for pair in pairs if level(pair[1]) > level(pair[0])] == []
    assert [(a, b) for a, b in pairs if a.startswith(WITHOUT_GPU) and b.startswith("gpu/")] == []


def test_graphs_reach_the_cpu_only_through_the_device_table():
    sources = list((ROOT / "graph").rglob("*.[ch]"))
    assert len(sources) > 50
    assert [file for file in sources if re.search(r"\bts_cpu|tensor/cpu/", file.read_text())] == []


def test_includes_form_no_cycle():
    """A source file and its header count as one. Tensor operations are made of one another."""
    graph = {}
    for file, included in includes():
        if file.startswith("tensor/"):
            continue
        unit, used = (path.rsplit(".", 1)[0] for path in (file, included))
        graph.setdefault(unit, set()).update({used} - {unit})
    graphlib.TopologicalSorter(graph).prepare()


def test_requires_name_whole_modules():
    graph = requires()
    assert len(graph) > 200
    assert [(a, b) for a in graph for b in graph[a] if b not in graph] == []


def test_requires_point_down():
    def layer(name):
        return LUA_LAYERS.index(name.split(".")[1])

    graph = requires()
    assert [(a, b) for a in graph for b in graph[a] if layer(b) > layer(a)] == []


def test_requires_form_no_cycle():
    graphlib.TopologicalSorter(requires()).prepare()
