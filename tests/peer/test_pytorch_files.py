"""PyTorch's checkpoints as datasets, against Python's pickle and against PyTorch."""

import argparse
import collections
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest
from data_tools import assert_same, read
from harness import error_of, output_of, tshell


def archive(value, protocol=2):
    """A checkpoint that has no tensors is a pickle in a zip archive."""
    with zipfile.ZipFile("a.pt", "w") as file:
        data = value if isinstance(value, bytes) else pickle.dumps(value, protocol)
        file.writestr("a/data.pkl", data)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_plain_data(protocol):
    grid = np.arange(6.0).reshape(2, 3)
    arrays = {
        "c": grid,
        "f": np.asfortranarray(grid),
        "big": grid.astype(">i2"),
        "s": np.float32(2),
    }
    plain = {"epoch": -(2**40), "lr": 0.1, "name": "é", "on": False, "betas": (1, 0.5), "w": ["a"]}
    nested = collections.OrderedDict(x={3: [{"y": 70000}, 255]}, skipped=None)
    nested["x"]["count"] = collections.Counter([5, 5])
    archive({**arrays, **plain, "nested": nested}, protocol)
    found = read("a.pt")
    for name, value in {
        **arrays,
        **plain,
        "nested/x/3/0/y": 70000,
        "nested/x/3/1": 255,
        "nested/x/count/5": 2,
    }.items():
        assert_same(found.pop("/" + name).values, value, name)
    assert found == {}
    assert output_of("a.nested.attrs.skipped", "a.pt") == "None"


class Command:
    def __reduce__(self):
        return os.mkdir, ("made",)


def test_objects_are_listed_and_nothing_is_called():
    loop = []
    loop.append(loop)
    archive({"run": Command(), "args": argparse.Namespace(a=1), "loop": loop, "n": 1})
    found = read("a.pt")
    assert "posix.mkdir" in found["/run"].values and not Path("made").exists()
    assert "argparse.Namespace" in found["/args"].values
    assert "holds itself" in found["/loop/0"].values
    assert found["/n"].values == 1
    assert "/args: not compared" in tshell("diff", "a.pt", "a.pt").stdout


def test_limits_and_damage():
    deep = [1, "a"]
    for _ in range(150):
        deep = [deep]
    for value, message in [
        (deep, "over 100 deep"),
        (b"\x80\x02X\xff\xff\xff\x7fa", "cut off"),
        (b"\x80\x02h\x05.", "has not made"),
        (b"\x80\x02K\x01K\x02a.", "no list"),
        (b"\x80\x02\xff", "instruction 0xff"),
    ]:
        archive(value)
        assert message in error_of("ts.open('a.pt')")


@pytest.mark.full
def test_a_small_pickle_that_stands_for_a_huge_tree():
    wide = [None]
    for _ in range(60):
        wide = [wide, wide]
    archive(wide)
    assert "over 2000000 values" in error_of("ts.open('a.pt')")


def test_files_from_elsewhere(corpus):
    """The figures are PyTorch's."""
    folder = corpus / "formats/torch"
    keyed = read(folder / "test_with_key.pt")["/model_state_dict/test"].values
    assert_same(keyed, np.arange(1, 9).reshape(2, 4))
    legacy = read(folder / "pnet.pt")
    assert sum(v.values.size for v in legacy.values()) == 6632
    Path("cut.pt").write_bytes((folder / "pnet.pt").read_bytes()[:-9])
    assert "cut off" in error_of("ts.open('cut.pt')")


@pytest.mark.full
def test_files_from_elsewhere_against_pytorch(corpus):
    import torch

    for name in ("pnet.pt", "RFB-320-masked_face-v2.pth"):
        path = corpus / "formats/torch" / name
        found, expected = read(path), torch.load(path, map_location="cpu", weights_only=False)
        assert list(found) and len(found) == len(expected)
        for key, x in expected.items():
            assert_same(found["/" + key].values, x.numpy(), key)


@pytest.mark.full
@pytest.mark.parametrize("is_zip", [True, False])
def test_what_pytorch_saves(is_zip):
    import torch

    def save(value):
        torch.save(value, "a.pt", _use_new_zipfile_serialization=is_zip)

    x = torch.arange(120.0).reshape(2, 3, 4, 5)
    dtypes = [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "float64",
        "complex64",
        "uint16",
        "uint64",
    ]
    tensors = {
        **{name: x.to(getattr(torch, name)) for name in dtypes},
        "channels_last": x.contiguous(memory_format=torch.channels_last),
        "part": x[1, :, ::2, 1:],
        "repeated": x[0, 0, 0].expand(3, 5),
        "windows": x.ravel().unfold(0, 7, 2),
        "scalar": x[1, 1, 1, 1],
        "empty": x[:0],
        "conjugate": (x * 1j).conj(),
        "parameter": torch.nn.Parameter(x),
    }
    layer = torch.nn.Linear(2, 2)
    others = {"sparse": x.to_sparse(), "layer": layer, "half": x.bfloat16()}
    save({**tensors, **others, "state": layer.state_dict(), "size": x.shape})
    found = read("a.pt", drop_variables="half")
    for name, tensor in {**tensors, "state/bias": layer.bias}.items():
        assert_same(found["/" + name].values, tensor.detach().resolve_conj().numpy(), name)
    assert found["/size"].values.tolist() == [2, 3, 4, 5]
    assert "sparse" in found["/sparse"].values and "state_dict" in found["/layer"].values
    assert output_of("print(a.half.dtype, a.half['1, 2, 3, 4'])", "a.pt") == "bfloat16\t119.0"
    output_of("ts.save('x.npy', a.windows['::-3, 2:'])", "a.pt")
    assert_same(np.load("x.npy"), tensors["windows"].numpy()[::-3, 2:])
    save(x)
    assert output_of("ts.open('a.pt'):sum()") == "7140.0"
