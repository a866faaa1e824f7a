"""numcodecs' filters and codecs in both versions of Zarr, judged by zarr-python."""

import json
import lzma
from pathlib import Path

import numcodecs
import numpy as np
import pytest
import zarr
from data_tools import assert_same, read
from harness import error_of, lua, output_of
from zarr.codecs import numcodecs as for_version_3

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
SHAPE, CHUNKS = (11, 7), (4, 5)
FLOATS = RANDOM.uniform(1000, 1020, SHAPE)
SMALL = RANDOM.integers(0, 50, SHAPE)
RAW_LZMA = [{"id": lzma.FILTER_DELTA, "dist": 4}, {"id": lzma.FILTER_LZMA2, "preset": 1}]


def scaled(dtype, astype, scale=10, offset=1000):
    return "FixedScaleOffset", dict(offset=offset, scale=scale, dtype=dtype, astype=astype)


FILTERS = {
    "delta": (SMALL.astype("i4"), [("Delta", dict(dtype="i4"))]),
    "narrow_delta": (SMALL.astype("i8"), [("Delta", dict(dtype="i8", astype="i1"))]),
    "long_delta": (SMALL.astype("u8") + 2**63, [("Delta", dict(dtype="u8"))]),
    "float_delta": (FLOATS.astype("f4").round() / 4, [("Delta", dict(dtype="float32"))]),
    "scaled": (FLOATS, [scaled("f8", "u1")]),
    "scaled_single": (FLOATS.astype("f4"), [scaled("f4", "i2", 100)]),
    "scaled_to_floats": (FLOATS.astype("f4"), [scaled("f4", "f4")]),
    "scaled_delta": (FLOATS, [scaled("f8", "i4"), ("Delta", dict(dtype="i4", astype="i2"))]),
    "quantize": (FLOATS, [("Quantize", dict(digits=2, dtype="f8"))]),
    "bitround": (FLOATS.astype("f4"), [("BitRound", dict(keepbits=12))]),
    "astype": (FLOATS, [("AsType", dict(encode_dtype="f4", decode_dtype="f8"))]),
    "astype_half": (FLOATS, [("AsType", dict(encode_dtype="f2", decode_dtype="f8"))]),
    "packbits": (SMALL > 20, [("PackBits", {})]),
}
ONLY_VERSION_2 = {
    "astype_wider": (SMALL.astype("u1"), [("AsType", dict(encode_dtype="i8", decode_dtype="u1"))]),
    "big_endian": (SMALL.astype(">i4"), [("Delta", dict(dtype=">i4", astype=">i2"))]),
    "narrow_quantize": (FLOATS, [("Quantize", dict(digits=1, dtype="f8", astype="f4"))]),
    "categorize": (
        np.array(["ab", "é", "xyz"])[SMALL % 3],
        [("Categorize", dict(labels=["é", "xyz", "ab"], dtype="<U3"))],
    ),
    "base64": (SMALL.astype("i2"), [("Base64", {})]),
    "shuffle_first": (SMALL.astype("i4"), [("Shuffle", dict(elementsize=4)), ("CRC32", {})]),
}
CODECS = {
    "bz2": ("BZ2", dict(level=3)),
    "lzma": ("LZMA", {}),
    "lzma_alone": ("LZMA", dict(format=lzma.FORMAT_ALONE, preset=1)),
    "lzma_raw": ("LZMA", dict(format=lzma.FORMAT_RAW, filters=RAW_LZMA)),
    "crc32": ("CRC32", {}),
    "crc32_last": ("CRC32", dict(location="end")),
    "crc32c": ("CRC32C", {}),
    "crc32c_first": ("CRC32C", dict(location="start")),
    "adler32": ("Adler32", {}),
    "fletcher32": ("Fletcher32", {}),
    "jenkins": ("JenkinsLookup3", dict(initval=7)),
    "shuffle": ("Shuffle", dict(elementsize=4)),
    "lz4": ("LZ4", {}),
    "zlib": ("Zlib", {}),
}


def create(path, x, version, filters=(), codec=None, **options):
    module = numcodecs if version == 2 else for_version_3
    names = ["t", "x"][: x.ndim]
    if version == 2:
        options["attributes"] = {"_ARRAY_DIMENSIONS": names}
    else:
        options["dimension_names"] = names
    array = zarr.open_group(path, mode="w", zarr_format=version).create_array(
        "v",
        shape=x.shape,
        dtype=x.dtype,
        filters=[getattr(module, name)(**settings) for name, settings in filters],
        compressors=getattr(module, codec[0])(**codec[1]) if codec else "auto",
        **{"chunks": CHUNKS[: x.ndim], **options},
    )
    array[:] = x
    return array


def saving(x, options):
    np.save("new.npy", x)
    dims = lua(["t", "x"][: x.ndim])
    return f"ts.save('a.zarr', {{v = {{{dims}, ts.open('new.npy')}}}}, {options})"


def stored():
    return zarr.open_array("a.zarr/v")[:]


def check_reading_and_changing(x, version, **options):
    whole = create("a.zarr", x, version, **options)[:]
    assert_same(read("a.zarr")["/v"].values, whole)
    create("a.zarr", x[:6], version, **options)
    output_of(saving(x[6:], "{append = 't'}"))
    np.testing.assert_array_equal(stored(), whole)
    create("a.zarr", x[:, :3], version, **options)
    output_of(saving(x[:, 3:], "{append = 'x'}"))
    np.testing.assert_array_equal(stored(), whole)
    output_of(saving(x[:2, :3], "{region = {t = 3, x = 4}}"))
    whole[3:5, 4:] = whole[:2, :3].copy()
    np.testing.assert_array_equal(stored(), whole)


@pytest.mark.parametrize(
    "name, version",
    [(name, version) for name in FILTERS for version in (2, 3)]
    + [(name, 2) for name in ONLY_VERSION_2],
)
def test_filters(name, version):
    x, filters = (FILTERS | ONLY_VERSION_2)[name]
    fill = {"fill_value": 1000} if name.startswith("scaled") and version == 3 else {}
    check_reading_and_changing(x, version, filters=filters, **fill)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", CODECS)
def test_codecs(name, version):
    check_reading_and_changing(FLOATS.astype("f4"), version, codec=CODECS[name])


@pytest.mark.parametrize(
    "version, options",
    [
        (2, {"order": "F"}),
        (3, {"shards": (8, 10)}),
    ],
)
def test_filters_in_other_layouts(version, options):
    x, filters = FILTERS["scaled_delta"]
    check_reading_and_changing(x, version, filters=filters, **options)


@pytest.mark.parametrize("name", ["crc32", "crc32c", "adler32", "fletcher32", "jenkins"])
@pytest.mark.parametrize("size", [1, 12, 25, 300_001])
def test_checksums(name, size):
    x = RANDOM.integers(128, 256, size, "u1")
    create("a.zarr", x, 2, codec=CODECS[name], chunks=(size,))
    assert_same(read("a.zarr")["/v"].values, x)
    chunk = bytearray(Path("a.zarr/v/0").read_bytes())
    chunk[len(chunk) // 2] ^= 4
    Path("a.zarr/v/0").write_bytes(chunk)
    assert "checksum is wrong" in read("a.zarr")["/v"].values


def test_filters_before_big_endian_bytes():
    """zarr-python writes these as the specification says, but misreads them."""
    x, filters = FILTERS["scaled_delta"]
    create("a.zarr", x, 3, filters, serializer=zarr.codecs.BytesCodec(endian="big"))
    np.testing.assert_allclose(read("a.zarr")["/v"].values, x, 0, 0.05)


def test_appending_keeps_values_that_numcodecs_would_round_again():
    x, filters = np.arange(40, dtype="i4"), [scaled("i4", "u1", 0.7, 0)]
    before = create("a.zarr", x, 2, filters, chunks=(100,))[:]
    assert (create("b.zarr", before, 2, filters)[:] != before).any()
    output_of(saving(before, "{append = 't'}"))
    np.testing.assert_array_equal(stored(), np.tile(before, 2))


def test_appending_to_float_steps_keeps_every_old_value():
    x = (RANDOM.standard_normal(400) * 10 ** RANDOM.uniform(-2, 2, 400)).astype("f4")
    filters = [("Delta", dict(dtype="f4"))]
    before = create("a.zarr", x[:333], 3, filters, chunks=(500,), fill_value=np.nan)[:]
    assert_same(read("a.zarr")["/v"].values, before)
    output_of(saving(x[333:], "{append = 't'}"))
    np.testing.assert_array_equal(stored()[:333], before)
    np.testing.assert_allclose(stored()[333:], x[333:], atol=3e-5)


@pytest.mark.parametrize(
    "filters, old, new, options, message",
    [
        ([scaled("f8", "u1")], [1001.0], [1100.0], "append = 't'", "cannot store 1100"),
        ([scaled("f8", "u1")], [1001.0], [np.nan], "append = 't'", "cannot store nan"),
        ([("Delta", dict(dtype="i8", astype="i1"))], [1], [500], "append = 't'", "from 1 to 500"),
        ([("Delta", dict(dtype="f8"))], [1.0], [np.nan, 2.0], "append = 't'", "from nan to 2"),
        ([("Delta", dict(dtype="f8"))], [1.0], [9e36, 2.0], "append = 't'", "to 2"),
        ([("Delta", dict(dtype="f8"))], [0, 0.001], [1e9], "region = {t = 0}", "change other"),
        (FILTERS["astype_half"][1], [1.0], [1e6], "append = 't'", "cannot store 1e+06"),
        (ONLY_VERSION_2["categorize"][1], ["xyz"], ["new"], "append = 't'", "has no label"),
    ],
)
def test_what_a_filter_cannot_store_changes_nothing(filters, old, new, options, message):
    before = create("a.zarr", np.array(old), 2, filters)[:]
    assert message in error_of(saving(np.array(new), f"{{{options}}}")).replace("-nan", "nan")
    np.testing.assert_array_equal(stored(), before)


def test_a_copy_of_a_filtered_array():
    x, filters = FILTERS["scaled_delta"]
    expected = create("a.zarr", x, 2, filters, CODECS["bz2"])[:]
    output_of("ts.save('b.nc', a); ts.save('c.zarr', a)", "a.zarr")
    assert_same(read("b.nc")["/v"].values, expected)
    assert_same(zarr.open_array("c.zarr/v")[:], expected)


@pytest.mark.parametrize("padding", [bytes(16), b"left over" * 500])
def test_padded_blosc_frames(padding):
    x = np.arange(100)
    create("a.zarr", x, 2, codec=("Blosc", {}), chunks=(100,))
    frame = Path("a.zarr/v/0").read_bytes()
    Path("a.zarr/v/0").write_bytes(frame + padding)
    assert_same(read("a.zarr")["/v"].values, stored())
    Path("a.zarr/v/0").write_bytes(frame[:-1])
    assert "damaged" in read("a.zarr")["/v"].values


def edit(path, **fields):
    Path(path).write_text(json.dumps(json.loads(Path(path).read_text()) | fields))


@pytest.mark.parametrize(
    "fields",
    [
        {"chunk_key_encoding": {"name": "novel"}},
        {"chunk_key_encoding": {"name": "novel", "must_understand": False}},
        {"chunk_key_encoding": {"name": "default", "configuration": {"novel": 1}}},
        {"chunk_grid": {"name": "novel"}},
        {"storage_transformers": [{"name": "novel"}]},
        {"codecs": [{"name": "bytes"}, {"name": "novel"}]},
        {"codecs": [{"name": "bytes"}, {"name": "numcodecs.novel"}]},
        {"data_type": "novel", "fill_value": "unheard of"},
        {"novel": {"name": "x"}},
        {"novel": 1},
        {"node_type": "novel"},
        {"fill_value": "novel"},
    ],
)
def test_what_must_be_understood_is_refused_by_name(fields):
    create("a.zarr", np.arange(3), 3)
    edit("a.zarr/v/zarr.json", **fields)
    assert "novel" in error_of("ts.open('a.zarr').v:read()")
    assert "novel" in error_of(saving(np.arange(3), "{append = 't'}"))


def test_extensions_of_groups_and_optional_ones():
    create("a.zarr", np.arange(3), 3)
    optional = {"name": "novel", "must_understand": False}
    edit("a.zarr/v/zarr.json", novel=optional, storage_transformers=[optional])
    edit("a.zarr/zarr.json", novel=optional)
    assert_same(read("a.zarr")["/v"].values, np.arange(3))
    edit("a.zarr/zarr.json", novel={"name": "novel"})
    assert "novel" in error_of("ts.open('a.zarr')")


def test_new_arrays_with_shards():
    made = "local ds = ts.dataset{t = {{'time', 'x'}, ts.arange(70):reshape({7, 10})}, s = {{'x'}, ts.arange(10):astype('string')}}; "
    output_of(f"""{made}
      ts.save('a.zarr', ds, {{chunks = {{time = 2, x = 5}}, shards = {{time = 4}}}})
      ts.save('a.zarr', {{t = ds.t}}, {{append = 'time'}})
      ts.save('copy.zarr', ts.open('a.zarr'))
      ts.save('fitted.zarr', ds, {{encoding = {{t = {{shards = {{6, 4}}}}, s = {{shards = {{4}}}}}}}})""")
    values = np.arange(70).reshape(7, 10)
    for name in ["a.zarr", "copy.zarr"]:
        t = zarr.open_group(name)["t"]
        assert (t.chunks, t.shards, t[:].tolist()) == ((2, 5), (4, 5), 2 * values.tolist())
    fitted = zarr.open_group("fitted.zarr")
    assert (fitted["t"].shards, fitted["t"][:].tolist()) == ((6, 4), values.tolist())
    assert fitted["s"][:].tolist() == list("0123456789")
    for options, reason in [
        ("chunks = {time = 3}, shards = {time = 4}", "not whole chunks"),
        ("shards = {time = 4}, zarr_format = 2", "only Zarr 3"),
        ("shards = {y = 4}", "no dimension named 'y'"),
    ]:
        assert reason in error_of(f"{made} ts.save('b.zarr', ds, {{{options}}})")
