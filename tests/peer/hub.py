"""Pretrained models from Hugging Face as ONNX files, made once and then kept."""

import os
import shutil
import warnings
from pathlib import Path

from harness import KERNEL_CACHE

FOLDER = Path(os.environ.get("TSHELL_MODEL_CACHE", KERNEL_CACHE / "models"))


def pretrained(kind, name):
    import transformers

    return getattr(transformers, kind).from_pretrained(name, cache_dir=FOLDER / "hub").eval()


def tokenizer(name):
    import transformers

    return transformers.AutoTokenizer.from_pretrained(name, cache_dir=FOLDER / "hub")


def export(path, model, call, inputs, outputs, axes=None, **options):
    """Writes call(model, *inputs) as a graph. `axes` names the lengths that are left open."""
    import torch

    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = model

        def forward(self, *given):
            return call(self.model, *given)

    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        given = tuple(torch.as_tensor(x) for x in inputs.values())
        options = {"dynamo": False, "opset_version": 17, "dynamic_axes": axes} | options
        torch.onnx.export(
            Wrapper().eval(), given, path, input_names=list(inputs), output_names=outputs, **options
        )


def minilm(path):
    shutil.copy(file_of("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), path)


def minilm_int8(path):
    from onnxruntime.quantization import QuantType, quantize_dynamic

    # Without VNNI, ONNX Runtime's products of full-range bytes saturate.
    quantize_dynamic(path_of("minilm"), path, weight_type=QuantType.QInt8, reduce_range=True)


def classifier(name, **options):
    def make(path):
        import torch

        model = pretrained("AutoModelForImageClassification", name)
        export(
            path,
            model,
            lambda m, x: m(x).logits,
            {"pixel_values": torch.rand(2, 3, 224, 224)},
            ["logits"],
            {"pixel_values": {0: "batch_size"}},
            **options,
        )

    return make


def export_decoder(path, model, layers, heads):
    import torch
    from transformers import DynamicCache

    def call(model, ids, mask, positions, *past):
        cache = DynamicCache()
        for layer in range(layers):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        out = model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)
        return out.logits, *(
            x for layer in out.past_key_values.layers for x in (layer.keys, layer.values)
        )

    parts = [f"{layer}.{kind}" for layer in range(layers) for kind in ("key", "value")]
    inputs = {
        "input_ids": torch.ones(2, 3).long(),
        "attention_mask": torch.ones(2, 7).long(),
        "position_ids": torch.ones(2, 3).long(),
    }
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in inputs}
    axes["attention_mask"][1] = "total_sequence_length"
    for part in parts:
        inputs[f"past_key_values.{part}"] = torch.rand(2, heads, 4, 64)
        axes[f"past_key_values.{part}"] = {0: "batch_size", 2: "past_sequence_length"}
    export(path, model, call, inputs, ["logits", *(f"present.{part}" for part in parts)], axes)


def distilgpt2(path):
    export_decoder(path, pretrained("AutoModelForCausalLM", "distilbert/distilgpt2"), 6, 12)


def llama_4bit(path):
    """With random weights."""
    import onnx
    import torch
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"hidden_size": 1024, "intermediate_size": 2816, "num_hidden_layers": 6}
    config = LlamaConfig(num_attention_heads=16, num_key_value_heads=4, **sizes)
    export_decoder(path, LlamaForCausalLM(config).eval(), 6, 4)
    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, is_symmetric=True)
    quantizer.process()
    onnx.save(quantizer.model.model, path)


def mobilenet_v2(path):
    """With random weights, whose batch norms have seen one batch."""
    import torch
    from transformers import MobileNetV2Config, MobileNetV2ForImageClassification

    torch.manual_seed(0)
    model = MobileNetV2ForImageClassification(MobileNetV2Config(num_labels=1000, tf_padding=False))
    for layer in model.modules():
        layer.momentum = 1.0
    model.train()(torch.rand(8, 3, 224, 224))
    export(
        path,
        model.eval(),
        lambda m, x: m(x).logits,
        {"pixel_values": torch.rand(1, 3, 224, 224)},
        ["logits"],
    )


def t5():
    return pretrained("AutoModelForSeq2SeqLM", "google-t5/t5-small")


def t5_encoder(path):
    import torch

    inputs = {"input_ids": torch.ones(2, 5).long(), "attention_mask": torch.ones(2, 5).long()}
    inputs["attention_mask"][0, -1] = 0
    axes = {name: {0: "batch_size", 1: "encoder_sequence_length"} for name in inputs}
    export(path, t5().encoder, lambda m, *x: m(*x)[0], inputs, ["last_hidden_state"], axes)


T5_CACHES = [
    f"{layer}.{side}.{kind}"
    for layer in range(6)
    for side in ("decoder", "encoder")
    for kind in ("key", "value")
]


def t5_branch(path, with_past):
    """With a past, the encoder's caches come out as placeholders, as they do in Optimum's exports."""
    import torch
    from transformers import DynamicCache, EncoderDecoderCache

    def call(model, mask, ids, hidden, *past):
        sides = DynamicCache(), DynamicCache()
        for i in range(len(past) // 2):
            sides[i % 2].update(past[2 * i], past[2 * i + 1], i // 2)
        cache = EncoderDecoderCache(*sides)
        logits = model(None, mask, ids, encoder_outputs=(hidden,), past_key_values=cache).logits
        layers = [side.layers[layer] for layer in range(6) for side in sides]
        presents = [x for layer in layers for x in (layer.keys, layer.values)]
        return logits, *(x[:0, :, :1] if past and i % 4 > 1 else x for i, x in enumerate(presents))

    inputs = {
        "encoder_attention_mask": torch.tensor([[1, 1, 1, 1, 0]] * 2),
        "input_ids": torch.ones(2, 3).long(),
        "encoder_hidden_states": torch.rand(2, 5, 512),
    }
    axes = {name: {0: "batch_size", 1: f"{name[:7]}_sequence_length"} for name in inputs}
    for part in T5_CACHES if with_past else []:
        inputs[f"past_key_values.{part}"] = torch.rand(2, 8, 5 if "encoder" in part else 4, 64)
        axes[f"past_key_values.{part}"] = {0: "batch_size", 2: f"past_{part[2:9]}_sequence_length"}
    export(path, t5(), call, inputs, ["logits", *(f"present.{part}" for part in T5_CACHES)], axes)


def t5_merged_decoder(path):
    import onnx
    from onnx import helper

    branches, inputs = {}, {}
    for branch, with_past in {"else_branch": False, "then_branch": True}.items():
        t5_branch(path, with_past)
        graph = branches[branch] = onnx.load(path).graph
        inputs |= {port.name: port for port in list(graph.input)}
        del graph.input[:]
    names = [port.name for port in graph.output]
    choice = helper.make_node("If", ["use_cache_branch"], names, **branches)
    flag = helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1])
    outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in names]
    merged = helper.make_graph([choice], "merged", [*inputs.values(), flag], outputs)
    onnx.save(
        helper.make_model(merged, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )


def file_of(name, file):
    from huggingface_hub import hf_hub_download

    return hf_hub_download(name, file, cache_dir=FOLDER / "hub")


def whisper_encoder(path):
    import torch

    model = pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny").model.encoder
    export(
        path,
        model,
        lambda m, x: m(x).last_hidden_state,
        {"input_features": torch.rand(1, 80, 3000)},
        ["last_hidden_state"],
        {"input_features": {0: "batch_size"}},
    )


def whisper_decoder(path):
    import torch

    def call(model, ids, heard):
        mask = torch.ones_like(ids)
        return model.proj_out(model.model.decoder(ids, mask, heard, use_cache=False)[0])

    inputs = {
        "input_ids": torch.ones(2, 3).long(),
        "encoder_hidden_states": torch.rand(2, 1500, 384),
    }
    axes = {
        "input_ids": {0: "batch_size", 1: "sequence_length"},
        "encoder_hidden_states": {0: "batch_size"},
    }
    export(
        path,
        pretrained("WhisperForConditionalGeneration", "openai/whisper-tiny"),
        call,
        inputs,
        ["logits"],
        axes,
    )


MAKERS = {
    "minilm": minilm,
    "minilm_int8": minilm_int8,
    "resnet50": classifier("microsoft/resnet-50"),
    "vit": classifier("google/vit-base-patch16-224"),
    "dinov2_by_dynamo": classifier(
        "facebook/dinov2-small",
        dynamo=True,
        dynamic_axes=None,
        opset_version=23,
        external_data=False,
    ),
    "distilgpt2": distilgpt2,
    "llama_4bit": llama_4bit,
    "mobilenet_v2": mobilenet_v2,
    "t5_encoder": t5_encoder,
    "t5_merged_decoder": t5_merged_decoder,
    "whisper_encoder": whisper_encoder,
    "whisper_decoder": whisper_decoder,
}


def path_of(name):
    path = FOLDER / f"{name}.onnx"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        draft = FOLDER / f"{name}.{os.getpid()}.onnx"
        MAKERS[name](str(draft))
        draft.rename(path)
    return path
