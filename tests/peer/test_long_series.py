"""Series that are too long for the memory budget give what xarray gives, and keep to the budget."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from harness import error_of, output_of, sanitizer_runtime
from labelled_tools import assert_as_xarray

PEAK = "io.open('/proc/self/status'):read('a'):match('VmHWM:%s*(%d+)') * 1024"
LENGTH = 5000


def write_series():
    """`v` has long gaps and many ties, and its last series has no values."""
    random = np.random.default_rng(0)
    v = random.normal(0, 3, (LENGTH, 3)).round(1)
    v[1500:4000, 1] = 0.5
    v[random.random(v.shape) < 0.2] = np.nan
    v[:9, 0] = v[700:3600, 0] = v[:, 2] = np.nan
    time = pd.date_range("2000", periods=LENGTH, freq="5h")
    xr.Dataset(
        {
            "v": (("time", "x"), v),
            "w": ("time", random.uniform(0, 2, LENGTH)),
            "n": ("time", random.integers(-900, 900, LENGTH)),
            "rising": ("time", np.arange(LENGTH, dtype="f4")),
            "when": ("time", random.permutation(time)),
        },
        {"time": time},
    ).to_netcdf("a.nc")


def test_statistics_of_order():
    write_series()
    cases = [
        "v:median()",
        "v:median('time')",
        "ds.rising:median()",
        "ds.when:count()",
        ("ds.when:mean()", "ds.when.mean()"),
        ("v:quantile({0, 0.31, 1}, 'time')", "v.quantile([0, 0.31, 1], 'time')"),
        ("v:median('time', {skipna = false})", "v.median('time', skipna=False)"),
        ("v:groupby('time.month'):median()", "v.groupby('time.month').median()"),
        ("v:groupby('time.month'):median('...')", "v.groupby('time.month').median(...)"),
        ("v:resample{time = 'YS'}:median('...')", "v.resample(time='YS').median(...)"),
        ("v:weighted(w):quantile(0.3, 'time')", "v.weighted(w).quantile(0.3, dim='time')"),
        "v:weighted(w):quantile(0.99)",
        "v:rank('time')",
        "ds.n:rank('time')",
        ("v:rank('time', {pct = true})", "v.rank('time', pct=True)"),
        "v:idxmax('time')",
        "ds.n:idxmin('time')",
        "ds.n:argmax('time')",
        ("v:argmin()", "xr.DataArray(np.nanargmin(v))"),
        ("v:argmax('time', {skipna = false})", "v.argmax('time', skipna=False)"),
    ]
    for method in ["lower", "higher", "nearest", "midpoint"]:
        cases.append(
            (f"w:quantile(0.37, {{method = '{method}'}})", f"w.quantile(0.37, method='{method}')")
        )
    assert_as_xarray(cases, budget=100000)
    assert "all the values are missing" in error_of(
        "ts.memory_budget(1e5) a.v:argmax('time'):read()", "a.nc"
    )


def test_gaps_trends_and_complex_numbers():
    write_series()
    z = "v:apply(function(x) return ts.complex(x, x * x) end)"
    fitted = "v:polyfit('time', 2).polyfit_coefficients"
    cases = [
        ("v:ffill('time', {limit = 2000})", "v.ffill('time', limit=2000)"),
        ("v:bfill('time', {limit = 1})", "v.bfill('time', limit=1)"),
        "v:interpolate_na('time')",
        (
            "w:differentiate('time', {edge_order = 2, datetime_unit = 'h'})",
            "w.differentiate('time', 2, 'h')",
        ),
        ("w:integrate('time', {datetime_unit = 'h'})", "w.integrate('time', 'h')"),
        (
            "w:cumulative_integrate('time', {datetime_unit = 'h'})",
            "w.cumulative_integrate('time', 'h')",
        ),
        ("v:interpolate_na('time', {limit = 2})", "v.interpolate_na('time', limit=2)"),
        ("v:interpolate_na('time', {max_gap = '1D'})", "v.interpolate_na('time', max_gap='1D')"),
        (f"ts.polyval(v.time, {fitted})", f"xr.polyval(v.time, {fitted.replace(':', '.')})"),
        (f"{z}:mean('time'):imag()", "(v * v).mean('time')"),
        (f"{z}:std('time')", "np.sqrt(v.var('time') + (v * v).var('time'))"),
    ]
    assert_as_xarray(cases, budget=100000)


def test_apply_refuses_a_series_that_would_pass_the_budget():
    code = """ts.memory_budget(20e6)
        ts.dataset{v = {'n', ts.zeros({2000000})}}.v:apply(function(x) return x end, {dims = 'n'})"""
    assert "some 32 MB, and the budget is 20 MB: raise ts.memory_budget" in error_of(code)


@pytest.mark.full
@pytest.mark.parametrize(
    "code",
    [
        "v:quantile({0.1, 0.9}):read()",
        "v:weighted(v):quantile(0.5)",
        "v:argmax()",
        "v:polyfit('n', 2).polyfit_coefficients:read()",
        "ts.save('b.nc', v:rank('n'))",
        "ts.save('b.nc', v:interpolate_na('n', {limit = 3}))",
        "ts.save('b.nc', v:ffill('n', {limit = 3}))",
        "ts.save('b.nc', v:cumsum('n'))",
        "ts.save('b.nc', v:differentiate('n'))",
        "v:integrate('n')",
        "v:coarsen{n = 1000}:mean():rank('n'):read()",
        "v:rolling{n = 9}:mean():thin{n = 100}:median()",
    ],
)
def test_the_peak_keeps_to_the_budget(code):
    """On one series of 96 MB. What the program takes before it computes is not counted."""
    if sanitizer_runtime():
        pytest.skip("the sanitizers keep freed memory")
    xr.Dataset({"v": ("n", np.random.default_rng(0).random(12_000_000))}).to_netcdf("a.nc")
    first = "v = a.v; ts.save('first.nc', v:head(9):rank('n'):polyfit('n', 1))"
    grown = output_of(
        f"ts.memory_budget(64e6) {first} before = {PEAK} {code} print({PEAK} - before)", "a.nc"
    )
    assert float(grown) < 1.25 * 64e6
