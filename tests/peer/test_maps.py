"""North is up and east is right in every picture, texts fit, and options are used or refused."""

import itertools
import re

import numpy as np
import pytest
import xarray as xr
from harness import error_of, output_of

LAT, LON = np.linspace(-45, 45, 10), np.linspace(0, 190, 20)
NORTH, EAST = {"units": "degrees_north"}, {"units": "degrees_east"}
HIGHEST, LOWEST = [253, 231, 37], [68, 1, 84]


def pixels(code):
    output_of(
        f"local v = ts.open('a.nc').v; ts.save('p.png', {code}); ts.save('p.npy', ts.open('p.png'))"
    )
    return np.load("p.npy")[..., :3].astype(int)


def assert_top_right_is_bright(code, high=HIGHEST, low=LOWEST):
    picture = pixels(code)
    bright, dark = (abs(picture - colour).sum(-1) < 12 for colour in (high, low))
    columns = (bright | dark).sum(0) > 40  # which leaves out the colour bar
    bright, dark = (np.argwhere(mask & columns) for mask in (bright, dark))
    assert bright[:, 0].mean() < dark[:, 0].mean() and bright[:, 1].mean() > dark[:, 1].mean()
    assert 0.1 < len(bright) / len(dark) < 0.25


def field(kind):
    """1 in the north-east, whose share of the rows is not its share of the columns."""
    v = xr.DataArray(1.0 * (LAT[:, None] > 0) * (LON > 135), dims=("j", "i"), name="v")
    lon, lat = np.meshgrid(LON, LAT)
    curved = {
        "nav_lat": (v.dims, lat + lon / 50, NORTH),
        "nav_lon": (v.dims, (lon + 100) % 360 - 180, EAST),
    }
    coords = {
        "regular": {"j": ("j", LAT, NORTH), "i": ("i", LON, EAST)},
        "auxiliary": {"lat": ("j", LAT), "lon": ("i", LON)},
        "curvilinear": curved,
        "numbered": {**curved, "j": np.arange(10)[::-1], "i": np.arange(20)},
        "projected": {
            d: (d, x, {"standard_name": f"projection_{a}_coordinate"})
            for d, a, x in [("j", "y", LAT), ("i", "x", LON)]
        },
        "pressure": {"j": ("j", 500 - 10 * LAT, {"units": "hPa"}), "i": LON},
        "depth": {"j": ("j", 50 - LAT, {"units": "m", "positive": "down"}), "i": LON},
        "height": {"j": ("j", LAT, {"units": "m", "positive": "up"}), "i": LON},
    }
    return v.assign_coords(coords[kind])


@pytest.mark.parametrize(
    "kind",
    ["regular", "auxiliary", "curvilinear", "numbered", "projected", "pressure", "depth", "height"],
)
@pytest.mark.slow_to_sanitize
def test_north_is_up(kind):
    for step, is_transposed in itertools.product([1, -1], [False, True]):
        v = field(kind).isel(j=slice(None, None, step), i=slice(None, None, step))
        v = (v.T if is_transposed else v).expand_dims(time=2)
        v.to_netcdf("a.nc")
        assert_top_right_is_bright("v:isel{time = 0}:plot()")
        assert_top_right_is_bright("ts.imshow(v)")


def test_maps_with_another_dimension_last():
    field("regular").expand_dims(time=xr.date_range("2000", periods=3), axis=2).to_netcdf("a.nc")
    assert_top_right_is_bright("ts.imshow(v)")
    (
        field("regular").T * xr.DataArray([1.0, 0, 0], dims="band")
        + xr.DataArray([0, 0, 1.0], dims="band")
    ).rename("v").to_netcdf("a.nc")
    assert_top_right_is_bright("ts.imshow(v)", [255, 0, 255], [0, 0, 255])


@pytest.mark.parametrize("size", ["", "width = 300, height = 300"])
def test_long_texts_stay_inside(size):
    v = field("regular").assign_coords({f"coordinate_number_{i}": i for i in range(7)})
    v.assign_attrs(
        long_name="tendency of air temperature due to all the processes of the boundary layer"
    ).to_netcdf("a.nc")
    for code in [
        f"v:plot{{{size}}}",
        f"ts.plot(v:isel{{j = 0}}, {{title = ('é'):rep(150), {size}}})",
    ]:
        picture = pixels(code)
        picture[4:-4, 4:-4] = 255
        assert picture.min() == 255
    drawn = output_of("tostring(ts.open('a.nc').v:plot())", env={"COLUMNS": "70"})
    assert re.findall(r"coordinate_number_(\d) = ", drawn) == list("0123456")
    assert max(len(line) for line in drawn.splitlines() if "coordinate" in line) <= 70


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("ts.imshow(ts.rand{5, 5, 3}, {cmap = 'gray'})", "cmap has no use"),
        ("ts.imshow(ts.rand{2, 5, 5}, {xlim = {0, 2}})", "xlim and ylim have no use"),
        ("ts.imshow(ts.rand{2, 5, 5}, {grid = false})", "one picture"),
        ("ts.hist({1, 2}, {bins = {0, 1, 3}, range = {0, 1}})", "range has no use"),
        ("ts.plot({1, 2}, {labels = {'a', 'b'}})", "no more than the 1"),
        ("ts.plot({1, 2}, {logy = 'no'})", "true or false"),
        ("ts.dataset{v = {'x', {1, 2}}}.v:plot{cmap = 'gray'}", "unknown option 'cmap'"),
    ],
)
def test_unused_options_are_refused(code, message):
    assert message in error_of(code)
