"""ONNX's own test suites, through `tshell run`: the data of onnx 1.21 and the cases of onnx 1.24."""

import json
import os
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import ROOT, output_of, tshell
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

DATA = Path(os.environ.get("TSHELL_ONNX_DATA", sys.prefix + "/onnx-data/onnx/backend/test/data"))
SETS = {"node": 1678, "simple": 23, "pytorch-converted": 82, "pytorch-operator": 35}


def exceptions(version):
    """From a pattern to its reason."""
    found = {}
    for line in Path(__file__).with_name("conformance.txt").read_text().splitlines():
        if line.startswith("["):
            applies = version in line
        elif line.startswith(" ") and applies:
            found[line.strip()] = reason  # noqa: F821
        elif line and line[0] not in "# ":
            reason = line  # noqa: F841
    return found


def message_of(value, type):
    if isinstance(value, onnx.TensorProto):
        return value
    if type.HasField("optional_type"):
        return numpy_helper.from_optional(value)
    if type.HasField("map_type"):
        return numpy_helper.from_dict(value)
    return (
        numpy_helper.from_list(value)
        if isinstance(value, list)
        else numpy_helper.from_array(np.asarray(value))
    )


def write_case(case, folder):
    (folder / "test_data_set_0").mkdir(parents=True)
    onnx.save(case.model, folder / "model.onnx")
    for kind, values in zip(["input", "output"], case.data_sets[0]):
        for i, (value, port) in enumerate(zip(values, getattr(case.model.graph, kind))):
            (folder / f"test_data_set_0/{kind}_{i}.pb").write_bytes(
                message_of(value, port.type).SerializeToString()
            )
    return folder


def peer_agrees(folder, flags):
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    files = sorted(folder.glob("*/input_*.pb"), key=lambda path: int(path.stem[6:]))
    inputs = {
        port.name: numpy_helper.to_array(onnx.load_tensor(path))
        for port, path in zip(session.get_inputs(), files)
    }
    np.savez("in.npz", **inputs)
    np.savez("expected.npz", *session.run(None, inputs))
    return (
        tshell(
            "run",
            folder / "model.onnx",
            "-i",
            "in.npz",
            "--expect",
            "expected.npz",
            "--atol",
            "1e-6",
            *flags,
        ).returncode
        == 0
    )


def judge(request, folders, version, options=()):
    """Gives the number that pass. Just those fail that are listed."""
    every = 25 * (request.config.getoption("sample") or 0) or 1
    flags = ["--device", request.config.getoption("device")]
    done = tshell("run", "--json", *flags, *options, *sorted(folders)[::every])
    listed, surprises = exceptions(version), []
    results = json.loads(done.stdout)["results"]
    for result in results:
        name = Path(result["name"]).name.removeprefix("test_")
        reasons = [listed[pattern] for pattern in listed if re.fullmatch(pattern, name)]
        if result["passed"] == bool(reasons) and "draws" not in "".join(reasons):
            surprises.append(f"{name}: {result['faults'] or 'listed, but it passes'}")
        elif (
            reasons
            and reasons[0].startswith("peer:")
            and not peer_agrees(Path(result["name"]), flags)
        ):
            surprises.append(f"{name}: ONNX Runtime gives something else")
    assert not surprises, "\n".join(surprises)
    passed = sum(result["passed"] for result in results)
    print(f"onnx {version}: {passed} of {len(results)} pass")
    return passed * every


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("options", [[], ["--no-optimize"]], ids=["optimised", "plain"])
def test_the_data_of_onnx_1_21(request, name, options):
    if not DATA.is_dir():
        pytest.skip("no test data of onnx 1.21: name its folder in TSHELL_ONNX_DATA")
    folders = list((DATA / name).iterdir())
    assert len(folders) == SETS[name]
    passed = judge(request, folders, "1.21", options)
    assert name != "node" or request.config.getoption("sample") or passed >= 0.97 * SETS[name]


def test_the_cases_of_the_installed_onnx(request, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    # A case that names a tolerance of its own gets it.
    for tolerances in {(case.rtol, case.atol) for case in cases}:
        folders = [
            write_case(c, tmp_path / c.name) for c in cases if (c.rtol, c.atol) == tolerances
        ]
        flags = (
            []
            if tolerances == (1e-3, 1e-7)
            else [f"--rtol={tolerances[0]}", f"--atol={tolerances[1]}"]
        )
        judge(request, folders, "1.24", flags)
        judge(request, folders, "1.24", [*flags, "--no-optimize"])


def operators():
    return output_of(
        "for name in pairs(require('tshell.core').operators()) do print(name) end"
    ).split()


def test_every_operator_of_the_standard_is_there():
    standard = {
        ".".join(filter(None, [s.domain, s.name]))
        for s in onnx.defs.get_all_schemas_with_history()
        if s.domain in ("", "ai.onnx.ml")
    }
    assert standard - {*operators()} == set()


def test_the_manual_lists_the_operators():
    listed = output_of((ROOT / "docs/operators.lua").read_text())
    assert listed in (ROOT / "docs/operators.md").read_text(), "run docs/operators.lua, and paste"
