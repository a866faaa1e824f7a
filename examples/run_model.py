"""libtshell from Python, with ctypes.

python run_model.py digits.onnx     runs the model on ones; TSHELL_LIBRARY may name libtshell.so
"""

import ctypes
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

TOO_SMALL = -2
DTYPES = {1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8"}
NUMBERS = {np.dtype(dtype): number for number, dtype in DTYPES.items()}


class Tensor(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 16),
        ("data", ctypes.c_void_p),
        ("bytes", ctypes.c_size_t),
    ]


library = ctypes.CDLL(os.environ.get("TSHELL_LIBRARY", "libtshell.so.0"))
library.tshell_last_error.restype = ctypes.c_char_p
library.tshell_model_open.restype = ctypes.c_void_p
library.tshell_model_opset.restype = ctypes.c_int64


def checked(status: int) -> int:
    if status < 0:
        raise RuntimeError(library.tshell_last_error().decode())
    return status


class Model:
    def __init__(self, path: str) -> None:
        self.handle = ctypes.c_void_p(library.tshell_model_open(os.fsencode(path)))
        checked(0 if self.handle else -1)
        self.opset = checked(library.tshell_model_opset(self.handle, None))
        self.inputs = [Tensor() for _ in range(library.tshell_model_input_count(self.handle))]
        for i, declared in enumerate(self.inputs):
            checked(library.tshell_model_input(self.handle, i, ctypes.byref(declared)))

    def __call__(self, *arrays: NDArray[Any]) -> list[NDArray[Any]]:
        dense = [np.asarray(x, order="C") for x in arrays]
        fields = [(None, NUMBERS[x.dtype], x.ndim, x.shape, x.ctypes.data, x.nbytes) for x in dense]
        inputs = (Tensor * len(dense))(*(Tensor(*each) for each in fields))
        outputs = (Tensor * library.tshell_model_output_count(self.handle))()
        arguments = self.handle, inputs, len(inputs), outputs, len(outputs)
        # With no room given, a first run tells the shapes. A caller who knows them needs only one.
        status = library.tshell_model_run(*arguments)
        checked(0 if status == TOO_SMALL else status)
        results = [np.empty(y.shape[: y.rank], DTYPES[y.dtype]) for y in outputs]
        for y, result in zip(outputs, results, strict=True):
            y.data = result.ctypes.data
        checked(library.tshell_model_run(*arguments))
        return results

    def close(self) -> None:
        library.tshell_model_free(self.handle)
        self.handle = ctypes.c_void_p()


if __name__ == "__main__":
    model = Model(sys.argv[1])
    ones: list[NDArray[Any]] = [
        np.ones([abs(n) for n in x.shape[: x.rank]], DTYPES[x.dtype]) for x in model.inputs
    ]
    print(*model(*ones)[0].ravel(), sep="\n")
    model.close()
