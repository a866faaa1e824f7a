"""Forms that exporters write and ONNX's own cases leave out, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from harness import output_of
from onnx import parser
from onnx_tools import RANDOM, model_of, node, noise, reference, run, saved

F = np.float32


def one_node(op, given, outputs=("y",), opset=17, **attributes):
    """The path of a model that is fed all that is given, and its inputs. None is left out."""
    names = ["" if x is None else f"x{i}" for i, x in enumerate(given)]
    inputs = {name: np.asarray(x) for name, x in zip(names, given) if name}
    nodes = [node(op, names, outputs, **attributes)]
    shapes = {name: [None] * x.ndim for name, x in inputs.items()}
    return saved(model_of(nodes, inputs, filter(None, outputs), {}, opset, shapes)), inputs


def parsed(text, opset=17, ir_version=8):
    header = f'<ir_version: {ir_version}, opset_import: ["": {opset}]>'
    return saved(parser.parse_model(header + text))


def test_slices_whose_ends_lie_outside(agrees):
    far = [-(2**63), -9, -5, -1, 0, 9, 2**31 - 1, 2**63 - 1]
    nodes = [
        node("Slice", ["x", str(start), str(end), "0", str(step)], [f"{start}:{end}:{step}"])
        for start, end, step in itertools.product(far, far, [-2, -1, 1])
    ]
    inputs, numbers = {"x": noise(5)}, {str(n): np.int64([n]) for n in [*far, -2, 1]}
    agrees(saved(model_of(nodes, inputs, [n.output[0] for n in nodes], numbers)), inputs)


@pytest.mark.parametrize("scales", [(2, 0.6), (0.6, 1.5)])
def test_an_old_resize_that_shrinks_one_axis_and_stretches_another(agrees, scales):
    agrees(*one_node("Resize", [noise(1, 2, 7, 9), F([1, 1, *scales])], opset=10))


@pytest.mark.parametrize("scale", [1 / 3, 2 / 3, 1 / 5, 1 / 6])
def test_nearest_cells_do_not_drift_along_an_axis(agrees, scale):
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    agrees(*one_node("Resize", [noise(1, 1, 2, 600), None, F([1, 1, 1, scale])], **how))


def test_empty_parts_of_another_shape_are_not_joined(agrees):
    agrees(*one_node("Concat", [noise(0, 5), noise(2, 3), noise(0, 0), noise(1, 3)], axis=0))
    agrees(*one_node("Concat", [noise(2, 0), noise(2, 0)], axis=0))


def test_empty_inputs(agrees):
    agrees(*one_node("Hardmax", [noise(3, 0)]))
    agrees(*one_node("DynamicQuantizeLinear", [noise(0, 3)], ["y", "scale", "zero"]))


def test_limits_that_are_lists_add_no_axis(agrees):
    agrees(*one_node("Clip", [F(3), F([0]), F([1])]))


def test_activations_with_negative_parameters(agrees):
    agrees(*one_node("Celu", [noise(30)], alpha=-1.5))
    agrees(*one_node("Shrink", [noise(30)], lambd=-0.5, bias=0.2))


@pytest.mark.parametrize("shape", [(1, 1, 4), (2, 1, 4), (3, 1)])
def test_norms_whose_scales_broadcast(agrees, shape):
    x = noise(2, 3, 4)
    agrees(*one_node("LayerNormalization", [x, noise(*shape), noise(4)]))
    agrees(*one_node("LayerNormalization", [x, noise(4), noise(*shape)]))
    agrees(*one_node("RMSNormalization", [x, noise(*shape)], opset=23))


def test_batch_norm_of_a_vector(agrees):
    agrees(*one_node("BatchNormalization", [noise(5), *abs(noise(4, 1))]))


def test_batch_norm_does_not_train_for_outputs_that_are_left_out(device):
    given = [noise(2, 3, 4), *abs(noise(4, 3))]
    expected = reference(*one_node("BatchNormalization", given, opset=9))["y"]
    got = run(*one_node("BatchNormalization", given, ["y", "", "", "", ""], 9), "--device", device)
    np.testing.assert_allclose(got["y"], expected, 1e-5, 1e-5)


def test_suppression_with_no_threshold_takes_any_score(agrees):
    given = [noise(1, 3, 4), F([[[-np.inf, 1, -1]]]), np.int64([9]), F([1])]
    agrees(*one_node("NonMaxSuppression", given), on_host=True)


def test_last_inputs_that_are_left_out(agrees):
    given = [*noise(3, 1, 3, 4), *[None] * 7]
    agrees(*one_node("MultiHeadAttention", given, domain="com.microsoft", num_heads=2))


@pytest.mark.parametrize("operands", ["w, k", "k, w"])
def test_a_division_of_integers_ends_a_chain(agrees, operands):
    path = parsed(f"""g (float[N] x, float[N] z, int64[N] i, int64[N] k) => (y) {{
        c = Less(x, z) w = Where(c, i, k) y = Div({operands}) }}""")
    x, z = noise(2, 20000)
    i, k = RANDOM.choice([-7, -2, 3, 9], (2, 20000))
    agrees(path, {"x": x, "z": z, "i": i, "k": k})


def test_a_loop_whose_counters_are_lists(agrees):
    path = parsed("""g (int64 n) => (rounds, truths) {
        rounds, truths = Loop(n, "") <body = b (int64[1] i, bool[1] go) => (bool[1] on, int64[1] r, bool[1] t) {
            on = Identity(go) r = Identity(i) t = Identity(go) }> }""")
    agrees(path, {"n": np.array(3)})


WEIGHT = "float[2] w = {1, 2}"
WITH_WEIGHTS = {
    "If": f"""If(c) <then_branch = t ({WEIGHT}) => (float[2] r) {{ r = Add(x, w) }},
                     else_branch = e () => (float[2] r) {{ r = Neg(x) }}>""",
    "Loop": f"""Loop(n, c, x) <body = b (int64 i, bool go, float[2] s, {WEIGHT}) => (bool on, float[2] t) {{
                on = Identity(go) t = Add(s, w) }}>""",
    "Scan": f"""Scan(x, rows) <num_scan_inputs = 1, body = b (float[2] s, float[2] row, {WEIGHT}) => (float[2] t) {{
                t = Sum(s, row, w) }}>""",
}


@pytest.mark.parametrize("op", WITH_WEIGHTS)
def test_an_old_subgraph_lists_its_weights_as_inputs(agrees, op):
    text = f"g (bool c, int64 n, float[2] x, float[3, 2] rows) => (y) {{ y = {WITH_WEIGHTS[op]} }}"
    inputs = {"c": np.array(True), "n": np.array(3), "x": noise(2), "rows": noise(3, 2)}
    agrees(parsed(text, 9, 3), inputs)


def test_the_summary_of_a_dropout_that_trains():
    weights = {"ratio": F(0.5), "trains": np.array(True)}
    nodes = [node("Dropout", ["x", *weights], ["y"], seed=3)]
    assert "(3, 7)" in output_of(
        "model:summary()", saved(model_of(nodes, {"x": noise(3, 7)}, ["y"], weights))
    )


def test_the_summary_of_a_split_with_no_outputs():
    path = saved(model_of([node("Split", ["x"], [])], {"x": noise(3)}, ["x"]))
    assert "Split" in output_of("model:summary()", path)
