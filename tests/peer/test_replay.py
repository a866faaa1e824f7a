"""Warm runs as CUDA graphs, on the simulated driver. Every run is held against ONNX Runtime."""

import numpy as np
import pytest
from harness import ROOT, output_of
from onnx_tools import RANDOM, noise, reference
from test_passes import written

pytestmark = pytest.mark.usefixtures("simulator")

RUN = """local m, results = ts.open("%s"), {}
local function run(i)
  local inputs = {}
  for path, v in ts.open(i .. ".npz"):walk() do inputs[path:sub(2)] = v:read() end
  return m:run(inputs)[m.outputs[1].name]
end
%s
for i = 0, %d do
  results["y" .. i] = run(i)
  ts.full({100}, ts.nan, {device = "cuda"}):free()
end
ts.save("out.npz", results)
return ts.gpu.status().devices[1].replays"""


def replays(path, rounds, setup="m:to('cuda')"):
    for i, inputs in enumerate(rounds):
        np.savez(f"{i}.npz", **inputs)
    count = int(output_of(RUN % (path, setup, len(rounds) - 1)))
    for i, inputs in enumerate(rounds):
        expected = next(iter(reference(path, inputs).values()))
        np.testing.assert_allclose(np.load("out.npz")[f"y{i}"], expected, 1e-4, 1e-4, strict=True)
    return count


@pytest.mark.parametrize("setup", ["m:to('cuda')", "run = ts.gpu.fn(run)"])
def test_the_fourth_run_and_those_after_it(setup):
    path = ROOT / "examples/digits.onnx"
    rounds = [
        {"images": RANDOM.integers(0, 17, (batch, 8, 8), "u1")} for batch in [2] * 5 + [3] * 4
    ]
    assert replays(path, rounds, setup) == 3


def lookup(count):
    ids = [{"ids": RANDOM.integers(-9, 9, count)} for _ in range(6)]
    return written("e = Gather(table, ids) y = Tanh(e)", ids[0], {"table": noise(9, 12)}), ids


def test_indices_on_the_card_are_still_checked():
    path, rounds = lookup(70)
    assert replays(path, rounds) == 3
    code = """local m, ids = files[1]:to("cuda"), ts.zeros({70}, "int64")
    for _ = 1, 5 do m(ids) end
    return pcall(m, ids + 9)"""
    assert "index 9 is out of range" in output_of(code, path)


def test_short_tokens_are_replayed_when_they_change():
    path, rounds = lookup(5)
    assert replays(path, rounds) == 3


def test_a_mask_that_changes_goes_to_the_card_and_a_shape_does_not():
    text = "m = Cast<to = 1>(mask) z = Mul(x, m) y = Reshape(z, shape)"
    rounds = [
        {"x": noise(20, 6), "mask": np.roll([1, 0, 0, 0, 0, 0], i), "shape": np.array([length, -1])}
        for i, length in enumerate([4] * 6 + [5] * 4)
    ]
    assert replays(written(text, rounds[0]), rounds) == 3


def test_a_shape_that_depends_on_values():
    rounds = [{"x": np.float32(RANDOM.permutation(80) < n)} for n in [7] * 5 + [9] + [7] * 4]
    assert replays(written("y = NonZero(x)", rounds[0]), rounds) == 3


def test_noise_is_never_replayed():
    path = written("r = RandomUniformLike(x) y = Add(x, r)", {"x": noise(80)})
    code = """local m, seen = files[1]:to("cuda"), {}
    for i = 1, 6 do seen[i] = m(ts.zeros({80})):sum() end
    return #ts.unique(ts.tensor(seen))"""
    assert output_of(code, path) == "6"
