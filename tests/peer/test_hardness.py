"""Failures on purpose, damaged and hostile files, and long runs."""

import json
import resource
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import HERE, ROOT, error_of, lua, output_of, sanitizer_runtime, tshell
from labelled_tools import weather
from onnx_tools import model_of, node, noise, saved

DIGITS = lua(ROOT / "examples/digits.onnx")
FUZZ = ROOT / "tests/fuzz"
SMALL = "{x = {{'a', 'b'}, ts.arange(6):reshape({2, 3}), {units = 'K'}}, s = ts.tensor{'a', 'b'}}"

WORK = {
    "tensors": "local x = ts.arange(600):reshape({20, 30}):astype('float32'); return {x.T:matmul(x):sort():sum(0), x[x:greater(590)], ts.concat({x, x}):cumsum(1):argmax(0), tostring(x), ts.einsum('ij,ij->i', x, x), ts.unique(x % 3)}",
    "text": "ts.tensor({'b', 'a'}):sort() + ts.tensor({'2020-01-01'}, 'datetime'):astype('string')",
    "linear algebra": "{ts.linalg.solve(ts.eye(3), ts.ones(3)), ts.fft.rfft(ts.ones(4)):abs()}",
    "a model": f"local m <close> = ts.open({DIGITS}); return m(ts.ones({{1, 8, 8}}, 'uint8')):round(3)",
    "a summary": f"local m <close> = ts.open({DIGITS}); return {{m:summary(), #ts.save(nil, m, {{engine = 'onnx'}})}}",
    "a compiled function": "ts.compile(function(x) return (x * 2 + 1):tanh():sum(0) end)(ts.ones({2, 3}))",
    "a module": "ts.seed(1); return ts.nn.GRU(2, 2)(ts.ones({1, 2, 2}))",
    "statistics": "local ds <close> = ts.open('a.nc'); return ds.v:groupby('time.month'):mean():read()",
    "a plot": "#ts.save(nil, ts.plot({1, 2}), {engine = 'svg'}) > 0",
    **{
        extension: f"ts.save('b.{extension}', {SMALL}); local ds <close> = ts.open('b.{extension}'); return {{ds.x:read(), ds.s:read()}}"
        for extension in ["nc", "zarr", "npz"]
    },
    **{
        f"appending to {path}": f"local v = {{v = {{'t', {{1, 2}}}}}}; ts.save('{path}', v, {{unlimited = 't', {options}}}); local old <close> = ts.open('{path}'); ts.save('{path}', v, {{append = 't'}}); local new <close> = ts.open('{path}'); return {{old.v:read(), new.v:read()}}"
        for path, options in [("b.nc", ""), ("c.nc", "engine = 'netcdf3'"), ("b.zarr", "")]
    },
    "csv": "ts.save('b.csv', {n = ts.tensor{1.5, 2}, s = ts.tensor{'a', 'b'}}); local ds <close> = ts.open('b.csv'); return {ds.n:read(), ds.s:read()}",
    "npy": "ts.save('b.npy', ts.arange(3)); return ts.open('b.npy')",
    "safetensors": "ts.save('b.safetensors', {x = ts.arange(3)}); local ds <close> = ts.open('b.safetensors'); return ds.x:read()",
}


@pytest.mark.parametrize("work", WORK)
def test_each_allocation_read_and_write_may_fail(work):
    weather(8)[["v"]].drop_vars("zone").to_netcdf("a.nc", encoding={"v": {"zlib": True}})
    done = tshell("--threads", 1, HERE / "faults.lua", WORK[work])
    assert (done.returncode, done.stdout) == (0, ""), done.stdout[:1500] + done.stderr[:3000]


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("harm", ["truncate -s 100", "shred -n 1"])
def test_a_mapped_file_that_changes_is_an_error(external, harm):
    x, w = noise(1, 600), noise(600, 600)
    model = model_of([node("Add", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w})
    onnx.save(model, "m.onnx", save_as_external_data=external, location="m.data")
    path = "m.data" if external else "m.onnx"
    entries = f"x, w = ts.ones({{1, 600}}), m.weights.w\nm(x);\n!{harm} {path}\nm(x)\nm.weights.w:sum()\n1 + 1"
    done = tshell("m.onnx", stdin=entries)
    assert (
        done.stdout == "2\n" and done.stderr.count(f"{path} has changed since it was opened") == 2
    )


def test_a_file_that_shrinks_during_a_run_is_an_error():
    x, w = noise(1, 600), noise(600, 600)
    nodes = [node("Cut", ["x"], ["t"], domain="mine"), node("Add", ["t", "w"], ["y"])]
    onnx.save(
        model_of(nodes, {"x": x}, ["y"], {"w": w}),
        "m.onnx",
        save_as_external_data=True,
        location="m.data",
    )
    code = """ts.onnx.register('mine', 'Cut', function(_, x) if cuts then io.open('m.data', 'w'):close() end return x end)
      m(ts.ones({1, 600})); cuts = true; return m(ts.ones({1, 600}))"""
    assert "m.data has changed" in error_of(code, "m.onnx")


def test_saving_over_a_mapped_file_leaves_the_open_model_whole():
    x, w = noise(1, 600), noise(600, 600)
    saved(model_of([node("Add", ["x", "w"], ["y"])], {"x": x}, ["y"], {"w": w}), "m.onnx")
    code = "ts.save('m.onnx', m:with_weights{w = ts.zeros({600, 600})}); return m(ts.zeros({1, 600})):max()"
    assert float(output_of(code, "m.onnx")) == pytest.approx(w.max())


def test_what_the_fuzzers_start_from_and_have_found():
    for target in tshell(FUZZ / "seeds.lua", "--list").stdout.split():
        Path(target).mkdir()
        assert tshell(FUZZ / "seeds.lua", target, target).returncode == 0
        paths = [*Path(target).iterdir(), *(FUZZ / "cases").glob(f"{target}.*")]
        output_of(
            f"local f = dofile({lua(FUZZ / 'targets.lua')}).{target}; for _, path in ipairs{lua(paths)} do f(io.open(path):read('a')) end"
        )


def capped():
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
    if not SANITIZED:  # ASan maps terabytes
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))


SANITIZED = bool(sanitizer_runtime())


def npy_with(header):
    Path("x").write_bytes(
        b"\x93NUMPY\x02\x00" + len(header).to_bytes(4, "little") + header.encode() + bytes(64)
    )


def zarr_with(chunk, **changes):
    Path("x").mkdir()
    facts = {
        "zarr_format": 2,
        "shape": [8],
        "chunks": [8],
        "dtype": "|u1",
        "order": "C",
        "fill_value": 0,
    }
    Path("x/.zarray").write_text(json.dumps({**facts, "compressor": {"id": "zlib"}, **changes}))
    Path("x/0").write_bytes(chunk)


def nested_model(depth):
    inner = b""
    for _ in range(depth):
        for field in [b"\x2a", b"\x0a", b"\x32"]:  # an attribute, in a node, in a graph
            size, length = len(inner), b""
            while size > 127:
                size, length = size >> 7, length + bytes([size & 127 | 128])
            inner = field + length + bytes([size]) + inner
    Path("x").write_bytes(b"\x08\x08\x42\x02\x10\x11\x3a" + inner[1:])


def doubling_functions(depth):
    calls = lambda i: [node(f"F{i}", [a], [b], domain="d") for a, b in ["xt", "ty"]]  # noqa: E731
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("d", 1)]
    model = model_of(calls(0), {"x": noise(1)}, ["y"])
    for i in range(depth + 1):
        body = calls(i + 1) if i < depth else [node("Neg", ["x"], ["y"])]
        model.functions.append(onnx.helper.make_function("d", f"F{i}", ["x"], ["y"], body, opsets))
    saved(model, "x")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: npy_with(f"{{'descr': '|u1', 'fortran_order': False, 'shape': {(1,) * 17}}}"),
            "16",
        ),
        (
            lambda: npy_with(f"{{'descr': '|u1', 'fortran_order': False, 'shape': {(2**40,)}}}"),
            "cut off",
        ),
        (lambda: npy_with(" " * 2**21), "header"),
        (lambda: npy_with("{'descr': " + "[" * 100_000), "header"),
        (lambda: Path("x").write_bytes((2**31).to_bytes(8, "little") + b"{}"), "x: "),
        (lambda: zarr_with(zipfile.zlib.compress(bytes(2**28), 1)), "expands to more"),
        (lambda: zarr_with(b"", attributes=json.loads("[" * 300 + "]" * 300)), "deep"),
        (lambda: nested_model(1000), "deep"),
        (lambda: doubling_functions(40), "calls of functions"),
    ],
)
def test_past_a_limit_comes_a_quick_refusal(make, message):
    make()
    code = (
        "local x = ts.open('x'); return getmetatable(x).__name == 'dataset' and x.__values__:read()"
    )
    assert message in error_of(code, preexec_fn=capped)


@pytest.mark.parametrize("extension", ["zarr", "zarr.zip", "npz", "h5", "nc"])
def test_names_in_a_file_cannot_steer_a_write(extension):
    Path("deep/er").mkdir(parents=True)
    for name in ["../escaped", "../../escaped", f"{Path.cwd()}/escaped", ".."]:
        np.savez("a.npz", **{name: np.ones(2)})
        tshell("-e", f"ts.save('deep/er/out.{extension}', a)", "a.npz")
        strays = [
            p
            for p in Path().rglob("*")
            if p.is_file() and not str(p).startswith(f"deep/er/out.{extension}")
        ]
        assert strays == [Path("a.npz")]


def test_opening_writes_nothing(corpus):
    def stamps():
        return {p: p.stat().st_mtime_ns for top in [corpus, Path()] for p in top.rglob("*")}

    before, paths = stamps(), [p for p in corpus.rglob("*") if p.is_file()]
    output_of(
        f"for _, path in ipairs{lua(paths)} do pcall(function() tostring(ts.open(path)) end) end"[
            :100_000
        ]
    )
    assert stamps() == before


DAMAGING = """local path, rounds = ...
  local whole = io.open(path, 'rb'):read('a')
  math.randomseed(#whole)
  for round = 1, rounds do
    local at = math.random(round % 2 == 0 and math.min(#whole, 4096) or #whole)
    local flipped = string.char(whole:byte(at) ~ 1 << math.random(0, 7)) .. whole:sub(at + 1)
    local name = 'damaged' .. (path:match('%.%w+$') or '')
    io.open(name, 'wb'):write(whole:sub(1, at - 1), round % 4 == 1 and '' or flipped):close()
    local done, problem = pcall(function()
      local opened = ts.open(name)
      local _ = tostring(opened)
      for _, v in ((getmetatable(opened) or {}).__name == 'dataset' and opened.walk or function() return next, {} end)(opened) do
        _ = v.size < 1e6 and v:read()
      end
    end)
    collectgarbage()
    assert(done or problem:find(name, 1, true) and not problem:find('attempt to'), problem)
  end"""


@pytest.mark.full
def test_damaged_copies_of_the_corpus(corpus):
    Path("damage.lua").write_text(DAMAGING)
    faults = []
    for path in sorted(p for p in corpus.rglob("*") if p.is_file() and 0 < p.stat().st_size < 3e6):
        done = tshell("damage.lua", path, 24, preexec_fn=capped)
        faults += [f"{path}: {done.returncode} {done.stderr[-300:]}"] * (done.returncode != 0)
    assert not faults, "\n".join(faults)


@pytest.mark.parametrize("rounds", [1000, pytest.param(20_000, marks=pytest.mark.full)])
def test_memory_and_handles_stay_flat(rounds):
    """A round is 50 operations, a model's run, and every tenth time some openings."""
    weather(8).to_netcdf("a.nc")
    shown = output_of(
        f"""local m, x = ts.open({DIGITS}), ts.ones({{1, 8, 8}}, 'uint8')
        for _, count in ipairs{{1000, {rounds}}} do
          for round = 1, count do
            for _ = 1, 10 do local y = (ts.rand({{round % 50 + 1}}) * 2):sort()['::-1']:astype('string') end
            m(x); pcall(m, x[0])
            if round % 10 == 0 then ts.open('a.nc').v:mean('time'):read(); ts.open({DIGITS})(x) end
          end
          collectgarbage(); ts.empty_cache()
          print(io.open('/proc/self/statm'):read('a'):match(' (%d+)'), ts.memory().cpu.live, #require('tshell.core').list_folder('/proc/self/fd'))
        end"""
    )
    (pages, *first), (more_pages, *second) = (
        list(map(int, line.split())) for line in shown.splitlines()
    )
    assert first == second and (SANITIZED or more_pages < 1.15 * pages)
