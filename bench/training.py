"""One step of training beside PyTorch: forward, backward and AdamW, on two threads."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import HERE, Shell, duration, in_turn, python_timer, row, shell
from zoo import hub

THREADS, RANK = 2, 8
# The batch, and for texts their length.
SIZES = {"resnet18": (8, 0), "minilm": (8, 64), "distilgpt2": (4, 64)}
LABELS = {
    "mlp": "MLP 64-64-64-10, batch 32",
    "resnet18": "ResNet-18, batch 8",
    "minilm": "MiniLM, 8 x 64 tokens",
    "distilgpt2": "LoRA on distilgpt2, 4 x 64",
}
STEP = """opt = ts.optim.AdamW{lr = 1e-5}; gradients = ts.value_and_grad(loss);
function step() local value, grads = gradients(net); opt:step(net, grads); return value end"""


def trainable() -> Any:
    hub()
    return import_module("trainable")


def batch_for(name: str) -> tuple[dict[str, Any], Any]:
    if name == "mlp":
        random = np.random.default_rng(0)
        return {"x": random.standard_normal((32, 64), "f4")}, random.integers(0, 10, 32)
    inputs, labels = trainable().batch_for(name, *SIZES[name])
    return inputs, labels


class Adapted(torch.nn.Module):  # type: ignore[misc]  # PyTorch is not followed
    def __init__(self, base: Any) -> None:
        super().__init__()
        self.base = base
        self.down = torch.nn.Linear(base.weight.shape[0], RANK, bias=False)
        self.up = torch.nn.Linear(RANK, base.weight.shape[1], bias=False)
        torch.nn.init.zeros_(self.up.weight)

    def forward(self, x: torch.Tensor) -> Any:
        return self.base(x) + self.up(self.down(x))


def torch_network(name: str) -> tuple[Any, Callable[..., Any]]:
    if name == "mlp":
        torch.manual_seed(0)
        linear, relu = torch.nn.Linear, torch.nn.ReLU
        layers = [linear(64, 64), relu(), linear(64, 64), relu(), linear(64, 10)]
        return torch.nn.Sequential(*layers), lambda net, x: net(x)
    make, call, _, _ = trainable().NETWORKS[name]
    net = make()
    if name == "resnet18":
        net = net.to(memory_format=torch.channels_last)
    if name == "distilgpt2":
        for block in net.requires_grad_(False).transformer.h:
            block.attn.c_attn = Adapted(block.attn.c_attn)
            block.attn.c_proj = Adapted(block.attn.c_proj)
    return net, call


def torch_step(name: str) -> tuple[Any, Callable[[], float]]:
    torch.set_num_threads(THREADS)
    net, call = torch_network(name)
    inputs, labels = batch_for(name)
    tensors, targets = [torch.from_numpy(x) for x in inputs.values()], torch.from_numpy(labels)
    if name == "resnet18":
        tensors = [tensors[0].contiguous(memory_format=torch.channels_last)]
    learnt = [weight for weight in net.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(learnt, 1e-5, fused=True)

    def step() -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(call(net, *tensors), targets)
        torch.autograd.backward(loss)
        optimizer.step()
        return float(loss.item())

    return net, step


def define_step(tshell: Shell, name: str, peer: Any) -> None:
    inputs, labels = batch_for(name)
    tshell.define({**inputs, "labels": labels})
    if name == "mlp":
        linear = "ts.nn.Linear(64, 64), ts.relu"
        tshell.ask(f"do net = ts.nn.Sequential{{{linear}, {linear}, ts.nn.Linear(64, 10)}}")
        weights = {key: x.numpy() for key, x in peer.state_dict().items()}
        np.savez(tshell.folder / "weights.npz", **weights)
        tshell.ask("do net:load_state_dict('weights.npz')")
    else:
        tshell.ask(f"do net = ts.open('{trainable().path_of(name)}')")
    if name == "distilgpt2":
        tshell.ask(f"do net = net:lora{{rank = {RANK}, nodes = '*attn*'}}")
    tshell.ask(f"do function loss(m) return ts.cross_entropy(m({', '.join(inputs)}), labels) end")
    tshell.ask("do " + STEP.replace("\n", " "))


def megabytes(process: int | str, field: str = "VmHWM") -> float:
    found = re.search(field + r":\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def measure(name: str) -> None:
    if name != "mlp":
        import_module("transformers.modeling_utils")
    torch.optim.AdamW([torch.zeros(1)])  # the first optimiser imports much of PyTorch
    imports = megabytes("self", "VmRSS")
    peer, step = torch_step(name)
    with shell(THREADS) as tshell:
        define_step(tshell, name, peer)
        ours, theirs = float(tshell.ask("do return step()")), step()
        assert abs(ours - theirs) <= 1e-3 * theirs, f"{name}: the losses are {ours} and {theirs}"
        ours, theirs = in_turn([tshell.timer("step()"), python_timer("step()", {"step": step})])
        peaks = [f"{x:.0f} MB" for x in (megabytes(tshell.process.pid), megabytes("self"), imports)]
    row(LABELS[name], duration(ours), duration(theirs), f"{ours / theirs:.2f}", *peaks)


def training() -> None:
    """Each network has a Python of its own, so that the peak of its memory is that network's."""
    row("A step of training", "tshell", "PyTorch", "time ratio", "tshell", "PyTorch", "imports")
    for name, label in LABELS.items():
        if os.environ.get("ONLY", "") in label:
            if name != "mlp":
                trainable().path_of(name)
            subprocess.run([sys.executable, __file__, name], check=True)


UNTRACKED = {
    "adding 8 elements": "v + v",
    "a slice": "x[':, 1:']",
    "a softmax of 32 x 64": "x:softmax()",
    "the MLP": "net(x)",
    "an LSTM of 16 steps": "rnn(sequence)",
    "the digits model": "m(images)",
}
UNTRACKED_SETUP = f"""v, x, sequence = ts.randn{{8}}, ts.randn{{32, 64}}, ts.randn{{1, 16, 64}};
local nn = ts.nn; rnn = nn.LSTM(64, 64);
net = nn.Sequential{{nn.Linear(64, 64), ts.relu, nn.Linear(64, 64), ts.relu, nn.Linear(64, 10)}};
m, images = ts.open('{HERE.parent}/examples/digits.onnx'), ts.ones({{1, 8, 8}}, 'uint8')"""


def untracked() -> None:
    """Code that takes no gradient, beside the build that TSHELL_EARLIER names, such as 0.1.0."""
    earlier = os.environ.get("TSHELL_EARLIER")
    if not earlier:
        print("Skipped: TSHELL_EARLIER names no program to compare with")
        return
    row("Without gradients", "now", "earlier", "time ratio")
    with shell(1) as now, shell(1, earlier) as before:
        for program in (now, before):
            program.ask("do " + UNTRACKED_SETUP.replace("\n", " "))
        for label, code in UNTRACKED.items():
            ours, theirs = in_turn([now.timer(code), before.timer(code)])
            row(label, duration(ours), duration(theirs), f"{ours / theirs:.2f}")


if __name__ == "__main__":
    measure(sys.argv[1])
