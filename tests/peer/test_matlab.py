"""MATLAB's files, against SciPy: on files that it writes, and on those by MATLAB that come with it."""

import random
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse
from data_tools import assert_same, read
from harness import error_of, lua, output_of

pytestmark = pytest.mark.filterwarnings("ignore")

SAMPLES = Path(scipy.io.__file__).parent / "matlab" / "tests" / "data"


def leaves(path, value):
    """The arrays that tshell should give for one of SciPy's values, by their paths."""
    if scipy.sparse.issparse(value):
        dense = value.toarray()
        yield path, dense.astype(float) if dense.dtype.kind in "iu" else dense
    elif value.dtype.names:
        for number, element in enumerate(value.ravel("F"), 1):
            start = path if value.size == 1 else f"{path}/{number}"
            for name in value.dtype.names:
                yield from leaves(f"{start}/{name}", element[name])
    elif value.dtype == object:
        items = [item for item in value.ravel("F") if item is not None]
        if items and all(item.dtype.kind == "U" and item.size <= 1 for item in items):
            yield path, np.reshape(["".join(item) for item in items], value.shape, "F")
        else:
            for number, item in enumerate(items, 1):
                yield from leaves(f"{path}/{number}", item)
    else:
        yield path, value


def by_scipy(path):
    """With mat_dtype it gives MATLAB's classes, but drops imaginary parts."""
    plain, typed = (
        {
            at: x
            for name, value in scipy.io.loadmat(path, mat_dtype=mat_dtype).items()
            if not name.startswith("__")
            for at, x in leaves("/" + name, value)
        }
        for mat_dtype in [False, True]
    )
    return {at: x if x.dtype.kind == "c" else typed[at] for at, x in plain.items()}


def assert_as_scipy(path, like=None):
    got, expected = read(path), by_scipy(like or path)
    assert set(got) == set(expected)
    for name, x in expected.items():
        assert_same(got[name].values, x, f"{path}: {name}")


def workspace():
    structs = np.array([[(1.0, "a"), (np.eye(2), "bc")]], [("p", object), ("q", object)])
    return {
        "cube": np.arange(24, dtype="f4").reshape(2, 3, 4),
        "large": np.random.default_rng(0).normal(size=(90, 70)),
        "z": np.array([[1 + 2j, 3j]]),
        "flags": np.array([[True], [False]]),
        "none": np.zeros((0, 3), "i2"),
        "text": "Grüße, 日本",
        "lines": np.array(["abc", "def"]),
        "names": np.array([["one", "three"], ["two", "four"]], object),
        "mixed": np.array([[np.int8([[1, 2]]), "x", np.ones((2, 1))]], object),
        "run": {"rate": 0.5, "inner": {"w": np.uint64([[2**63]])}},
        "runs": structs,
        "sparse": scipy.sparse.csc_array(np.triu(np.arange(30.0).reshape(5, 6))),
    }


@pytest.mark.parametrize("compress", [False, True])
def test_each_kind_of_value(compress):
    values = workspace()
    scipy.io.savemat("a.mat", values, do_compression=compress)
    assert_as_scipy("a.mat")
    output_of(
        "ts.save('parts.npz', {large = a.large['3:80:7, 5'], sparse = a.sparse['1::2, 1::3']})",
        "a.mat",
    )
    assert_same(np.load("parts.npz")["large"], values["large"][3:80:7, 5])
    assert_same(np.load("parts.npz")["sparse"], values["sparse"].toarray()[1::2, 1::3])


def put_as_73(group, name, value):
    """One of SciPy's values, as MATLAB lays it out in HDF5."""

    def references(items):
        hidden = group.file.require_group("#refs#")
        found = [put_as_73(hidden, f"r{len(hidden)}", item).ref for item in items.T.flat]
        return np.array(found, h5py.ref_dtype).reshape(items.T.shape)

    if scipy.sparse.issparse(value):
        made, kind = group.create_group(name), "double"
        made.update(data=value.data, ir=value.indices.astype("u8"), jc=value.indptr.astype("u8"))
        made.attrs["MATLAB_sparse"] = np.uint64(value.shape[0])
    elif value.dtype.names:
        made, kind = group.create_group(name), "struct"
        for field in value.dtype.names:
            if value.size == 1:
                put_as_73(made, field, value[field].item())
            else:
                made[field] = references(value[field])
    else:
        kind = {"float64": "double", "complex128": "double", "float32": "single", "bool": "logical"}
        kind, stored = kind.get(value.dtype.name, value.dtype.name), value.T
        if value.dtype == object:
            kind, stored = "cell", references(value)
        elif value.dtype.kind == "U":
            kind, stored = "char", np.uint16([list(map(ord, line)) for line in value]).T
        elif value.dtype.kind == "c":
            stored = np.ascontiguousarray(stored).view([("real", "f8"), ("imag", "f8")])
        elif value.size == 0 or kind == "logical":
            stored = stored.astype("u1") if value.size else np.uint64(value.shape)
        made = group.create_dataset(name, data=stored)
        if value.size == 0:
            made.attrs["MATLAB_empty"] = np.uint8(1)
    made.attrs["MATLAB_class"] = np.bytes_(kind)
    return made


def test_version_73_gives_the_same():
    scipy.io.savemat("old.mat", workspace())
    loaded = scipy.io.loadmat("old.mat") | {"flags": workspace()["flags"]}
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        for name in workspace():
            put_as_73(file, name, loaded[name])
    with open("new.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_as_scipy("new.mat", like="old.mat")
    assert output_of("ts.open('new.mat', {engine = 'hdf5'}).cube.shape") == "(4, 3, 2)"


@pytest.mark.full
def test_files_by_matlab():
    kinds = "3dmatrix cell cellnest complex emptycell minus multi onechar sparse sparsecomplex"
    kinds += " string stringarray struct structarr structnest unicode"
    paths = [
        path
        for kind in kinds.split()
        for path in sorted(SAMPLES.glob(f"test{kind}_*.mat"))
        if "_6.1_" in path.name or "_7.4_" in path.name
    ]
    assert len(paths) > 25
    for path in paths:
        assert_as_scipy(path)
    assert_as_scipy(SAMPLES / "testhdf5_7.4_GLNX86.mat", like=SAMPLES / "testdouble_7.4_GLNX86.mat")
    assert "a MATLAB function" in read(SAMPLES / "testfunc_7.4_GLNX86.mat")["/testfunc"].values


def test_objects_are_listed(corpus):
    got = read(corpus / "formats" / "mat5" / "struct_table_datetime.mat")
    assert got and all("a MATLAB object" in found.values for found in got.values())


def test_damage_gives_an_error_and_the_prompt_goes_on():
    scipy.io.savemat("a.mat", workspace(), do_compression=True)
    whole = bytearray(Path("a.mat").read_bytes())
    Path("cut.mat").write_bytes(whole[:-5])
    assert "cut off" in error_of("ts.open('cut.mat')")
    whole[30000] ^= 1
    Path("flipped.mat").write_bytes(whole)
    assert "/large" in error_of("ts.open('flipped.mat').large:read()")
    scipy.io.savemat("a.mat", workspace() | {"large": 1})
    whole, draw, paths = Path("a.mat").read_bytes(), random.Random(0), []
    for number in range(30):
        changed = bytearray(whole)
        changed[draw.randrange(128, len(whole))] = draw.choice([1, 127, 255])
        paths.append(Path(f"{number}.mat"))
        paths[-1].write_bytes(changed)
    code = f"""for _, path in ipairs({lua(paths)}) do
      local done, problem = pcall(function()
        for _, v in ts.open(path):walk() do local _ = v.size < 1000 and v:read() end
      end)
      print(done or problem:find(path, 1, true) and not problem:find("attempt to") and "named" or problem)
    end"""
    assert set(output_of(code).splitlines()) == {"true", "named"}
