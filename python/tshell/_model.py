"""ONNX models."""

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from tshell import _native
from tshell._errors import Error
from tshell._tensors import to_array, to_numpy, to_python

# As in tshell.h.
TENSOR, SEQUENCE, MAP, NOTHING = range(4)


@dataclass(frozen=True)
class Port:
    """An input or an output, as the model declares it."""

    name: str
    kind: str
    """"tensor", "sequence", "map" or "optional"."""
    dtype: str | None
    """Of a tensor's elements, or of a map's keys."""
    shape: tuple[int | str | None, ...] | None
    """A length that is not fixed is its name, or None."""
    element: "Port | None"
    """What any kind but a tensor holds."""


def port_of(declaration: "_native.Declaration") -> Port:
    name, kind, dtype, shape, element = declaration
    return Port(
        name,
        kind,
        dtype,
        None if shape is None else tuple(shape),
        None if element is None else port_of(element),
    )


def pack(port: Port | None, value: Any) -> _native.Array:
    """Only the declaration can tell whether a list is a sequence or a tensor."""
    if value is None:
        return _native.collect(NOTHING, [])
    if port and port.kind == "optional":
        return pack(port.element, value)
    if port and port.kind == "sequence" and isinstance(value, list | tuple):
        return _native.collect(SEQUENCE, [pack(port.element, item) for item in value])
    if isinstance(value, Mapping):
        return _native.collect(MAP, [to_array(list(value)), to_array(list(value.values()))])
    return to_array(value)


def pack_input(ports: Mapping[str, Port], name: str, value: Any) -> _native.Array:
    try:
        return pack(ports.get(name), value)
    except Exception as problem:
        problem.add_note(f"in the input {name!r}")
        raise


def unpack(array: _native.Array) -> Any:
    if array.kind == TENSOR:
        return to_python(array)
    if array.kind == SEQUENCE:
        return [unpack(item) for item in array.items()]
    if array.kind == MAP:
        keys, values = (to_numpy(item.to("cpu")).tolist() for item in array.items())
        return dict(zip(keys, values, strict=True))
    return None


class Model:
    """An ONNX file, ready to run on "cpu", "cuda" or "cuda:N".

    Any thread may run it. The runs of one model take turns, and those of others go on at once.
    """

    __module__ = "tshell"

    inputs: tuple[Port, ...]
    """Those that have no default."""
    outputs: tuple[Port, ...]

    def __init__(self, path: str | os.PathLike[str], *, device: str = "cpu") -> None:
        self._path = os.fspath(path)
        self._model = _native.Model(os.fsencode(path), device)
        self.inputs = tuple(map(port_of, self._model.ports(False)))
        self.outputs = tuple(map(port_of, self._model.ports(True)))
        self._output_names = tuple(port.name for port in self.outputs)
        self._pack = partial(pack_input, {port.name: port for port in self.inputs})

    @property
    def device(self) -> str:
        return self._model.device()

    @cached_property
    def values(self) -> tuple[str, ...]:
        """The names of its inputs, its weights, and all that its nodes make."""
        return tuple(self._model.value_names())

    def run(
        self, inputs: Mapping[str, Any], outputs: Iterable[str] | None = None
    ) -> dict[str, Any]:
        """Computes the values that `outputs` names, by default the model's outputs.

        Any of `values` may be asked for, and any may be fed. The results are new NumPy arrays. If
        an input is on a card they stay there, as `Tensor`s.
        """
        if outputs is None:
            names = self._output_names
        elif isinstance(outputs, str):
            raise TypeError(f"outputs is a list of names: write [{outputs!r}]")
        else:
            names = tuple(outputs)
        if type(inputs) is not dict:
            if not isinstance(inputs, Mapping):
                raise TypeError(f"inputs is a dict by name, with {[p.name for p in self.inputs]}")
            inputs = dict(inputs)
        try:
            return self._model.run(inputs, names, self._pack, unpack)
        except Error as problem:
            raise self._with_hint(problem, [*inputs, *names]) from None

    def _with_hint(self, problem: Error, names: list[str]) -> Error:
        unknown = [name for name in names if name not in self.values]
        near = difflib.get_close_matches(unknown[0], self.values, 1) if unknown else []
        return Error(f"{problem} (did you mean {near[0]!r}?)") if near else problem

    def __repr__(self) -> str:
        inputs = ", ".join(port.name for port in self.inputs)
        outputs = ", ".join(self._output_names)
        return f"<tshell.Model {self._path!r} on {self.device}: {inputs} -> {outputs}>"
