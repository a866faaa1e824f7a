"""Every example in the manual runs, at the prompt, on the files and values that it speaks of."""

import re
import subprocess
from pathlib import Path

import hub
import numpy as np
import pytest
import tokenizers
import xarray as xr
from harness import ROOT, tshell

DOCS, EXAMPLES = ROOT / "docs", ROOT / "examples"

MODEL = "m = ts.open('model.onnx'); images = ts.ones({1, 8, 8}, 'uint8'); "
GIVEN = {
    "debugging": MODEL
    + "x = {images = images}; x1, x2, x3, y, half = x, x, x, ts.ones({1, 32, 8, 8}), m:to_float16(); f, a, b = ts.add, y, y",
    "files": "x = ts.ones(2); losses, w = x, x",
    "functions": "fn, x, y = print, ts.ones({2, 3}), ts.ones({2, 3})",
    "gradients": MODEL,
    "jobs": MODEL
    + "model, v = m, ts.dataset{v = {{'time', 'y', 'x'}, images}}.v; x, value, list_or_tensor, n, new = images, 1, {1}, 1, print",
    "models": MODEL + "a = images",
    "modules": "chunks = coroutine.wrap(function() coroutine.yield(ts.zeros({1, 512})) end)",
    "plots": "x = ts.rand({4}); y, a, b, image, ds = x, x, x, ts.eye(2), ts.open('era5.nc')",
    "pretrained": "ts.save('photo.jpg', ts.rand{48, 64, 3})",
    "python": MODEL + "i, j, a, b = 0, 1, 0, 2",
    "tensors": "y = ts.zeros({2, 2})",
}


def examples_in(path):
    text = path.read_text()
    if path.stem == "python":
        return re.findall(r"\| `([^`]*)` \|$", text, re.M)
    return re.findall(r"^```lua\n(.*?)^```", text, re.M | re.S)


def make_data():
    time = xr.date_range("2020-01-01", periods=240)
    field = np.random.default_rng(0).normal(280, 5, (240, 4, 2))
    ds = xr.Dataset(
        {"t2m": (("time", "lat", "lon"), field)},
        {"time": time, "lat": [70, 50, 30, 10], "lon": [0, 9]},
    )
    ds.to_netcdf("era5.nc")
    Path("era5").mkdir(), Path("runs").mkdir()
    for half in (1, 2):
        for path in [f"era5/{half}.nc", f"a{half}.nc", f"b{half}.nc"]:
            ds.isel(time=slice(120 * half - 120, 120 * half)).to_netcdf(path)
        ds.to_netcdf(f"runs/{half}.nc")
    Path("stations.csv").write_text("country,height,lat,lon\nNO,94,59.9,10.7\nES,667,40.4,-3.7\n")
    Path("digits.h5").symlink_to(EXAMPLES / "digits.h5")
    Path("model.onnx").symlink_to(EXAMPLES / "digits.onnx")


def link_models(corpus):
    for name, path in [
        ("silero_vad", "silero-vad/silero_vad"),
        ("dtln", "DTLN/model_1"),
        ("decoder", "onnxruntime-genai/tiny-random-gpt2-fp32_past"),
    ]:
        Path(f"{name}.onnx").symlink_to(corpus / f"models/{path}.onnx")
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(1000)}, "w0")
    tokenizers.Tokenizer(words).save("tokenizer.json")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(path.stem, marks=[pytest.mark.full] if path.stem == "pretrained" else [])
        for path in sorted(DOCS.glob("*.md"))
        if examples_in(path)
    ],
)
def test_the_examples_run(page, request):
    make_data()
    if page == "modules":
        link_models(request.getfixturevalue("corpus"))
    if page == "pretrained":
        request.getfixturevalue("monkeypatch").setenv("HF_HUB_CACHE", str(hub.FOLDER / "hub"))
        Path("speech.wav").symlink_to(EXAMPLES / "question.ogg")
    if page in ("gpu", "functions"):
        request.getfixturevalue("simulator")
    done = tshell(stdin="\n".join([GIVEN.get(page, ""), *examples_in(DOCS / f"{page}.md")]))
    assert done.returncode == 0, done.stderr


def test_the_transcript_in_the_readme_is_real():
    command, *lines = re.search(r"```\n\$ tshell (.*?)```", (ROOT / "README.md").read_text(), re.S)[
        1
    ].splitlines()
    entries = "\n".join(line[4:] for line in lines if line.startswith("ts> "))
    shown = tshell(*command.split(), stdin=entries, cwd=ROOT).stdout
    assert shown.splitlines() == [line for line in lines if not line.startswith("ts> ")]


def test_the_reference_is_that_of_the_help():
    assert tshell(DOCS / "reference.lua").stdout == (DOCS / "reference.md").read_text(), (
        "run docs/reference.lua"
    )


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for path, anchor in re.findall(
            r"\]\(([\w./]*)#?([\w-]*)\)", re.sub(r"`[^`]*`", "", page.read_text())
        ):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
            assert anchor in [
                re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings
            ], (page, anchor)


@pytest.mark.parametrize("command", ["", "run", "chat", "notebook", "kernel"])
def test_bash_completes_every_option(command):
    ask = f'''. {ROOT}/shell/tshell.bash; COMP_WORDS=(tshell {command} -); COMP_CWORD={2 if command else 1}
      _tshell; echo "${{COMPREPLY[@]}}"'''
    offered = set(subprocess.check_output(["bash", "-c", ask], text=True).split())
    listed = re.findall(r"^  (--?[a-z-]+)", tshell(*command.split(), "--help").stdout, re.M)
    assert set(listed) | {"--help"} <= offered
    if not command:
        assert all(
            option.replace("-", "\\-") in (ROOT / "shell/tshell.1").read_text() for option in listed
        )
