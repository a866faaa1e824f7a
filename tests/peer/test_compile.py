"""ts.compile, against NumPy and against the same code uncompiled."""

import json

import numpy as np
import pytest
from harness import NUMBERS, lua, output_of

UNARY = [
    "abs",
    "negative",
    "square",
    "sqrt",
    "exp",
    "tanh",
    "sigmoid",
    "floor",
    "relu",
    "isnan",
    "sign",
    "logical_not",
    "gelu",
]
BINARY = [
    "add",
    "subtract",
    "multiply",
    "multiply",
    "divide",
    "maximum",
    "less",
    "equal",
    "power",
    "remainder",
    "bitwise_and",
]
REDUCTIONS = ["sum", "mean", "max", "nanmin", "any", "count_nonzero", "std", "argmax"]

# Gives how many elements differ by more than a few roundings. An error must come from both.
COMPARE = """local function f(a, b, c) %s end
local plain, x = pcall(f, a:copy(), b, c); local fused, y = pcall(ts.compile(f), a:copy(), b, c)
if not (plain and fused) then return plain == fused and 0 or -1 end
x, y = ts.tensor(x), ts.tensor(y); assert(x.dtype == y.dtype and x.shape == y.shape and x.device == y.device)
return ts.isclose(x, y, {rtol = %g, atol = 0, equal_nan = true}):logical_not():sum()""".replace(
    "\n", " "
)


def random_program(random, rank):
    names, lines = ["a", "b", "c"], []

    def operand():
        return names[-1] if random.random() < 0.5 else random.choice(names)

    for i in range(random.choice([2, 3, 5, 8, 40])):
        other = operand() if random.random() < 0.6 else random.choice(["2", "0.5", "-3"])
        forms = [
            f"{operand()}:{random.choice(UNARY)}()",
            f"{operand()}:{random.choice(BINARY)}({other})",
            f"ts.where({operand()}:real():greater(0), {operand()}, {other})",
            f"{operand()}:astype('{random.choice(['float16', 'float32', 'float64', 'bool'])}')",
            f"{operand()}['...'] + 1",
            "a:copy(); a['...'] = a:flip():copy()",
        ]
        form = random.choice(forms, p=[0.25, 0.5, 0.08, 0.07, 0.05, 0.05])
        lines.append(
            f"local _, v{i} = pcall(function() {'local t = ' + form}; return t end); v{i} = ts.is_tensor(v{i}) and v{i} or b"
        )
        names.append(f"v{i}")
    axis = lua(int(random.integers(rank))) if random.random() < 0.7 else "nil"
    last = f"({names[-1]} + a)" + (
        f":{random.choice(REDUCTIONS)}({axis})" if random.random() < 0.5 else ""
    )
    return "; ".join(lines) + "; return " + last


@pytest.mark.parametrize(
    "dtypes", [["float32"], ["float32", "float64", "int32", "bool"], NUMBERS], ids=len
)
def test_random_expressions(cases, device, dtypes):
    for _ in range(300 if device == "cpu" else 12):
        shapes = [(7,), (5, 3), (2, 3, 4), (3, 700)] + [(70, 2100), (40000, 3)] * (device == "cpu")
        shape = shapes[cases.random.integers(len(shapes))]
        others = [tuple(n if cases.random.random() < 0.7 else 1 for n in shape) for _ in range(2)]
        operands = [
            cases.new(cases.random.choice(dtypes), s) for s in [shape, others[0], others[1][-1:]]
        ]
        code = COMPARE % (random_program(cases.random, len(shape)), 1e-5)
        cases.check(code, lambda *_: 0, *operands)
    cases.run()


def test_against_numpy(cases):
    x, y = cases.new("float32", (50, 60), False), cases.new("float32", (60,), False)
    cases.check(
        "return ts.compile(function(x, y) local z = (x * y + 1):tanh(); return z, (z ^ 2 - x):mean(0) end)(a, b)",
        lambda x, y: (np.tanh(x * y + 1), (np.tanh(x * y + 1) ** 2 - x).mean(0)),
        x,
        y,
        ulps=4,
        scale=2,
    )
    cases.run()


def test_nothing_is_stale(device):
    code = f"""local x, k, late = ts.ones(3):to("{device}"), 2, nil
      local c = ts.compile(function(x) late = x + k; local y = x * k; if y:sum() > 10 then return -y end; return y + 1 end)
      print(c(x)[0]); k = 5; print(c(x)[0]); x[0] = 100; x:free(); print(late[0])"""
    assert output_of(code).split() == ["3.0", "-5.0", "6.0"]


def test_inner_results_take_no_memory():
    code = """local x = ts.ones(1 << 20); collectgarbage("stop"); local before = ts.memory().cpu.live
      local total = ts.compile(function() return ((x * 2 + 1):exp() - x):sum() end)()
      return ts.memory().cpu.live - before < 1000, total > 0"""
    assert output_of(code) == "true\ttrue"


def test_the_source():
    source = output_of(
        "ts.compile(function(x, y) return (x * y + 1):tanh():sum() end):source(ts.ones{2, 3}, ts.ones(3))"
    )
    assert (
        source.count("inline float32 chain") == 1
        and "(tanh(a))" in source
        and "reduced by sum" in source
    )


@pytest.mark.usefixtures("simulator")
@pytest.mark.parametrize("form", ["ts.gpu.fn(ts.compile(f))", "ts.compile(ts.gpu.fn(f))"])
def test_one_launch_in_a_gpu_function(form):
    code = f"""local kept; local function f(x, y) kept = x - 1; return ((x * y + 1):tanh() * 2 - y):exp() end
      local x, y = ts.rand{{30, 40}}, ts.rand(40); local expected = f(x, y)
      local function launches() return ts.gpu.status().devices[1].launches end
      local z = {form}(x, y)
      return require("tshell.base.json").encode{{launches(), z.device, ts.allclose(z, expected), ts.array_equal(kept, x - 1)}}"""
    assert json.loads(output_of(code)) == [2, "cpu", True, True]  # the second is for `kept`
