"""URLs, on a loopback server that fails on purpose."""

import gzip
import http.server
import os
import re
import threading
import time
import urllib.parse
from collections import Counter
from email.utils import formatdate
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from data_tools import assert_dataset, assert_same, read
from harness import error_of, output_of

pytestmark = pytest.mark.filterwarnings("ignore")


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def answer(self, status, body=b"", headers=(), cut=False):
        self.send_response(status)
        for header in [("Content-Length", len(body)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if cut else body)
        self.server.sent += len(body)
        self.close_connection = cut

    def do_GET(self):
        self.server.times.append(time.monotonic())
        asked, path = (
            (self.path, self.headers["Range"]),
            Path(urllib.parse.unquote(self.path[1:].partition("?")[0])),
        )
        is_spared = self.server.faults[asked] == self.server.most_faults
        fault = None if is_spared else self.server.fault(self.path)
        self.server.faults[asked] += fault is not None
        if fault == "hang up":
            self.close_connection = True
        elif isinstance(fault, int) or not path.is_file():
            self.answer(fault if isinstance(fault, int) else 404)
        elif fault == "gzip":
            self.answer(200, gzip.compress(path.read_bytes()), [("Content-Encoding", "gzip")])
        elif fault == "gzip in ranges":
            self.send_file(gzip.compress(path.read_bytes()), headers=[("Content-Encoding", "gzip")])
        elif fault in ("ETag", "Last-Modified"):
            self.send_file(path.read_bytes(), headers=[(fault, formatdate(path.stat().st_mtime))])
        elif fault == "always new":
            self.send_file(path.read_bytes(), headers=[("Last-Modified", formatdate())])
        elif fault == "wait":
            self.answer(429, headers=[("Retry-After", 1)])
        else:
            self.send_file(path.read_bytes(), fault == "cut")

    def send_file(self, body, cut=False, headers=()):
        asked = self.server.ranges and re.match(r"bytes=(\d*)-(\d*)", self.headers["Range"] or "")
        if not asked:
            return self.answer(200, body, headers, cut)
        first = int(asked[1]) if asked[1] else max(len(body) - int(asked[2]), 0)
        last = min(int(asked[2]), len(body) - 1) if asked[1] and asked[2] else len(body) - 1
        self.answer(
            206,
            body[first : last + 1],
            [("Content-Range", f"bytes {first}-{last}/{len(body)}"), *headers],
            cut,
        )


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("TSHELL_RETRY_MS", "1")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(http.server.ThreadingHTTPServer, "request_queue_size", 128)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.times, made.sent, made.ranges, made.fault = [], 0, True, lambda path: None
        made.faults, made.most_faults = Counter(), None
        made.url = f"http://127.0.0.1:{made.server_port}/"
        threading.Thread(target=made.serve_forever, args=[0.01]).start()
        yield made
        made.shutdown()


def failing(*faults):
    left = list(faults)
    return lambda path: left.pop(0) if left else None


def saved(how):
    values = np.random.default_rng(0).normal(size=(40, 100, 100))
    ds = xr.Dataset(
        {"t": (("time", "y", "x"), values)}, {"time": xr.date_range("2000-01-01", periods=40)}
    )
    if how in ("zarr2", "zarr3", "shards"):
        layout = {"chunks": (1, 100, 100)} | ({"shards": (20, 100, 100)} if how == "shards" else {})
        ds.to_zarr("store", zarr_format=2 if how == "zarr2" else 3, encoding={"t": layout})
        return ds, "store"
    ds.to_netcdf(
        "a.nc",
        format=how,
        encoding={"t": {"chunksizes": (1, 100, 100), "zlib": True}} if how == "NETCDF4" else {},
    )
    return ds, "a.nc"


each_format = pytest.mark.parametrize(
    "how", ["NETCDF4", "NETCDF3_CLASSIC", "zarr2", "zarr3", "shards"]
)


@each_format
def test_only_ranges_are_read(server, how):
    ds, name = saved(how)
    assert (
        float(output_of(f"('%.17g'):format(ts.open('{server.url}{name}?key=[1]').t[{{30, 5, 6}}])"))
        == ds.t[30, 5, 6]
    )
    assert server.sent < ds.nbytes / 8
    assert_dataset(read(server.url + name), ds)


@each_format
def test_a_server_without_ranges(server, how):
    ds, name = saved(how)
    server.ranges = False
    assert_dataset(read(server.url + name), ds)


@each_format
def test_passing_failures(server, how):
    ds, name = saved(how)
    server.fault = failing(*[503, "cut", None, "hang up", 429, None, None, 500, None] * 9)
    server.most_faults = 6  # else one thread may meet more in a row than it has retries
    assert_dataset(read(server.url + name), ds)


def test_the_waits_double_from_half_a_second(server, monkeypatch):
    monkeypatch.delenv("TSHELL_RETRY_MS")
    np.save("a.npy", [7])
    server.fault = failing(503, 502)
    assert output_of(f"ts.open('{server.url}a.npy')[0]") == "7"
    assert all(np.diff(server.times) >= [0.5, 1])


@pytest.mark.parametrize(("status", "requests"), [(503, 7), (403, 1)])
def test_lasting_failures(server, status, requests):
    server.fault = lambda path: status
    message = output_of(f"select(2, pcall(ts.open, '{server.url}a.nc?token=secret'))")
    assert f"a.nc: the server answered {status}" in message and "secret" not in message
    assert len(server.times) == requests


def test_a_404_is_not_retried(server):
    asked = []
    server.fault = asked.append
    assert "404" in error_of(f"ts.open('{server.url}a.nc')")
    assert asked == ["/a.nc"]


def test_a_chunk_that_fails_is_not_a_missing_one(server):
    zarr.create_array("a.zarr", data=np.int8([1, 1, 5, 5]), chunks=(2,), fill_value=5)
    assert_same(read(server.url + "a.zarr")["/__values__"].values, np.int8([1, 1, 5, 5]))
    server.fault = lambda path: 403 if "/c/" in path else None
    assert "403" in read(server.url + "a.zarr")["/__values__"].values


def test_a_file_that_changes_on_its_server(server):
    with h5py.File("a.h5", "w") as file, h5py.File("b.h5", "w") as other:
        file["x"], other["x"] = np.arange(100_000), np.arange(200_000)
    assert "has changed on its server" in error_of(
        f"local x = ts.open('{server.url}a.h5').x; os.rename('b.h5', 'a.h5'); x:read()"
    )


@pytest.mark.parametrize("header", ["ETag", "Last-Modified"])
def test_a_file_that_changes_and_keeps_its_size(server, header):
    with h5py.File("a.h5", "w") as file, h5py.File("b.h5", "w") as other:
        file["x"], other["x"] = np.arange(100_000), -np.arange(100_000)
    os.utime("a.h5", (0, 0))
    server.fault = lambda path: header
    opening = f"local x = ts.open('{server.url}a.h5').x"
    assert output_of(f"{opening}; return x[-1]") == "99999"
    assert "has changed on its server" in error_of(
        f"{opening}; os.rename('b.h5', 'a.h5'); x:read()"
    )


@pytest.mark.parametrize("how", ["zarr2", "NETCDF4"])
@pytest.mark.parametrize("way", ["gzip", "gzip in ranges"])
def test_objects_that_are_stored_compressed(server, how, way):
    ds, name = saved(how)
    server.fault = lambda path: way
    assert_dataset(read(server.url + name), ds)


def test_a_server_that_asks_for_a_wait_and_a_name_with_a_space(server):
    np.save("a b.npy", [7])
    server.fault = failing("wait")
    assert output_of(f"ts.open('{server.url}a b.npy')[0]") == "7"
    assert server.times[1] - server.times[0] >= 1


def test_an_attribute_that_does_not_arrive_is_an_error(server):
    with h5py.File("a.h5", "w") as file:
        file["x"], file["padding"] = [1], np.zeros(100_000)
        file["x"].attrs["units"] = "K"  # whose bytes go to the end of the file
    server.fault = failing(None, *[403] * 99)
    assert "403" in error_of(f"ts.open('{server.url}a.h5').x.attrs.units")


def test_a_file_from_a_server_reads_no_local_one(server):
    Path("raw").write_bytes(b"abcd")
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", (4,), "u1", external=[("raw", 0, 4)])
    assert output_of("a.x[0]", "a.h5") == "97"
    assert "only from a local one" in error_of(f"ts.open('{server.url}a.h5').x[0]")


def test_many_requests_are_in_flight_on_one_core(server):
    """Each chunk is answered only once 32 have been asked for."""
    zarr.create_array("a.zarr", data=np.ones(64), chunks=(1,))
    together = threading.Barrier(32, timeout=60)

    def wait_for_others(path):
        if "/c/" in path:
            together.wait()

    server.fault = wait_for_others
    assert (
        output_of(f"ts.threads(1); return ts.open('{server.url}a.zarr').__values__:sum()") == "64.0"
    )


@pytest.mark.parametrize("how", ["NETCDF4", "shards"])
def test_neighbouring_chunks_come_in_one_request(server, how):
    ds, name = saved(how)
    assert_dataset(read(server.url + name), ds)
    assert len(server.times) < 20


def test_blocks_that_are_read_ahead_keep_their_order(server):
    ds, name = saved("zarr3")
    code = (
        f"ts.memory_budget(1 << 22); ts.save('mean.nc', ts.open('{server.url}{name}').t:mean('y'))"
    )
    output_of(code)
    xr.testing.assert_allclose(xr.load_dataarray("mean.nc"), ds.t.mean("y"))


def test_a_server_that_answers_403_for_missing_keys(server):
    ds, name = saved("zarr2")
    server.fault = lambda path: None if Path(path[1:]).is_file() else 403
    assert_dataset(read(server.url + name), ds)


def test_a_chunk_index_and_a_point_series_take_few_round_trips(server):
    with h5py.File("a.h5", "w") as file:
        values = np.random.default_rng(0).normal(size=(600, 400))
        file.create_dataset("x", data=values, chunks=(1, 400), compression="gzip")
    waiting, trips, turn = [], [], threading.Lock()

    def count_round_trips(path):
        with turn:
            trips.append(not waiting)
            waiting.append(path)
        time.sleep(0.2)
        waiting.pop()

    server.fault = count_round_trips
    assert float(output_of(f"ts.open('{server.url}a.h5').x[':, 7']:sum()")) == pytest.approx(
        values[:, 7].sum()
    )
    assert sum(trips) <= 5


def test_more_files_than_are_open_at_a_time(server):
    for number in range(20):
        ds = xr.Dataset({"t": (("time", "x"), np.full((1, 9000), number))}, {"time": [number]})
        ds.to_netcdf(f"{number}.nc")
    code = f"local urls = {{}}; for i = 0, 19 do urls[i + 1] = '{server.url}' .. i .. '.nc' end"
    assert output_of(f"{code}; return ts.open(urls).t:mean()") == "9.5"
    assert len(server.times) <= 3 * 20
