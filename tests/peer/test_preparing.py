"""Pictures and sounds on their way into a model, against Pillow and SciPy."""

import numpy as np
import pytest
import scipy.signal
import soundfile
from harness import error_of, lua, output_of
from PIL import Image
from pretrained_tools import result_of

RANDOM = np.random.default_rng(0)
PHOTO = RANDOM.integers(0, 256, (37, 52, 4), "u1")
SOUND = RANDOM.normal(0, 0.1, 4000).astype("f4")


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("linear", Image.BILINEAR),
        ("cubic", Image.BICUBIC),
        ("nearest", Image.NEAREST),
        ("lanczos", Image.LANCZOS),
    ],
)
@pytest.mark.parametrize("size", [(16, 20), (50, 31), (37, 90)])
def test_resizing(name, peer, size):
    Image.fromarray(PHOTO[..., :3]).save("a.png")
    got = np.array(
        result_of(f"return ts.open('a.png', {{resize = {lua(size)}, filter = '{name}'}})")
    )
    np.testing.assert_array_equal(got, Image.open("a.png").resize(size[::-1], peer))


@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_channels_and_cropping(mode):
    picture = Image.fromarray(PHOTO).convert(mode)
    picture.save("a.png")
    got = result_of(
        "return {ts.open('a.png', {channels = 1}), ts.open('a.png', {channels = 3, crop = {10, 21}})}"
    )
    np.testing.assert_array_equal(got[0], picture.convert("L"))
    np.testing.assert_array_equal(got[1], np.asarray(picture.convert("RGB"))[13:23, 15:36])
    assert output_of("ts.open('a.png', {resize = 20, channels = 3}).shape") == "(20, 28, 3)"
    assert "too small to crop" in error_of("ts.open('a.png', {crop = 40})")
    assert "resize is a length" in error_of("ts.open('a.png', {resize = {0, 3}})")


def test_a_glob_of_pictures():
    for i in (1, 2, 10):
        Image.fromarray(PHOTO[i:, :, :3]).save(f"{i}.png")
    opening = "local v = ts.open('*.png', {crop = 8}); "
    expected = [PHOTO[i:][(29 - i) // 2 :][:8, 22:30, :3] for i in (1, 2, 10)]
    got = result_of(
        opening + "return {v.dims, v.coords.file, v['::-2, 1:3'], v:sel{file = '2.png'}}"
    )
    assert got[:2] == [["file", "y", "x", "channel"], ["1.png", "2.png", "10.png"]]
    np.testing.assert_array_equal(got[2], np.array(expected)[::-2, 1:3])
    np.testing.assert_array_equal(got[3], expected[1])
    mapping = "ts.map_batches(v, function(x) return x:sum({1, 2, 3}) end, {batch = 2, to = 'sums.zarr', outputs = {'result'}})"
    sums = result_of(
        opening + mapping + "; local ds = ts.open('sums.zarr'); return {ds.file, ds.result}"
    )
    assert sums == [got[1], [int(x.sum()) for x in expected]]
    assert output_of("ts.open('*.png')[0].shape") == "(36, 52, 3)"
    assert "2.png is uint8 (35, 52, 3), but 1.png is" in error_of("ts.open('*.png'):read()")


def tones(rate, frames):
    time = np.arange(frames)[:, None] / rate
    return np.sin(2 * np.pi * time * [440, 3000])


def test_resampling():
    """Tones stay what they are, and one above the new rate's reach goes."""
    above = np.sin(2 * np.pi * np.arange(22050) / 44100 * 9000)[:, None]
    soundfile.write("a.wav", (tones(44100, 22050) + above) / 2, 44100, "FLOAT")
    got, rate = result_of("return {ts.open('a.wav', {sample_rate = 16000})}")
    assert rate == 16000 and len(got) == 8000
    np.testing.assert_allclose(got[300:-300], tones(16000, 8000)[300:-300] / 2, atol=1e-4)
    soundfile.write("b.wav", tones(8000, 100)[:, 0] / 2, 8000, "FLOAT")
    both = result_of("return ts.open('*.wav', {sample_rate = 16000, mono = true, frames = 400})")
    np.testing.assert_allclose(both[0], np.mean(got[:400], 1), atol=1e-6)
    assert not np.any(both[1][200:])
    assert "at 8000 Hz, but" in error_of("ts.open('*.wav', {mono = true, frames = 9}):read()")


@pytest.mark.parametrize(("center", "length"), [(True, 64), (False, 50)])
def test_stft(center, length):
    np.save("x.npy", np.stack([SOUND, SOUND[::-1]]))
    options = f"{{n_fft = 64, hop_length = 1, center = {lua(center)}, win_length = {length}}}"
    output_of(f"ts.save('y.npy', ts.audio.stft(ts.open('x.npy'), {options}))")
    x = np.pad(np.load("x.npy"), [(0, 0), (32 * center, 32 * center)], "reflect")
    window = np.pad(scipy.signal.get_window("hann", length), (64 - length) // 2)
    expected = scipy.signal.stft(x, 1, window, 64, 63, boundary=None)[2] * window.sum()
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-5)
    assert "last axis is time" in error_of("ts.audio.stft(ts.zeros{9000, 2})")


@pytest.mark.full
@pytest.mark.parametrize(("scale", "norm"), [("slaney", "slaney"), ("htk", False)])
def test_mel_features(scale, norm):
    from transformers import audio_utils

    np.save("x.npy", SOUND)
    filters = audio_utils.mel_filter_bank(129, 20, 50, 7000, 16000, norm or None, scale)
    window = audio_utils.window_function(256)
    expected = audio_utils.spectrogram(SOUND, window, 256, 100, power=2, mel_filters=filters)
    options = {"sample_rate": 16000, "n_fft": 256, "n_mels": 20, "fmin": 50, "fmax": 7000}
    options |= {"mel_scale": scale, "norm": norm}
    np.testing.assert_allclose(
        result_of(f"return ts.audio.mel_filters{lua(options)}"), filters.T, atol=1e-6
    )
    got = result_of(
        f"return ts.audio.mel_spectrogram(ts.open('x.npy'), {lua(options | {'hop_length': 100})})"
    )
    np.testing.assert_allclose(got, expected, rtol=1e-4)
