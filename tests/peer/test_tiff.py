"""TIFF, against tifffile and rasterio."""

import random
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
import xarray as xr
from data_tools import assert_same, read
from harness import error_of, lua, output_of, tshell
from PIL import Image
from rasterio import warp
from rasterio.crs import CRS
from rasterio.transform import Affine
from test_remote import server  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore")

NORTH_UP = Affine(30, 0, 500000, 0, -30, 4100000)

ALBERS = "+proj=aea +lat_0=20 +lon_0=-91 +lat_1=28 +lat_2=44 +ellps=GRS80"


def noise(shape, dtype="u2"):
    return (np.random.default_rng(0).random(shape) * 200).astype(dtype)


def scene(path, values, crs="EPSG:32633", transform=NORTH_UP, **options):
    count, height, width = values.shape
    with rasterio.open(
        path, "w", "GTiff", width, height, count, crs, transform, values.dtype, **options
    ) as file:
        file.write(values)
    return path


def centres(file):
    columns, rows = np.meshgrid(np.arange(file.width) + 0.5, np.arange(file.height) + 0.5)
    return file.transform * (columns, rows)


def assert_as_rasterio(path, group="", **options):
    got = read(path, decode=False)
    with rasterio.open(path, **options) as file:
        assert got[f"{group}/image"].dims == ("band", "y", "x")
        assert_same(got[f"{group}/image"].values, file.read(), str(path))
        x, y = centres(file)
        expected = (
            {"x": x[0], "y": y[:, 0]} if file.transform.is_rectilinear else {"xc": x, "yc": y}
        )
        for name, values in expected.items():
            np.testing.assert_allclose(got[f"{group}/{name}"].values, values, 1e-14, 1e-12)
        if file.crs:
            wkt = output_of(f"ts.open({lua(path)}).spatial_ref.attrs.crs_wkt")
            assert CRS.from_wkt(wkt).to_dict() == file.crs.to_dict()


TILED = {"tiled": True, "blockxsize": 32, "blockysize": 16}


@pytest.mark.parametrize(
    ("dtype", "bands", "options"),
    [
        ("u1", 1, {"blockysize": 7}),
        ("i2", 2, {"compress": "lzw", "predictor": 2, "endianness": "big", "blockysize": 7}),
        ("f4", 3, {"compress": "deflate", "predictor": 3, "interleave": "band", **TILED}),
        ("f8", 2, {"compress": "zstd", "bigtiff": "yes", **TILED}),
        ("c8", 1, {"compress": "packbits", "endianness": "big"}),
        ("f4", 1, {"compress": "lerc", **TILED}),
        ("u2", 2, {"nbits": 12}),
    ],
)
def test_codecs_and_layouts(dtype, bands, options):
    assert_as_rasterio(scene("a.tif", noise((bands, 45, 70), dtype), **options))


def by_pillow(path):
    return np.moveaxis(np.array(Image.open(path).convert("RGB")), 2, 0)


def test_bits_and_jpeg():
    bits = noise((21, 37)) > 99
    Image.fromarray(bits).save("fax.tif", compression="group4")
    assert_same(read("fax.tif")["/image"].values, bits[None].astype("u1"))
    colours = Image.fromarray(noise((45, 70, 3), "u1")).convert("YCbCr")
    colours.save("a.tif", compression="jpeg", strip_size=70 * 3 * 16)
    assert_same(read("a.tif")["/image"].values, by_pillow("a.tif"))


@pytest.mark.parametrize(
    ("crs", "transform"),
    [
        ("EPSG:4326", Affine(0.5, 0, -10, 0, 0.25, 40)),
        (ALBERS, Affine(28, -10, 5000, -10, -28, 4100)),
    ],
)
def test_georeferences_are_read_and_written(crs, transform):
    assert_as_rasterio(scene("a.tif", noise((2, 9, 12)), crs, transform))
    output_of("ts.save('b.tif', a:isel{x = ts.range(2, 12, 3), y = ts.range(1, 9)})", "a.tif")
    with rasterio.open("a.tif") as whole, rasterio.open("b.tif") as part:
        assert part.crs.to_dict() == whole.crs.to_dict()
        assert_same(part.read(), whole.read()[:, 1:, 2::3])
        np.testing.assert_allclose(centres(part), np.array(centres(whole))[:, 1:, 2::3], 1e-13)
    assert_as_rasterio("b.tif")


def test_points_overviews_nodata_and_scales():
    values = noise((2, 64, 96), "i2")
    values[:, :16, :32] = -9
    with rasterio.open(scene("a.tif", values, nodata=-9, sparse_ok=True, **TILED), "r+") as file:
        file.scales, file.offsets, file.descriptions = [0.5] * 2, [1] * 2, ["red", "<nir> & more"]
        file.update_tags(AREA_OR_POINT="Point", source="a & b")
        file.build_overviews([2, 4])
    assert_as_rasterio("a.tif")
    assert_as_rasterio("a.tif", "/overview_2", overview_level=1)
    assert_same(read("a.tif")["/image"].values, np.where(values == -9, np.nan, values * 0.5 + 1))
    done = tshell("-e", "ts.save('b.tif', a); ts.save('b.zarr', a.image)", "a.tif")
    assert (done.returncode, done.stderr) == (0, "")
    with rasterio.open("a.tif") as old, rasterio.open("b.tif") as new:
        assert_same(new.read(), values)
        for name in ["nodata", "scales", "offsets", "descriptions", "transform", "crs"]:
            assert getattr(new, name) == getattr(old, name)
        assert new.tags()["source"] == "a & b"
        assert CRS.from_wkt(xr.open_zarr("b.zarr").spatial_ref.crs_wkt) == old.crs


@pytest.mark.parametrize(("bands", "compress"), [(3, "zstd"), (5, False)])
def test_many_tiles_are_written(bands, compress):
    values = noise((bands, 300, 520), "f4")
    coords = {
        "lat": ("lat", np.linspace(-10, 10, 300, dtype="f4"), {"units": "degrees_north"}),
        "lon": ("lon", np.arange(520) / 4, {"units": "degrees_east"}),
    }
    xr.Dataset({"t": (("time", "lat", "lon"), values)}, coords).to_netcdf("a.nc")
    output_of(f"ts.save('a.tif', a.t, {{compress = {lua(compress)}}})", "a.nc")
    with rasterio.open("a.tif") as file:
        assert_same(file.read(), values)
        assert (file.crs.to_epsg(), file.block_shapes[0]) == (4326, (256, 256))
        assert file.xy(0, 4) == pytest.approx((1, -10))
    assert "evenly spaced" in error_of("ts.save('b.tif', a.t:isel{lon = {0, 1, 5}})", "a.nc")
    assert "transpose it" in error_of(
        "ts.save('b.tif', a.t:transpose{'time', 'lon', 'lat'})", "a.nc"
    )


def test_a_place_is_kept_or_its_loss_is_told():
    mapping = {
        "grid_mapping_name": "lambert_conformal_conic",
        "standard_parallel": [30, 60],
        "latitude_of_projection_origin": 40,
        "longitude_of_central_meridian": -97,
        "false_easting": 2,
        "earth_radius": 6371229,
    }
    coords = {name: (name, [100.0, 103, 106], {"units": "km"}) for name in "yx"}
    field = ("band", "y", "x"), np.full((2, 3, 3), np.nan), {"grid_mapping": "crs"}
    xr.Dataset({"t": field, "crs": ((), 0, mapping)}, coords).to_netcdf("a.nc")
    code = """ts.save('a.tif', a.t * 2); ts.save('mask.tif', a.t:greater(0))
      a.crs.attrs.grid_mapping_name = 'unheard_of'; ts.save('b.tif', a.t)"""
    assert "b.tif has no projection" in tshell("-e", code, "a.nc").stderr
    expected = "+proj=lcc +lat_1=30 +lat_2=60 +lat_0=40 +lon_0=-97 +x_0=2000 +R=6371229 +units=km"
    with rasterio.open("a.tif") as file, rasterio.open("mask.tif") as mask:
        places = [
            warp.transform(crs, "EPSG:4326", *file.xy([0], [0])) for crs in [file.crs, expected]
        ]
        np.testing.assert_allclose(*places, atol=1e-9)
        assert file.xy(0, 1) == (103, 100) and np.isnan(file.nodata) and mask.dtypes[0] == "uint8"
    assert "select both" in error_of("ts.save('c.tif', a.t:isel{x = 0})", "a.nc")


def test_ome_axes_and_pyramids():
    values = noise((2, 3, 4, 32, 48))
    metadata = {"axes": "TCZYX", "PhysicalSizeX": 0.25, "Channel": {"Name": ["a", "b&", "c"]}}
    with tifffile.TiffWriter("a.ome.tif") as file:
        file.write(values, photometric="minisblack", metadata=metadata, subifds=1, tile=(16, 16))
        file.write(values[..., ::2, ::2], photometric="minisblack", subfiletype=1, tile=(16, 16))
        file.write(noise((2, 8, 9, 3), "u1"), photometric="rgb", metadata={"axes": "ZYXS"})
    got = read("a.ome.tif")
    assert got["/image"].dims == ("t", "c", "z", "y", "x")
    assert_same(got["/image"].values, values)
    assert_same(got["/overview_1/image"].values, values[..., ::2, ::2])
    assert_same(got["/x"].values, np.arange(48) * 0.25)
    assert_same(got["/c"].values, ["a", "b&", "c"])
    assert got["/series_2/image"].dims == ("z", "band", "y", "x")
    assert_same(got["/series_2/image"].values, np.moveaxis(noise((2, 8, 9, 3), "u1"), 3, 1))


def test_an_ome_set_that_spans_files():
    values = noise((2, 3, 8, 9))
    names = [f"c{c}.ome.tif" for c in range(2)]
    uuids = [f"urn:uuid:00000000-0000-0000-0000-00000000000{c}" for c in range(2)]
    planes = "".join(
        f'<TiffData FirstC="{c}" FirstZ="{z}" IFD="{z}" PlaneCount="1">'
        f'<UUID FileName="{names[c]}">{uuids[c]}</UUID></TiffData>'
        for c, z in np.ndindex(2, 3)
    )
    for name, uuid, stack in zip(names, uuids, values, strict=True):
        description = (
            '<?xml version="1.0" encoding="UTF-8"?>'
            f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{uuid}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" '
            f'SizeX="9" SizeY="8" SizeZ="3" SizeC="2" SizeT="1">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(
            name, stack, photometric="minisblack", description=description, metadata=None
        )
    for name in names:
        assert read(name)["/image"].dims == ("c", "z", "y", "x")
        assert_same(read(name)["/image"].values, tifffile.imread(name))
    Path(names[1]).unlink()
    assert names[1] in error_of(f"ts.open('{names[0]}').image:read()")


@pytest.mark.full
def test_a_scene_of_over_4_gb_is_written_as_bigtiff():
    output_of("""ds = ts.dataset{coords = {y = ts.arange(23300) * 1.0, x = ts.arange(23300) * 1.0}}
        ts.save('a.tif', ds.y:astype('float64') // 100 + ds.x // 1000, {compress = 'zstd', level = 1})""")
    assert Path("a.tif").read_bytes()[:4] == b"II+\0"
    with rasterio.open("a.tif") as file:
        corner = file.read(1, window=((22900, 23300), (22900, 23300)))
    places = np.arange(22900, 23300)
    np.testing.assert_array_equal(corner, places[:, None] // 100 + places // 1000)
    assert output_of("ts.open('a.tif').image['0, -1, -1']") == "255.0"


@pytest.mark.parametrize("truncate", [False, True])
def test_imagej_axes(truncate):
    values, metadata = noise((5, 2, 8, 9), "f4"), {"axes": "ZCYX", "spacing": 2.5, "unit": "um"}
    tifffile.imwrite(
        "a.tif", values, imagej=True, resolution=(4, 2), metadata=metadata, truncate=truncate
    )
    got = read("a.tif")
    assert got["/image"].dims == ("z", "c", "y", "x")
    for name, expected in {"image": values, "z": np.arange(5) * 2.5, "y": np.arange(8) / 2}.items():
        assert_same(got["/" + name].values, expected)


@pytest.mark.parametrize("metadata", [{}, None])
def test_plain_stacks(metadata):
    values = noise((2, 5, 8, 9))
    tifffile.imwrite("a.tif", values, metadata=metadata)
    assert_same(read("a.tif")["/image"].values, tifffile.imread("a.tif"))


@pytest.mark.parametrize("options", [{"tile": (128, 128)}, {"rowsperstrip": 2048}])
def test_only_the_tiles_that_are_needed_are_fetched(server, options):  # noqa: F811
    values = noise((2048, 2048))
    tifffile.imwrite("a.tif", values, **options)
    code = f"ts.open('{server.url}a.tif').image['0, 1000:1010, 900:1100']:sum()"
    assert output_of(code) == str(values[1000:1010, 900:1100].sum())
    assert server.sent < values.nbytes / 16 and len(server.times) <= 4


@pytest.mark.parametrize("count", [6, pytest.param(200, marks=pytest.mark.full)])
def test_damage_gives_an_error(count):
    whole = Path(scene("a.tif", noise((2, 20, 40)), ALBERS, compress="lzw", **TILED)).read_bytes()
    Path("cut.tif").write_bytes(whole[:-50])
    assert "cut off" in error_of("ts.open('cut.tif').image:read()")
    draw, paths = random.Random(0), []
    for number in range(count):
        changed = bytearray(whole)
        for _ in range(2):
            changed[draw.randrange(4, 600)] = draw.choice([0, 1, 127, 255])
        paths.append(Path(f"{number}.tif"))
        paths[-1].write_bytes(changed)
    code = f"""for _, path in ipairs({lua(paths)}) do
      local done, problem = pcall(function() return ts.open(path).image['0, :20, :40'] end)
      print(done or problem:find(path, 1, true) and not problem:find("attempt to") and "named" or problem)
    end"""
    assert set(output_of(code).splitlines()) == {"true", "named"}


def test_real_files(corpus):
    folder = corpus / "formats" / "tiff"
    for name in ["world.rgb.tif", "rotated.tif"]:
        assert_as_rasterio(folder / name)
    ome = folder / "170918_tn_neutrophil_migration_wave.ome.tif"
    assert_same(read(ome)["/image"].values, tifffile.imread(ome)[None])
    got = read(folder / "cogeo.tif")
    assert_same(got["/image"].values, by_pillow(folder / "cogeo.tif"))
    with rasterio.open(folder / "cogeo.tif", overview_level=0) as file:
        assert_same(got["/overview_1/mask"].values > 0, file.dataset_mask() > 0)
        np.testing.assert_allclose(got["/overview_1/x"].values, centres(file)[0][0], 1e-14)
