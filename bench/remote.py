"""A time mean over a slow server beside xarray with fsspec, and opening GRIB beside cfgrib.

Each contender is a new process that times itself from the opening on, so imports do not count.
"""

import asyncio
import contextlib
import functools
import itertools
import multiprocessing
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
from timing import TSHELL, duration, require_agreement, row

FOLDER = Path(TSHELL).parent / "bench" / "remote"
DELAY_SECONDS, ROUNDS = 0.05, int(os.environ.get("ROUNDS", 3))

OURS = """\
local start = ts.now()
local result = {}
print(ts.now() - start, result)"""

PEER = """import time, aiohttp, cfgrib, dask.array, fsspec, h5netcdf, xarray as xr, zarr
xr.backends.list_engines()
url = {!r}
start = time.perf_counter()
{}
print(time.perf_counter() - start, result)"""

MEAN = "result = float(ds.t.mean('time').values[7, 9])"

# The first of each list has the default settings.
PEER_MEANS = {
    "a.zarr": [
        f"ds = xr.open_zarr(url, chunks=None); {MEAN}",
        "zarr.config.set({'async.concurrency': 64})\nds = xr.open_zarr(url, chunks=None)\n" + MEAN,
        "zarr.config.set({'async.concurrency': 128})\nds = xr.open_zarr(url, chunks=None)\n" + MEAN,
        f"dask.config.set(num_workers=8); ds = xr.open_zarr(url, chunks={{'time': 10}}); {MEAN}",
    ],
    "a.nc": [
        f"ds = xr.open_dataset(fsspec.open(url, {caching}).open(), engine='h5netcdf'); {MEAN}"
        for caching in ["", "cache_type='blockcache', block_size=2**24", "cache_type='all'"]
    ],
}


def timed(command: list[str]) -> tuple[float, float]:
    env = {**os.environ, "no_proxy": "*"}
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=env)
    seconds, result = done.stdout.split()
    return float(seconds), float(result)


def compare(label: str, ours: str, url: str, peers: list[str]) -> None:
    if os.environ.get("ONLY", "") not in label:
        return
    commands = [[TSHELL, "-e", OURS.format(ours)]]
    commands += [[sys.executable, "-W", "ignore", "-c", PEER.format(url, code)] for code in peers]
    runs = np.array([[timed(command) for command in commands] for _ in range(ROUNDS)])
    require_agreement(label, runs[:, 1:, 1], np.full((ROUNDS, len(peers)), runs[0, 0, 1]))
    own, peer = runs[:, 0, 0].min(), runs[:, 1:, 0].min()
    row(
        label,
        duration(own),
        duration(peer),
        f"{peer / own:.1f}",
        f"{runs[:, 1, 0].min() / own:.1f}",
    )


def make_weather() -> None:
    import xarray as xr

    FOLDER.mkdir(parents=True, exist_ok=True)
    values = np.random.default_rng(0).normal(280, 5, (200, 181, 360)).round(2).astype("f4")
    ds = xr.Dataset(
        {name: (("time", "lat", "lon"), values) for name in ["t", "u"]},
        {"time": xr.date_range("2020-01-01", periods=200)},
    )
    chunk = (1, 181, 360)
    ds.to_zarr(FOLDER / "a.zarr", mode="w", encoding={name: {"chunks": chunk} for name in ds})
    encoding = {name: {"chunksizes": chunk, "zlib": True, "complevel": 1} for name in ds}
    ds.to_netcdf(FOLDER / "a.nc", encoding=encoding)


async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """As little of HTTP as will do, since the server shares the contenders' cores."""
    with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, OSError):
        while request := (await reader.readuntil(b"\r\n\r\n")).decode():
            await asyncio.sleep(DELAY_SECONDS)
            method, target = request.split()[:2]
            status, body, more = "200 OK", contents_of(target), ""
            if body is None:
                status, body = "404 Not Found", memoryview(b"")
            elif asked := re.search(r"(?i)range: bytes=(\d+)-(\d+)", request):
                first, last = int(asked[1]), min(int(asked[2]), len(body) - 1)
                more = f"Content-Range: bytes {first}-{last}/{len(body)}\r\n"
                status, body = "206 Partial Content", body[first : last + 1]
            writer.write(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\n{more}\r\n".encode())
            if method == "GET":
                writer.write(body)
            await writer.drain()


@functools.cache
def contents_of(target: str) -> memoryview | None:
    path = FOLDER / target.lstrip("/")
    return memoryview(path.read_bytes()) if path.is_file() else None


def serve(listener: socket.socket) -> None:
    async def run() -> None:
        await (await asyncio.start_server(converse, sock=listener, backlog=256)).serve_forever()

    asyncio.run(run())


def slow_server() -> None:
    if not (FOLDER / "a.nc").exists():
        make_weather()
    row("time mean, 200 chunks, 50 ms", "tshell", "best xarray", "speed-up", "over default")
    with socket.create_server(("127.0.0.1", 0), backlog=256) as listener:
        server = multiprocessing.Process(target=serve, args=[listener])
        server.start()
        try:
            for name, peers in PEER_MEANS.items():
                url = f"http://127.0.0.1:{listener.getsockname()[1]}/{name}"
                compare(name, f"ts.open('{url}').t:mean('time'):read()['7, 9']", url, peers)
        finally:
            server.kill()


def make_forecast(path: Path, edition: int) -> None:
    import eccodes

    FOLDER.mkdir(parents=True, exist_ok=True)
    handle = eccodes.codes_grib_new_from_samples(f"regular_gg_pl_grib{edition}")
    eccodes.codes_set(handle, "bitsPerValue", 16)
    size = eccodes.codes_get(handle, "Ni") * eccodes.codes_get(handle, "Nj")
    eccodes.codes_set_values(handle, np.random.default_rng(0).normal(280, 5, size))
    labels = {
        "dataDate": range(20240101, 20240106),
        "step": range(0, 120, 6),
        "shortName": ["t", "u", "v", "z"],
        "level": [1000, 850, 700, 500, 300],
    }
    with open(path, "wb") as file:
        for values in itertools.product(*labels.values()):
            for key, value in zip(labels, values, strict=True):
                eccodes.codes_set(handle, key, value)
            eccodes.codes_write(handle, file)


def grib() -> None:
    row("opening 2,000 fields", "tshell", "cfgrib", "speed-up", "over default")
    peer = "ds = xr.open_dataset(url, engine='cfgrib', indexpath='')\n"
    peer += "result = ds.t.size + ds.latitude.values[0]"
    for edition in [1, 2]:
        path = FOLDER / f"forecast.grib{edition}"
        if not path.exists():
            make_forecast(path, edition)
        ours = f"(function(ds) return ds.t.size + ds.latitude[0] end)(ts.open('{path}'))"
        compare(f"GRIB {edition}", ours, str(path), [peer])
