"""Trains a small classifier on scikit-learn's digits, and writes digits.onnx and digits.h5.

The images are from "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (UCI
Machine Learning Repository, CC BY 4.0). digits.h5 holds the third that training did not see.
"""

from pathlib import Path

import h5py
import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

HERE = Path(__file__).resolve().parent
CREDIT = "E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits (UCI), CC BY 4.0"
BRIGHTEST = 16


def train(images: NDArray[np.uint8], labels: NDArray[np.int64]) -> torch.nn.Module:
    torch.manual_seed(0)
    network = torch.nn.Sequential(
        torch.nn.Conv2d(1, 16, 3, padding=1),
        torch.nn.ReLU(),
        torch.nn.Conv2d(16, 32, 3, padding=1),
        torch.nn.ReLU(),
        torch.nn.MaxPool2d(2),
        torch.nn.Flatten(),
        torch.nn.Linear(32 * 4 * 4, 10),
    )
    x, y = torch.tensor(images[:, None] / BRIGHTEST).float(), torch.tensor(labels)
    optimizer = torch.optim.AdamW(network.parameters(), 3e-3)
    for _ in range(30):
        for batch in torch.randperm(len(x)).split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(x[batch]), y[batch]).backward()
            optimizer.step()
    return network


def export(network: torch.nn.Module) -> onnx.ModelProto:
    weights = {name: value.numpy() for name, value in network.state_dict().items()}
    weights |= {"brightest": np.array(BRIGHTEST, np.float32), "channel_axis": np.array([1])}
    node = helper.make_node
    nodes = [
        node("Cast", ["images"], ["levels"], to=TensorProto.FLOAT),
        node("Div", ["levels", "brightest"], ["scaled"]),
        node("Unsqueeze", ["scaled", "channel_axis"], ["planes"]),
        node("Conv", ["planes", "0.weight", "0.bias"], ["conv1"], pads=[1] * 4),
        node("Relu", ["conv1"], ["edges"]),
        node("Conv", ["edges", "2.weight", "2.bias"], ["conv2"], pads=[1] * 4),
        node("Relu", ["conv2"], ["strokes"]),
        node("MaxPool", ["strokes"], ["pooled"], kernel_shape=[2, 2], strides=[2, 2]),
        node("Flatten", ["pooled"], ["features"]),
        node("Gemm", ["features", "6.weight", "6.bias"], ["logits"], transB=1),
        node("Softmax", ["logits"], ["probabilities"]),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", 8, 8])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(value, name) for name, value in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=8, producer_name="make_digits.py"
    )


def main() -> None:
    digits = load_digits()
    images, labels = digits.images.astype(np.uint8), digits.target
    split = len(images) * 2 // 3
    onnx.save(export(train(images[:split], labels[:split])), HERE / "digits.onnx")
    with h5py.File(HERE / "digits.h5", "w") as file:
        file.create_dataset("images", data=images[split:], chunks=(64, 8, 8), compression="gzip")
        file["labels"] = labels[split:]
        file.attrs["source"] = CREDIT


if __name__ == "__main__":
    main()
