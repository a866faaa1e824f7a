"""The simulated driver catches each kind of mistake that it claims to, and passes sound kernels."""

import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from harness import HERE, sanitizer_runtime

REVERSE = "__shared__ float s[64]; s[i] = i; %s x[i] = s[63 - i];"


@pytest.fixture
def plant(simulator):
    def run(*arguments):
        runtime = {
            "LD_PRELOAD": sanitizer_runtime(),
            "ASAN_OPTIONS": "detect_leaks=0:handle_segv=0",
        }
        env = os.environ | runtime | {"TSHELL_SIM_DEVICES": "2"}
        return subprocess.run(
            [sys.executable, HERE / "planted.py", *arguments],
            env=env,
            capture_output=True,
            text=True,
        )

    return run


def results(done):
    status, *values = done.stdout.split()
    assert status == "0", done.stderr
    return np.array(values, "f4")


I = np.arange(64)  # noqa: E741


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (REVERSE % "__syncthreads();", 63 - I),
        (
            "float v = 0; for (int k = 0; k < i % 5; k++) v += i & 1 ? sqrtf(k) : k; x[i] = __shfl_xor_sync(~0U, v, 1);",
            [sum(np.sqrt(k) if i & 1 else k for k in range(i % 5)) for i in I ^ 1],
        ),
        (
            "x[i] = sin(1e22 * i) + sinf(1e9f * i) + pow(1.5, i / 9.0);",
            np.sin(1e22 * I)
            + np.sin((np.float32(1e9) * I.astype("f4")).astype("f8"))
            + 1.5 ** (I / 9),
        ),
        ("x[i] = 0; __syncthreads(); atomicAdd(x + i % 2, 1.0f);", [32, 32] + [0] * 62),
        ("if (i > 64) x[i] = 0;", [np.nan] * 64),
    ],
)
def test_sound_kernels(plant, source, expected):
    np.testing.assert_allclose(results(plant(source)), expected, 1e-6, 1e-6)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["x[i + 1] = 0;"], "global write of 4 bytes"),
        (["x[i] = x[i - 1];"], "global read of 4 bytes"),
        (
            ["__shared__ float s[64]; s[i + 1] = i; __syncthreads(); x[i] = s[i];"],
            "shared write of 4 bytes",
        ),
        (
            ["float own[4]; for (int k = 0; k <= i; k++) own[k] = x[k]; x[i] = own[i % 4];"],
            "local write",
        ),
        ([REVERSE % ""], "a barrier is missing"),
        (
            [REVERSE % "__syncthreads();" + "s[i] = x[i]; __syncthreads(); x[i] = s[0];"],
            "a barrier is missing",
        ),
        (
            ["if (i < 32) { x[i] = 1; __syncthreads(); x[i]++; } else { __syncthreads(); }"],
            "different barriers",
        ),
        (["if (i % 32 < 16) x[i] = __shfl_down_sync(0xffff, 1.0f * i, 8);"], "takes no part"),
        (["*(float4 *)(x + 1) = float4{1, 2, 3, 4};"], "misaligned"),
        (
            ['float v; asm("cvt.f32.half %0, %1;" : "=f"(v) : "h"((short)i)); x[i] = v;'],
            "unknown instruction 'cvt.f32.half'",
        ),
        (["x[i] = 0;", "host pointer"], "out of bounds"),
        (["x[i] = 0;", "another device"], "out of bounds"),
        (["x[i] = 0;", "early free"], "out of bounds"),
        (["x[i] = 0;", "short arguments"], "takes 8 bytes of arguments, not 4"),
        (["x[i] = 0;", "no context"], "has no context"),
    ],
)
def test_planted_mistakes(plant, arguments, complaint):
    done = plant(*arguments)
    assert complaint in done.stderr and done.stdout.split()[0] != "0"


def test_the_host_cannot_read_device_memory(plant):
    assert plant("x[i] = 0;", "host read").returncode == -signal.SIGSEGV


def test_a_missing_wait_gives_stale_data(plant):
    assert np.isnan(results(plant("x[i] = 0;", "no wait"))).all()
