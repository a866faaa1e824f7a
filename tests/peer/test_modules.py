"""The layers of ts.nn with PyTorch's weights, whole and step by step."""

import itertools

import h5py
import numpy as np
import pytest
from harness import lua, output_of

pytestmark = pytest.mark.full

SCRIPT = """local layer, x = (%s):load_state_dict("weights.safetensors"):to(device), ts.open("x.npy"):to(device)
local results, pieces = {whole = layer(x)}, {}
if axis then
  layer:enable_statefulness(x.shape[0])
  for i, piece in ipairs(ts.split(x, {1, 2, 5, 6}, axis)) do
    if i == 4 then
      ts.save("state.npz", layer:snapshot())
      layer = layer:stream():enable_statefulness(x.shape[0]):restore("state.npz")
    end
    pieces[i] = layer(piece)
  end
  results.stepped = ts.concat(pieces, axis)
end
ts.save("out.npz", results); ts.save("back.h5", layer:state_dict()); layer:load_state_dict("back.h5")"""


@pytest.fixture
def holds(device):
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)

    def check(code, peer, shape, axis=None, call=lambda peer, x: peer(x)):
        """`axis` is that of time."""
        x, weights = (
            torch.randn(shape) if isinstance(shape, tuple) else shape,
            peer.eval().state_dict(),
        )
        for w in weights.values():
            w += (torch.rand(w.shape) / 4).to(w.dtype)
        save_file(weights, "weights.safetensors")
        np.save("x.npy", x)
        output_of(f"local nn, device, axis = ts.nn, '{device}', {lua(axis)}; " + SCRIPT % code)
        expected = call(peer, x).detach().numpy()
        for name, got in np.load("out.npz").items():
            np.testing.assert_allclose(
                got, expected, 0, 2e-5 * abs(expected).max(), err_msg=f"{code} {name}", strict=True
            )
        with h5py.File("back.h5") as file:
            assert {name: v.shape for name, v in file.items()} == {
                name: w.shape for name, w in weights.items()
            }

    return check


def test_without_state(holds):
    import torch
    from torch import nn

    holds("nn.Linear(5, 3)", nn.Linear(5, 3), (2, 4, 5))
    holds("nn.Embedding(9, 4)", nn.Embedding(9, 4), torch.tensor([[0, 8], [3, 3]]))
    holds("nn.LayerNorm({4, 5}, {eps = 0.1})", nn.LayerNorm((4, 5), 0.1), (2, 4, 5))
    holds("nn.RMSNorm(5)", nn.RMSNorm(5), (2, 4, 5))
    holds("nn.BatchNorm(4)", nn.BatchNorm2d(4), (2, 4, 3, 5))
    holds("nn.Conv1d(2, 3, 3, {padding = 1})", nn.Conv1d(2, 3, 3, padding=1), (2, 2, 7))
    holds(
        "nn.Conv2d(4, 6, {3, 2}, {stride = 2, padding = {1, 0}, groups = 2})",
        nn.Conv2d(4, 6, (3, 2), 2, (1, 0), groups=2),
        (2, 4, 7, 6),
    )
    holds(
        "nn.Sequential{nn.Linear(5, 3, {bias = false}), ts.relu, nn.Linear(3, 2)}",
        nn.Sequential(nn.Linear(5, 3, False), nn.ReLU(), nn.Linear(3, 2)),
        (4, 5),
    )


def test_streaming_convolution(holds):
    from torch import nn

    for size, stride, dilation in itertools.product([1, 3], [1, 2, 4], [1, 2]):
        code = (
            f"nn.Conv1d(4, 6, {size}, {{stride = {stride}, dilation = {dilation}, groups = 2, %s}})"
        )
        peer = nn.Conv1d(4, 6, size, stride, 0, dilation, 2)
        holds(
            code % "",
            peer,
            (2, 4, 14),
            2,
            lambda peer, x: peer(nn.functional.pad(x, ((size - 1) * dilation, 0))),
        )
        holds(code % "padding = 0", peer, (2, 4, 14), 2)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent(holds, kind):
    from torch import nn

    for options in [
        {},
        {"num_layers": 2, "bias": False},
        {"num_layers": 2, "bidirectional": True},
        {"batch_first": False},
    ]:
        peer = getattr(nn, kind)(3, 5, **{"batch_first": True} | options)
        streams = not {"bidirectional", "batch_first"} & options.keys()
        holds(
            f"nn.{kind}(3, 5, {lua(options)})",
            peer,
            (2, 9, 3),
            1 if streams else None,
            lambda peer, x: peer(x)[0],
        )


def test_attention(holds):
    import torch

    peer, later = (
        torch.nn.MultiheadAttention(8, 2, batch_first=True),
        torch.ones(40, 40).triu(1).bool(),
    )
    holds(
        "nn.MultiheadAttention(8, 2, {causal = true})",
        peer,
        (2, 40, 8),
        1,
        lambda peer, x: peer(x, x, x, attn_mask=later)[0],
    )
    holds(
        "nn.MultiheadAttention(8, 2, {causal = false})",
        peer,
        (2, 9, 8),
        None,
        lambda peer, x: peer(x, x, x)[0],
    )
    crossing = """(function() local Cross = nn.class("Cross", nn.MultiheadAttention)
      function Cross:forward(x) return nn.MultiheadAttention.forward(self, x, {memory = x[":, :3"] * 2, mask = {{1, 0, 1}, {1, 1, 1}}}) end
      return Cross(8, 2, {causal = false}) end)()"""
    padding = torch.tensor([[False, True, False], [False] * 3])
    holds(
        crossing,
        peer,
        (2, 9, 8),
        None,
        lambda peer, x: peer(x, x[:, :3] * 2, x[:, :3] * 2, padding)[0],
    )


@pytest.mark.parametrize("family", ["Llama", "Cohere"])
def test_grouped_heads_with_rotary_positions(holds, family):
    """Cohere's turns neighbouring pairs."""
    import importlib

    import torch
    import transformers

    source = importlib.import_module(
        f"transformers.models.{family.lower()}.modeling_{family.lower()}"
    )
    config = getattr(transformers, family + "Config")(
        hidden_size=24,
        num_attention_heads=6,
        num_key_value_heads=2,
        rope_parameters={"rope_type": "default", "rope_theta": 500.0},
        attn_implementation="sdpa",
    )
    turns = getattr(source, family + "RotaryEmbedding")(config)
    holds(
        f"nn.MultiheadAttention(24, 6, {{causal = true, kv_heads = 2, rotary = 500, bias = false, separate = true, interleaved = {lua(family == 'Cohere')}}})",
        getattr(source, family + "Attention")(config, 0),
        (2, 20, 24),
        1,
        lambda peer, x: peer(x, turns(x, torch.arange(20)[None]), None)[0],
    )
