"""Pretrained models, against ONNX Runtime."""

import hub
import numpy as np
import pytest
from harness import lua, output_of, tshell
from onnx_tools import reference, run

pytestmark = pytest.mark.full

SIZES = {
    "distilgpt2": ["batch = 2", "batch = 2, sequence_length = 1, past_sequence_length = 9"],
    "resnet50": ["batch = 2"],
    "minilm": ["batch = 3, sequence_length = 40"],
}


def made_up(path, sizes):
    output_of(f"ts.save('made.npz', ts.open({lua(str(path))}):example_inputs{{{sizes}}})")
    return dict(np.load("made.npz"))


def sound():
    """A spectrogram. On plain noise, float32 itself puts Whisper off by more than the tolerance."""
    from transformers import WhisperFeatureExtractor

    time = np.arange(80000) / 16000
    chirp = np.sin(2000 * time**2) * np.sin(7 * time) ** 2
    return dict(WhisperFeatureExtractor()(chirp, sampling_rate=16000, return_tensors="np"))


@pytest.mark.parametrize(
    "name", [name for name in hub.MAKERS if name not in ("minilm_int8", "t5_merged_decoder")]
)
def test_pretrained(agrees, name):
    path = hub.path_of(name)
    for sizes in SIZES.get(name, [""]):
        agrees(path, made_up(path, sizes) | (sound() if name == "whisper_encoder" else {}))


def test_quantised():
    """One rounding that goes the other way spreads, so the bar is the error of quantising itself."""
    path = hub.path_of("minilm_int8")
    inputs = made_up(path, "batch = 2, sequence_length = 16")
    exact, peer, ours = (
        next(iter(y.values()))
        for y in [
            reference(hub.path_of("minilm"), inputs),
            reference(path, inputs),
            run(path, inputs),
        ]
    )
    assert np.linalg.norm(ours - peer) < 0.5 * np.linalg.norm(peer - exact)
    assert tshell("run", path).returncode == 0
