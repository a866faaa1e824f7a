"""Each operator, on the cases that the onnx package defines for it."""

import re
import warnings
from collections import defaultdict

import numpy as np
import onnx
import pytest
from harness import ROOT, lua, output_of
from onnx.backend.test.case.node import collect_testcases

OPERATORS = output_of(
    "for name in pairs(require('tshell.core').operators()) do print(name) end"
).split()

# Forms of an operator that tshell does not have. They must raise, and not give a wrong number.
REFUSED = "training_(mode|dropout)(?!_zero)|with_argmax|tf_crop_and_resize|to_FLOAT8E8M0|pad_negative_pads|test_scan_sum$|FLOAT6E|scatter.*_mean"

NOT_JUDGED = {
    "FLOAT(16)?_to_U?INT[24]": "ONNX leaves a cast out of range undefined",
    "large_count_include_pad_is_1_ceil_mode_is_True": "ONNX Runtime, which tshell follows, differs",
    "small_log_probability_float64": "LogSoftmax gives 0 for -8e-18",
}


def operators_in(graph):
    inner = [operators_in(a.g) for n in graph.node for a in n.attribute]
    return {None if n.domain else n.op_type for n in graph.node}.union(*inner)


@pytest.fixture(scope="module")
def examples():
    found = defaultdict(list)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for case in collect_testcases(None):
            ports = [*case.model.graph.input, *case.model.graph.output]
            ops = operators_in(case.model.graph)
            if (
                "expanded" not in case.name
                and ops <= {*OPERATORS}
                and all(p.type.HasField("tensor_type") for p in ports)
            ):
                found[case.model.graph.node[-1].op_type].append(case)
    return found


def array(value):
    x = (
        onnx.numpy_helper.to_array(value)
        if isinstance(value, onnx.TensorProto)
        else np.asarray(value)
    )
    return x.astype(str) if x.dtype == object else x


def refuse():
    raise ValueError


def add(cases, example):
    inputs, outputs = example.data_sets[0]
    onnx.save(example.model, f"{example.name}.onnx")
    given = ", ".join(cases.put(array(x)).code for x in inputs)
    expected = [array(x) for x in outputs]
    # The package's own tolerance, 1e-3, in units of each dtype's.
    ulps = (
        example.rtol / 1e-6
        if expected[0].dtype == "f4"
        else example.rtol / 4e-15
        if expected[0].dtype == "f8"
        else 1
    )
    code = f"ts.open({lua(example.name + '.onnx')}, {{device = {lua(cases.device)}}})({given})"
    cases.check(
        code,
        refuse if re.search(REFUSED, example.name) else lambda: expected,
        ulps=ulps,
        scale=example.atol / example.rtol,
    )


# The package has no cases for these; test_models.py holds them against ONNX Runtime.
WITHOUT_CASES = {"GlobalLpPool", "SimplifiedLayerNormalization"}


@pytest.mark.parametrize("op", sorted({op for op in OPERATORS if "." not in op} - WITHOUT_CASES))
def test_operator(cases, examples, op):
    for example in examples[op]:
        if not re.search("|".join(NOT_JUDGED), example.name):
            add(cases, example)
    cases.run()


@pytest.mark.parametrize("pattern", NOT_JUDGED)
def test_cases_that_are_not_judged(examples, pattern):
    names = [x.name for group in examples.values() for x in group if re.search(pattern, x.name)]
    pytest.skip(f"{len(names)} cases like {pattern}: {NOT_JUDGED[pattern]}")


def test_the_manual_lists_the_operators():
    listed = (ROOT / "docs/models.md").read_text().split("<!-- operators -->")[1].split("<!--")[0]
    assert listed.replace(",", " ").split() == sorted(OPERATORS)
