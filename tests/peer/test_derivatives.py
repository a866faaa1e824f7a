"""Every derivative, against central differences and against PyTorch."""

import re

import numpy as np
import pytest
from conftest import seed_of
from gradient_cases import FAMILIES, draw
from harness import HERE, ROOT, output_of, tshell

# Each stores an operand otherwise, and gives the Lua that views it as it was.
LAYOUTS = [
    (lambda x: x, ""),
    (lambda x: x.T, ".T"),
    (lambda x: x[::-1], "['::-1']"),
    (lambda x: x.repeat(2, -1), "['..., ::2']"),
]
NARROW = {"float64": "complex128", "float32": "complex64", "float16": "complex64"}


def require_none(faults):
    assert not faults, "".join(f"\n{fault}" for fault in faults)


def differentiate(request, cases, device, order=0, dtype="float64"):
    """Gives each case's operands, and what tshell has computed."""
    random, stored, lines, operands = np.random.default_rng(seed_of(request)), {}, [], []
    for number, (code, _, specs) in enumerate(cases):
        values, views = {}, ""
        for name, spec in zip("abcde", specs.split(), strict=False):
            x = draw(random, spec)
            values[name] = x.astype({"f": dtype, "c": NARROW[dtype]}.get(x.dtype.kind, x.dtype))
            store, view = LAYOUTS[random.integers(len(LAYOUTS))]
            stored[f"{number}_{name}"] = np.ascontiguousarray(store(values[name]))
            views += f"o.{name} = o.{name}{view}; "
        operands.append(values)
        lines.append(f"{views}|{code}\n")
    np.savez("in.npz", **stored)
    with open("cases.txt", "w") as file:
        file.writelines(lines)
    done = tshell(HERE / "gradients.lua", device, order)
    assert done.returncode == 0, done.stderr
    reports = zip(cases, done.stdout.splitlines(), strict=True)
    require_none([(case[0], report) for case, report in reports if report != "ok"])
    return operands, np.load("out.npz")


def check_differences(request, cases, device, order):
    cases = [case for case in cases if "stop_gradient" not in case[0]]
    _, results = differentiate(request, cases, device, order)
    wrong = []
    for number, case in enumerate(cases):
        for level in range(1, order + 1):
            by_rules, by_differences = results[f"{number}_order_{level}"]
            if not np.isclose(by_rules, by_differences, rtol=2e-6, atol=2e-6):
                wrong.append((case[0], case[2], level, by_rules, by_differences))
    require_none(wrong)


@pytest.mark.parametrize("family", FAMILIES)
def test_first_and_second_derivatives_equal_central_differences(request, device, family):
    check_differences(request, FAMILIES[family], device, order=2)


def test_a_sample_on_the_simulated_gpu(request, simulator):
    wanted = ("ts.cross_entropy(a, b)", "ts.conv(a, b, c)", "ts.layer_norm(a)", "a[b]")
    cases = [case for family in FAMILIES.values() for case in family if case[0] in wanted]
    check_differences(request, cases, "cuda", order=1)


@pytest.mark.full
@pytest.mark.parametrize("family", FAMILIES)
def test_all_on_the_simulated_gpu(request, simulator, family):
    check_differences(request, FAMILIES[family], "cuda", order=1)


def torch_gradients(code, operands):
    """In double precision, with the results weighted as gradients.lua does it."""
    import torch

    names = {"torch": torch, "F": torch.nn.functional, "np": np}
    for name, x in operands.items():
        wide = x.astype({"f": "f8", "c": "c16"}.get(x.dtype.kind, x.dtype))
        names[name] = torch.tensor(wide, requires_grad=x.dtype.kind in "fc")
    results, total = eval(code, names), 0
    for place, y in enumerate(results if isinstance(results, tuple) else [results], 1):
        angles = torch.arange(y.numel(), dtype=torch.float64).reshape(y.shape) * 1.7 + place
        weights = (-1j * angles.sqrt()).exp() if y.is_complex() else angles.sin()
        total = total + (weights.conj() * y).real.sum()
    wanted = {name: names[name] for name in operands if names[name].requires_grad}
    found = torch.autograd.grad(total, list(wanted.values()), materialize_grads=True)
    return {
        name: g.resolve_conj().resolve_neg().numpy() for name, g in zip(wanted, found, strict=True)
    }


@pytest.mark.full
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-10), ("float32", 1e-4), ("float16", 3e-2)]
)
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "writes"])
def test_gradients_equal_those_of_pytorch(request, device, family, dtype, tolerance):
    cases = [case for case in FAMILIES[family] if case[1]]
    operands, results = differentiate(request, cases, device, dtype=dtype)
    wrong = []
    for number, case in enumerate(cases):
        for name, expected in torch_gradients(case[1], operands[number]).items():
            slack = tolerance * max(np.abs(expected).max(initial=0), 1)
            if not np.allclose(results[f"{number}_{name}"], expected, rtol=0, atol=slack):
                wrong.append((case[0], case[2], name))
    require_none(wrong)


def operation_names():
    """Those that a tracer can hear of, read from the engine's sources."""
    names = set()
    for table in ["ops.def", "reductions.def"]:
        text = (ROOT / "tensor/ops" / table).read_text()
        names.update(re.findall(r"^(?:OP|REDUCTION)\((\w+),", text, re.M))
    for folder in ["tensor", "graph", "gpu", "io", "lua"]:
        for file in (ROOT / folder).rglob("*.[ch]"):
            source = re.sub(r"//.*", "", file.read_text())
            for call in re.findall(
                r"return TS_OPERATION(?:_STATUS)?\((.*?)(?:TS_SETTINGS|;)", source, re.S
            ):
                names.update(re.findall(r'"(\w+)"', call))
    return names


def test_every_operation_has_a_rule_or_a_reason():
    listing = """local rules = require('tshell.grad.rules')
      for name in pairs(rules.of) do print(name) end
      for name in pairs(rules.needless) do print(name) end"""
    listed = output_of(listing).split()
    assert len(listed) == len(set(listed))
    assert set(listed) == operation_names()
