"""Runs the benchmarks that are named, or all. ONLY=TEXT keeps the rows whose names have TEXT."""

import os
import re
import sys
from importlib import import_module, metadata
from pathlib import Path

SUITES = {
    "startup": "process",
    "memory": "process",
    "prompt": "prompt",
    "models": "models",
    "int8": "models",
    "binding": "binding",
    "shapes": "shapes",
    "cold": "models",
    "scaling": "models",
    "inspecting": "inspecting",
    "simplifying": "shrinking",
    "quantising": "shrinking",
    "budgets": "shrinking",
    "perplexity": "shrinking",
    "decoding": "decoding",
    "streaming": "decoding",
    "cold_start": "pretrained",
    "gguf_speed": "pretrained",
    "training": "training",
    "untracked": "training",
    "busy": "busy",
    "fused": "functions",
    "lease": "functions",
    "info": "files",
    "reading": "files",
    "json_reading": "files",
    "slow_server": "remote",
    "grib": "remote",
    "labelled": "labelled",
    "across": "across",
    "scenes": "scenes",
    "matmul": "arrays",
    "tensors": "arrays",
}


def describe_machine() -> str:
    name = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    versions = ", ".join(
        f"{peer} {metadata.version(peer)}" for peer in ["numpy", "torch", "onnxruntime", "openvino"]
    )
    return f"{name[1] if name else 'unknown processor'}, {os.cpu_count()} cores; {versions}"


def main() -> None:
    names = sys.argv[1:] or list(SUITES)
    if not set(names) <= set(SUITES):
        sys.exit(f"the benchmarks are: {', '.join(SUITES)}")
    os.environ["OPENBLAS_NUM_THREADS"] = "2"  # NumPy reads it when it is imported
    print(describe_machine())
    for name in names:
        print()
        getattr(import_module(SUITES[name]), name)()


if __name__ == "__main__":
    main()
