"""The examples that do a whole job, judged by ONNX Runtime, xarray and h5py."""

import re
import subprocess
import time
from pathlib import Path

import h5py
import hub
import ml_dtypes
import nbformat
import numpy as np
import onnx
import pytest
import tokenizers
import xarray as xr
from harness import ROOT, TSHELL, on_ranks, peak_of, sanitizer_runtime, tshell
from model_tools import assert_close, checked, inner_values
from onnx_tools import reference
from safetensors.numpy import save_file
from terminal import Terminal


def test_an_overflow_is_found_repaired_and_saved():
    done = tshell(ROOT / "examples/overflow.lua", "job")
    assert done.returncode == 0, done.stderr
    inputs = dict(np.load("job/input.npz"))
    values = inner_values("job/fp32.onnx", inputs)
    assert next(name for name in ["conv1", "conv2"] if abs(values[name]).max() > 65504) == "conv2"
    assert re.search(
        r"node 'Conv_5' \(Conv\) made \d+ Inf .* 'conv2': float16 overflows", done.stdout
    )
    assert "from Relu_4 (Relu)" in done.stdout and re.search(r"first +conv2 +Conv_5", done.stdout)
    for got in [np.load("job/repaired.npz"), checked("job/mixed.onnx", inputs)]:
        assert_close(got["probabilities"], values["probabilities"], 1e-2)
    given = onnx.load_tensor("job/reproducer/test_data_set_0/input_0.pb")
    part = checked("job/reproducer/model.onnx", {given.name: onnx.numpy_helper.to_array(given)})
    assert np.isinf(part["conv2"]).any() and tshell("run", "job/reproducer").returncode == 0


def recomputed(path, ids):
    """The next 32 tokens, each from the whole text with empty caches."""
    ports = onnx.load(path, load_external_data=False).graph.input
    for _ in range(32):
        given = {
            "input_ids": [ids],
            "attention_mask": [[1] * len(ids)],
            "position_ids": [range(len(ids))],
        }
        inputs = {}
        for port in ports:
            kind = port.type.tensor_type
            empty = [d.dim_value or int("batch" in d.dim_param) for d in kind.shape.dim]
            x = given.get(port.name, np.zeros(empty))
            inputs[port.name] = np.array(x, onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type))
        ids = [*ids, int(reference(path, inputs)["logits"][0, -1].argmax())]
    return ids[-32:]


def accept(path, tokenizer, prompt):
    done = tshell(ROOT / "examples/decoder.lua", path, tokenizer, prompt)
    assert done.returncode == 0, done.stderr
    expected = recomputed(path, tokenizers.Tokenizer.from_file(str(tokenizer)).encode(prompt).ids)
    assert f"tokens: {' '.join(map(str, expected))}\n" in done.stdout
    assert "  state " in done.stdout and done.stdout.count("GFLOP/s") == 2


def small_decoder(corpus):
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({f"w{i}": i for i in range(1000)}, "w0")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.save("tokenizer.json")
    return corpus / "models/onnxruntime-genai/tiny-random-gpt2-fp32_past.onnx"


def test_a_small_decoder_is_accepted(corpus):
    accept(small_decoder(corpus), "tokenizer.json", "w52 w195 w731")


@pytest.mark.full
def test_distilgpt2_is_accepted():
    tokenizer = Path(hub.file_of("distilbert/distilgpt2", "tokenizer.json"))
    accept(hub.path_of("distilgpt2"), tokenizer, "The best way to learn is")


def monthly_files(folder, months):
    """Each is packed in its own way."""
    Path(folder).mkdir()
    random, lat = np.random.default_rng(0), np.arange(89.0, -90, -2)
    for i, month in enumerate(xr.date_range("1980-01", periods=months, freq="MS")):
        x = 290 + 3 * np.sin(i / 2) + np.sin(i / 9) + random.normal(size=(1, 90, 180))
        x[:, 40:44, :5] = np.nan
        coords = {"time": [month], "lat": lat, "lon": np.arange(0.0, 360, 2)}
        packing = {
            "dtype": "i2",
            "scale_factor": 1e-3 + i * 1e-6,
            "add_offset": np.nanmean(x),
            "_FillValue": -32768,
        }
        ds = xr.Dataset({"sst": (("time", "lat", "lon"), x)}, coords)
        ds.to_netcdf(f"{folder}/sst_{i:03}.nc", encoding={"sst": {**packing, "zlib": True}})


@pytest.mark.slow_to_sanitize
def test_an_anomaly_index():
    monthly_files("few", 120), monthly_files("job", 480)
    few, many = (peak_of(ROOT / "examples/anomaly.lua", folder) for folder in ["few", "job"])
    assert sanitizer_runtime() or many - few < 360 * (90 * 180 * 8) / 2
    sst = xr.open_mfdataset("job/sst_*.nc").sst.load()
    box = sst.where((abs(sst.lat) <= 20) & ((sst.lon <= 30) | (sst.lon >= 330)), drop=True)
    anomaly = box.groupby("time.month") - box.groupby("time.month").mean()
    index = anomaly.weighted(np.cos(np.deg2rad(box.lat))).mean(["lat", "lon"])
    index = index.rolling(time=5, center=True).mean()
    xr.testing.assert_allclose(xr.load_dataset("job/index.nc")["index"], index, 0, 1e-5)
    table = np.genfromtxt("job/index.csv", delimiter=",", names=True)
    np.testing.assert_allclose(table["index"], index, 0, 1e-5)
    assert "index(time)" in subprocess.check_output(["ncdump", "job/index.nc"], text=True)


def image_file(path, count):
    images = np.random.default_rng(0).integers(0, 256, (count, 8, 8, 3), "u1")
    with h5py.File(path, "w") as file:
        file.create_dataset("images", data=images, chunks=(100, 8, 8, 3), compression="lzf")
        file["ids"] = [f"image {i}" for i in range(count)]
    return images


@pytest.mark.slow_to_sanitize
def test_images_are_classified_whole_after_a_kill_and_on_two_ranks():
    images, job = image_file("images.h5", 30_001), [ROOT / "examples/classify.lua", "images.h5"]
    grey = (images.astype("f4").mean(-1) * np.float32(16 / 255)).round().astype("u1")
    expected = inner_values(ROOT / "examples/digits.onnx", {"images": grey})
    image_file("many.h5", 120_000)
    few, many = peak_of(*job, "whole.h5"), peak_of(job[0], "many.h5", "more.h5")
    assert sanitizer_runtime() or many - few < Path("more.h5").stat().st_size / 8
    with subprocess.Popen([TSHELL, *job, "resumed.h5"]) as killed:
        while killed.poll() is None and len(list(Path().glob("resumed.h5.parts/*.npz"))) < 40:
            time.sleep(0.002)
        killed.kill()
    assert not Path("resumed.h5").exists() and tshell(*job, "resumed.h5").returncode == 0
    assert on_ranks(2, *job, "ranks.h5").returncode == 0
    for path in ["whole.h5", "resumed.h5", "ranks.h5"]:
        with h5py.File(path) as file:
            assert_close(file["probabilities"][...], expected["probabilities"], 1e-4)
            assert_close(file["embedding"][...], expected["features"], 1e-4)
            assert np.array_equal(file["label"], file["probabilities"][...].argmax(1))
            assert file["id"].asstr()[-1] == "image 30000"


def test_a_forecast_is_rolled_forward_and_scored():
    done = tshell(ROOT / "examples/forecast.lua", "job")
    assert done.returncode == 0, done.stderr
    forecast, analysis = (
        xr.open_zarr("job/forecast.zarr").load(),
        xr.load_dataset("job/analysis.nc"),
    )
    times = xr.date_range("2020-01-02T12", periods=20, freq="6h")
    assert np.array_equal(forecast.time, times) and forecast.t.units == "K"
    analysis = analysis.sel(level=[500, 850])
    state = analysis.sel(time="2020-01-02T06").to_dataarray().values[None]
    name = onnx.load("job/step.onnx").graph.input[0].name
    for step in range(20):
        (state,) = reference("job/step.onnx", {name: state}).values()
        assert np.array_equal(forecast[["t", "u"]].isel(time=step).to_dataarray(), state[0])
    squares = (forecast - analysis.sel(time=times)) ** 2
    rmse = np.sqrt(squares.weighted(np.cos(np.deg2rad(forecast.lat))).mean(["lat", "lon"]))
    xr.testing.assert_allclose(xr.load_dataset("job/rmse.nc"), rmse)


def test_from_poking_about_to_a_nightly_check():
    random = np.random.default_rng(0)
    old = {
        f"layers.{i}.weight": random.normal(size=(8, 8)).astype(ml_dtypes.bfloat16)
        for i in range(3)
    }
    save_file(old, "old.safetensors")
    for path, changed in [("new", "layers.2.weight"), ("newer", "layers.1.weight")]:
        save_file({**old, changed: old[changed] * old[changed]}, f"{path}.safetensors")
    prompt = Terminal("old.safetensors", "new.safetensors", term="xterm")
    assert prompt.enter('old["layers.1\t"].dtype') == "bfloat16"
    assert "did you mean 'layers.1.weight'" in prompt.enter('old["layers.1.wieght"]')
    block = (
        (ROOT / "examples/checkpoints.lua").read_text().split("-- %%\n")[2].split("\n\n-- %%")[0]
    )
    prompt.paste(block)
    prompt.enter("print('GO' .. 'ING'); while true do end", "GOING")
    prompt.child.sendintr()
    prompt.wait()
    assert prompt.enter("changes[1].name") == "layers.2.weight"
    prompt.enter(".save nightly.lua")
    prompt.leave()
    run = ["notebook", "nightly.lua", "-p", "new_path=newer.safetensors", "-o", "report.md"]
    done = tshell(*run)
    assert done.returncode == 0 and done.stdout.endswith("layers.1.weight\n"), done.stderr
    broken = Path("nightly.lua").read_text() + "\n-- %%\nlocal x = 1\nerror('too large')\n"
    Path("nightly.lua").write_text(broken)
    done = tshell(*run)
    assert (
        done.returncode == 1 and f"nightly.lua:{len(broken.splitlines())}: too large" in done.stderr
    )
    assert "```text\nlayers.1.weight" in Path("report.md").read_text()


def test_a_mistyped_path_costs_no_checkpoint():
    save_file({"w": np.ones(2, "f4")}, "new.safetensors")
    before = Path("new.safetensors").read_bytes()
    done = tshell("notebook", ROOT / "examples/checkpoints.lua", "-p", "old_path=odl.safetensors")
    assert done.returncode == 1 and "odl.safetensors" in done.stderr
    assert Path("new.safetensors").read_bytes() == before


@pytest.mark.parametrize(
    "job", ["overflow", "decoder", "anomaly", "classify", "forecast", "checkpoints"]
)
@pytest.mark.slow_to_sanitize
def test_each_job_is_a_notebook_with_a_picture(job, request):
    given = (
        ["-p", f"model_path={small_decoder(request.getfixturevalue('corpus'))}"]
        if job == "decoder"
        else []
    )
    done = tshell("notebook", ROOT / f"examples/{job}.lua", *given, "-o", "job.ipynb")
    assert done.returncode == 0, done.stderr
    outputs = [o for cell in nbformat.read("job.ipynb", 4).cells for o in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
