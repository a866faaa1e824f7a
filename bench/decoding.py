"""Generating text beside llama.cpp and ONNX Runtime, and the memory of a long stream."""

import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import decoders
import numpy as np
import onnxruntime
from timing import HERE, TSHELL, duration, in_turn, python_timer, row, shell
from zoo import CORPUS, hub, pretrained

PROMPT, NEW_TOKENS = [464, 1266, 835, 284, 2193, 318], 32
STREAM = """local m, x = files[1]:enable_statefulness(), ts.rand({1, 576})
for _ = 1, %d do m(x, 16000) end
print(io.open("/proc/self/status"):read("a"):match("VmHWM:%%s*(%%d+)"))"""


def greedy(session: Any) -> list[int]:
    caches = [port.name for port in session.get_inputs() if port.name.startswith("past")]
    pasts: list[Any] = [np.zeros((1, 12, 0, 64), "f4")] * len(caches)
    ids, tokens = np.array([PROMPT]), list[int]()
    for total in range(len(PROMPT), len(PROMPT) + NEW_TOKENS):
        inputs = {
            "input_ids": ids,
            "attention_mask": np.ones((1, total), "i8"),
            "position_ids": np.arange(total - ids.shape[1], total)[None],
        }
        logits, *pasts = session.run(None, inputs | dict(zip(caches, pasts, strict=True)))
        ids = logits[:, -1:].argmax(-1)
        tokens.append(ids.item())
    return tokens


def gpt2() -> None:
    path = pretrained("distilgpt2")
    call = f"ts.generate(m, prompt, {{max_new_tokens = {NEW_TOKENS}}})"
    row(f"Decoding {NEW_TOKENS} tokens", "tshell", "ONNX Runtime", "time ratio")
    for threads in (1, 2):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(str(path), options)
        with shell(threads) as tshell:
            tshell.define({"prompt": np.array(PROMPT)})
            tshell.ask(f"do m = ts.open('{path}')")
            assert tshell.value(call).tolist() == greedy(session), "the tokens differ"
            peer = python_timer("greedy(session)", {"greedy": greedy, "session": session})
            ours, theirs = in_turn([tshell.timer(call), peer])
        label = f"distilgpt2, {threads} thread{'s' * (threads > 1)}"
        row(label, duration(ours), duration(theirs), f"{ours / theirs:.2f}")


LENGTHS, ROUNDS = [256, 1024], 2
SENTENCE = "The river rises in the hills, runs past {} farms and a mill, and ends in the sea. "

Command = list[str | Path]


def prompts_for(export: Path) -> list[list[int]]:
    """The first only warms up. All end in the middle of a sentence, whose rest is not in doubt."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(export / "tokenizer.json"))
    text = "".join(SENTENCE.format(i) for i in range(100)).removesuffix(" and ends in the sea. ")
    return [tokenizer.encode(text).ids[-length:] for length in [8, *LENGTHS]]


def contenders(export: Path) -> dict[str, list[Command]]:
    """Each with the settings of which its best counts."""
    peer: Command = [sys.executable, HERE / "decoders.py"]
    ours: Command = [TSHELL, "--threads", str(decoders.THREADS), HERE / "decoder.lua"]
    found = {"tshell": [[*ours, export / "model.onnx", str(decoders.NEW_TOKENS)]]}
    for name, pure in [("llama.cpp, Q4_0", False), ("llama.cpp, pure Q4_0", True)]:
        path = decoders.gguf_export(export.parent, pure)
        found[name] = [[*peer, attention, path] for attention in ["flash", "plain"]]
    found["onnxruntime-genai"] = [[*peer, "genai", export]]
    return found


def best_rates(reports: list[Any]) -> list[float]:
    """Tokens a second at each length: of decoding, and then of prefill."""
    decoded, prefilled = [], []
    for i, length in enumerate(LENGTHS, 1):
        times = [report["runs"][i]["times"] for report in reports]
        decoded.append(max(1 / statistics.median(run[1:]) for run in times))
        prefilled.append(max(length / run[0] for run in times))
    return decoded + prefilled


def four_bits() -> None:
    hub().FOLDER.mkdir(parents=True, exist_ok=True)
    export = decoders.onnx_export(hub().FOLDER)
    commands, prompts = contenders(export), json.dumps(prompts_for(export))
    reports: dict[str, list[Any]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, settings in commands.items():
            reports[name] += [json.loads(subprocess.check_output([*c, prompts])) for c in settings]

    ours = best_rates(reports["tshell"])
    columns = [f"{work} {length}" for work in ["after", "prefill"] for length in LENGTHS]
    row("SmolLM2-135M, tokens a second", *columns, "peak")
    for name, found in reports.items():
        for theirs, own in zip(found[0]["runs"][1:], reports["tshell"][0]["runs"][1:], strict=True):
            assert theirs["tokens"][:5] == own["tokens"][:5], f"{name}: the tokens differ"
        rates, peak = best_rates(found), min(report["peak"] for report in found)
        row(name, *(f"{rate:.0f}" for rate in rates), f"{peak / 1e6:.0f} MB")
        if name != "tshell":
            row(
                "  tshell's rate over it",
                *(f"{a / b:.2f}" for a, b in zip(ours, rates, strict=True)),
            )


def decoding() -> None:
    four_bits()
    print()
    gpt2()


def streaming() -> None:
    path = CORPUS / "models" / "silero-vad" / "silero_vad.onnx"
    if not path.exists():
        print("skipped: Silero VAD is looked for under TSHELL_CORPUS")
        return
    row("Silero VAD", "peak")
    for steps in (1_000, 100_000):
        kilobytes = int(subprocess.check_output([TSHELL, "-e", STREAM % steps, path]))
        row(f"{steps:,} steps", f"{kilobytes * 1024 / 1e6:.1f} MB")
