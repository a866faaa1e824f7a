"""Arrays of other libraries to the engine's tensors, and back."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tshell import _native

DLPACK_VERSION = (1, 1)
DLPACK_CUDA_DEVICES = (2, 13)
LEGACY_DEFAULT_STREAM = 1

NUMPY_DTYPES = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}
NUMPY_CALENDARS = ("proleptic_gregorian", "standard")
TIME_DTYPE = "datetime64[us]"


class Tensor:
    """A tensor that no NumPy array can stand for: one on a card, or of a dtype such as bfloat16.

    Other libraries take it with no copy, as in `torch.from_dlpack(tensor)`.
    """

    __module__ = "tshell"
    __slots__ = ("_array",)

    def __init__(self, source: object) -> None:
        """Shares the memory of anything that speaks DLPack, and copies any other array."""
        self._array = to_array(source)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> str:
        return self._array.dtype

    @property
    def device(self) -> str:
        return self._array.device

    def to(self, device: str) -> "Tensor":
        """A copy on "cpu", "cuda" or "cuda:N"; or the same memory if it is there already."""
        return Tensor(self._array.to(device))

    def numpy(self) -> NDArray[Any]:
        """Its elements on the host. The dtypes that NumPy lacks need the package ml_dtypes."""
        return to_numpy(self._array.to("cpu"))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False and (self.device != "cpu" or self.dtype == "string"):
            raise ValueError(f"{self!r} cannot become a NumPy array without a copy")
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return self._array.__dlpack__(
            stream=stream, max_version=max_version, dl_device=dl_device, copy=copy
        )

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<tshell.Tensor {self.dtype} {self.shape} on {self.device}>"


def encoded(text: object) -> bytes:
    if isinstance(text, bytes):
        return text
    if isinstance(text, str):
        return text.encode(errors="surrogateescape")
    raise TypeError(f"an array of objects may hold only strings, not {type(text).__name__}")


def from_dlpack(source: Any) -> _native.Array:
    options: dict[str, Any] = {}
    if source.__dlpack_device__()[0] in DLPACK_CUDA_DEVICES:
        options["stream"] = LEGACY_DEFAULT_STREAM
    try:
        capsule = source.__dlpack__(max_version=DLPACK_VERSION, **options)
    except TypeError:  # the protocol's way to tell a library from before version 1
        capsule = source.__dlpack__(**options)
    return _native.from_capsule(capsule)


def from_times(times: NDArray[Any]) -> _native.Array:
    exact = times.astype(TIME_DTYPE, copy=False)
    if exact is not times and not np.array_equal(exact.astype(times.dtype), times, equal_nan=True):
        raise ValueError(f"these times do not fit tshell's {TIME_DTYPE}: round them with astype")
    return from_numpy(exact.view(np.int64)).view_as("datetime")


def from_numpy(x: NDArray[Any]) -> _native.Array:
    if x.dtype.kind in "OSTU":
        return _native.from_strings([encoded(text) for text in x.flat], x.shape)
    if x.dtype.kind == "M":
        return from_times(x)
    if x.dtype.type.__module__ == "ml_dtypes":
        return from_numpy(x.view(f"u{x.itemsize}")).view_as(x.dtype.name)
    if x.dtype.name not in NUMPY_DTYPES:
        raise TypeError(f"tshell has no dtype for {x.dtype}")
    has_whole_strides = all(stride % x.itemsize == 0 for stride in x.strides)
    if not (x.dtype.isnative and x.flags.aligned and has_whole_strides):
        x = x.astype(x.dtype.name, order="C")
    return from_dlpack(x)


def refuse_labels(source: object) -> None:
    """Without their labels, these would line up in other ways than their owner expects."""
    library = type(source).__module__.partition(".")[0]
    if library in ("xarray", "pandas"):
        raise TypeError(
            f"tshell's tensors have no labels, which {library}'s {type(source).__name__} has: "
            "pass the values of one variable with to_numpy(), or a file that ts.open reads"
        )


def to_array(source: object) -> _native.Array:
    if isinstance(source, _native.Array):
        return source
    if isinstance(source, Tensor):
        return source._array
    if isinstance(source, np.ma.MaskedArray):
        raise TypeError("tshell's tensors have no mask: choose its value with filled()")
    refuse_labels(source)
    if hasattr(source, "is_neg") and source.is_neg():  # PyTorch keeps a sign that DLPack drops
        raise TypeError("this tensor has a sign that is not in its memory: call resolve_neg()")
    if hasattr(source, "__dlpack__") and not isinstance(source, np.ndarray):
        return from_dlpack(source)
    return from_numpy(np.asarray(source))


def to_numpy(array: _native.Array) -> NDArray[Any]:
    """Of a tensor on the host."""
    if array.dtype in NUMPY_DTYPES:
        return np.from_dlpack(array)
    if array.dtype == "string":
        return np.array(array.strings(), object).reshape(array.shape)
    if array.dtype == "datetime":
        if array.calendar not in NUMPY_CALENDARS:
            raise TypeError(f"NumPy has no times in the calendar {array.calendar}")
        return np.from_dlpack(array.view_as("int64")).view(TIME_DTYPE)
    import ml_dtypes

    dtype = np.dtype(getattr(ml_dtypes, array.dtype))
    return np.from_dlpack(array.view_as(f"uint{8 * dtype.itemsize}")).view(dtype)


def to_python(array: _native.Array) -> NDArray[Any] | Tensor:
    if array.dtype == "string":
        return to_numpy(array)
    is_numpys_time = array.dtype == "datetime" and array.calendar in NUMPY_CALENDARS
    if array.device == "cpu" and (array.dtype in NUMPY_DTYPES or is_numpys_time):
        return to_numpy(array)
    return Tensor(array)
