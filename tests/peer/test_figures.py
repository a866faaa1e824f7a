"""Panels, contours, levels, overlays, bars, meshes, coastlines and PDF, by where their colours lie."""

import re
import zlib
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from harness import error_of, output_of
from test_plots import BLUE, pixels_of, places_of

GREY = (128, 128, 128)
GREEN = "color = '#00ff00'"


def write_cone():
    """`r` is the distance from (30, 10), and `steps` has it three times over, each one higher."""
    lat, lon = np.arange(-30.0, 51), np.arange(-30.0, 91)
    r = np.hypot(lat[:, None] - 10, lon - 30)
    variables = {
        "r": (("lat", "lon"), r),
        "steps": (("step", "lat", "lon"), r * 0 + [[[0]], [[1]], [[2]]]),
    }
    xr.Dataset(variables, {"lat": lat, "lon": lon, "step": [6, 12, 18]}).to_netcdf("a.nc")


def without_bar(pixels):
    """Up to the second of the long upright lines, which ends the frame of the data."""
    lines = np.flatnonzero((pixels.max(-1) < 60).sum(0) > 250)
    return pixels[:, : lines[np.diff(lines).argmax() + 1] + 1]


def extent(pixels, colour, within=0):
    rows, columns = places_of(pixels, colour, within)
    return columns.min(), columns.max(), rows.min(), rows.max()


def test_contours_lie_at_their_levels():
    write_cone()
    options = "levels = {0, 20, 200}, cmap = 'viridis_r', xlim = {-30, 90}, ylim = {-30, 50}"
    lines = f"a.r:contour{{levels = {{10}}, {GREEN}, labels = false}}"
    pixels = without_bar(pixels_of(f"a.r:contourf{{{options}}} + {lines}", "a.nc"))
    left, right, top, bottom = extent(pixels, (0x44, 0x01, 0x54))
    for colour, within, radius in [((0xFD, 0xE7, 0x25), 0, 20), ((0, 255, 0), 60, 10)]:
        west, east, north, south = extent(pixels, colour, within)
        lons = -30 + 120 * (np.array([west, east]) - left) / (right - left)
        lats = 50 - 80 * (np.array([north, south]) - top) / (bottom - top)
        np.testing.assert_allclose(
            [*lons, *lats], [30 - radius, 30 + radius, 10 + radius, 10 - radius], atol=0.5
        )


def test_a_gap_is_left_out_of_filled_contours():
    plot = "(function() x = ts.ones{9, 9} x['3:6,3:6'] = ts.nan return ts.contourf(x, {levels = {0, 2}, cmap = 'gray'}) end)()"
    pixels = pixels_of(plot)
    grey = (abs(pixels - GREY) <= 1).all(-1)
    columns = np.flatnonzero(grey.sum(0) > 200)
    square = grey[:, : columns[np.diff(columns).argmax()] + 1]
    assert square.sum() / square.any(1).sum() ** 2 == pytest.approx(0.75, abs=0.02)


def test_panels_share_one_scale():
    write_cone()
    plot = "a.steps:plot{col = 'step', cmap = 'magma'}"
    pixels = pixels_of(plot, "a.nc")
    middles = [
        np.median(places_of(pixels, c, 2)[1]) for c in [(0, 0, 4), (181, 54, 122), (252, 253, 191)]
    ]
    assert np.diff(middles).min() > 500 and np.diff(middles, 2) == pytest.approx(0, abs=30)
    assert re.findall(r"step = \d+", output_of(plot, "a.nc")) == [
        "step = 6",
        "step = 12",
        "step = 18",
    ]


def test_bars_are_as_tall_as_their_values():
    rows, columns = places_of(pixels_of("ts.bar({'a', 'b', 'c'}, {4, 1, -2})"), BLUE)
    thirds = ((columns - columns.min()) * 3 // (np.ptp(columns) + 1)).astype(int)
    heights = np.array([np.ptp(rows[thirds == i]) for i in range(3)])
    np.testing.assert_allclose(heights / heights[0], [1, 0.25, 0.5], atol=0.01)
    assert rows[thirds == 2].min() >= rows[thirds == 0].max()


def test_cells_lie_where_coordinates_of_two_dimensions_put_them():
    """A square grid that is turned by 45 degrees, across the seam, is a diamond."""
    j, i = np.mgrid[:20, :20]
    coords = {"lon": (("j", "i"), (i - j) % 360.0), "lat": (("j", "i"), i + j - 19.0)}
    xr.Dataset({"v": (("j", "i"), np.ones((20, 20)))}, coords).to_netcdf("a.nc")
    pixels = pixels_of("a.v:plot{x = 'lon', y = 'lat', cmap = 'magma', vmin = 0, vmax = 1}", "a.nc")
    rows, columns = places_of(without_bar(pixels), (252, 253, 191))
    assert len(rows) / (np.ptp(rows) * np.ptp(columns)) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("west", [110, -250])
def test_australia_is_where_it_belongs(west):
    """From Steep Point to Cape Byron, and down to the south of Tasmania."""
    limits = f"xlim = {{{west}, {west + 48}}}, ylim = {{-48, -23}}"
    field = f"ts.dataset{{v = {{{{'lat', 'lon'}}, ts.ones{{2, 2}}}}, coords = {{lat = {{-90, 0}}, lon = {{{west}, {west + 90}}}}}}}.v"
    pixels = pixels_of(
        f"{field}:plot{{coastlines = true, cmap = 'magma', vmin = 0, vmax = 1, {limits}}}"
    )
    left, right, top, bottom = extent(without_bar(pixels), (252, 253, 191))
    rows, columns = np.nonzero(pixels[top + 3 : bottom - 2, left + 3 : right - 2, 0] < 150)
    lons, lats = 110 + 48 * (columns + 3) / (right - left), -23 - 25 * (rows + 3) / (bottom - top)
    np.testing.assert_allclose(
        [lons.min(), lons.max(), lats.min()], [113.0, 153.6, -43.6], atol=0.3
    )


def test_a_pdf_has_its_lines_and_text_as_such():
    write_cone()
    output_of(
        "ts.save('p.pdf', a.r:contourf{coastlines = true, title = 'Cone', width = 500})", "a.nc"
    )
    data = Path("p.pdf").read_bytes()
    streams = b"".join(
        zlib.decompress(s) for s in re.findall(rb"stream\n(x.*?)\nendstream", data, re.S)
    )
    assert data.startswith(b"%PDF-") and b"/Image" not in data + streams
    assert re.search(rb"MediaBox \[ 0 0 500 420 \]", data + streams) and b"Cone" in streams


@pytest.mark.parametrize(
    "plot",
    [
        "ts.contourf({{1}})",
        "ts.contour(ts.full({3, 3}, ts.nan))",
        "ts.contourf(ts.ones({3, 3}), {levels = {5}})",
        "ts.imshow(ts.randn({9, 9}), {levels = 5, robust = true, cmap = 'BrBG_r'})",
        "ts.bar({ts.nan})",
        "ts.panels{ts.plot{1, 2} + ts.bar{3, 1}, ts.hist{1}, ts.contour(ts.eye(4))}",
    ],
)
def test_awkward_figures_are_drawn(plot):
    assert (
        output_of(f"p = {plot}; ts.save('p.pdf', p); ts.save('p.png', p); print(p)").count("\n") > 1
    )


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("a.r:plot{levels = {1, 0}}", "must rise"),
        ("a.r:plot{levels = {0, 1}, vmin = 0}", "no use beside"),
        ("a.steps:contour()", "make panels with col"),
        ("a.steps:plot{col = 'stpe'}", "no dimension 'stpe'"),
        ("return a.r:contour() + a.r:plot()", "only the first"),
        ("ts.imshow({{1}}, {coastlines = true})", "for a variable"),
        ("a.r:contour{cmap = 'gray'}", "unknown option 'cmap'"),
    ],
)
def test_refusals(code, message):
    write_cone()
    assert message in error_of(code, "a.nc")
