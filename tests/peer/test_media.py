"""Pictures, judged by Pillow, and sound, judged by soundfile."""

import io
import struct
from pathlib import Path

import numpy as np
import pytest
import soundfile
from harness import error_of, output_of, tshell
from PIL import Image, ImageOps, PngImagePlugin

RANDOM = np.random.default_rng(0)
COLOUR = Image.fromarray(RANDOM.integers(0, 256, (13, 18, 4), "u1"))
WAVE = (np.sin(np.arange(24000)[:, None] / [9, 23]) * np.linspace(0, 0.8, 24000)[:, None]).astype(
    "f4"
)


def opened(name, options="{}"):
    done = tshell("-e", f"ts.save('out.npy', (ts.open('{name}', {options})))")
    assert (done.returncode, done.stderr) == (0, "")
    return np.load("out.npy")


def same(got, expected):
    np.testing.assert_array_equal(got, np.asarray(expected), strict=True)


def read_though_cut(name, sizes):
    """The sizes at which the start of a file opens without an error."""
    whole = Path(name).read_bytes()
    for size in sizes:
        Path(f"cut{size}").write_bytes(whole[:size])
    code = f"""for _, size in ipairs{{{",".join(map(str, sizes))}}} do
        local done, problem = pcall(ts.open, 'cut' .. size)
        if done or not problem:find('cut off') then print(size, not done and problem) end end"""
    return output_of(code)


@pytest.mark.parametrize("extension", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", range(10))
def test_orientation(extension, orientation):
    exif, name = Image.Exif(), f"a.{extension}"
    exif.endian = "<>"[orientation % 2]
    exif[271], exif[274] = "a camera", orientation
    COLOUR.convert("L" if orientation == 6 else "RGB").save(name, exif=exif)
    same(opened(name), ImageOps.exif_transpose(Image.open(name)))
    same(opened(name, "{decode = false}"), Image.open(name))


def test_orientation_in_xmp_and_in_text():
    xmp = b'<rdf:Description tiff:Orientation="8"/>'
    exif, text, profile = Image.Exif(), PngImagePlugin.PngInfo(), PngImagePlugin.PngInfo()
    exif[274] = 5
    text.add_itxt("XML:com.adobe.xmp", xmp.decode(), zip=True)
    profile.add_text("Raw profile type exif", f"\nexif\n  32\n{exif.tobytes().hex()}\n", zip=True)
    for name, options in {
        "a.jpg": {"xmp": xmp},
        "a.webp": {"xmp": xmp},
        "a.png": {"pnginfo": text},
        "b.png": {"pnginfo": profile},
    }.items():
        COLOUR.convert("RGB").save(name, **options)
        expected = ImageOps.exif_transpose(Image.open(name))
        assert expected.size == (13, 18)
        same(opened(name), expected)


@pytest.mark.parametrize(
    "name, colours", [("a.png", 2), ("a.png", 7), ("a.png", 200), ("a.bmp", 9)]
)
def test_palettes(name, colours):
    COLOUR.convert("RGB").quantize(colours).save(name)
    same(opened(name), Image.open(name).convert("RGB"))
    same(opened(name, "{decode = false}"), Image.open(name))


@pytest.mark.parametrize("transform", [0, 2], ids=["CMYK", "YCCK"])
def test_cmyk(transform):
    Image.frombytes("CMYK", COLOUR.size, COLOUR.tobytes()).save("a.jpg")
    contents = bytearray(Path("a.jpg").read_bytes())
    contents[contents.index(b"Adobe") + 11] = transform
    Path("a.jpg").write_bytes(contents)
    same(opened("a.jpg"), Image.open("a.jpg").convert("RGB"))
    same(opened("a.jpg", "{decode = false}"), Image.open("a.jpg"))


@pytest.mark.parametrize(
    "name, mode, options",
    [("a.webp", mode, {"lossless": exact}) for mode in ("RGB", "RGBA") for exact in (True, False)]
    + [("a.bmp", mode, {}) for mode in ("1", "L", "RGB", "RGBA")]
    + [("a.png", "RGB", {}), ("a.jpg", "RGB", {}), ("a.jpg", "RGB", {"progressive": True})],
)
def test_pictures_open_whole_and_not_cut_off(name, mode, options):
    COLOUR.convert(mode).save(name, **options)
    expected = Image.open(name)
    same(opened(name), expected.convert("L") if mode == "1" else expected)
    size = Path(name).stat().st_size
    assert read_though_cut(name, [30, size // 2, size - 20, size - 4]) == ""


def test_an_animation_tells_of_its_other_frames():
    COLOUR.save("a.webp", save_all=True, append_images=[COLOUR.rotate(180)])
    done = tshell("-e", "ts.save('out.npy', ts.open('a.webp'))")
    assert "first frame" in done.stderr
    same(np.load("out.npy"), Image.open("a.webp"))


def bitmap(depth, pixels, compression=0, height=3, masks=(), header=40):
    palette = RANDOM.bytes((3 if header == 12 else 4) << depth) if depth <= 8 else b""
    if header == 12:
        info = struct.pack("<IHHHH", header, 6, height, 1, depth)
    else:
        info = struct.pack("<IiiHHI20x", header, 6, height, 1, depth, compression)
    info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0") + palette
    start = 14 + len(info)
    return struct.pack("<2sI4xI", b"BM", start + len(pixels), start) + info + pixels


@pytest.mark.parametrize(
    "contents",
    [
        bitmap(1, RANDOM.bytes(12)),
        bitmap(4, RANDOM.bytes(12), height=-3),
        bitmap(8, RANDOM.bytes(24), header=12),
        bitmap(16, RANDOM.bytes(36)),
        bitmap(16, RANDOM.bytes(36), 3, masks=(0xF800, 0x7E0, 0x1F)),
        bitmap(24, RANDOM.bytes(60), height=-3),
        bitmap(32, RANDOM.bytes(72), 3, masks=(0xFF0000, 0xFF00, 0xFF, 0xFF000000), header=124),
        bitmap(8, bytes([6, 9, 0, 0, 0, 3, 1, 2, 3, 0, 3, 7, 0, 0, 2, 1, 4, 5, 0, 1]), 1),
        bitmap(4, bytes([6, 0x9A, 0, 0, 0, 4, 0x12, 0x34, 2, 0x56, 0, 0, 6, 0x11, 0, 1]), 2),
    ],
    ids=range(9),
)
def test_kinds_of_bmp(contents):
    Path("a.bmp").write_bytes(contents)
    expected = Image.open("a.bmp")
    same(opened("a.bmp"), expected.convert("RGB") if expected.mode == "P" else expected)
    assert read_though_cut("a.bmp", [len(contents) - 5]) == ""


@pytest.mark.parametrize("mode, quality", [("RGB", None), ("RGB", 95), ("L", 20)])
def test_saving_jpeg(mode, quality):
    picture = Image.fromarray(RANDOM.integers(0, 256, (200, 301, 3), "u1")).convert(mode)
    np.save("in.npy", picture)
    picture.save("peer.jpg", **({"quality": quality} if quality else {}))
    output_of(f"ts.save('a.jpg', ts.open('in.npy'), {{quality = {quality or 'nil'}}})")
    same(np.asarray(Image.open("a.jpg")), Image.open("peer.jpg"))


def test_what_jpeg_cannot_save():
    assert "alpha" in error_of("ts.save('a.jpg', ts.zeros({2, 2, 4}))")
    assert "1 to 100" in error_of("ts.save('a.jpeg', ts.zeros({2, 2}), {quality = 0.9})")
    assert not list(Path().glob("a.jp*"))


def sound_bytes(container, subtype=None, x=WAVE, rate=8000, **options):
    file = io.BytesIO()
    mono = container in ("HTK", "SDS", "XI", "WVE", "SVX") or "ADPCM" in str(subtype)
    soundfile.write(file, x[:, 0] if mono else x, rate, subtype, format=container, **options)
    return file.getvalue()


def same_sound(contents, whole=None):
    """Lossy decoders differ in their last digits from one build to another."""
    Path("sound").write_bytes(contents)
    expected = soundfile.read(io.BytesIO(whole or contents), dtype="float32")[0]
    is_lossy = contents[:1] in (b"O", b"\xff", b"I")
    np.testing.assert_allclose(opened("sound"), expected, 0, 1e-4 * is_lossy, strict=True)


@pytest.mark.parametrize(
    "container, subtype, endian",
    [(name, None, "FILE") for name in soundfile.available_formats() if name not in ("RAW", "SD2")]
    + [("OGG", "OPUS", "FILE"), ("WAV", "IMA_ADPCM", "FILE"), ("CAF", "ALAC_16", "FILE")]
    + [("AIFF", "FLOAT", "FILE"), ("NIST", "ULAW", "FILE"), ("VOC", "PCM_U8", "FILE")]
    + [(name, "PCM_16", "BIG") for name in ("WAV", "MAT4", "MAT5", "IRCAM")]
    + [(name, "PCM_16", "LITTLE") for name in ("AU", "PAF", "AIFF", "CAF")],
)
def test_sounds_open_whole_and_not_cut_off(container, subtype, endian):
    contents = sound_bytes(container, subtype, endian=endian)
    same_sound(contents)
    if container == "XI":  # libsndfile leaves its length unset
        return
    sizes = [len(contents) // 2, len(contents) * 9 // 10, len(contents) - 4]
    if container in ("IRCAM", "PAF", "PVF"):  # they tell no length
        sizes = [len(contents) - 1]
    assert read_though_cut("sound", sizes) == ""


def replaced(contents, marker, offset, new):
    at = contents.index(marker) + offset
    return contents[:at] + new + contents[at + len(new) :]


@pytest.mark.parametrize(
    "container, fields",
    [
        *[
            ("WAV", [(b"RIFF", 4, struct.pack("<I", riff)), (b"data", 4, struct.pack("<I", data))])
            for riff, data in [(2**32 - 1,) * 2, (0x7FFFF024, 0x7FFFF000), (36, 0), (0, 0)]
        ],
        ("RF64", [(b"ds64", 8, bytes(24))]),
        ("W64", [(b"riff", 16, b"\xff" * 8), (b"data", 16, b"\xff" * 7 + b"\x7f")]),
        ("AIFF", [(b"FORM", 4, bytes(4)), (b"COMM", 10, bytes(4)), (b"SSND", 4, bytes(4))]),
        ("AU", [(b".snd", 8, b"\xff" * 4)]),
        ("CAF", [(b"data", 4, b"\xff" * 8)]),
        ("FLAC", [(b"fLaC", 22, bytes(20))]),
    ],
)
def test_streamed_sounds(container, fields):
    whole = contents = sound_bytes(container, x=np.tile(WAVE, (6, 1)))
    for field in fields:
        contents = replaced(contents, *field)
    same_sound(contents, whole)
    if container == "FLAC":
        assert read_though_cut("sound", [len(contents) // 2, len(contents) - 1]) == ""


def test_an_empty_sound_and_tags_after_one():
    tags = b"LIST\4\0\0\0INFO"
    same_sound(sound_bytes("WAV", x=WAVE[:0]) + tags)
    same_sound(sound_bytes("WAV") + tags)
    mp3 = sound_bytes("MP3")
    same_sound(b"ID3\3\0\0\0\0\x20\0" + bytes(4096) + mp3 + b"TAG" + bytes(125), mp3)


def test_chained_ogg():
    parts = [sound_bytes("OGG"), sound_bytes("OGG", x=WAVE[::-2])]
    Path("a.ogg").write_bytes(b"".join(parts))
    expected = np.concatenate([soundfile.read(io.BytesIO(part))[0] for part in parts])
    np.testing.assert_allclose(opened("a.ogg"), expected, 0, 1e-4)
    assert read_though_cut("a.ogg", [parts[0].rindex(b"OggS")]) == ""


@pytest.mark.parametrize("mode", ["VARIABLE", "CONSTANT"])
def test_an_mp3_that_does_not_count_its_frames(mode):
    x = np.concatenate([RANDOM.uniform(-0.5, 0.5, (9000, 2)), WAVE, WAVE[::-1]])
    whole = sound_bytes("MP3", x=x, rate=44100, bitrate_mode=mode, compression_level=0.5)
    second = whole.index(whole[:2], 100)
    Path("a.mp3").write_bytes(whole[second:])
    got, expected = opened("a.mp3"), soundfile.read(io.BytesIO(whole))[0]
    # Without that frame, nothing tells of the encoder's delay.
    np.testing.assert_allclose(got[1105 : 1105 + len(expected)], expected, 0, 1e-4)
    start = soundfile.read("a.mp3")[0]
    np.testing.assert_allclose(got[: len(start)], start, 0, 1e-4)
    assert read_though_cut("a.mp3", [len(whole) - second - 9]) == ""


def test_mp3_files_that_were_joined():
    whole = sound_bytes("MP3")
    Path("a.mp3").write_bytes(whole + whole)
    got, expected = opened("a.mp3"), soundfile.read(io.BytesIO(whole))[0]
    np.testing.assert_allclose(got[1105 : 1105 + len(expected)], expected, 0, 1e-4)
    assert len(got) > 2 * len(expected)
    assert read_though_cut("a.mp3", [whole.rindex(whole[:2])]) == ""
