"""SmolLM2-135M: the first token of a cold process, and GGUF beside the same model in ONNX."""

import os
import shutil
import subprocess
import sys
import time
from importlib import import_module, util
from pathlib import Path
from typing import Any

from timing import TSHELL, duration, in_turn, row, shell
from zoo import hub

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
MESSAGES = [{"role": "user", "content": QUESTION}]
ROUNDS, NEW_TOKENS = 3, 32

# It times itself, so that starting Python does not count against llama.cpp.
LLAMA_CPP = f"""import sys, time, llama_cpp
start = time.perf_counter()
m = llama_cpp.Llama(sys.argv[1], n_threads=2, n_threads_batch=2, n_ctx=512, verbose=False)
reply = m.create_chat_completion({MESSAGES}, max_tokens=1, temperature=0)
print(reply["choices"][0]["message"]["content"], time.perf_counter() - start)"""

TRANSFORMERS = f"""from transformers import AutoModelForCausalLM, AutoTokenizer
tok = AutoTokenizer.from_pretrained("{NAME}")
m = AutoModelForCausalLM.from_pretrained("{NAME}", dtype="float32")
given = tok.apply_chat_template({MESSAGES}, add_generation_prompt=True, return_tensors="pt")
print(tok.decode(m.generate(**given, max_new_tokens=1)[0, -1]))"""


def gguf_file(kind: str) -> Path:
    hub()
    return Path(import_module("gguf_tools").smollm2(kind))


def cached_folder() -> Path:
    for name in ["config", "generation_config", "tokenizer", "tokenizer_config"]:
        hub().file_of(NAME, f"{name}.json")
    return Path(hub().file_of(NAME, "model.safetensors")).parent


def first_token(command: list[Any], rounds: int = ROUNDS) -> float:
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(hub().FOLDER / "hub")}
    times = []
    for _ in range(rounds):
        start = time.perf_counter()
        with subprocess.Popen(
            command, env=os.environ | offline, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as process:
            assert process.stdout
            token, *own_time = process.stdout.readline().split()
            elapsed = time.perf_counter() - start
        assert token == b"The" and process.returncode == 0, f"{command[:2]} says {token!r}"
        times.append(float(own_time[0]) if own_time else elapsed)
    return min(times)


def cold_start() -> None:
    def ours(*model: Any) -> float:
        return first_token(
            [TSHELL, "--threads", "2", "chat", *model, "-p", QUESTION, "--max-new-tokens", "1"]
        )

    def show(label: str, own: float, peer: float) -> None:
        row(label, duration(own), duration(peer), f"{own / peer:.2f}")

    cached_folder()
    row("First token of SmolLM2-135M", "tshell", "peer", "time ratio")
    from_hub = ours(f"hf://{NAME}", "--variant", "safetensors")
    show(
        "safetensors; transformers", from_hub, first_token([sys.executable, "-uc", TRANSFORMERS], 1)
    )
    if not util.find_spec("llama_cpp"):
        print("skipped: the rows for llama.cpp need llama-cpp-python")
        return
    for kind in ["f16", "q8_0", "q4_0"]:
        peer = first_token([sys.executable, "-c", LLAMA_CPP, gguf_file(kind)])
        if kind == "f16":
            show("safetensors; llama.cpp on f16", from_hub, peer)
        show(f"GGUF {kind}; llama.cpp", ours(gguf_file(kind)), peer)


def gguf_speed() -> None:
    if not util.find_spec("llama_cpp"):
        print("skipped: making a Q4_0 file needs llama-cpp-python")
        return
    exported = hub().FOLDER / "smollm2-int4-rounded"
    if not (exported / "model.onnx").exists():
        shutil.copytree(
            cached_folder(),
            exported,
            ignore=shutil.ignore_patterns("*.safetensors"),
            dirs_exist_ok=True,
        )
        quantised = f"ts.open('{cached_folder()}'):quantize{{to = 'int4', accuracy_level = 4}}"
        code = f"ts.save('{exported}/model.onnx', {quantised})"
        subprocess.run([TSHELL, "-e", code], check=True)
    options = f"{{max_new_tokens = {NEW_TOKENS}, eos = {{}}}}"
    row(f"Decoding {NEW_TOKENS} tokens in 4 bits", "GGUF", "ONNX", "time ratio")
    with shell(2) as tshell:
        tshell.ask(f"do a, b = ts.open('{gguf_file('q4_0')}'), ts.open('{exported}')")
        packed, onnx = in_turn(
            [tshell.timer(f"ts.generate({m}, {{504}}, {options})") for m in "ab"]
        )
    row("SmolLM2-135M, 2 threads", duration(packed), duration(onnx), f"{packed / onnx:.2f}")
