"""The functions of neural networks, against PyTorch."""

import itertools

import pytest
from harness import lua

pytestmark = pytest.mark.full
DTYPES = ["float32", "float64"]


@pytest.fixture
def check(cases):
    import torch

    def with_torch(code, peer, dtype, *shapes, scale=4):
        operands = [
            cases.new(dtype, shape, False) if isinstance(shape, tuple) else shape
            for shape in shapes
        ]
        cases.check(
            code,
            lambda *x: peer(torch.nn.functional, *map(torch.tensor, x)).numpy(),
            *operands,
            ulps=4,
            scale=scale,
        )

    return with_torch


def test_convolution(cases, check):
    for dtype, rank, groups, (stride, padding, dilation) in itertools.product(
        DTYPES, [1, 2, 3], [1, 2, 4], [(1, 0, 1), (2, 1, 1), (1, "same", 2)]
    ):
        check(
            f"a:conv(b, c, {stride}, {lua(padding)}, {dilation}, {groups})",
            lambda F, *x: getattr(F, f"conv{rank}d")(*x, stride, padding, dilation, groups),
            dtype,
            (2, 4, *[7, 6, 5][:rank]),
            (8, 4 // groups, *[3, 2, 3][:rank]),
            (8,),
            scale=50,
        )
    cases.run()


def test_pooling(cases, check):
    for dtype, rank, stride, padding, ceil in itertools.product(
        DTYPES, [1, 2, 3], [None, 1, 2], [0, 1], [False, True]
    ):
        shape, given = (2, 19, *[8, 7, 6][:rank]), f"3, {lua(stride)}, {padding}, 1, {lua(ceil)}"
        check(
            f"a:max_pool({given})",
            lambda F, x: getattr(F, f"max_pool{rank}d")(x, 3, stride, padding, 1, ceil),
            dtype,
            shape,
        )
        for counted in (False, True):
            check(
                f"a:avg_pool({given}, {lua(counted)})",
                lambda F, x: getattr(F, f"avg_pool{rank}d")(x, 3, stride, padding, ceil, counted),
                dtype,
                shape,
            )
    cases.run()


def test_resizing(cases, check):
    for size in [(5, 4), (14, 27), (7, 9), (1, 1)]:
        check(
            f"a:resize({lua(size)}, 'nearest')",
            lambda F, x: F.interpolate(x, size),
            "float32",
            (2, 3, 7, 9),
        )
        for mode, (corners, smooth) in itertools.product(
            ["linear", "cubic"], [(False, False), (True, False), (False, True)]
        ):
            check(
                f"a:resize({lua(size)}, '{mode}', {lua(corners)}, {lua(smooth)})",
                lambda F, x: F.interpolate(
                    x, size, mode="bi" + mode, align_corners=corners, antialias=smooth
                ),
                "float64",
                (2, 3, 7, 9),
                scale=20,
            )
    cases.run()


def test_softmax_and_normalisations(cases, check):
    for dtype, width in itertools.product(DTYPES, [1, 37, 3000]):
        shape = (3, 6, width)
        for axis in range(3):
            check(f"a:softmax({axis})", lambda F, x: F.softmax(x, axis), dtype, shape, scale=0.01)
            check(
                f"(a * 100):log_softmax({axis})",
                lambda F, x: F.log_softmax(x * 100, axis),
                dtype,
                shape,
            )
        check(
            "a:layer_norm(b, c)",
            lambda F, x, w, b: F.layer_norm(x, w.shape, w, b),
            dtype,
            shape,
            shape[1:],
            shape[1:],
        )
        check(
            "a:rms_norm(b)",
            lambda F, x, w: F.rms_norm(x, w.shape, w),
            dtype,
            shape,
            shape[2:],
        )
        check(
            "a:group_norm(2, b, c)",
            lambda F, x, w, b: F.group_norm(x, 2, w, b),
            dtype,
            shape,
            (6,),
            (6,),
            scale=20,
        )
        check(
            "a:batch_norm(b, c:abs(), c, b)",
            lambda F, x, m, v: F.batch_norm(x, m, v.abs(), v, m),
            dtype,
            shape,
            (6,),
            (6,),
        )
        check("a:gelu('tanh')", lambda F, x: F.gelu(x, approximate="tanh"), dtype, shape)
        check("a:hardsigmoid()", lambda F, x: F.hardsigmoid(x), dtype, shape)
    cases.run()


def test_attention(cases, check):
    for dtype, heads, (queries, keys) in itertools.product(
        DTYPES, [4, 2], [(5, 5), (1, 9), (300, 700)]
    ):
        shapes = (2, 4, queries, 8), (2, heads, keys, 8), (2, heads, keys, 6)
        check(
            "ts.attention(a, b, c)",
            lambda F, *x: F.scaled_dot_product_attention(*x, enable_gqa=True),
            dtype,
            *shapes,
            scale=20,
        )
        check(
            "ts.attention(a, b, c, {causal = true, scale = 0.1})",
            lambda F, *x: F.scaled_dot_product_attention(
                *x, is_causal=True, scale=0.1, enable_gqa=True
            ),
            dtype,
            *shapes,
            scale=20,
        )
        for mask in (
            cases.new("bool", (queries, keys)),
            cases.new(dtype, (2, 1, queries, keys), False),
        ):
            check(
                "ts.attention(a, b, c, d)",
                lambda F, *x: F.scaled_dot_product_attention(*x, enable_gqa=True),
                dtype,
                *shapes,
                mask,
                scale=20,
            )
    cases.run()
