"""Weights that are used again are kept packed, which must never show in a result."""

import numpy as np
import pytest
from harness import output_of

SHAPES = {
    "matmul": ((17, 1100), (70, 1100), "x:matmul(w.T)"),
    "conv": ((1, 16, 24, 24), (20, 16, 3, 3), "x:conv(w)"),
}


def expected(kind, x, w):
    if kind == "matmul":
        return x @ w.T
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (2, 3))
    return np.einsum("nchwij,fcij->nfhw", windows, w)


@pytest.mark.parametrize("kind", SHAPES)
def test_kept_weights_give_the_same_bits_until_they_are_written(kind, tmp_path):
    x_shape, w_shape, call = SHAPES[kind]
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in (x_shape, w_shape))
    np.save(tmp_path / "x.npy", x)
    np.save(tmp_path / "w.npy", w)
    output_of(
        f"""local x, w = ts.open("x.npy"):copy(), ts.open("w.npy"):copy()
        local results = {{}}
        for _, write in ipairs {{
          function() end,
          function() w:multiply_(2) end,
          function() w["1:3"] = 0 end,
        }} do
          write()
          for _ = 1, 3 do table.insert(results, {call}) end
        end
        ts.save("y.npy", ts.stack(results))""",
        cwd=tmp_path,
    )
    results = np.load(tmp_path / "y.npy")
    cleared = 2 * w
    cleared[1:3] = 0
    for i, weights in enumerate([w, 2 * w, cleared]):
        first, *later = results[3 * i : 3 * i + 3]
        np.testing.assert_allclose(first, expected(kind, x, weights.astype(float)), atol=3e-4)
        assert all(np.array_equal(first, result) for result in later)
