"""The prompt on a terminal."""

import time
from pathlib import Path

import h5py
import pytest
from harness import ROOT, lua, output_of, tshell
from terminal import Terminal

EXAMPLES = ROOT / "examples"


def test_the_prompt_and_its_history():
    prompt = Terminal()
    prompt.enter("function twice(x)", "..> ")
    prompt.enter("return 2 * x end")
    assert prompt.enter("twice(ts.arange(3))").endswith("[0, 2, 4]")
    assert prompt.enter("_:sum() + 100") == "106"
    assert "The sum" in prompt.enter("?sum")
    prompt.enter("40 + 2")
    prompt.leave()
    prompt = Terminal()
    assert prompt.enter("\x10") == "42"  # Ctrl-P
    prompt.leave()


@pytest.mark.parametrize(
    "work",
    [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "coroutine.wrap(function() while true do end end)()",
        "ts.ones(1):broadcast_to({1 << 44}):sum()",
        "ts.ones(1):broadcast_to({1000, 3000000}):matmul(ts.ones(1):broadcast_to({3000000, 4000}))",
    ],
)
def test_ctrl_c_stops_work_and_keeps_the_variables(work):
    prompt = Terminal()
    prompt.enter("local kept = ts.arange(5)")
    prompt.enter(f"print('GO' .. 'ING'); {work}", "GOING")
    time.sleep(0.3)
    prompt.child.sendintr()
    assert "interrupted" in prompt.wait()
    assert prompt.enter("kept:sum()") == "10"
    prompt.leave()


def test_ctrl_c_drops_an_unfinished_entry():
    prompt = Terminal()
    prompt.enter("if true then", "..> ")
    prompt.child.send("abc")
    prompt.wait("abc")
    prompt.child.sendintr()
    prompt.wait()
    assert prompt.enter("1 + 1") == "2"
    prompt.leave()


def test_the_prompt_outlives_bad_files_and_bad_shapes():
    Path("empty.h5").touch()
    Path("cut.onnx").write_bytes((EXAMPLES / "digits.onnx").read_bytes()[:999])
    prompt = Terminal("missing.h5", "empty.h5", "cut.onnx", str(EXAMPLES / "digits.onnx"))
    lines = prompt.greeting.splitlines()[1:]
    for line, part in zip(
        lines, ["no such file", "is empty", "cut off", "digits = ONNX model"], strict=True
    ):
        assert part in line
    assert prompt.enter("digits(ts.zeros({8, 8}, 'uint8'))").endswith(
        "takes uint8 (batch, 8, 8), not uint8 (8, 8)"
    )
    assert prompt.enter("digits(ts.zeros({1, 8, 8}, 'uint8')).shape") == "(1, 10)"
    prompt.leave()


def test_a_block_is_recalled_whole_by_another_shell():
    first, second = Terminal(), Terminal()
    first.enter("for i = 1, 2 do", "..> ")
    first.enter("print(i * 11) end")
    second.enter("'from' .. 'second'")
    third = Terminal(term="xterm")
    third.child.sendline("\x10\x10")
    assert "\n11\n22" in third.wait()
    third.child.send("\x12second\r")  # Ctrl-R
    third.wait("fromsecond")
    for prompt in (first, second):
        prompt.leave()


def test_a_pasted_block():
    prompt = Terminal(term="xterm")
    assert prompt.paste("local a = 2\nif a then\n\ta = a * 3\nend\n!true\na + 1") == "7"
    assert prompt.enter("a") == "6"
    prompt.leave()


def test_inputrc_the_rc_file_and_a_home_that_cannot_be_written():
    Path(".inputrc").write_text('"\\C-o": "answer + 2"\n')
    Path(".config/tshell").mkdir(parents=True)
    Path(".config/tshell/init.lua").write_text("answer = 40")
    Path(".local").touch()
    prompt = Terminal()
    assert prompt.enter("\x0f") == "42"
    prompt.leave()
    assert Terminal("--no-rc").enter("answer == nil") == "true"


def test_tab_completes_and_adds_no_space():
    Path("my folder").mkdir(), Path("my folder/some file.txt").touch()
    prompt = Terminal(str(EXAMPLES / "digits.h5"))
    assert prompt.enter("dig\t.lab\t.sha\t") == "(599)"
    assert prompt.enter("'my f\tso\t' .. '!'") == "my folder/some file.txt!"
    prompt.child.send("ts.linalg.ei\t\t\t")
    assert "eigh" in prompt.wait()
    prompt.child.sendintr()
    prompt.wait()
    prompt.leave()


COMPLETING = """ds, m = files[1], files[2]
  x, d, net = ts.ones(2), m:debug(m:example_inputs(), {quiet = true}), ts.nn.Linear(2, 2)
  v = ts.dataset{t = {dims = {'lat'}, shape = {2}, dtype = 'float32', read = os.exit}}.t
  trap = setmetatable({inner = {deep = 1}}, {__index = os.exit, __pairs = os.exit, __call = os.exit})
  dotted = m:rename{images = 'input.1'}
  for _, code in ipairs(CODES) do
    local _, words = require('tshell.shell.complete')(code)
    print('> ' .. table.concat(words, ' ') .. '.')
  end"""


OFFERS = [
    ("1 + tra", "trap"),
    ("trap.inner.d", "deep"),
    ("trap.other.", ""),
    ("trap().", ""),
    ("ts.dist.all", "allgather allreduce"),
    ("ts.js", "json"),
    ("x:resh", "reshape"),
    ("x.T.dt", "dtype"),
    ("ds.im", "images"),
    ('ds["/la', "/labels"),
    ("ds:wa", "walk"),
    ("v:groupb", "groupby groupby_bins"),
    ("v:plo", "plot"),
    ("v[0].", ""),
    ("v:mean('l", "lat"),
    ("v:sel{l", "lat"),
    ("m:summ", "summary"),
    ("m.weights['2.b", "2.bias"),
    ("m:node('Conv_", "Conv_3 Conv_5"),
    ("m:run(x, {outputs = {'conv", "conv1 conv2"),
    ("d:break_at('Relu_", "Relu_4 Relu_6"),
    ("net.wei", "weight"),
    ("net:enable_", "enable_statefulness"),
    (".sa", "save"),
    ("x:sum(0, {kee", "keepdims"),
    ("ts.zeros({2}, {d", "device dtype"),
    ("ts.sum(x, {o", "out"),
    ("ts.zeros({tra", "trap"),
    ("v:rolling({lat = 2}, {", "center min_periods"),
    ("v:std('lat', {d", "ddof distributed"),
    ("v:mean('lat', {d", "distributed"),
    ("v:sel({lat = 1}, {method = '", "bfill ffill nearest"),
    ("v:sel{lat = 1}:mean('l", "lat"),
    ("v:sel{lat = 1}:groupb", "groupby groupby_bins"),
    ("v:read():resh", "reshape"),
    ("ts.rand{2}:abs():resh", "reshape"),
    ("ts.open('a.csv', {deli", "delimiter"),
    ("ts.save('a.zarr', v, {sh", "shards"),
    ("ts.save('a', v, {engine = 'netc", "netcdf3 netcdf4"),
    ("ts.imshow(x, {cmap = 'vir", "viridis"),
    ("ts.plot(x, {tit", "title"),
    ("ts.fit(net, {on_", "on_epoch on_step"),
    ("ts.optim.AdamW{weight", "weight_decay"),
    ("x:astype('float", "float16 float32 float64"),
    ("x:astype'bf", "bfloat16"),
    ("ts.zeros({2, 3}, 'uint1", "uint16"),
    ("ts.ones(2, {dtype = 'c", "complex128 complex64"),
    ("x:to('c", "cpu cuda"),
    ("m:run{", "images"),
    ("m:run({im", "images"),
    ("m:debug{im", "images"),
    ("m:run({images = x}, {", "outputs"),
    ("m:run{images = tra", "trap"),
    ("dotted:run{in", '["input.1"]'),
    ("?imsh", "imshow"),
]


def test_what_tab_offers():
    codes = lua([code for code, _ in OFFERS])
    shown = output_of(
        COMPLETING.replace("CODES", codes), EXAMPLES / "digits.h5", EXAMPLES / "digits.onnx"
    )
    offered = [line[2:-1] for line in shown.splitlines() if line.startswith("> ")]
    assert dict(zip(dict(OFFERS), offered, strict=True)) == dict(OFFERS)


def test_the_dot_commands():
    Path("job.lua").write_text("ran = 5")
    prompt = Terminal(env={"VISUAL": "sed -i s/20/30/"})
    assert "digits = HDF5 file" in prompt.enter(f".open {EXAMPLES}/digits.h5")
    assert prompt.enter(".run job.lua") == "" and prompt.enter("ran + 20") == "25"
    assert prompt.enter(".edit") == "35"
    assert prompt.enter(".time #digits.labels").endswith("ms\n599")
    assert "unknown command '.sav' (did you mean 'save'?)" in prompt.enter(".sav x")
    assert [line.split()[0] for line in prompt.enter(".vars").splitlines()] == ["digits", "ran"]
    assert "Variable:mean(" in prompt.enter("?digits.images:mean") and ".edit" in prompt.enter(
        ".help"
    )
    prompt.enter("ran.nope.nope")
    prompt.enter(".save kept.lua")
    prompt.leave()
    assert tshell("notebook", "kept.lua").stdout.split() == ["25", "35", "599"]


def test_tables_print_readably():
    prompt = Terminal()
    assert prompt.enter("t = {1, a = {}}; t.a.b = t; return t") == "{1, a = {b = <cycle>}}"
    assert (
        prompt.enter("{{name = 'a', loss = 0.5}, {name = 'bb', loss = 2}}")
        == "name  loss\na     0.5\nbb    2"
    )
    prompt.leave()


def test_long_work_shows_progress_and_clears_it():
    prompt = Terminal(term="xterm")
    slow = "function(_, count) os.execute('sleep 0.1'); return ts.zeros(count) end"
    prompt.enter(
        f"ts.memory_budget(1024); slow = ts.dataset{{t = {{dims = {{'x'}}, shape = {{256}}, dtype = 'float32', read = {slow}}}}}"
    )
    shown = prompt.enter("ts.save('a.h5', slow)")
    assert "% writing" in shown and shown.endswith("\x1b[K")
    assert h5py.File("a.h5")["t"].shape == (256,)
    prompt.leave()


def test_a_long_history_is_cut_between_entries():
    path = Path(".local/state/tshell/history")
    path.parent.mkdir(parents=True)
    path.write_text("".join(f"#1\ndo -- {'x' * 80}\nprint({i}) end\n" for i in range(50_000)))
    prompt = Terminal()
    assert prompt.enter("\x10") == "49999"
    assert path.stat().st_size < 2 << 20 and path.read_text().startswith("#1\ndo")
    prompt.leave()


def test_the_prompt_starts_a_line_of_its_own():
    prompt = Terminal(term="xterm")
    prompt.enter("io.write('ab' .. 'c')")
    assert "abc" + " " * 200 + "\r" in prompt.child.before
    prompt.leave()


def test_a_mistake_does_not_swallow_the_next_line():
    prompt = Terminal()
    assert "x:sum()" in prompt.enter("x:sum")
    assert "do ... end" in prompt.enter("for i in x:")
    prompt.enter("local y = ts.ones(2):", "..> ")
    assert prompt.enter("sum(); y") == "2.0"
    prompt.leave()
