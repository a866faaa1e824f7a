"""Real networks in PyTorch and as ONNX files with the same names of weights, and a loss for each."""

import hub
import numpy as np

WORDS = 30000


def resnet18():
    """With random weights and statistics."""
    import torch
    import transformers

    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    model = transformers.ResNetForImageClassification(config).eval()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            for values in (layer.weight.data, layer.running_var):
                values.uniform_(0.5, 1.5)
            for values in (layer.bias.data, layer.running_mean):
                values.normal_(0, 0.1)
    return model


def images(random, batch, _):
    return {"pixel_values": random.standard_normal((batch, 3, 224, 224), "f4")}


def tokens(random, batch, length):
    mask = np.ones((batch, length), "i8")
    mask[1:, -2:] = 0
    return {"input_ids": random.integers(0, WORDS, (batch, length)), "attention_mask": mask}


# For each: how to make it, its scores as (samples, classes), its inputs, and the number of classes.
NETWORKS = {
    "resnet18": (resnet18, lambda m, x: m(x).logits, images, 1000),
    "minilm": (
        lambda: hub.pretrained("AutoModel", "sentence-transformers/all-MiniLM-L6-v2"),
        lambda m, ids, mask: m(ids, attention_mask=mask).last_hidden_state.mean(1),
        tokens,
        384,
    ),
    "distilgpt2": (
        lambda: hub.pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"),
        lambda m, ids, mask: m(ids, attention_mask=mask, use_cache=False).logits.flatten(0, 1),
        tokens,
        WORDS,
    ),
}


def batch_for(name, batch, length):
    random, (_, _, draw, classes) = np.random.default_rng(0), NETWORKS[name]
    count = batch * length if name == "distilgpt2" else batch
    return draw(random, batch, length), random.integers(0, classes, count)


def path_of(name):
    """Its output is `scores`, and its weights are PyTorch's after `model.`."""
    path = hub.FOLDER / f"trainable_{name}.onnx"
    if not path.exists():
        make, call, _, _ = NETWORKS[name]
        inputs, _ = batch_for(name, 2, 8)
        free = {0: "batch"} if name == "resnet18" else {0: "batch", 1: "sequence"}
        hub.FOLDER.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(".part")
        axes = dict.fromkeys(inputs, free)
        hub.export(str(draft), make(), call, inputs, ["scores"], axes, do_constant_folding=False)
        draft.rename(path)
    return path
