"""HDF5, npy and npz files, against h5py and NumPy."""

import os
import resource
import signal
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import NUMBERS, error_of, output_of, tshell
from onnx_tools import model_of, node, saved
from test_shapes import random_index

SHAPES = [(), (0,), (3, 0), (7,), (2, 3, 4)]


def assorted(cases):
    arrays = {
        f"{dtype}_{i}": cases.values(dtype, shape)
        for dtype in NUMBERS
        for i, shape in enumerate(SHAPES)
    }
    return arrays | {
        f"swapped_{dtype}": cases.values(dtype, (5,)).astype(np.dtype(dtype).newbyteorder())
        for dtype in NUMBERS
    }


def native(x):
    return x.astype(x.dtype.newbyteorder("="))


def test_reading_numpy_files(cases):
    arrays = assorted(cases) | {
        "fortran": np.asfortranarray(cases.values("int32", (2, 3, 4))),
        "text": np.array([["", "añ"], ["😀x", "b"]]),
    }
    arrays |= {"wide_text": np.array(["añ"], ">U5")} | {
        unit: np.array([-3, 0, 14, "NaT"], f"M8[{unit}]")
        for unit in ["Y", "M", "W", "D", "h", "s", "ms"]
    }
    np.savez("plain.npz", **arrays)
    np.savez_compressed("packed.npz", **arrays)
    for name, x in arrays.items():
        np.save(name, x)
        cases.check(
            f"ts.open('{name}.npy'), ts.open('plain.npz')['{name}']:read(), ts.open('packed.npz')['{name}']:read()",
            lambda: [native(x)] * 3,
            ulps=0,
        )
    for version in [(2, 0), (3, 0)]:
        with open(f"v{version[0]}.npy", "wb") as file:
            np.lib.format.write_array(file, np.arange(3), version)
        cases.check(f"ts.open('v{version[0]}.npy')", lambda: np.arange(3))
    cases.run()


def test_reading_hdf5(cases):
    with h5py.File("a.h5", "w", userblock_size=1024) as file:
        for name, x in assorted(cases).items():
            file[f"deep/er/{name}"] = x
            cases.check(f"ts.open('a.h5').deep.er.{name}:read()", lambda: native(x), ulps=0)
        file["fixed"], file["variable"] = np.array([b"ab", b"", b"a c "]), ["é", ""]
        file.create_dataset("enum", data=[2, 40], dtype=h5py.enum_dtype({"a": 2, "b": 40}, "u1"))
        file.create_dataset("unwritten", (3,), "f4", fillvalue=7)
    cases.check(
        "local f = ts.open('a.h5'); return f.fixed:read(), f.variable[0], f.enum:read(), f.unwritten:read()",
        lambda: (["ab", "", "a c "], "é", np.uint8([2, 40]), np.float32([7] * 3)),
    )
    cases.run()


def test_indexing_a_variable_is_indexing_its_tensor(cases):
    x = cases.values("int32", (4, 3, 5, 2))
    np.savez("a.npz", x=np.asfortranarray(x))
    with h5py.File("a.h5", "w") as file:
        file["x"] = x
        file.create_dataset(
            "chunked", data=x, chunks=(3, 2, 2, 1), compression="gzip", shuffle=True
        )
    for _ in range(500):
        operands = []
        code, index = random_index(cases, x.shape, operands)
        cases.check(
            f"ts.open('a.h5').x[{code}], ts.open('a.h5').chunked[{code}], ts.open('a.npz').x[{code}]",
            lambda *_: [x[index]] * 3,
            *operands,
        )
    cases.run()


def test_large_reads(cases):
    x = cases.values("uint8", (3000, 3001))
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=x, chunks=(700, 100))
    cases.check(
        "local x = ts.open('a.h5').x; return x:read(), x['::-2, 1:']", lambda: (x, x[::-2, 1:])
    )
    for rows in ([2999, 5, 6, 7, 5, -2], [[0, 1500], [2999, 0]]):
        cases.check(
            "local x = ts.open('a.h5').x; return x[a], x[{':', a}], x[{a, a}]",
            lambda a: (x[a], x[:, a], x[a, a]),
            np.array(rows),
        )
    cases.run()


def test_only_what_is_indexed_is_read():
    with h5py.File("huge.h5", "w") as file:
        file.create_dataset("x", (10**7, 10**6), "f4", chunks=(1, 1000))[9_999_999, :2] = [3, 4]
    assert (
        output_of("huge.x['-1, :2']:sum(), huge.x[{{0, -1}, ':2'}]:sum()", "huge.h5") == "7.0\t7.0"
    )
    assert "40 TB" in output_of("huge", "huge.h5")
    assert "cannot allocate 40 TB" in error_of("huge.x:read()", "huge.h5")


@pytest.mark.parametrize("compress", ["false", "true"])
def test_writing(cases, compress):
    arrays = assorted(cases) | {"text": np.array([["é", ""], ["a", "😀"]])}
    np.savez("source.npz", **arrays)
    output_of(
        f"""local flipped = {{}}
    for name, v in pairs(source) do flipped[name] = v:read().T; ts.save(name .. ".npy", flipped[name]) end
    for _, path in ipairs{{"b.npz", "b.h5"}} do ts.save(path, flipped, {{compress = {compress}}}) end""",
        "source.npz",
    )
    with h5py.File("b.h5") as file:
        for name, x in arrays.items():
            stored = np.array(file[name].asstr()[()], str) if name == "text" else file[name][()]
            for got in (np.load(f"{name}.npy"), np.load("b.npz")[name], stored):
                np.testing.assert_array_equal(got, native(x).T, strict=True)
        assert (file["int8_4"].compression == "gzip") == (compress == "true")
    assert np.load("b.npz").files == sorted(arrays)


def test_saving_tables_and_datasets():
    with h5py.File("a.h5", "w") as file:
        file["g/x"] = [1, 2]
        file["g/x"].attrs.update(scale=np.float32(0.1), range=np.int16([1, 9]), title="é")
        file.attrs["flag"] = True
        file.create_group("empty")
    output_of(
        """a.g.x.attrs.added = 5; ts.save("a.h5", a); ts.save("lone.h5", ts.ones(2)); ts.save("none.npz", {})
    ts.save("t.h5", {rate = 0.1, model = {name = "m", sizes = {1, 2}}, v = a.g.x}); ts.save("n.npz", {["/a/b"] = 1})""",
        "a.h5",
    )
    with h5py.File("a.h5") as file, h5py.File("t.h5") as table, h5py.File("lone.h5") as lone:
        attrs = file["g/x"].attrs
        assert (attrs["scale"].dtype, attrs["range"].dtype, attrs["title"], attrs["added"]) == (
            "f4",
            "i2",
            "é",
            5,
        )
        assert file.attrs["flag"] and "empty" in file and list(lone) == ["__values__"]
        assert (
            table["rate"][()],
            table["model/name"][()],
            list(table["model/sizes"]),
            list(table["v"]),
        ) == (0.1, b"m", [1, 2], [1, 2])
    assert (np.load("none.npz").files, np.load("n.npz").files) == ([], ["/a/b"])
    assert output_of("n['/a/b']:item()", "n.npz") == "1"


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))


@pytest.mark.parametrize("name", ["old.npy", "old.npz", "old.h5"])
def test_a_failed_save_loses_nothing(name):
    Path(name).write_text("precious")
    assert (
        "too large"
        in error_of(
            f"ts.save('{name}', ts.rand({{1000, 1000}}))", preexec_fn=limit_file_size
        ).lower()
    )
    assert "cannot save a function" in error_of(f"ts.save('{name}', {{a = 1, b = print}})")
    assert "convert it with :astype" in error_of(f"ts.save('{name}', ts.zeros(2, 'int4'))")
    assert "no such file" in error_of(f"ts.save('nowhere/{name}', 1)")
    assert (Path(name).read_text(), os.listdir()) == ("precious", [name])


def test_saving_keeps_links_and_permissions():
    np.save("real.npy", 1)
    os.chmod("real.npy", 0o640)
    os.symlink("real.npy", "link.npy")
    output_of("ts.save('link.npy', 2); ts.save('~/home.npy', 3)")
    assert (np.load("real.npy"), os.stat("real.npy").st_mode & 0o777, np.load("home.npy")) == (
        2,
        0o640,
        3,
    )


def test_links():
    os.mkdir("folder")
    with h5py.File("folder/other.h5", "w") as other, h5py.File("folder/a.h5", "w") as file:
        other["x"], other["back"] = [5], h5py.ExternalLink("a.h5", "/")
        file["g/x"], file["g/up"], file["gone"] = [1], file["/"], h5py.SoftLink("/nothing")
        file["outside"], file["self"] = h5py.ExternalLink("other.h5", "/"), h5py.SoftLink("/self")
    assert output_of("for path in a:walk() do print(path) end", "folder/a.h5").split() == [
        "/g/x",
        "/gone",
        "/outside/x",
        "/self",
    ]
    assert output_of("a.outside.x[0], a.g.up.g.x[0], a.g['/g/x'][0]", "folder/a.h5") == "5\t1\t1"
    assert "/gone: cannot read a dangling link to /nothing" in error_of(
        "a.gone:read()", "folder/a.h5"
    )
    assert "a link back to /" in output_of("a", "folder/a.h5")


def test_members_that_cannot_be_read_do_not_spoil_the_rest():
    layout = h5py.VirtualLayout((2,), "i8")
    with h5py.File("source.h5", "w") as source, h5py.File("a.h5", "w") as file:
        layout[:] = h5py.VirtualSource(source.create_dataset("x", data=[1, 2]))
        file.create_virtual_dataset("virtual", layout)
        file.create_dataset(
            "filtered", (4,), "u1", chunks=(4,), compression=305, allow_unknown_filter=True
        ).id.write_direct_chunk((0,), b"abcd")
        file["wide"], file["fine"] = np.zeros(2, np.longdouble), [7]
    assert output_of("a.virtual:sum(), a.fine[0], a.filtered.shape", "a.h5") == "3\t7\t(4)"
    os.remove("source.h5")
    assert "source /x in source.h5 is missing" in error_of("a.virtual:read()", "a.h5")
    assert "HDF5 filter 305" in error_of("a.filtered:read()", "a.h5")
    assert "/wide: cannot read floats of over 64 bits" in error_of("a.wide[0]", "a.h5")
    np.savez("b.npz", pickled=np.array([{}], object), fine=[7])
    assert output_of("b.fine[0]", "b.npz") == "7"
    assert "pickled" in error_of("b.pickled:read()", "b.npz")


def add_virtual(name, *source):
    layout = h5py.VirtualLayout((2,), "i8")
    layout[:] = h5py.VirtualSource(*source, shape=(2,))
    with h5py.File(name, "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)


def test_where_the_sources_of_virtual_datasets_are_found():
    os.mkdir("far")
    for name in ["far/source.h5", "100%.h5"]:
        with h5py.File(name, "w") as file:
            file["x"] = [1, 2]
    add_virtual("percent.h5", "100%%.h5", "x")
    add_virtual("far/beside.h5", "source.h5", "x")
    add_virtual("far/moved.h5", "/nowhere/source.h5", "x")
    add_virtual("nested.h5", "far/beside.h5", "x")
    os.symlink("far/beside.h5", "link.h5")
    for name in ["percent.h5", "far/moved.h5", "nested.h5", "link.h5"]:
        with h5py.File(name) as file:
            assert output_of(f"ts.open('{name}').x:sum()") == str(file["x"][:].sum()) == "3"
    add_virtual("lost.h5", "source.h5", "x")
    for prefix in ["nowhere:far", "${ORIGIN}/far"]:
        assert output_of("lost.x:sum()", "lost.h5", env={"HDF5_VDS_PREFIX": prefix}) == "3"
    add_virtual("above.h5", "lost.h5", "x")
    assert "x in source.h5 is missing" in error_of("above.x:read()", "above.h5")
    add_virtual("circle.h5", "circle.h5", "x")
    assert "form a circle" in error_of("circle.x:read()", "circle.h5")


def test_a_file_that_is_written_anew_while_it_is_open():
    with h5py.File("a.h5", "w") as old, h5py.File("b.h5", "w") as new:
        old["x"], new["y"], new["x"] = [1, 2], [3], [4, 5, 6]
    code = "a.x:read(); os.execute('cat b.h5 > a.h5'); return ts.open('a.h5').x:read()"
    assert output_of(code, "a.h5") == "[4, 5, 6]"


def test_a_large_file_is_changed_under_its_readers():
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=[1], maxshape=(None,)).dims[0].label = "t"
    os.truncate("a.h5", 300 << 20)
    append = "ts.save('a.h5', {x = {{'t'}, ts.tensor{2}}}, {append = 't'})"
    assert (
        output_of(f"{append}; return a.x:read(), ts.open('a.h5').x:read()", "a.h5") == "[1]\t[1, 2]"
    )


def test_strings_that_are_reached_directly_and_by_links():
    with h5py.File("a.h5", "w") as file, h5py.File("b.h5", "w") as other:
        file["x"], other["x"] = ["a", "bc"], h5py.ExternalLink("a.h5", "/x")
    code = """for _, names in ipairs{{'a', 'b'}, {'b', 'a'}, {'b', 'b'}} do
        local first, second = ts.open(names[1] .. '.h5'), ts.open(names[2] .. '.h5')
        local x, y = first.x, second.x
        x:read(); first:close(); io.write(y[1]); second:close()
      end"""
    spoiling = {"MALLOC_PERTURB_": "165", "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0"}
    assert output_of(code, env=spoiling) == "bc" * 3


def test_whole_numbers_in_a_table_keep_their_digits():
    Path("a.csv").write_text(f"wide,code,real\n{2**64 - 1},{10**22 + 1},{10**22}\n1,-1,0.5\n")
    shown = tshell(
        "-e", "a.wide:read():astype('string')[0], a.wide.dtype, a.code[0], a.real[0]", "a.csv"
    ).stdout
    assert shown.split() == [str(2**64 - 1), "uint64", str(10**22 + 1), "1e+22"]


def test_names_of_variables_win_over_methods():
    np.savez("a.npz", close=[1], walk=[2], attrs=[3])
    code = "local n = 0; for _ in a:walk() do n = n + 1 end; print(n, a.close[0], a['/attrs'][0], next(a.attrs)); local v = a.walk; a:close(); return pcall(v.read, v)"
    lines = output_of(code, "a.npz").splitlines()
    assert lines[0] == "3\t1\t3\tnil" and "the file has been closed" in lines[1]
    assert "did you mean 'close'" in error_of("a.clsoe", "a.npz")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "an HTML page"),
        (b"Not Found\n", "plain text"),
        (b"\x1f\x8b\x08\0\0", "gzip"),
        (bytes(range(200, 256)) + bytes(9), "unknown kind"),
    ],
)
@pytest.mark.parametrize("name", ["a.onnx", "a.h5"])
def test_the_wrong_kind_of_file(name, content, message):
    Path(name).write_bytes(content)
    error = error_of(f"ts.open('{name}')")
    assert f"{name}: the file" in error and message in error


def test_what_is_not_a_file_of_arrays():
    os.mkdir("folder")
    os.mkfifo("pipe")
    with zipfile.ZipFile("a.pt", "w") as archive:
        archive.writestr("archive/data.pkl", "")
        archive.writestr("archive/constants.pkl", ".")
    for name, message in {
        "nothing": "no such file",
        "folder": "a folder",
        "pipe": "a pipe",
        "a.pt": "a TorchScript program",
    }.items():
        assert message in error_of(f"ts.open('{name}')")


def one_of_each():
    x = np.arange(200, dtype="f4")
    np.save("a.npy", x)
    np.savez_compressed("a.npz", x=x)
    with h5py.File("a.h5", "w") as file:
        file["x"] = x
    saved(
        model_of(
            [node("Add", ["x", "w"], ["t"]), node("Softmax", ["t"], ["y"], axis=0)],
            {"x": x},
            ["y"],
            {"w": x},
        ),
        "a.onnx",
    )


USE_EACH = """for i = 1, %d do print(select(2, pcall(function()
  local f = ts.open(i .. ".bad")
  return ts.is_tensor(f) and f.size or tostring(f):find("^ONNX") and f(ts.ones(200)).size or f.x:read().size
end))) end"""


def outcomes(contents):
    for number, content in enumerate(contents, 1):
        Path(f"{number}.bad").write_bytes(content)
    return output_of(USE_EACH % len(contents)).split("\n")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.h5", "a.onnx"])
def test_a_file_cut_off_anywhere(name):
    one_of_each()
    whole = Path(name).read_bytes()
    lines = outcomes([whole[:length] for length in range(1, len(whole) + 1)])
    assert len(lines) == len(whole) and lines.pop() == "200"
    assert not [line for line in lines if ".bad: " not in line or "cut off" not in line]


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.onnx"])
def test_a_damaged_byte_never_crashes(name):
    one_of_each()
    whole = Path(name).read_bytes()
    lines = outcomes(
        [
            whole[:at] + bytes([whole[at] ^ flip]) + whole[at + 1 :]
            for at in range(len(whole))
            for flip in (1, 0x80)
        ]
    )
    assert "200" in lines and any(".bad: " in line for line in lines)
