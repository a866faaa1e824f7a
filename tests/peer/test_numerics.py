"""Derivatives, convolutions, windows, sets, histograms and fits of tensors, against NumPy and SciPy."""

import numpy as np
import scipy.integrate
import scipy.optimize
from harness import lua, output_of

LOOSE = {"ulps": 4096, "scale": 10}


def smooth(cases, shape):
    return cases.put(cases.random.normal(size=shape))


def test_calculus(cases):
    places = np.cumsum(cases.random.uniform(0.5, 2, 6))
    for axis in [0, 1]:
        y, x = smooth(cases, (6, 6)), cases.put(places)
        for order in [1, 2]:
            cases.check(
                f"ts.gradient(a, b, {axis}, {order})",
                lambda a, b, axis=axis, order=order: np.gradient(a, b, axis=axis, edge_order=order),
                y,
                x,
                **LOOSE,
            )
        cases.check(
            f"(select({axis + 1}, ts.gradient(a, 0.5)))",
            lambda a, k=axis: np.gradient(a, 0.5)[k],
            y,
            **LOOSE,
        )
        cases.check(
            f"(select({axis + 1}, ts.gradient(a, {{2, b}})))",
            lambda a, b, k=axis: np.gradient(a, 2, b)[k],
            y,
            x,
            **LOOSE,
        )
        cases.check(
            f"ts.trapezoid(a, b, {{axis = {axis}}})",
            lambda a, b, k=axis: np.trapezoid(a, b, axis=k),
            y,
            x,
            **LOOSE,
        )
        cases.check(
            f"ts.unwrap(a * 9, {{axis = {axis}}})",
            lambda a, k=axis: np.unwrap(a * 9, axis=k),
            y,
            **LOOSE,
        )
    cases.check(
        "ts.cumulative_trapezoid(a, {dx = 2})",
        lambda a: scipy.integrate.cumulative_trapezoid(a, dx=2),
        y,
        **LOOSE,
    )
    cases.check("ts.gradient(a)", np.gradient, cases.put(np.array([1, 4, 9, 7])))
    cases.check(
        "ts.unwrap(a, {period = 6})",
        lambda a: np.unwrap(a, period=6),
        cases.put(np.array([0, 3, 0, 5, 1, 9])),
    )
    cases.check("ts.polyfit(b, a, 2)", lambda a, b: np.polyfit(b, a, 2), y, x, **LOOSE)
    cases.check(
        "ts.polyfit(b, a[0], 1, b)", lambda a, b: np.polyfit(b, a[0], 1, w=b), y, x, **LOOSE
    )
    cases.check("ts.polyval(b, a)", lambda a, b: np.polyval(b, a), y, x, **LOOSE)
    cases.check("ts.vander(a, 3)", lambda a: np.vander(a, 3), x, **LOOSE)
    cases.check("ts.sinc(a)", np.sinc, cases.put(np.array([0, 0.3, -2.5])), **LOOSE)
    cases.run()


def test_signals(cases):
    for first, second in [(7, 3), (7, 4), (3, 7), (4, 7), (4, 4), (1, 5), (900, 600)]:
        a, b = smooth(cases, (first,)), smooth(cases, (second,))
        for name in ["convolve", "correlate"]:
            for mode in ["full", "same", "valid"]:
                cases.check(
                    f"ts.{name}(a, b, '{mode}')",
                    lambda a, b, name=name, mode=mode: getattr(np, name)(a, b, mode),
                    a,
                    b,
                    **LOOSE,
                )
    cases.check(
        "ts.correlate(a, a)", lambda a: np.correlate(a, a), cases.put(np.array([1 + 2j, 3 - 1j]))
    )
    for length in [0, 1, 2, 9]:
        for name in ["hanning", "hamming", "blackman", "bartlett"]:
            cases.check(f"ts.{name}({length})", lambda n=name, m=length: getattr(np, n)(m), **LOOSE)
        cases.check(f"ts.kaiser({length}, 14)", lambda m=length: np.kaiser(m, 14), **LOOSE)
    cases.run()


def test_sets_and_histograms(cases):
    a, b = (cases.put(cases.random.integers(0, 12, shape)) for shape in [(3, 4), (9,)])
    for name in ["union1d", "intersect1d", "setdiff1d", "setxor1d"]:
        cases.check(f"ts.{name}(a, b)", getattr(np, name), a, b)
    for place in [1, 2]:
        cases.check(
            f"(select({place + 1}, ts.intersect1d(a, b, true)))",
            lambda a, b, k=place: np.intersect1d(a, b, return_indices=True)[k],
            a,
            b,
        )
    cases.check("ts.lexsort(a % 3)", lambda a: np.lexsort(a % 3), a)
    cases.check("ts.lexsort{a, a % 2}", lambda a: np.lexsort((a, a % 2)), a)
    cases.check(
        "ts.select({a:less(3), a:less(8)}, {a, -a}, 99)",
        lambda a: np.select([a < 3, a < 8], [a, -a], 99),
        a,
    )
    x, y = smooth(cases, (200,)), smooth(cases, (200,))
    for options in [
        {},
        {"bins": [3, [-1, 0, 0.5, 2]]},
        {"bins": 4, "range": [[-1, 1], [0, 2]], "density": True},
    ]:
        for place in range(3):
            cases.check(
                f"select({place + 1}, ts.histogram2d(a, b, {lua(options)})) * 1.0",
                lambda a, b, k=place, o=options: np.histogram2d(a, b, **o)[k].astype("f8"),
                x,
                y,
                **LOOSE,
            )
    cases.check("(ts.histogramdd(a, 3))", lambda a: np.histogramdd(a, 3)[0], smooth(cases, (50, 3)))
    cases.run()


def test_curve_fit():
    random, x = np.random.default_rng(0), np.linspace(0, 4, 50)
    y, sigma = (
        2.5 * np.exp(-1.3 * x) + 0.5 + random.normal(0, 0.1, 50),
        random.uniform(0.05, 0.2, 50),
    )
    np.savez("d.npz", x=x, y=y, sigma=sigma)
    for ours, theirs in [
        ("{}", {}),
        (
            "{sigma = d.sigma, absolute_sigma = true, p0 = {9, 0.1, -3}}",
            {"sigma": sigma, "absolute_sigma": True},
        ),
        ("{bounds = {0, {3, 1, 0.5}}}", {"bounds": (0, [3, 1, 0.5])}),
    ]:
        output_of(
            f"""local function f(x, a, b, c) return a * (-b * x):exp() + c end
            local p, covariance = ts.curve_fit(f, d.x, d.y, {ours})
            ts.save('fit.npz', {{p = p, covariance = covariance}})""",
            "d.npz",
        )
        tight = {"ftol": 1e-14, "xtol": 1e-14, "gtol": 1e-14}
        p, covariance = scipy.optimize.curve_fit(
            lambda x, a, b, c: a * np.exp(-b * x) + c, x, y, **theirs, **tight
        )
        np.testing.assert_allclose(np.load("fit.npz")["p"], p, 1e-6)
        np.testing.assert_allclose(np.load("fit.npz")["covariance"], covariance, 1e-4)
