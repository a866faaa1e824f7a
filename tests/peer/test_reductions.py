"""Reductions, statistics and ordering, against NumPy."""

import itertools

import numpy as np
import pytest
import scipy.special
import scipy.stats
from harness import COMPLEX, FLOATS, NUMBERS, REALS, lua, output_of

OVER = [
    ((), None),
    ((0,), None),
    ((67,), 0),
    ((5, 37), None),
    ((5, 37), 0),
    ((5, 37), -1),
    ((0, 3), 0),
    ((0, 3), 1),
    ((3, 4, 19), (0, 2)),
    ((3, 4, 19), 1),
    ((3, 4), ()),
    ((3, 4), 2),
    ((3, 4), (0, 0)),
]


def exactly(name):
    """NumPy's dtype, but values that are summed in 64 bits, as NumPy's own are not."""

    def peer(a, *arguments, **options):
        result = getattr(np, name)(a, *arguments, **options)
        if a.dtype.kind not in "fc":
            return result
        return getattr(np, name)(a.astype(np.result_type(a, "f8")), *arguments, **options).astype(
            result.dtype
        )

    return peer


@pytest.mark.parametrize(
    "name",
    [
        "sum",
        "nansum",
        "prod",
        "nanprod",
        "mean",
        "nanmean",
        "var",
        "std",
        "nanvar",
        "nanstd",
        "any",
        "all",
        "count_nonzero",
        "max",
        "min",
        "nanmax",
        "nanmin",
        "ptp",
        "median",
        "nanmedian",
    ],
)
def test_reduction(cases, name):
    orders = name.endswith(("max", "min", "ptp", "median"))
    for dtype, (shape, axis) in itertools.product(REALS if orders else NUMBERS, OVER):
        if name.endswith("median") and (axis == () or 0 in shape):
            continue  # NumPy's own answers there vary with its version
        keepdims = bool(cases.random.integers(2))
        a = cases.new(dtype, shape, dtype in FLOATS or name in ("sum", "prod", "max", "min", "ptp"))
        cases.check(
            f"ts.{name}(a, {lua(axis)}, {{keepdims = {lua(keepdims)}}})",
            lambda a: exactly(name)(a, axis=axis, keepdims=keepdims),
            a,
            ulps=4,
            scale=None if orders else 50,
        )
    cases.run()


@pytest.mark.parametrize(
    "name",
    ["argmax", "argmin", "nanargmax", "nanargmin", "cumsum", "cumprod", "nancumsum", "nancumprod"],
)
def test_along_one_axis(cases, name):
    for dtype, (shape, axis) in itertools.product(REALS if "arg" in name else NUMBERS, OVER):
        if not isinstance(axis, tuple):
            peer = getattr(np, name) if "arg" in name else exactly(name)
            cases.check(
                f"ts.{name}(a, {lua(axis)})",
                lambda a: peer(a, axis),
                cases.new(dtype, shape),
                ulps=4,
                scale=10,
            )
    cases.run()


def test_large_reductions(cases):
    for shape, dtype in itertools.product(
        [(700, 601), (3, 140_001), (140_001, 3), (70, 80, 90)], ["float32", "int16"]
    ):
        a = cases.new(dtype, shape, False)
        for axis in [None, *range(len(shape))]:
            cases.check(
                f"a:sum({lua(axis)}), a:var({lua(axis)})",
                lambda a: (exactly("sum")(a, axis), exactly("var")(a, axis)),
                a,
                ulps=1000 if dtype == "int16" else 1,
                scale=1,
            )
            cases.check(
                f"a:max({lua(axis)}), a:argmin({lua(axis)})",
                lambda a: (a.max(axis), a.argmin(axis)),
                a,
            )
        cases.check(
            "a:cumsum(0), a:cumsum(-1)",
            lambda a: (exactly("cumsum")(a, 0), exactly("cumsum")(a, -1)),
            a,
            scale=1,
        )
    cases.run()


def test_sums_stay_accurate_past_2_to_the_24():
    code = """local x = ts.full({2^24 + 2^22, 2}, 0.1)
    return x:sum() / 2, x:sum(0)[1], x.T:sum(1)[0], x:mean(0)[0] * #x, x[":, 0"]:cumsum()[-1]"""
    expected = float(np.float32(0.1)) * (2**24 + 2**22)
    np.testing.assert_allclose(
        [float(word) for word in output_of(code).split()], [expected] * 5, 2e-7
    )


@pytest.mark.slow_to_sanitize
def test_sizes_are_64_bit():
    code = """local x = ts.tensor({0, 1}, "uint8"):broadcast_to({2^31 + 5, 2})
    return x.size, x:sum(), x[{2^31 + 4, 1}], x["2147483650:"].shape"""
    assert output_of(code).split("\t") == [str(2**32 + 10), str(2**31 + 5), "1", "(3, 2)"]


def test_results_do_not_depend_on_threads():
    code = """ts.seed(5); local x = ts.randn({700, 901})
    for _, y in ipairs{x, ts.rand({300001}), ts.randint(0, 99, {300001}), x:sum(0), x:matmul(x.T), x:softmax()} do
      print(("%a %a"):format(y:sum(), y:square():mean()))
    end"""
    assert len({output_of(code, "--threads", count) for count in (1, 2, 5)}) == 1


def test_random_numbers_follow_their_distributions():
    output_of(
        "ts.seed(3); ts.save('r.npz', {u = ts.rand({99999}), n = ts.randn({99999}), d = ts.randn({99999}, 'float64'), i = ts.randint(-3, 7, {99999}), p = ts.permutation(999)})"
    )
    drawn = np.load("r.npz")
    for name, law in [("u", "uniform"), ("n", "norm"), ("d", "norm")]:
        assert scipy.stats.kstest(drawn[name], law).pvalue > 1e-3
        assert abs(np.corrcoef(drawn[name][1:], drawn[name][:-1])[0, 1]) < 0.02
    assert scipy.stats.chisquare(np.bincount(drawn["i"] + 3, minlength=10)).pvalue > 1e-3
    assert sorted(drawn["p"]) == list(range(999)) != list(drawn["p"])


def test_options_of_reductions(cases):
    a, w = cases.new("float64", (4, 9), False), cases.put(cases.random.random(9))
    for code, peer in {
        "a:var(0, {ddof = 1}), a:std(1, {correction = 1})": lambda a, w: (
            a.var(0, ddof=1),
            a.std(1, ddof=1),
        ),
        "a:sum(0, {dtype = 'float32'})": lambda a, w: a.astype("f4").sum(0, "f8").astype("f4"),
        "a:average(1, b), a:average()": lambda a, w: (np.average(a, 1, w), np.average(a)),
        "a:logsumexp(1)": lambda a, w: scipy.special.logsumexp(a, 1),
        "a:diff(), a:diff(2, 0), b:diff({prepend = 0})": lambda a, w: (
            np.diff(a),
            np.diff(a, 2, 0),
            np.diff(w, prepend=0),
        ),
        "a:cumulative_sum(1, {include_initial = true})": lambda a, w: np.cumulative_sum(
            a, axis=1, include_initial=True
        ),
        "a:cov(), b:cov(b * b)": lambda a, w: (np.cov(a), np.cov(w, w * w)),
        "b:corrcoef(b * b)": lambda a, w: np.corrcoef(w, w * w),
        "ts.interp(a, b:sort(), b)": lambda a, w: np.interp(a, np.sort(w), w),
    }.items():
        cases.check(code, peer, a, w, ulps=8, scale=10)
    cases.run()


@pytest.mark.parametrize("name", ["quantile", "nanquantile"])
def test_quantiles(cases, name):
    methods = ["linear", "lower", "higher", "nearest", "midpoint"]
    for dtype, method, axis in itertools.product(
        ["int32", "float32", "float64"], methods, [None, 0, 1, (0, 2)]
    ):
        x = cases.values(dtype, (4, 9, 3), False)
        if dtype != "int32":
            x[0, 2] = np.nan
        for q in (0.3, [0, 0.125, 0.5, 1]):
            cases.check(
                f"ts.{name}(a, {lua(q)}, {lua(axis)}, {{method = '{method}'}})",
                lambda a: getattr(np, name)(a, q, axis, method=method),
                x,
                scale=10,
                exact_dtype=dtype != "float32",
            )
    cases.check(
        "a:percentile({10, 95})", lambda a: np.percentile(a, [10, 95]), np.arange(17), ulps=4
    )
    cases.check("a:quantile(1.5)", lambda a: np.quantile(a, 1.5), np.arange(17))
    cases.run()


def test_histograms(cases):
    for dtype in ["uint8", "int64", "float32", "float64"]:
        a, w = cases.new(dtype, (7, 300), False), cases.values("float64", (7, 300), False)
        cases.check("a:histogram()", np.histogram, a)
        cases.check("a:histogram(7, {-1, 2.5})", lambda a: np.histogram(a, 7, (-1, 2.5)), a)
        cases.check("a:histogram({0, 1, 3, 9})", lambda a: np.histogram(a, [0, 1, 3, 9]), a)
        cases.check(
            "a:histogram(5, {density = true})",
            lambda a: np.histogram(a, 5, density=True),
            a,
            ulps=1 if dtype != "float32" else 1e9,
        )
        cases.check(
            "a:histogram(5, {weights = b})",
            lambda a, b: np.histogram(a, 5, weights=b),
            a,
            w,
            scale=1000,
        )
        cases.check(
            "a:digitize({0, 1, 4}), a:digitize({4, 1, 0}, true)",
            lambda a: (np.digitize(a, [0, 1, 4]), np.digitize(a, [4, 1, 0], True)),
            a,
        )
    tenths = np.arange(31) / 10
    cases.check("a:histogram(30)", lambda a: np.histogram(a, 30), tenths)
    cases.check("a:histogram()", np.histogram, np.array([1, np.nan]))
    for counts in (cases.random.integers(0, 50, 999), np.zeros(0, "i8"), np.array([1, -1])):
        cases.check(
            "a:bincount(), a:bincount({minlength = 60})",
            lambda a: (np.bincount(a), np.bincount(a, minlength=60)),
            counts,
        )
    cases.check("a:bincount(b)", np.bincount, np.array([3, 0, 3]), np.array([0.5, 1, 2]))
    cases.run()


def descending(a, axis):
    return a.shape[axis] - 1 - np.flip(np.flip(a, axis).argsort(axis, stable=True), axis)


def test_sorting(cases, each_isa):
    for dtype, (shape, axis) in itertools.product(
        NUMBERS, [((0,), 0), ((1,), 0), ((5, 37), 0), ((5, 37), 1), ((3, 700), -1), ((70_001,), 0)]
    ):
        a = cases.new(dtype, shape)
        cases.check(
            f"a:sort({axis}), a:argsort({axis})",
            lambda a: (np.sort(a, axis), a.argsort(axis, stable=True)),
            a,
            ulps=0,
        )
        cases.check(
            f"a:sort({axis}, true), a:argsort({axis}, true)",
            lambda a: (np.flip(np.sort(a, axis), axis), descending(a, axis)),
            a,
            ulps=0,
        )
        if shape[axis] >= 3 and dtype not in COMPLEX:
            top = descending(a.value, axis).take(range(3), axis)
            cases.check(
                f"a:topk(3, {axis})", lambda a: (np.take_along_axis(a, top, axis), top), a, ulps=0
            )
    cases.run()


def test_sorting_every_length_and_awkward_orders(cases, each_isa):
    for dtype in ["float32", "int32", "float64", "uint64"]:
        for length in [*range(1, 300, 7), 511, 513, 1025, 4099]:
            cases.check("a:sort()", np.sort, cases.values(dtype, (length,)), ulps=0)
        ramp = np.arange(300_001)
        for x in (
            ramp,
            ramp[::-1],
            ramp % 2,
            ramp * 0,
            abs(ramp - 150_000),
            cases.random.permutation(ramp),
        ):
            cases.check("a:sort()", np.sort, x.astype(dtype), ulps=0)
    cases.run()


def test_unique_and_searching(cases):
    for dtype, shape in itertools.product(REALS, [(0,), (), (60,), (7, 9)]):
        a, b = cases.new(dtype, shape), cases.new(dtype, (30,))
        cases.check(
            "a:unique(true, true, true)", lambda a: np.unique(a, True, True, True), a, ulps=0
        )
        cases.check("a:isin(b)", np.isin, a, b)
        for side in ("left", "right"):
            cases.check(
                f"b:sort():searchsorted(a, '{side}')",
                lambda a, b: np.searchsorted(np.sort(b), a, side),
                a,
                b,
            )
    rows = cases.random.integers(0, 2, (20, 3))
    cases.check(
        "a:unique({axis = 0, return_counts = true})",
        lambda a: np.unique(a, axis=0, return_counts=True),
        rows,
    )
    cases.check("a:searchsorted(2.5)", lambda a: a.searchsorted(2.5), np.arange(5))
    cases.run()


def test_logsumexp_of_many_halves(cases):
    x = np.zeros(100_000, "f2")
    cases.check("a:logsumexp({0}, true)", lambda a: np.log([a.size]).astype("f2"), x)
    cases.run()


def test_running_booleans(cases):
    for x, name in itertools.product([[0, 1, -1], [0.5, 0.0, 2.0]], ["cumsum", "cumprod"]):
        cases.check(f"a:{name}(0, 'bool')", lambda a: getattr(np, name)(a, 0, bool), np.array(x))
    cases.run()


def test_membership_of_long_integers_is_exact(cases):
    unsigned = np.array([2**60 + 2, 2**60 + 4, 2**64 - 1, 0], "u8")
    signed = np.array([2**60 + 1, 2**60 + 2, 2**60 + 3, -1, 0], "i8")
    for pair in [(unsigned, signed), (signed, unsigned), (unsigned, signed[-2:].astype("i1"))]:
        cases.check(
            "a:isin(b)", lambda a, b: np.array([n in b.tolist() for n in a.tolist()]), *pair
        )
    cases.run()
