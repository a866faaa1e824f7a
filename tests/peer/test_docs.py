"""Every example in the manual runs, at the prompt, on the files and values that it speaks of."""

import re
import shutil
import subprocess
from pathlib import Path

import hub
import numpy as np
import over_tools
import pytest
import tokenizers
import transcripts
import xarray as xr
from bucket_tools import KEY, SECRET, client_of, moto_server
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
    copy_examples()
    shutil.copy("digits.onnx", "model.onnx")


def copy_examples():
    """The pages' examples are run in a copy of that folder, and the README's in the folder above it."""
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    Path("examples").symlink_to(".")


def make_scene_and_models():
    over_tools.scene(days=3)
    over_tools.save_unet(path="unet.onnx")
    net = over_tools.Net()
    net.save([over_tools.unet(net, middle=over_tools.excited(net))], "attentive.onnx")
    Path(over_tools.save_recurrent(["n", 3])).rename("gru.onnx")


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
    if page == "over":
        make_scene_and_models()
    if page == "modules":
        link_models(request.getfixturevalue("corpus"))
    if page == "pretrained":
        request.getfixturevalue("monkeypatch").setenv("HF_HUB_CACHE", str(hub.FOLDER / "hub"))
        Path("speech.wav").symlink_to(EXAMPLES / "question.ogg")
    if page in ("gpu", "functions"):
        request.getfixturevalue("simulator")
    done = tshell(stdin="\n".join([GIVEN.get(page, ""), *examples_in(DOCS / f"{page}.md")]))
    assert done.returncode == 0, done.stderr


@pytest.fixture
def a_checkpoint():
    import torch

    net = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.ReLU(), torch.nn.Linear(32, 10))
    torch.save({"epoch": 3, "state_dict": net.state_dict()}, "last.pt")


@pytest.fixture
def a_bucket(monkeypatch):
    with moto_server() as server:
        client_of(server.url).create_bucket(Bucket="bucket")
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        monkeypatch.setenv("no_proxy", "*")
        yield


@pytest.fixture
def the_hubs_cache(monkeypatch):
    monkeypatch.setenv("HF_HUB_CACHE", str(hub.FOLDER / "hub"))


# What the transcripts of some pages need. All but the simulator are slow to set up.
NEEDS = {
    "buckets": "a_bucket",
    "checkpoints": "a_checkpoint",
    "functions": "simulator",
    "gpu": "simulator",
    "pretrained": "the_hubs_cache",
}


def pages_with_transcripts():
    for path in [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]:
        is_slow = NEEDS.get(path.stem, "simulator") != "simulator"
        if transcripts.steps_in(path.read_text()):
            yield pytest.param(path, id=path.stem, marks=[pytest.mark.full] if is_slow else [])


@pytest.mark.parametrize("page", pages_with_transcripts())
def test_the_transcripts_are_real(page, request):
    copy_examples()
    if page.stem in NEEDS:
        request.getfixturevalue(NEEDS[page.stem])
    steps = transcripts.steps_in(page.read_text())
    outputs = list(transcripts.play([line for line, _ in steps]))
    for (line, expected), shown in zip(steps, outputs, strict=True):
        assert transcripts.agrees(expected, shown), f"{line}\n{shown}"


def test_a_wrong_transcript_is_noticed():
    page = "```console\n$ tshell\nts> for i = 1, 3 do\n..> print(i) end\n1\n...\n4\n```\n"
    steps = transcripts.steps_in(page)
    shown = list(transcripts.play([line for line, _ in steps]))[-1]
    assert transcripts.agrees("1\n...\n3\n", shown) and not transcripts.agrees(steps[-1][1], shown)


def test_the_pictures_can_be_drawn():
    copy_examples()
    Path("docs/pictures").mkdir(parents=True)
    assert tshell(DOCS / "pictures.lua").returncode == 0
    assert {path.name for path in Path("docs/pictures").iterdir()} == {
        path.name for path in (DOCS / "pictures").iterdir()
    }


def test_the_weather_is_what_its_script_makes():
    assert tshell(EXAMPLES / "make_weather.lua").returncode == 0
    made, stored = xr.load_dataset("weather.nc"), xr.load_dataset(EXAMPLES / "weather.nc")
    xr.testing.assert_allclose(made, stored, rtol=0, atol=0.25)  # one step of its packing


def test_the_reference_is_that_of_the_help():
    assert tshell(DOCS / "reference.lua").stdout == (DOCS / "reference.md").read_text(), (
        "run docs/reference.lua"
    )


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", EXAMPLES / "README.md", *DOCS.glob("*.md")]:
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
