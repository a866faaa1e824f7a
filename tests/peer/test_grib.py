"""GRIB files, against cfgrib. The files are made with ecCodes' Python package."""

import random
import struct

import eccodes
import numpy as np
import pytest
import xarray as xr
from data_tools import assert_same, assert_variable, read, read_by
from harness import error_of, lua, output_of, tshell

RANDOM = np.random.default_rng(0)

GRID = {
    "Ni": 6,
    "Nj": 4,
    "latitudeOfFirstGridPointInDegrees": 30,
    "latitudeOfLastGridPointInDegrees": 0,
    "longitudeOfFirstGridPointInDegrees": 0,
    "longitudeOfLastGridPointInDegrees": 50,
    "iDirectionIncrementInDegrees": 10,
    "jDirectionIncrementInDegrees": 10,
}


def message(sample="regular_ll_pl_grib2", values=None, **keys):
    handle = eccodes.codes_grib_new_from_samples(sample)
    is_regular = "_ll_" in sample
    size = 24 if is_regular else eccodes.codes_get_size(handle, "values")
    for key, value in {**(GRID if is_regular else {}), "bitsPerValue": 16, **keys}.items():
        eccodes.codes_set(handle, key, value)
    if values is None:
        values = 280 + RANDOM.normal(size=size)
    eccodes.codes_set_values(handle, np.ravel(values))
    found = eccodes.codes_get_message(handle)
    eccodes.codes_release(handle)
    return found


def write(path, *parts):
    with open(path, "wb") as file:
        file.write(b"".join(parts))
    return path


def by_cfgrib(path, **keys):
    options = {"indexpath": "", "filter_by_keys": keys}
    ds = xr.open_dataset(path, engine="cfgrib", decode_timedelta=False, backend_kwargs=options)
    return ds.load()


def assert_dataset(got, expected, prefix=""):
    """The two sides have their own releases of ecCodes, whose projections differ in rounding."""
    for name, variable in expected.variables.items():
        found = got[f"{prefix}/{name}"]
        if name in ("latitude", "longitude"):
            assert found.dims == variable.dims
            np.testing.assert_allclose(found.values, variable.values, rtol=0, atol=1e-11)
        else:
            assert_variable(found, variable, name)


def assert_as_cfgrib(path, like=None):
    got, expected = read(path), by_cfgrib(like or path)
    assert set(got) == {f"/{name}" for name in expected.variables}
    assert_dataset(got, expected)


def forecast(edition, day, step):
    return b"".join(
        message(
            f"regular_ll_pl_grib{edition}", shortName=name, level=level, dataDate=day, step=step
        )
        for name in ["t", "z"]
        for level in [500, 850]
    )


@pytest.mark.parametrize("edition", [1, 2])
def test_starts_leads_and_levels_are_dimensions(edition):
    parts = [forecast(edition, day, step) for step in [12, 0] for day in [20240301, 20240229]]
    assert_as_cfgrib(write("a.grib", *parts[:3]))
    code = "local t = ts.open('a.grib').t; return t.attrs.units, t.attrs.GRIB_paramId, t.dims"
    assert output_of(code).split()[:2] == ["K", "130"]
    part = read_by(
        "ts.dataset{t = ts.open('a.grib').t:isel{step = 1, latitude = ts.range(1, 4, 2)}}"
    )
    assert_same(part["/t"].values, by_cfgrib("a.grib").t[:, 1, :, 1::2].values)


def test_many_files_are_as_one():
    parts = [forecast(2, 20240101 + day, step) for day in range(3) for step in range(0, 42, 6)]
    for number, part in enumerate(parts):
        write(f"f{7 * number % 23}.grib2", part)
    assert_as_cfgrib("f*.grib2", like=write("all.grib2", *parts))
    code = "ts.open({'f0.grib2', 'f7.grib2'}, {concat_dim = 'step'}).t.shape"
    assert output_of(code) == "(2, 2, 4, 6)"
    write("f7.grib2", parts[0][:-9])
    assert "f7.grib2: the file is cut off" in error_of("ts.open('f*.grib2')")


@pytest.mark.parametrize(
    ("sample", "keys"),
    [
        ("reduced_gg_pl_32_grib1", {}),
        pytest.param("regular_gg_pl_grib2", {}, marks=pytest.mark.full),
        ("rotated_ll_pl_grib2", {"latitudeOfSouthernPoleInDegrees": -40}),
        pytest.param("polar_stereographic_pl_grib2", {}, marks=pytest.mark.full),
        ("regular_ll_pl_grib2", {"alternativeRowScanning": 1}),
        ("regular_ll_pl_grib2", {"indicatorOfUnitOfTimeRange": 0, "forecastTime": 90}),
        ("regular_ll_pl_grib2", {"productDefinitionTemplateNumber": 1, "number": 3}),
        pytest.param("regular_ll_pl_grib2", {"packingType": "grid_ccsds"}, marks=pytest.mark.full),
        pytest.param("regular_ll_pl_grib2", {"packingType": "grid_jpeg"}, marks=pytest.mark.full),
    ],
)
def test_grids_and_packings(sample, keys):
    assert_as_cfgrib(write("a.grib", message(sample, **keys)))


def test_points_stored_by_columns_keep_their_places():
    values = np.arange(24, dtype="f4").reshape(4, 6)
    got = read(write("a.grib", message(values=values.T, jPointsAreConsecutive=1)))
    assert_same(got["/t"].values, values)
    assert_same(got["/latitude"].values, [30.0, 20, 10, 0])
    assert_same(got["/longitude"].values, np.arange(0.0, 60, 10))


def sections_of(single):
    at, found = 16, {}
    while at < len(single) - 4:
        length, number = struct.unpack_from(">IB", single, at)
        found[number] = single[at : at + length]
        at += length
    return found


def test_several_fields_in_a_message_and_text_between_messages():
    holes = np.where(np.arange(24) % 5, np.arange(24.0), 9999)
    u, v = (message(values=holes, shortName=name, bitmapPresent=1) for name in "uv")
    second = sections_of(v)
    earlier_bitmap = struct.pack(">IBB", 6, 6, 254)
    body = u[16:-4] + second[4] + second[5] + earlier_bitmap + second[7] + b"7777"
    both = u[:8] + struct.pack(">Q", 16 + len(body)) + body
    header, t = b"****0000007777****\n\x01\r\r\nHTXA50 KWBC 010000\r\r\n", message()
    write("a.grib", header, both, b"\r\r\n\x03", header, t, bytes(77))
    assert_as_cfgrib("a.grib", like=write("plain.grib", u, v, t))
    assert output_of("ts.open('a.grib').v:read():isnan():sum()") == "5"


def test_mixed_levels_are_groups():
    near = [message("regular_ll_sfc_grib2", shortName=name) for name in ["2t", "10u", "10v", "msl"]]
    got = read(write("a.grib", forecast(2, 20240101, 0), *near))
    for group, keys in {
        "isobaricInhPa": {"typeOfLevel": "isobaricInhPa"},
        "heightAboveGround": {"typeOfLevel": "heightAboveGround", "level": 10},
        "heightAboveGround_t2m": {"shortName": "2t"},
        "meanSea": {"typeOfLevel": "meanSea"},
    }.items():
        assert_dataset(got, by_cfgrib("a.grib", **keys), f"/{group}")
    assert_as_cfgrib(write("b.grib", near[0], near[3]))


def test_a_message_that_crashes_eccodes():
    """Its values claim 255 bits each."""
    changed = bytearray(message(packingType="grid_complex_spatial_differencing"))
    changed[changed.index(sections_of(changed)[5]) + 19] = 255
    code = "print(pcall(function() return a.t:read() end)); return b.t:read().shape"
    failure, shape = output_of(
        code, write("a.grib", changed), write("b.grib", message())
    ).splitlines()
    assert failure.startswith("false") and "a.grib" in failure and "damaged" in failure
    assert shape == "(4, 6)"


def test_no_field_is_lost():
    """cfgrib keeps only the first of those with the same labels."""
    sums = [
        message(
            values=np.full(24, float(start)),
            paramId=228228,
            stepType="accum",
            stepRange=f"{start}-12",
        )
        for start in [0, 6]
    ]
    code = "local ds = ts.open('a.grib'); return ds.tp:max(), ds.tp_2:max(), ds.tp_2.attrs.comment"
    write("a.grib", *sums)
    assert output_of(code).startswith("0.0\t6.0\tits first field is for the hours 6 to 12")
    write("a.grib", sums[0], sums[0])
    assert "has the same labels as an earlier one" in tshell("-e", code).stderr


@pytest.mark.parametrize("count", [4, pytest.param(100, marks=pytest.mark.full)])
def test_damage_gives_an_error_and_the_prompt_goes_on(count):
    sound = message() + message(level=500)
    for broken, reason in [
        (sound[:-3], "cut off"),
        (sound + b"GR", "cut off"),
        (sound[:-4] + b"7778", "does not end where its length says"),
        (b"GRIX" + sound[4:], "does not start with GRIB"),
    ]:
        assert reason in error_of(f"ts.open({lua(write('a.grib', broken))})")
    draw, paths = random.Random(0), []
    packed = message(packingType="grid_complex_spatial_differencing")
    for number, whole in enumerate([packed, message("reduced_gg_pl_32_grib1")] * count):
        changed = bytearray(whole)
        for _ in range(2):
            changed[draw.randrange(16, min(len(whole) - 4, 240))] = draw.choice([0, 127, 255])
        paths.append(write(f"{number}.grib", changed))
    code = f"""for _, path in ipairs({lua(paths)}) do
      local done, problem = pcall(function() for _, v in ts.open(path):walk() do v:read() end end)
      print(done or problem:find(path, 1, true) and not problem:find("attempt to") and "named" or problem)
    end
    print(ts.open({lua(write("sound.grib", sound))}).t:read().shape)"""
    *outcomes, last = output_of(code).splitlines()
    assert (set(outcomes), last) == ({"true", "named"}, "(2, 4, 6)")


@pytest.mark.parametrize("name", ["era5-levels-members.grib", "reduced_gg.grib"])
def test_real_cubes(corpus, name):
    assert_as_cfgrib(corpus / "formats" / "grib" / name)


@pytest.mark.full
def test_every_field_of_a_real_forecast(corpus):
    path = corpus / "formats" / "grib" / "nam.t00z.awp21100.tm00.grib2"
    got = read(path)
    assert_dataset(
        got, by_cfgrib(path, typeOfLevel="isobaricInhPa", shortName="t"), "/isobaricInhPa"
    )
    ours = [
        field.tobytes()
        for name, found in got.items()
        if found.dtype == "float32"
        for field in found.values.reshape(-1, 65 * 93)
    ]
    theirs = []
    eccodes.codes_grib_multi_support_on()
    with open(path, "rb") as file:
        while handle := eccodes.codes_grib_new_from_file(file):
            theirs.append(eccodes.codes_get_values(handle).astype("f4").tobytes())
            eccodes.codes_release(handle)
    eccodes.codes_grib_multi_support_off()
    assert sorted(ours) == sorted(theirs)
