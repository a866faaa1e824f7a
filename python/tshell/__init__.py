"""ONNX models and tshell's Lua shell, from Python. Tensors pass by DLPack, with no copy.

>>> out = tshell.Model("model.onnx").run({"image": x}, outputs=["conv2"])
>>> lua = tshell.Shell()
>>> lua["x"] = x
>>> y = lua.eval("x:softmax()")
"""

from tshell import _native
from tshell._errors import Error, MissingFileError
from tshell._model import Model, Port
from tshell._shell import LuaObject, Shell
from tshell._tensors import Tensor

__all__ = [
    "Error",
    "LuaObject",
    "MissingFileError",
    "Model",
    "Port",
    "Shell",
    "Tensor",
    "set_threads",
    "threads",
]
__version__: str = _native.version


def threads() -> int:
    """How many threads a call may compute on. At first, one for each core."""
    return _native.threads()


def set_threads(count: int) -> None:
    """Sets that number, for the whole process."""
    _native.set_threads(count)
