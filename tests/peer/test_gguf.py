"""GGUF files as datasets, against llama.cpp's gguf package."""

import struct
from pathlib import Path

import gguf
import numpy as np
import pytest
from data_tools import assert_same, read
from gguf import GGMLQuantizationType as Type
from harness import error_of, output_of, tshell

QUANTISED = [
    *(Type.Q4_0, Type.Q4_1, Type.Q5_0, Type.Q5_1, Type.Q8_0, Type.Q2_K, Type.Q3_K, Type.Q4_K),
    *(Type.Q5_K, Type.Q6_K, Type.IQ4_NL, Type.IQ4_XS, Type.TQ2_0),
]
OPEN = "local g = ts.open('a.gguf', {engine = 'gguf'}); "


def blocks(kind, rows=3, length=512):
    """Any bytes are blocks. These keep each scale finite."""
    elements, size = gguf.GGML_QUANT_SIZES[kind]
    shape = (rows, length // elements * size)
    return np.random.default_rng(kind).integers(0, 256, shape, "u1") & np.resize(
        np.array([255, 191], "u1"), shape
    )


def write(tensors, fill=lambda writer: None, path="a.gguf", **options):
    writer = gguf.GGUFWriter(path, "test", **options)
    fill(writer)
    for name, x in tensors.items():
        if isinstance(x, Type):
            writer.add_tensor(name, blocks(x), raw_dtype=x)
        else:
            writer.add_tensor(name, x)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def test_every_type_of_tensor():
    plain = {
        d: np.arange(24).reshape(2, 3, 4).astype(d)
        for d in ["f2", "f4", "f8", "i1", "i2", "i4", "i8"]
    }
    write({**plain, **{kind.name: kind for kind in QUANTISED}, "coded": Type.IQ2_XS})
    found = read("a.gguf", engine="gguf")
    for name, x in plain.items():
        assert_same(found["/" + name].values, x, name)
    for kind in QUANTISED:
        assert_same(found["/" + kind.name].values, gguf.dequantize(blocks(kind), kind), kind.name)
    assert "IQ2_XS" in found["/coded"].values


@pytest.mark.parametrize("key", ["1, 30:70", "::-2, 300:20:-7", ":, 511", "2:, ::256"])
def test_parts_of_a_quantised_tensor(key):
    write({"q": Type.Q4_0})
    output_of(OPEN + f"ts.save('x.npy', g.q['{key}'])")
    whole = gguf.dequantize(blocks(Type.Q4_0), Type.Q4_0)
    assert_same(np.load("x.npy"), eval(f"whole[{key}]", {"whole": whole}))


def test_metadata():
    def fill(writer):
        writer.add_custom_alignment(256)
        writer.add_uint64("large", 2**64 - 1)
        writer.add_int8("small", -3)
        writer.add_float32("half", 0.5)
        writer.add_bool("no", False)
        writer.add_array("words", ["é", ""])
        writer.add_array("scores", [1.5, -2.0])

    write({"x": np.ones(3, "f4")}, fill)
    code = "local a = g.attrs; print(a.large, a.small, a.half, a.no, a.words[0], a.scores[1], g.x:sum())"
    assert output_of(OPEN + code).split() == f"{2**64 - 1} -3 0.5 false é -2.0 3.0".split()


def test_a_split_file_opens_from_any_part():
    tensors = {f"t{i}": np.full(4, i, "f4") for i in range(5)}
    write(tensors, split_max_tensors=2)
    for part in (1, 3):
        found = read(f"a-0000{part}-of-00003.gguf", engine="gguf")
        assert {name[1:]: v.values.tolist() for name, v in found.items()} == {
            name: x.tolist() for name, x in tensors.items()
        }
    Path("a-00002-of-00003.gguf").unlink()
    assert "a-00002-of-00003.gguf" in error_of(
        "ts.open('a-00001-of-00003.gguf', {engine = 'gguf'})"
    )


def test_info_and_diff():
    write({"x": np.ones(3, "f4"), "q": Type.Q8_0})
    write({"x": np.array([1, 2, 1], "f4"), "q": Type.Q8_0}, path="b.gguf")
    assert "Q8_0" in tshell("info", "--json", "a.gguf").stdout
    assert tshell("diff", "a.gguf", "a.gguf").returncode == 0
    done = tshell("diff", "a.gguf", "b.gguf")
    assert done.returncode == 1 and "/x" in done.stdout and "/q" not in done.stdout


def test_damage():
    write({"q": Type.Q4_0})
    whole = Path("a.gguf").read_bytes()
    for contents, message in [
        (whole[:-100], "cut off"),
        (whole[:40], "cut off"),
        (whole[:4] + struct.pack("<I", 9) + whole[8:], "version 9"),
        (whole[:4] + struct.pack(">I", 3) + whole[8:], "big-endian"),
        (whole[:8] + struct.pack("<Q", 2**60) + whole[16:], "tensors"),
        (whole[:24] + struct.pack("<q", -5) + whole[32:], "damaged"),
    ]:
        Path("a.gguf").write_bytes(contents)
        assert message in error_of(OPEN)


def test_a_file_from_elsewhere(corpus):
    path = corpus / "formats/gguf/dummy.gguf"
    found, tensors = read(path, engine="gguf"), gguf.GGUFReader(path).tensors
    assert len(found) == len(tensors) > 0
    for tensor in tensors:
        expected = gguf.dequantize(tensor.data, tensor.tensor_type)
        np.testing.assert_array_equal(found["/" + tensor.name].values, expected)
