"""Operators of detectors and image models that ONNX's own cases barely touch, against ONNX Runtime."""

import itertools

import numpy as np
import pytest
from onnx_tools import RANDOM, model_of, node, noise, saved


@pytest.fixture
def check(agrees):
    def variants(op, inputs, options, opset=17, outputs=1, **how):
        nodes = [
            node(op, list(inputs), [f"y{i}_{k}" for k in range(outputs)], **each)
            for i, each in enumerate(options)
        ]
        agrees(
            saved(model_of(nodes, inputs, [y for n in nodes for y in n.output], opset=opset)),
            inputs,
            1e-5,
            **how,
        )

    return variants


def combinations(**choices):
    return [dict(zip(choices, values)) for values in itertools.product(*choices.values())]


def boxes(count, reach):
    corners = RANDOM.uniform(-2, reach, (count, 2))
    return np.hstack([corners, corners + RANDOM.uniform(0.1, reach / 2, (count, 2))]).astype("f4")


def test_regions(check):
    x, images = noise(2, 3, 9, 11), RANDOM.integers(0, 2, 6)
    options = combinations(
        mode=["avg", "max"],
        sampling_ratio=[0, 2],
        coordinate_transformation_mode=["half_pixel", "output_half_pixel"],
        output_height=[2],
        output_width=[3],
        spatial_scale=[0.5],
    )
    check("RoiAlign", {"x": x, "boxes": boxes(6, 22), "images": images}, options)
    rois = np.hstack([images[:, None], boxes(6, 22)]).astype("f4")
    check(
        "MaxRoiPool",
        {"x": x, "rois": rois},
        combinations(pooled_shape=[[2, 3]], spatial_scale=[0.5, 1.0]),
    )


def test_suppression(check):
    inputs = {
        "boxes": boxes(400, 20).reshape(2, 200, 4),
        "scores": noise(2, 3, 200),
        "most": np.int64([40]),
        "overlap": np.float32([0.3]),
        "least": np.float32([-0.5]),
    }
    check("NonMaxSuppression", inputs, combinations(center_point_box=[0, 1]), on_host=True)


@pytest.mark.parametrize("sides", [(5, 4), (3, 4, 2)])
def test_grids(check, sides):
    inputs = {"x": noise(2, 3, *sides), "grid": 1.5 * noise(2, *[3] * len(sides), len(sides))}
    modes = ["nearest", "linear", "cubic"][: 5 - len(sides)]
    check(
        "GridSample",
        inputs,
        combinations(
            mode=modes, padding_mode=["zeros", "border", "reflection"], align_corners=[0, 1]
        ),
        20,
    )


def test_positions_of_maxima(check):
    options = combinations(
        kernel_shape=[[3, 2]],
        strides=[[2, 2]],
        pads=[[1, 0, 1, 1]],
        ceil_mode=[0, 1],
        storage_order=[0, 1],
        dilations=[[1, 1], [1, 2]],
    )
    check("MaxPool", {"x": noise(2, 3, 8, 7).round()}, options, outputs=2)


def test_unique(check):
    options = [*combinations(sorted=[0, 1]), *combinations(sorted=[0, 1], axis=[0, -1])]
    check("Unique", {"x": RANDOM.integers(0, 2, (20, 3))}, options, outputs=4)


def test_batch_normalization_of_each_cell(check):
    inputs = {"x": noise(2, 3, 4), **{name: abs(noise(3, 4)) for name in "sbmv"}}
    check("BatchNormalization", inputs, [{"spatial": 0}], 7)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        ("Affine", [{"alpha": 2.0, "beta": -1.0}]),
        ("Crop", [{"border": [1, 2, 0, 1]}, {"border": [2, 1, 0, 0], "scale": [3, 2]}]),
        ("ImageScaler", [{"scale": 0.5, "bias": [1.0, 2, 3]}]),
        (
            "MeanVarianceNormalization",
            combinations(across_channels=[0, 1], normalize_variance=[0, 1]),
        ),
        ("ParametricSoftplus", [{"alpha": 2.0, "beta": 0.5}]),
        ("Scale", [{"scale": 3.0}]),
        ("ScaledTanh", [{"alpha": 2.0, "beta": 0.5}]),
        ("ThresholdedRelu", [{"alpha": 0.5}]),
    ],
)
def test_retired_operators(check, op, options):
    check(op, {"x": noise(2, 3, 6, 5)}, options, 8)


def test_dynamic_slice(check):
    check(
        "DynamicSlice",
        {"x": noise(4, 5), "from": np.int64([1]), "to": np.int64([-1]), "axes": np.int64([1])},
        [{}],
        9,
    )
