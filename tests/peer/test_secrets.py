"""No output shows a URL's password or query. Every request goes to a server on loopback."""

import base64
import http.server
import json
import shutil
import threading
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
import xarray as xr
from harness import lua, output_of, tshell
from onnx import helper

pytestmark = pytest.mark.filterwarnings("ignore")

SECRET = "hush"


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.server.asked.append((self.path, self.headers["Authorization"]))
        target = self.server.redirects.get(self.path.partition("?")[0])
        if target:
            self.send_response(302)
            self.send_header("Location", target)
            self.end_headers()
        elif self.path.startswith("/busy"):
            self.send_error(503)
        else:
            super().do_GET()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TSHELL_RETRY_MS", "1")
    monkeypatch.setenv("no_proxy", "*")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.asked, made.redirects = [], {}
        made.host = f"127.0.0.1:{made.server_port}"
        made.url = lambda name: f"http://me:hush1@{made.host}/{name}?a=hush2/ hush3.x&b=hush4#hush5"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


@pytest.fixture
def files():
    for name, time in [("a.nc", 0), ("b.nc", 1)]:
        xr.Dataset({"v": ("t", [1.0 + time])}, {"t": [time]}).to_netcdf(name)
    xr.Dataset({"v": ("t", [1.0])}).to_netcdf("c.nc", format="NETCDF3_CLASSIC")
    xr.Dataset({"v": ("t", [1.0])}).to_zarr("a.zarr")
    shutil.make_archive("a.zarr", "zip", "a.zarr")
    with h5py.File("a.h5", "w") as file:
        file["v"] = [1.0]
    np.save("x.npy", np.float32([1, -2]))
    np.savez("a.npz", v=[1.0])
    Path("a.csv").write_text("v,w\n1.0,2\n")
    Path("junk.bin").write_bytes(b"\1\2\3\0" * 9)
    Path("bad.ipynb").write_text('{"cells": ')
    Path("n.lua").write_text("-- %% parameters\nlocal u = ''\n-- %%\nts.open(u)\n")
    vocabulary = {"type": "WordLevel", "vocab": {"a": 0}, "unk_token": "a"}
    Path("tokenizer.json").write_text(json.dumps({"added_tokens": [], "model": vocabulary}))
    ports = [[helper.make_tensor_value_info(name, 1, [2])] for name in "xy"]
    graph = helper.make_graph([helper.make_node("Identity", ["x"], ["y"])], "g", *ports)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "m.onnx")


def shown(*words, status=None, **options):
    """All that a command prints, once neither that nor the name of any file holds a secret."""
    done = tshell(*words, **options)
    printed = done.stdout + done.stderr
    assert SECRET not in printed, words
    assert not [path for path in Path().rglob("*") if SECRET in str(path)], words
    assert status is None or done.returncode == status, printed
    return printed


@pytest.mark.parametrize(
    ("url", "printable"),
    [
        ("https://h.test/a.nc", "https://h.test/a.nc"),
        ("HTTPS://me:hush@h.test:8/a.nc?hush#hush", "HTTPS://h.test:8/a.nc"),
        ("https://hush@h.test/a.nc#hush", "https://h.test/a.nc"),
        ("https://h.test?hush/hush", "https://h.test"),
        ("https://me:hush@hush@h.test/a.nc", "https://h.test/a.nc"),
        ("https://me:hush%2F%40hush@[::1]:8/a.nc", "https://[::1]:8/a.nc"),
        ("https://me:hush/hush@h.test/a.nc?hush", "https://...@h.test/a.nc"),
        ("https://me:12/hush@h.test/a.nc", "https://...@h.test/a.nc"),
        ("https://me:/hush@h.test/a.nc", "https://...@h.test/a.nc"),
        ("https://me:hush@hush/hush@h.test/a.nc", "https://...@h.test/a.nc"),
        ("https://me:hush?hush@h.test/a.nc?hush", "https://..."),
        ("https://me:hush#hush@h.test/a.nc", "https://..."),
        ("https://me:hush", "https://..."),
        ("https://h.test:8/@scope/a.nc?u=hush@hush", "https://h.test:8/@scope/a.nc"),
        ("s3://key:hush/hush@bucket/a.nc", "s3://...@bucket/a.nc"),
        ("what?.nc", "what?.nc"),
    ],
)
def test_the_printable_form(url, printable):
    assert output_of(f"print(require('tshell.base.url').printable({lua(url)}))") == printable


@pytest.mark.usefixtures("files")
def test_every_format(server):
    for name in ["a.nc", "c.nc", "a.h5", "a.zarr", "a.zarr.zip", "a.npz", "a.csv"]:
        code = "files[1], files[1].v, files[1].encoding, files[1].v.encoding, files[1].v:read()[0]"
        printed = shown("-e", code, server.url(name), status=0)
        assert f"http://{server.host}/{name}" in printed
        shown("-e", "files[1].absent", server.url(name), status=1)
    for name in ["a.nc", "a.zarr", "x.npy", "m.onnx", "tokenizer.json"]:
        shown("info", server.url(name), status=0)
        facts = json.loads(shown("info", server.url(name), "--json", status=0))
        assert facts["path"] == f"http://{server.host}/{name}"
    for name in ["m.onnx", "tokenizer.json"]:
        assert f"http://{server.host}/{name}" in shown("-e", "files[1].path", server.url(name))
    login = "Basic " + base64.b64encode(b"me:hush1").decode()
    assert all(path.endswith("b=hush4") and given == login for path, given in server.asked)


@pytest.mark.usefixtures("files")
@pytest.mark.parametrize("name", ["a.nc", "m.onnx", "junk.bin", "none.nc", "none.zarr", "busy.nc"])
def test_every_command(server, name):
    url = server.url(name)
    for words in [
        ["info", url, url],
        ["diff", url, server.url("b.nc")],
        ["diff", server.url("m.onnx"), server.url("a.nc")],
        ["run", url],
        ["run", url, "m.onnx", "-v", "2", "--graph", "dot"],
        ["run", "m.onnx", "-i", url],
        ["run", "m.onnx", "-i", "x=" + url],
        ["run", "m.onnx", "-i", url, "-i", url],
        ["run", "m.onnx", "-i", url + ".pb"],
        ["run", "m.onnx", "--expect", url],
    ]:
        assert shown(*words) and shown(*words, "--json")
    assert shown("notebook", url, status=1)
    assert shown("kernel", url, status=2)


@pytest.mark.usefixtures("files")
def test_inputs_come_from_urls_with_queries(server):
    x = server.url("x.npy")
    assert "PASS" in shown("run", server.url("m.onnx"), "-i", x, "--expect", "y=" + x, status=0)


@pytest.mark.usefixtures("files")
def test_wrong_usage(server):
    url = server.url("a.nc")
    for words in [
        ["--url=" + url],
        ["--device", url],
        *[["run", "m.onnx", option, url] for option in ["-o", "--dump", "--trace", "--dim", "-v"]],
        ["run", "m.onnx", "--rtol", url + " hush'hush"],
        ["notebook", "n.lua", "-o", url],
        ["notebook", "n.lua", "-p", url],
        ["notebook", server.url("n.lua"), "-p", "other=1"],
        ["kernel", "--install", "--prefix", url],
    ]:
        assert server.host in shown(*words, status=2)


@pytest.mark.usefixtures("files")
def test_refusals_that_a_script_catches(server):
    for call in [
        "ts.save(u, {a = ts.ones(2)})",
        "ts.map_batches(ts.ones({2, 2}), function(x) return x end, {to = u})",
        "ts.logging.get_logger('info', {file = u})",
        "ts.open({u, u}).v:read()",
        "ts.open({u, (u:gsub('a.nc', 'x.npy'))})",
        "ts.open('/vsicurl/' .. u)",
        "ts.open(u, {engine = 'npy'})",
        "ts.open('m.onnx'):profile({x = ts.ones(2, 'float32')}):trace(u)",
    ]:
        code = f"local u = {lua(server.url('a.nc'))}; print(pcall(function() {call} end))"
        printed = shown("-e", code, status=0)
        assert printed.startswith("false") and (server.host in printed or "a URL" in printed), call


@pytest.mark.usefixtures("files")
def test_names_at_the_prompt_and_its_saved_notebook(server):
    printed = shown(
        server.url("a.nc"), stdin=f"a\n.open {server.url('b.nc')}\n.vars\n.save s.lua\n"
    )
    typed = shown(stdin=f"c = ts.open('{server.url('c.nc')}');\n.save typed.lua\n")
    assert "cell 1 is saved without" in typed and SECRET not in Path("typed.lua").read_text()
    assert "b = " in printed and "-p a_path=URL" in printed
    assert SECRET not in Path("s.lua").read_text()
    given = [f"{name}_path={server.url(name + '.nc')}" for name in "ab"]
    shown("notebook", "s.lua", "-p", given[0], "-p", given[1], status=0)


@pytest.mark.usefixtures("files")
def test_lines_of_code_and_logs(server):
    url = server.url("none.nc")
    Path("s.lua").write_text(f'local function f()\n  ts.open("{url}")\nend\nf()\n')
    assert f'ts.open("http://{server.host}/none.nc")' in shown("s.lua", status=1)
    shown("-e", f"x = 1 '{url}'", status=1)
    shown("-e", f"x = '{url}", status=1)
    shown(url + ".lua", status=1)
    code = "ts.logging.get_logger('info', {file = 'log'}):info('reading %q', u); ts.open(u)"
    shown("-e", f"u = {lua(server.url('busy.nc'))}; {code}", status=1)
    log = Path("log").read_text()
    assert 'reading "http' in log and "still trying" in log and SECRET not in log


@pytest.mark.usefixtures("files")
def test_notebooks(server):
    outputs = ["r.md", "r.html", "r.ipynb", "r.lua"]
    words = [word for name in outputs for word in ("-o", name)]
    for name, status in [("a.nc", 0), ("none.nc", 1)]:
        shown("notebook", server.url("n.lua"), "-p", "u=" + server.url(name), *words, status=status)
        for output in outputs:
            written = Path(output).read_text()
            assert name in written and SECRET not in written
    shown("notebook", server.url("bad.ipynb"), status=1)
    Path("own.lua").write_text(f"-- %%\nts.open('{server.url('a.nc')}')\n")
    shown("notebook", "own.lua", *words, status=0)
    assert [SECRET in Path(name).read_text() for name in outputs] == [False, False, True, True]


@pytest.mark.usefixtures("files")
def test_odd_passwords(server):
    for password, meant in [("hush@hush", "hush@hush"), ("hush%2F%3Fhush", "hush/?hush")]:
        shown("info", f"HTTP://me:{password}@{server.host}/a.zarr#hush", status=0)
        assert server.asked[-1][1] == "Basic " + base64.b64encode(f"me:{meant}".encode()).decode()
    server.asked.clear()
    for mark in "/?#":
        assert "%2F" in shown("info", f"http://me:hush{mark}hush@{server.host}/a.nc", status=1)
    assert not server.asked


def test_other_schemes_are_refused(server):
    for scheme in ["FTP", "file", "zip::s3"]:
        for name in ["a.nc", "a.zarr", "a"]:
            url = server.url(name).replace("http", scheme)
            assert "only http, https, s3 and gs" in shown("info", url, status=1)
    for scheme in ["s3", "gs"]:
        url = server.url("a.nc").replace("http", scheme)
        assert "takes no keys" in shown("info", url, status=1)
    assert not server.asked


def test_redirects(server):
    for target in [
        server.url("none.nc"),
        server.url("moved.nc"),
        server.url("a.nc").replace("http", "ftp"),
        f"http://me:hush@{server.host}x/a.nc?hush",
    ]:
        server.redirects["/moved.nc"] = target
        assert "moved.nc" in shown("info", server.url("moved.nc"), status=1)


def test_a_url_whose_scheme_was_left_out():
    assert SECRET not in tshell("-e", "ts.open('me:hush1@127.0.0.1:1/a.nc?a=hush2')").stderr
