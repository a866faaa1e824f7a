"""Products, linear algebra and Fourier transforms, against NumPy."""

import itertools
import os
import subprocess

import numpy as np
import pytest
from harness import COMPLEX, NUMBERS, TSHELL, error_of, lua, output_of

SOLVED = ["float32", "float64", *COMPLEX]


def wide_product(a, b):
    dtype = np.result_type(a, b)
    wide = np.result_type(dtype, "f8") if dtype.kind in "fc" else dtype
    return np.matmul(a.astype(wide), b.astype(wide)).astype(dtype)


def test_matmul_shapes_and_dtypes(cases):
    shapes = [
        ((3, 4), (4, 5)),
        ((4,), (4, 5)),
        ((3, 4), (4,)),
        ((4,), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((3, 0), (0, 2)),
        ((0, 4), (4, 2)),
        ((3, 4), (5, 2)),
        ((), (3,)),
        ((2, 3, 4), (3, 4, 2)),
        ((2, 3, 4), (4, 5)),
    ]
    for dtype, (left, right) in itertools.product(NUMBERS, shapes):
        cases.check(
            "a:matmul(b)",
            wide_product,
            cases.new(dtype, left, False),
            cases.new(dtype, right, False),
            scale=20,
        )
    cases.check(
        "a:matmul(b)",
        wide_product,
        cases.new("int8", (3, 4)),
        cases.new("float32", (4, 2), False),
        scale=500,
    )
    cases.check(
        "a:matmul(b)", np.matmul, np.array([[np.nan, 0], [np.inf, 1]]), np.array([[0.0, 1], [1, 1]])
    )
    cases.run()


def test_matmul_sizes(cases, each_isa):
    lengths = [1, 2, 5, 12, 13, 31, 64, 97, 260, 530, 1100]
    for _ in range(60):
        m, k, n = (int(length) for length in cases.random.choice(lengths, 3))
        dtype = cases.random.choice(["float32", "float64"])
        cases.check(
            "a:matmul(b)",
            wide_product,
            cases.new(dtype, (m, k), False),
            cases.new(dtype, (k, n), False),
            scale=4 * k,
        )
    cases.run()


EQUATIONS = {
    "ij,jk->ik": [(3, 4), (4, 5)],
    "ij,jk": [(3, 4), (4, 5)],
    "ii": [(4, 4)],
    "ii->i": [(4, 4)],
    "ji": [(3, 4)],
    "ijk->kj": [(2, 3, 4)],
    "i,j->ij": [(3,), (4,)],
    "i,i": [(5,), (5,)],
    "...ij,...jk->...ik": [(2, 1, 3, 4), (5, 4, 2)],
    "bhqd,bhkd->bhqk": [(2, 3, 4, 5), (2, 3, 6, 5)],
    "ij,jk,kl->li": [(2, 3), (3, 4), (4, 5)],
    "ij,ij->j": [(3, 4), (1, 4)],
    "iij,jk->": [(3, 3, 2), (2, 4)],
    ",i->i": [(), (3,)],
    "ij,jk->iq": [(3, 4), (4, 5)],
    "ij,kj->ik": [(3, 4), (5, 3)],
    "Ba, aB -> B": [(3, 0), (0, 3)],
}


def test_einsum_and_its_kin(cases):
    for dtype in ["int64", "float64", "complex128"]:
        for equation, shapes in EQUATIONS.items():
            operands = [cases.new(dtype, shape, False) for shape in shapes]
            cases.check(
                f"ts.einsum('{equation}', {', '.join('abc'[: len(shapes)])})",
                lambda *x: np.einsum(equation, *x),
                *operands,
                scale=200,
            )
        a, b = cases.new(dtype, (2, 3, 3), False), cases.new(dtype, (3, 3), False)
        for name in ["dot", "inner", "outer", "tensordot", "vecdot", "cross"]:
            cases.check(f"ts.{name}(a, b)", getattr(np, name), a, b, scale=50)
        cases.check(
            "a:tensordot(b, {{2, 1}, {0, 1}}), b:trace(1)",
            lambda a, b: (np.tensordot(a, b, [[2, 1], [0, 1]]), b.trace(1)),
            a,
            b,
            scale=50,
        )
    cases.run()


def well_conditioned(cases, dtype, shape):
    return (cases.values(dtype, shape, False) + 12 * np.eye(*shape[-2:])).astype(dtype)


@pytest.mark.parametrize("dtype", [*SOLVED, "int32"])
def test_square_matrices(cases, dtype):
    for shape in [(1, 1), (5, 5), (2, 3, 4, 4), (0, 3, 3), (3, 4)]:
        a, b = well_conditioned(cases, dtype, shape), cases.values(dtype, (shape[-1], 2), False)
        for name in ["inv", "det", "slogdet"]:
            cases.check(f"ts.linalg.{name}(a)", getattr(np.linalg, name), a, ulps=20, scale=1)
        cases.check(
            "ts.linalg.solve(a, b), ts.linalg.solve(a, b[':, 0'])",
            lambda a, b: (np.linalg.solve(a, b), np.linalg.solve(a, b[:, 0])),
            a,
            b,
            ulps=20,
            scale=1,
        )
        for power in (0, 3, -2):
            cases.check(
                f"ts.linalg.matrix_power(a, {power})",
                lambda a: np.linalg.matrix_power(a, power),
                a,
                ulps=20,
                scale=1000 if power > 0 else 1,
            )
        positive = a @ a.conj().mT
        cases.check(
            "ts.linalg.cholesky(a), ts.linalg.cholesky(a, true)",
            lambda a: (np.linalg.cholesky(a), np.linalg.cholesky(a, upper=True)),
            positive,
            ulps=20,
            scale=10,
        )
        cases.check("ts.linalg.eigvalsh(a)", np.linalg.eigvalsh, positive, ulps=20, scale=300)
        rebuilt = (
            "local w, v = ts.linalg.eigh(a); return (v * w['..., None, :']):matmul(v.mT:conj())"
        )
        cases.check(
            rebuilt, lambda a: a * np.linalg.eigvalsh(a).dtype.type(1), positive, ulps=20, scale=300
        )
    for name in ["inv", "cholesky", "det"]:
        cases.check(f"ts.linalg.{name}(a)", getattr(np.linalg, name), np.zeros((3, 3), dtype))
    cases.run()


@pytest.mark.parametrize("dtype", SOLVED)
def test_factorisations(cases, dtype):
    for shape in [(6, 3), (3, 6), (4, 4), (2, 5, 3)]:
        a = well_conditioned(cases, dtype, shape)
        for code, peer in {
            "ts.linalg.qr(a)": np.linalg.qr,
            "ts.linalg.qr(a, 'complete')": lambda a: np.linalg.qr(a, "complete"),
            "ts.linalg.svdvals(a)": np.linalg.svdvals,
            "local u, s, v = ts.linalg.svd(a, false); return (u * s['..., None, :']):matmul(v)": lambda a: (
                a
            ),
            "local u, _, v = ts.linalg.svd(a); return u:matmul(u.mT:conj()), v:matmul(v.mT:conj())": lambda a: [
                q @ q.mT.conj() for q in np.linalg.svd(a)[::2]
            ],
            "ts.linalg.pinv(a)": np.linalg.pinv,
            "ts.linalg.matrix_rank(a), ts.linalg.matrix_rank(a * 0 + 1)": lambda a: (
                np.linalg.matrix_rank(a),
                np.linalg.matrix_rank(a * 0 + 1),
            ),
        }.items():
            cases.check(code, peer, a, ulps=20, scale=10)
        if len(shape) == 2:
            for right in [(shape[0],), (shape[0], 2)]:
                cases.check(
                    "ts.linalg.lstsq(a, b)",
                    np.linalg.lstsq,
                    a,
                    cases.values(dtype, right, False),
                    ulps=20,
                    scale=10,
                    exact_dtype=False,
                )
    square = well_conditioned(cases, dtype, (4, 4))
    cases.check(
        "local w, v = ts.linalg.eig(a); return (a:matmul(v) - v * w):abs(), w:abs():sort()",
        lambda a: (abs(a) * 0, np.sort(abs(np.linalg.eigvals(a)))),
        square,
        ulps=20,
        scale=20,
    )
    cases.run()


def test_eigenvalues_read_one_triangle(cases):
    for dtype, side in itertools.product(["float64", "complex128"], "LU"):
        a = np.array([[2, np.nan, np.inf], [1, 2, np.nan], [0, 1, 5]], dtype)
        a = a if side == "L" else a.T
        code = f"ts.linalg.eigvalsh(a, '{side}')"
        cases.check(code, lambda a: np.linalg.eigvalsh(a, side), a, ulps=20)
    cases.run()
    assert "NaN or infinity" in error_of("ts.linalg.eigvalsh({{2, 1}, {ts.inf, 2}})")


@pytest.mark.parametrize(
    "name, dtype, side",
    [("svd", "float64", 23170), ("svd", "complex128", 20724), ("eigh", "float64", 32767)],
)
def test_workspace_past_32_bits_is_refused(name, dtype, side):
    code = f"ts.linalg.{name}(ts.zeros({{%d, %d}}, '{dtype}', 'meta'))"
    assert "32-bit" in error_of(code % (side, side))
    assert output_of(code % (side - 1, side - 1) + ".shape[0]") == str(side - 1)


@pytest.mark.parametrize(
    "name, value",
    [("OMP_DYNAMIC", "true"), ("OMP_THREAD_LIMIT", "1"), ("OMP_MAX_ACTIVE_LEVELS", "0")],
)
def test_lapack_ends_when_openmp_withholds_threads(name, value):
    code = """local a = ts.randn({300, 300}, "float64")
    local q, r = ts.linalg.qr(a)
    assert(ts.allclose(q:matmul(r), a))"""
    subprocess.run(
        [TSHELL, "--threads", str(min(os.cpu_count() + 1, 256)), "-e", code],
        env={**os.environ, name: value, "OMP_WAIT_POLICY": "passive"},
        timeout=300,
        check=True,
    )


def test_norms(cases):
    orders = [None, 0, 1, 2, -1, -2, 3, np.inf, -np.inf, "fro", "nuc"]
    for dtype, order, (shape, axis) in itertools.product(
        ["int16", *SOLVED],
        orders,
        [((7,), None), ((4, 5), None), ((2, 4, 5), 1), ((2, 4, 5), (2, 0))],
    ):
        cases.check(
            f"ts.linalg.norm(a, {lua(order)}, {lua(axis)})",
            lambda a: np.linalg.norm(a, order, axis),
            cases.values(dtype, shape, False),
            ulps=8,
            scale=10,
        )
    x = cases.values("float64", (2, 3, 4), False)
    cases.check(
        "ts.linalg.vector_norm(a, {axis = {0, 2}}), ts.linalg.matrix_norm(a, true)",
        lambda a: (np.linalg.vector_norm(a, axis=(0, 2)), np.linalg.matrix_norm(a, keepdims=True)),
        x,
        ulps=4,
    )
    cases.run()


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_transform_along_one_axis(cases, name):
    for dtype, n, axis, norm in itertools.product(
        ["int16", *SOLVED], [None, 1, 8, 21, 0], [0, -1], ["backward", "ortho", "forward"]
    ):
        cases.check(
            f"ts.fft.{name}(a, {lua(n)}, {axis}, '{norm}')",
            lambda a: getattr(np.fft, name)(a, n, axis, norm),
            cases.new(dtype, (6, 15), False),
            scale=200,
        )
    cases.run()


def test_transforms_over_several_axes(cases):
    for name, dtype in itertools.product(
        ["fft2", "ifft2", "rfft2", "irfft2", "fftn", "ifftn", "rfftn", "irfftn"], SOLVED
    ):
        a, peer = cases.new(dtype, (3, 6, 7), False), getattr(np.fft, name)
        cases.check(f"ts.fft.{name}(a)", peer, a, scale=400)
        cases.check(
            f"ts.fft.{name}(a, {{4, 9}}, {{2, 0}})", lambda a: peer(a, (4, 9), (2, 0)), a, scale=400
        )
    cases.check(
        "ts.fft.fftshift(a), ts.fft.ifftshift(a, 1)",
        lambda a: (np.fft.fftshift(a), np.fft.ifftshift(a, 1)),
        cases.new("int8", (4, 5)),
    )
    for n in (1, 6, 7):
        cases.check(
            f"ts.fft.fftfreq({n}, 0.5, 'float64'), ts.fft.rfftfreq({n}, 0.5, 'float64')",
            lambda: (np.fft.fftfreq(n, 0.5), np.fft.rfftfreq(n, 0.5)),
        )
    cases.run()
