"""Generating text beside a Python loop over ONNX Runtime, and the memory of a long stream."""

import subprocess
from typing import Any

import numpy as np
import onnxruntime
from timing import TSHELL, duration, in_turn, python_timer, row, shell
from zoo import CORPUS, pretrained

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


def decoding() -> None:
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


def streaming() -> None:
    path = CORPUS / "models" / "silero-vad" / "silero_vad.onnx"
    if not path.exists():
        print("skipped: Silero VAD is looked for under TSHELL_CORPUS")
        return
    row("Silero VAD", "peak")
    for steps in (1_000, 100_000):
        kilobytes = int(subprocess.check_output([TSHELL, "-e", STREAM % steps, path]))
        row(f"{steps:,} steps", f"{kilobytes * 1024 / 1e6:.1f} MB")
