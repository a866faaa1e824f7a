"""Plots, as Pillow, an XML parser and libsixel read them."""

import base64
import io
import re
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from harness import error_of, output_of
from labelled_tools import weather
from PIL import Image
from terminal import Terminal

BLUE = (0x00, 0x72, 0xB2)


def pixels_of(plot, *files):
    output_of(f"ts.save('plot.png', {plot})", *files)
    return np.asarray(Image.open("plot.png").convert("RGB")).astype(int)


def places_of(pixels, colour, within=0):
    return np.nonzero((abs(pixels - colour) <= within).all(-1))


def test_a_line_goes_where_its_values_do():
    rows, columns = places_of(pixels_of("ts.plot({0, 1, 4}, {0, 10, 0})"), BLUE)
    assert (columns[rows.argmin()] - columns.min()) / np.ptp(columns) == pytest.approx(
        0.25, abs=0.01
    )


def test_a_long_line_keeps_its_spike_and_its_gap():
    plot = "(function() y = ts.zeros({1000000}); y[700001] = 1; y['100000:200000'] = ts.nan; return ts.plot(y) end)()"
    rows, columns = places_of(pixels_of(plot), BLUE)
    shares = (columns - columns.min()) / np.ptp(columns)
    assert shares[rows.argmin()] == pytest.approx(0.7, abs=0.005) and np.ptp(rows) > 600
    assert not ((shares > 0.11) & (shares < 0.19)).any()


def test_bars_are_as_tall_as_numpy_counts():
    x = np.random.default_rng(0).normal(size=5000)
    np.save("x.npy", np.append(x, [np.nan, np.inf]))
    rows, columns = places_of(pixels_of("ts.hist(x, 8)", "x.npy"), (38, 135, 190), 8)
    middles = columns.min() + (np.arange(8) + 0.5) * np.ptp(columns) / 8
    heights = np.array(
        [rows.max() - rows[columns == int(at)].min(initial=rows.max()) for at in middles]
    )
    counts = np.histogram(x, 8)[0]
    np.testing.assert_allclose(heights / heights.max(), counts / counts.max(), atol=0.01)


def test_an_image_keeps_its_colours_and_their_places():
    colours = np.array([[[255, 0, 0], [0, 255, 0]], [[0, 0, 255], [200, 100, 50]]], "u1")
    np.save("x.npy", colours)
    pixels = pixels_of("ts.imshow(x)", "x.npy")
    (top, left), (same, right), (below, _), _ = (
        np.mean(places_of(pixels, c), 1) for c in colours.reshape(4, 3)
    )
    assert top == same and right - left == pytest.approx(below - top, abs=2) and right > left


def test_north_is_up_whichever_way_latitudes_run():
    weather().to_netcdf("a.nc")
    plot = "(a.w * 0 + a.lat):transpose('lat', 'lon'){}:plot{{cmap = 'magma'}}"
    pixels = pixels_of(plot.format(""), "a.nc")
    assert np.array_equal(pixels, pixels_of(plot.format(":sortby('lat')"), "a.nc"))
    assert places_of(pixels, (252, 253, 191))[0].max() < places_of(pixels, (0, 0, 4))[0].min()


def test_series_share_the_places_of_their_names():
    v = "ts.dataset{{v = {{'s', {{{}}}}}, coords = {{s = ts.tensor{{{}}}}}}}.v".format
    first = v("1, 2", "'a', 'b'")
    shown = [
        output_of(f"ts.plot{{p = {first}, q = {second}}}")
        for second in (v("3, 4, 5", "'a', 'b', 'c'"), v("5, 4, 3", "'c', 'b', 'a'"))
    ]
    expected = "ts.plot({'a', 'b', 'c'}, {p = {1, 2, ts.nan}, q = {3, 4, 5}}, {xlabel = 's'})"
    assert (
        shown[0] == output_of(expected) and shown[1].splitlines()[-4:] == shown[0].splitlines()[-4:]
    )
    assert re.search(r"[▀-▟]$", shown[1].splitlines()[0]) and len(shown[1].splitlines()[0]) > 60


def test_series_of_two_calendars_are_refused():
    weather().to_netcdf("a.nc")
    weather(calendar="360_day").to_netcdf("b.nc")
    code = "ts.plot{a = a.v:isel{lat = 0, lon = 0}, b = b.v:isel{lat = 0, lon = 0}}"
    assert "the 360_day calendar" in error_of(code, "a.nc", "b.nc")


@pytest.mark.parametrize("limits", ["0, 1", "1, 0"])
def test_bars_in_blocks_keep_to_the_limits(limits):
    options = f"bins = {{-2, -1, 0, 1, 2, 3}}, xlim = {{{limits}}}"
    shown = output_of(f"ts.hist({{-1.5, -1.5, 0.5, 2.5, 2.5, 2.5}}, {{{options}}})")
    rows = re.findall("[┤│](.*)", shown)
    assert rows[0] == "" and len(rows[-1]) > 60 and all(len(set(row)) <= 1 for row in rows)


@pytest.mark.parametrize("calendar", [None, "360_day"])
def test_a_variable_is_labelled(calendar):
    weather(calendar=calendar).to_netcdf("a.nc")
    shown = output_of("a.v:isel{lat = 0, lon = 1}:plot()", "a.nc")
    assert (
        all(part in shown for part in ["v [K]", "2000-07", "lat = 60.1, lon = 45", "▚"])
        and "\x1b" not in shown
    )
    assert "count" in output_of("a.v:plot()", "a.nc")


@pytest.mark.parametrize(
    "plot",
    [
        "ts.plot({5})",
        "ts.plot({ts.nan, ts.inf})",
        "ts.plot({1e308, -1e308})",
        "ts.plot({1e-300, 2e-300})",
        "ts.plot({1e15, 1e15 + 1})",
        "ts.plot({-1, 0}, {logy = true})",
        "ts.plot(ts.rand({9, 30}))",
        "ts.plot({'a', 'b'}, {true, false})",
        "ts.plot({1, 2}, {3, 4}, {xlim = {5, 0}, logx = false})",
        "ts.plot(ts.rand({9999}), ts.rand({9999}), {style = 'scatter'})",
        "ts.plot({1, 2, 3}, {logx = true})",
        "ts.hist({7})",
        "ts.hist(ts.tensor({'2020-03'}, 'datetime'), {bins = {'2020-01', '2020-02', '2021-01'}})",
        "ts.hist({0.5, 0.5})",
        "ts.hist({ts.nan})",
        "ts.hist(ts.rand({9}), {bins = {0, 0.1, 1}})",
        "ts.imshow({{1}})",
        "ts.imshow(ts.full({2, 2}, ts.nan))",
        "ts.imshow(ts.rand({1, 5000}))",
        "ts.imshow(ts.rand({5, 3, 4, 4}))",
        "ts.imshow(ts.rand({2, 9, 4}), {grid = true})",
        "ts.imshow(ts.randn({4, 4, 3}))",
        "ts.imshow(ts.ones({2, 2}, 'bfloat16'), {title = '</svg><script>\\27[2J\\xff', width = 160, height = 160})",
    ],
)
def test_awkward_values_are_drawn(plot):
    shown = output_of(f"p = {plot}; ts.save('p.svg', p); ts.save('p.png', p); print(p)")
    tags = {element.tag.split("}")[1] for element in ElementTree.parse("p.svg").iter()}
    assert (
        shown.count("\n") > 1
        and "\x1b" not in shown
        and {"path", "image"} & tags
        and "script" not in tags
    )
    Image.open("p.png").verify()


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("ts.plot({1, 2}, {1, 2, 3})", "x has the shape (2), and y has (3)"),
        ("ts.plot(ts.ones({2, 2, 2}))", "expected a vector"),
        ("ts.plot({1}, {titel = 'a'})", "did you mean 'title'"),
        ("ts.imshow({1, 2})", "expected (height, width)"),
        ("ts.imshow({{1}}, {cmap = 'jet'})", "cmap must be one of"),
        ("ts.plot({'a'}, {1}, {logx = true})", "needs numbers, not string"),
        (
            "ts.dataset{v = {'t', {1}}, coords = {t = ts.tensor({'2020'}, 'datetime')}}.v:plot{logx = true}",
            "needs numbers, not datetime",
        ),
        ("ts.plot({1}, {labels = 'a'})", "labels must be a list"),
        ("ts.hist({'a'})", "needs numbers"),
        ("ts.save('a.eps', ts.plot({1}))", ".png, .svg or .pdf"),
    ],
)
def test_refusals(code, message):
    assert message in error_of(code)


def drawn_on(answer, env=None):
    """What a terminal gets, which answers the question about its graphics so."""
    prompt = Terminal(term="xterm-256color", env=env)
    prompt.child.sendline("ts.imshow(ts.tensor({{{255, 0, 0}}}, 'uint8'))")
    if answer:
        prompt.wait("\x1b[c")
        prompt.child.send(answer)
    shown = prompt.wait()
    prompt.leave()
    return shown


def assert_red(file):
    picture = Image.open(file).convert("RGB")
    assert picture.getpixel((picture.width // 2, picture.height // 2)) == (255, 0, 0)


def test_kitty_gets_pixels():
    pieces = re.findall(r"\x1b_G[^;]*;([^\x1b]*)\x1b\\", drawn_on("\x1b_Gi=31;OK\x1b\\\x1b[?62;c"))
    assert max(map(len, pieces)) <= 4096
    assert_red(io.BytesIO(base64.b64decode("".join(pieces))))


def test_sixel_gets_pixels():
    Path("a.six").write_text(re.search(r"\x1bP.*\x1b\\", drawn_on("\x1b[?62;4;22c"))[0])
    subprocess.run(["sixel2png", "-i", "a.six", "-o", "a.png"], check=True)
    assert_red("a.png")


def test_other_terminals_get_blocks():
    assert "\x1b[38;5;196m\x1b[48;5;196m▀" in drawn_on("\x1b[?1;2c", {"COLORTERM": ""})
    assert "\x1b[38;2;255;0;0m" in drawn_on(None, {"TMUX": "1", "COLORTERM": "truecolor"})
    assert "\x1b[38" not in drawn_on(None, {"NO_COLOR": "1"})


def test_boxes_masks_and_labels():
    image, orange = "ts.zeros({40, 80, 3})", (0xD5, 0x5E, 0x00)
    rows, columns = places_of(pixels_of(f"ts.imshow({image})"), (0, 0, 0))

    def extent(pixels, colour):
        y, x = places_of(pixels, colour, 1)
        x, y = (x - columns.min()) / np.ptp(columns) * 80, (y - rows.min()) / np.ptp(rows) * 40
        return pytest.approx([x.min(), y.min(), x.max(), y.max()], abs=0.5)

    boxes = "boxes = {{10, 5, 30, 20}, {40, 15, 70, 35}}"
    pixels = pixels_of(f"ts.imshow({image}, {{{boxes}}})")
    assert extent(pixels, BLUE) == [10, 5, 30, 20] and extent(pixels, orange) == [40, 15, 70, 35]
    classes = np.zeros((40, 80), "i4")
    classes[10:30, 50:60] = 2
    for masks in [classes, np.stack([classes == 1, classes == 2])]:
        np.save("masks.npy", masks)
        pixels = pixels_of(f"ts.imshow({image}, {{masks = ts.open('masks.npy')}})")
        assert extent(pixels, np.array(orange) / 2) == [50, 10, 60, 30]
    shown = output_of(f"print(ts.imshow({image}, {{{boxes}, labels = {{'cat', 'dog'}}}}))")
    assert "+++" in shown and "■ cat   ■ dog" in shown
    for options, message in {
        boxes + ", labels = {'a'}": "1 labels for 2 boxes",
        "boxes = {{10, 5, 4, 4}}": "not a width and a height",
        "masks = ts.rand{40, 80}": "threshold",
        "labels = {'a'}": "no use without",
    }.items():
        assert message in error_of(f"ts.imshow({image}, {{{options}}})")
