"""Peers that decode SmolLM2-135M in 4 bits, and the files that they need.

Run with a contender's name, a file and prompts as JSON, it prints what decoder.lua does. Each
contender has a process of its own, so that no threads spin against it and its peak is its own.
"""

import ctypes
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
THREADS, NEW_TOKENS, CONTEXT = 2, 48, 1280

Decoder = Callable[[list[int]], Iterator[int]]


def downloaded() -> Path:
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(NAME, allow_patterns=["*.json", "*.txt", "model.safetensors"]))


def onnx_export(folder: Path) -> Path:
    path = folder / "smollm2_int4"
    if not (path / "tokenizer.json").exists():
        options = ["-i", downloaded(), "-o", path, "-p", "int4", "-e", "cpu", "-c", folder / "hub"]
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
        subprocess.run([*builder, *map(str, options)], check=True, capture_output=True)
    return path


def write_gguf(path: Path) -> None:
    """In float32, and without a tokenizer."""
    import gguf
    import ml_dtypes  # noqa: F401 (it lets NumPy read bfloat16)
    from safetensors.numpy import load_file

    source = downloaded()
    config = json.loads((source / "config.json").read_text())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    depth = config["hidden_size"] // config["num_attention_heads"]
    for name, x in load_file(source / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns neighbours, not halves
            x = x.reshape(-1, 2, depth // 2, x.shape[1]).swapaxes(1, 2).reshape(x.shape)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), x.astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quiet_llama_cpp() -> Any:
    import llama_cpp

    llama_cpp._logger.set_verbose(False)
    return llama_cpp


def gguf_export(folder: Path, pure: bool) -> Path:
    """The usual Q4_0 has 8 bits in its last layer. A pure one has 4, as the ONNX export has."""
    path = folder / f"smollm2_q4_0{'_pure' * pure}.gguf"
    if not path.exists():
        llama_cpp = quiet_llama_cpp()
        floats, draft = folder / "smollm2_floats.gguf", folder / "smollm2_draft.gguf"
        write_gguf(floats)
        options = llama_cpp.llama_model_quantize_default_params()
        options.ftype, options.pure = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0, pure
        assert not llama_cpp.llama_model_quantize(
            bytes(floats), bytes(draft), ctypes.byref(options)
        )
        floats.unlink()
        draft.rename(path)
    return path


def llama(library: Any, path: str, flash: bool) -> Decoder:
    """Through its C interface, since the Python class does more for each token."""
    library.llama_backend_init()
    model = library.llama_model_load_from_file(path.encode(), library.llama_model_default_params())
    options = library.llama_context_default_params()
    options.n_ctx = options.n_batch = CONTEXT
    options.n_threads = options.n_threads_batch = THREADS
    options.flash_attn_type = int(flash)
    context = library.llama_init_from_model(model, options)
    words = library.llama_vocab_n_tokens(library.llama_model_get_vocab(model))

    def decode(ids: list[int]) -> Iterator[int]:
        library.llama_memory_clear(library.llama_get_memory(context), False)
        while True:
            tokens = (ctypes.c_int32 * len(ids))(*ids)
            assert not library.llama_decode(context, library.llama_batch_get_one(tokens, len(ids)))
            logits = np.ctypeslib.as_array(library.llama_get_logits_ith(context, -1), (words,))
            ids = [int(logits.argmax())]
            yield ids[0]

    return decode


def genai(library: Any, path: str) -> Decoder:
    config = library.Config(path)
    session = {"session_options": {"intra_op_num_threads": THREADS}}
    config.overlay(json.dumps({"model": {"decoder": session}}))
    model = library.Model(config)

    def decode(ids: list[int]) -> Iterator[int]:
        options = library.GeneratorParams(model)
        options.set_search_options(max_length=CONTEXT, do_sample=False)
        generator = library.Generator(model, options)
        generator.append_tokens(ids)
        while True:
            generator.generate_next_token()
            yield int(generator.get_next_tokens()[0])

    return decode


def measure(decode: Decoder, prompt: list[int]) -> dict[str, Any]:
    times, tokens = [time.perf_counter()], []
    for _, token in zip(range(NEW_TOKENS), decode(prompt), strict=False):
        times.append(time.perf_counter())
        tokens.append(token)
    return {"times": [b - a for a, b in pairwise(times)], "tokens": tokens}


def status_bytes(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def main(contender: str, path: str, prompts: str) -> None:
    library = __import__("onnxruntime_genai") if contender == "genai" else quiet_llama_cpp()
    python = status_bytes("VmRSS")
    if contender == "genai":
        decode = genai(library, path)
    else:
        decode = llama(library, path, contender == "flash")
    runs = [measure(decode, prompt) for prompt in json.loads(prompts)]
    print(json.dumps({"runs": runs, "peak": status_bytes("VmHWM") - python}))


if __name__ == "__main__":
    main(*sys.argv[1:])
