"""s3:// and gs://, on servers on loopback. botocore puts and gets the objects that judge tshell."""

import itertools
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
import xarray as xr
import zarr
from bucket_tools import KEY, SECRET, client_of, error_answer, moto_server, seaweed_server
from data_tools import assert_dataset, read
from harness import ROOT, TSHELL, error_of, lua, on_ranks, output_of, tshell

pytestmark = pytest.mark.filterwarnings("ignore")

NUMBERS = itertools.count()

ROW = "local function row(n) return ts.dataset{t = {{'time', 'x'}, {{n, n + 0.5}}}} end; "


class Bucket:
    def __init__(self, server, client):
        self.server, self.client, self.name = server, client, f"bucket-{next(NUMBERS)}"
        self.url = f"s3://{self.name}/"
        client.create_bucket(Bucket=self.name)

    def put(self, *paths, **more):
        for path in map(Path, paths):
            for file in [path, *path.rglob("*")]:
                if file.is_file():
                    body = file.read_bytes()
                    self.client.put_object(Bucket=self.name, Key=str(file), Body=body, **more)

    def contents(self):
        listed = self.client.list_objects_v2(Bucket=self.name).get("Contents", [])
        return {
            entry["Key"]: self.client.get_object(Bucket=self.name, Key=entry["Key"])["Body"].read()
            for entry in listed
        }

    def load(self, name):
        """By xarray, from a copy. Nothing of a writer's own may be left."""
        shutil.rmtree("copy", ignore_errors=True)
        for key, body in self.contents().items():
            assert ".tshell-" not in key
            Path("copy", key).parent.mkdir(parents=True, exist_ok=True)
            Path("copy", key).write_bytes(body)
        return xr.load_dataset(f"copy/{name}")


@pytest.fixture(scope="module")
def moto():
    with moto_server() as server:
        yield server, client_of(server.url)


@pytest.fixture(scope="module")
def seaweed(tmp_path_factory):
    program = shutil.which("weed")
    if not program:
        pytest.skip("SeaweedFS is not installed")
    with seaweed_server(program, tmp_path_factory.mktemp("seaweed")) as server:
        yield server, client_of(server.url)


def bucket_on(server, client, monkeypatch):
    for name, value in {
        "AWS_ENDPOINT_URL": server.url,
        "STORAGE_EMULATOR_HOST": server.url,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "TSHELL_RETRY_MS": "1",
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(name, value)
    server.seen, server.fault = [], lambda request: None
    return Bucket(server, client)


@pytest.fixture
def bucket(moto, monkeypatch):
    return bucket_on(*moto, monkeypatch)


@pytest.fixture(params=["moto", pytest.param("seaweed", marks=pytest.mark.full)])
def any_bucket(request, monkeypatch):
    return bucket_on(*request.getfixturevalue(request.param), monkeypatch)


def sample(first=0, count=4):
    values = np.arange(2.0 * first, 2 * (first + count)).reshape(-1, 2)
    return xr.Dataset({"t": (("time", "x"), values)}, {"time": np.arange(first, first + count)})


def test_files_stores_and_globs(any_bucket):
    odd = "a b+é&=%41#"
    Path(odd).mkdir()
    for number in [1, 2, 10]:
        sample(4 * number).to_netcdf(f"{odd}/f{number}.nc")
    sample().to_zarr("a.zarr")
    sample().to_zarr("bare.v2", zarr_format=2, consolidated=False)
    any_bucket.put(odd, "a.zarr", "bare.v2")
    for name in ["a.zarr", "bare.v2"]:
        assert_dataset(read(any_bucket.url + name), sample())
    assert_dataset(read(f"{any_bucket.url}{odd}/f10.nc"), sample(40))
    for pattern in ["*/f?.nc", "a*/f{1,2}.nc"]:
        assert_dataset(read(any_bucket.url + pattern), sample(4, 8))
    for folder in [any_bucket.url[:-1], any_bucket.url + odd]:
        assert "that is a folder" in error_of(f"ts.open({lua(folder)})")
    assert "none matches" in error_of(f"ts.open('{any_bucket.url}*.nc')")
    assert "no such file (404)" in error_of(f"ts.open('{any_bucket.url}b.nc')")
    assert "no bucket named 'absent'" in error_of("ts.open('s3://absent/b.nc')")
    wrong = error_of(f"ts.open('{any_bucket.url}a.zarr')", env={"AWS_SECRET_ACCESS_KEY": "hush"})
    assert "403 SignatureDoesNotMatch" in wrong and KEY not in wrong and "hush" not in wrong


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_saving_appending_and_regions(any_bucket, name):
    output_of(f"""{ROW} local url = '{any_bucket.url}{name}'
      ts.save(url, {{old = ts.ones(3)}})
      ts.save(url, row(1), {{unlimited = 'time', chunks = {{time = 2}}}})
      for n = 2, 3 do ts.save(url, row(n), {{append = 'time'}}) end
      ts.save(url, row(7), {{region = {{time = 1}}}})""")
    got = any_bucket.load(name)
    assert list(got) == ["t"] and got.t.values.tolist() == [[1, 1.5], [7, 7.5], [3, 3.5]]
    assert not any("old" in key for key in any_bucket.contents())


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_writers_take_turns(any_bucket, name):
    code = ROW + "for n = %d, 6, 3 do ts.save('%s', row(n), {append = 'time'}) end"
    writers = [
        subprocess.Popen([TSHELL, "-e", code % (n, any_bucket.url + name)]) for n in [1, 2, 3]
    ]
    assert [writer.wait() for writer in writers] == [0, 0, 0]
    assert sorted(any_bucket.load(name).t.values[:, 0]) == [1, 2, 3, 4, 5, 6]


def test_a_large_file_a_model_and_a_group(any_bucket):
    url = any_bucket.url
    same = output_of(f"""ts.save('{url}a.npy', ts.arange(1100000))
      local m, x = ts.open('{ROOT}/examples/digits.onnx'), ts.ones({{1, 8, 8}}, 'uint8')
      ts.save('{url}m/m.onnx', m, {{external = true}})
      ts.save('{url}a.zarr', {{v = ts.ones(2)}})
      ts.save('{url}a.zarr/g', {{w = ts.ones(3)}})
      local again = ts.open('{url}m/m.onnx')
      return ts.open('{url}a.npy'):sum(), ts.array_equal(again(x), m(x))""")
    assert same.split() == [str(1100000 * 1099999 // 2), "true"]
    any_bucket.load("a.zarr")
    assert np.array_equal(np.load("copy/a.npy"), np.arange(1100000))
    assert zarr.open_consolidated("copy/a.zarr")["g/w"][:].tolist() == [1, 1, 1]
    assert len(list(Path("copy/m").iterdir())) == 2
    onnx.checker.check_model("copy/m/m.onnx")


def test_a_job_writes_to_a_bucket(bucket):
    code = "ts.map_batches(ts.ones({5, 2}), function(x) return {total = x:sum(1)} end, {batch = 2, to = '%s'})"
    output_of(code % (bucket.url + "out.zarr"))
    assert bucket.load("out.zarr").total.values.tolist() == [2] * 5
    assert not Path("out.zarr.parts").exists()


def test_ranks_write_regions_of_one_shard(any_bucket):
    Path("job.lua").write_text(f"""{ROW} local url, rank = '{any_bucket.url}a.zarr', ts.dist.rank()
      if rank == 0 then
        ts.save(url, {{t = {{{{'time', 'x'}}, ts.zeros({{2, 2}})}}}}, {{chunks = {{time = 1}}, shards = {{time = 2}}}})
      end
      ts.dist.barrier()
      ts.save(url, row(rank + 1), {{region = {{time = rank}}}})""")
    done = on_ranks(2, "job.lua")
    assert done.returncode == 0, done.stderr
    assert any_bucket.load("a.zarr").t.values.tolist() == [[1, 1.5], [2, 2.5]]


def test_other_formats_and_commands(bucket):
    url = bucket.url
    names = ["a.h5", "a.npz", "a.safetensors", "a.csv", "a.json", "a.zarr.zip"]
    code = f"for _, name in ipairs({lua(names)}) do ts.save('{url}' .. name, {{v = {{1, 2}}}}); print(ts.open('{url}' .. name).v:sum()) end"
    assert output_of(code).split() == ["3"] * len(names)
    output_of(
        f"ts.save('{url}a.tif', ts.ones({{2, 2}})); ts.save('{url}a.svg', ts.plot(ts.ones(2)))"
    )
    assert bucket.contents()["a.svg"].startswith(b"<?xml")
    assert "TIFF file" in tshell("info", url + "a.tif").stdout
    assert tshell("diff", url + "a.h5", url + "a.npz").returncode == 0
    assert output_of("a.v[1]", url + "a.h5") == "2"


def test_listings_come_in_pages(bucket, monkeypatch):
    monkeypatch.setenv("MOTO_S3_DEFAULT_MAX_KEYS", "2")
    for number in range(5):
        sample(number, 1).to_netcdf(f"{number}.nc", engine="scipy")
        bucket.put(f"{number}.nc")
    assert output_of(f"ts.open('{bucket.url}*.nc').t.shape") == "(5, 2)"
    assert sum("continuation-token" in request.target for request in bucket.server.seen) == 2


def test_a_public_bucket_that_answers_403_for_missing_keys(bucket, monkeypatch):
    values = np.int8([1, 2, 5, 5])
    zarr.create_array("a.zarr", data=values, chunks=(2,), fill_value=5, zarr_format=2)
    bucket.put("a.zarr", ACL="public-read")
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]:
        monkeypatch.delenv(name)
    there = {f"/{bucket.name}/{key}" for key in bucket.contents()}
    bucket.server.fault = lambda r: None if r.target in there else error_answer(403, "AccessDenied")
    done = tshell("-e", f"ts.open('{bucket.url}a.zarr').__values__:sum()")
    assert done.stdout.strip() == "13" and "taken as never written" in done.stderr
    assert not any("authorization" in request.headers for request in bucket.server.seen)
    assert "no credentials are set" in error_of(f"ts.open('{bucket.url}b.zarr')")
    archived = error_answer(403, "InvalidObjectState")
    hidden = bucket.server.fault
    bucket.server.fault = lambda r: archived if r.target.endswith("/0") else hidden(r)
    assert "InvalidObjectState" in error_of(f"ts.open('{bucket.url}a.zarr').__values__[0]")


def test_profiles_and_regions(bucket, monkeypatch):
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"]:
        monkeypatch.delenv(name)
    np.save("a.npy", [7])
    bucket.put("a.npy")
    Path(".aws").mkdir()
    Path(".aws/credentials").write_text(
        "\ufeff[default]\r\naws_access_key_id=OTHER\r\naws_secret_access_key=other\r\n"
        f"# mine\r\n[work]\r\naws_access_key_id = {KEY}\r\naws_secret_access_key = {SECRET} \r\n"
        "aws_session_token = session\r\n"
    )
    Path(".aws/config").write_text("[profile  work]\rregion = eu-west-1\r")
    moved = 301, "", [("x-amz-bucket-region", "eu-north-1")]
    bucket.server.fault = lambda r: None if "eu-north-1" in r.headers["authorization"] else moved
    code = f"ts.open('{bucket.url}a.npy')[0]"
    assert output_of(code, env={"AWS_PROFILE": "work"}) == "7"
    first, *rest = bucket.server.seen
    assert "/eu-west-1/" in first.headers["authorization"] and len(rest) == 1
    assert first.headers["x-amz-security-token"] == "session"
    assert "the profile 'absent' is in neither" in error_of(code, env={"AWS_PROFILE": "absent"})


def test_where_requests_would_go(monkeypatch):
    """No request is made."""
    for name in ["AWS_ENDPOINT_URL", "STORAGE_EMULATOR_HOST"]:
        monkeypatch.delenv(name)
    Path(".aws").mkdir()
    Path(".aws/config").write_text(
        "[profile a]\nendpoint_url = http://127.0.0.1:1/\n"
        "[profile b]\nservices = own\nendpoint_url = http://127.0.0.1:1\n"
        "[services own]\nsts =\n  endpoint_url = http://127.0.0.1:3\ns3 =\n  endpoint_url = http://127.0.0.1:2\n"
    )
    for url, env, address in [
        ("s3://b/a b", {}, "https://b.s3.us-east-1.amazonaws.com/a%20b"),
        ("s3://b.c/k", {"AWS_REGION": "eu-west-1"}, "https://s3.eu-west-1.amazonaws.com/b.c/k"),
        ("gs://b/k", {}, "https://storage.googleapis.com/b/k"),
        ("s3://b/k", {"AWS_PROFILE": "a"}, "http://127.0.0.1:1/b/k"),
        ("s3://b/k", {"AWS_PROFILE": "b"}, "http://127.0.0.1:2/b/k"),
    ]:
        assert output_of(f"require('tshell.core').bucket_address('{url}')", env=env) == address


def test_google_takes_a_token_or_keys_and_never_amazons(bucket):
    np.save("a.npy", [7])
    bucket.put("a.npy", ACL="public-read")
    url = f"gs://{bucket.name}/"
    for env, start in [
        ({}, "none"),
        ({"GOOGLE_OAUTH_ACCESS_TOKEN": "made.up\n"}, "Bearer made.up"),
        ({"GS_ACCESS_KEY_ID": KEY, "GS_SECRET_ACCESS_KEY": SECRET}, "AWS4-HMAC-SHA256"),
    ]:
        assert output_of(f"ts.open('{url}a.npy')[0]", env=env) == "7"
        assert bucket.server.seen[-1].headers.get("authorization", "none").startswith(start)
    bucket.server.fault = lambda request: error_answer(403, "AccessDenied")
    error_of(f"ts.save('{url}a.zarr', {{x = 1}})", env=env)
    lock = next(request for request in bucket.server.seen if request.method == "PUT")
    assert lock.headers["x-goog-if-generation-match"] == "0"
    assert "/auto/storage/goog4_request" in lock.headers["authorization"]
    assert not any(name.startswith("x-amz") for name in lock.headers)


def test_credentials_do_not_follow_a_redirect(bucket):
    np.save("a.npy", [7])
    bucket.put("a.npy", ACL="public-read")
    elsewhere = f"{bucket.server.url}/{bucket.name}/a.npy".replace("127.0.0.1", "localhost")
    bucket.server.fault = lambda r: (
        (307, "", [("Location", elsewhere)]) if "moved" in r.target else None
    )
    env = {"AWS_SESSION_TOKEN": "session"}
    assert output_of(f"ts.open('{bucket.url}moved.npy')[0]", env=env) == "7"
    assert not {"authorization", "x-amz-security-token"} & set(bucket.server.seen[-1].headers)
    assert "not sent on" in error_of(f"ts.save('{bucket.url}moved.npy', ts.ones(2))")


def test_passing_failures_lose_nothing_and_add_nothing(bucket):
    troubles = itertools.cycle(
        [
            error_answer(503, "SlowDown"),
            "hang up",
            "lose the answer",
            error_answer(400, "RequestTimeout"),
        ]
    )
    met = set()

    def each_write_once(request):
        identity = request.method, request.target, request.body[:200]
        if (
            request.method in ("PUT", "POST")
            and identity not in met
            and "uploads=" not in request.target
        ):
            met.add(identity)
            return next(troubles)

    bucket.server.fault = each_write_once
    output_of(f"""{ROW} ts.save('{bucket.url}a.npy', ts.arange(1100000))
      for n = 1, 4 do ts.save('{bucket.url}' .. (n < 3 and 'a.zarr' or 'a.nc'), row(n), {{append = 'time'}}) end""")
    assert bucket.load("a.zarr").t.values[:, 0].tolist() == [1, 2]
    assert bucket.load("a.nc").t.values[:, 0].tolist() == [3, 4]
    assert np.load("copy/a.npy")[-1] == 1099999


@pytest.mark.parametrize(
    ("name", "failing"),
    [("a.npy", "partNumber=2"), ("a.zarr", ".part/"), ("new.zarr", "/c/1")],
)
def test_a_lasting_failure_changes_nothing(bucket, name, failing):
    sample().to_zarr("a.zarr")
    np.save("a.npy", [7])
    bucket.put("a.zarr", "a.npy")
    before = bucket.contents()
    bucket.server.fault = lambda r: "hang up" if r.method == "PUT" and failing in r.target else None
    value = "ts.arange(1100000)" if name == "a.npy" else "ts.arange(4), {chunks = {2}}"
    code = f"print(select(2, pcall(ts.save, '{bucket.url}{name}', {value})))"
    assert "after 6 retries" in output_of(code)
    assert bucket.contents() == before
    assert "Uploads" not in bucket.client.list_multipart_uploads(Bucket=bucket.name)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_the_upload_changes_nothing(bucket, number):
    sample().to_zarr("a.zarr")
    bucket.put("a.zarr")
    before, signals = bucket.contents(), [number]

    def interrupt(request):
        if request.method == "PUT" and ".part/" in request.target:
            if signals:
                writer.send_signal(signals.pop())
            return error_answer(503, "SlowDown")

    bucket.server.fault = interrupt
    env = {**os.environ, "TSHELL_RETRY_MS": "500"}
    with subprocess.Popen(
        [TSHELL, "-e", f"ts.save('{bucket.url}a.zarr', {{x = 1}})"], env=env
    ) as writer:
        assert writer.wait() != 0
    assert bucket.contents() == before


def killed_at(bucket, test, code):
    def kill(request):
        if test(request):
            writer.send_signal(signal.SIGKILL)
            return "hang up"

    bucket.server.fault = kill
    env = {**os.environ, "TSHELL_BUCKET_LOCK_SECONDS": "1"}
    with subprocess.Popen([TSHELL, "-e", code], env=env) as writer:
        assert writer.wait() == -signal.SIGKILL
    time.sleep(0.1)  # for what it had in flight
    bucket.server.fault = lambda request: None


@pytest.mark.full
def test_after_a_kill_a_change_is_whole_or_absent(bucket):
    for name in "ab":
        sample().to_zarr(f"{name}.zarr", encoding={"t": {"chunks": (1, 2)}})
    bucket.put("a.zarr", "b.zarr")
    save = "ts.save('%s', {t = {{'time', 'x'}, ts.zeros({4, 2}, 'float64')}}, {%s})"
    region = "region = {time = 0}"
    killed_at(
        bucket,
        lambda r: r.method == "PUT" and "/c/2" in r.target,
        save % (bucket.url + "a.zarr", region),
    )
    killed_at(
        bucket,
        lambda r: r.method == "PUT" and "journal" in r.target,
        save % (bucket.url + "b.zarr", region),
    )
    killed_at(
        bucket, lambda r: ".part/" in r.target, save % (bucket.url + "c.zarr", "chunks = {1, 1}")
    )
    assert (
        output_of(f"ts.open('{bucket.url}a.zarr').t:sum(), ts.open('{bucket.url}b.zarr').t:sum()")
        == "0.0\t28.0"
    )
    output_of(
        f"ts.save('{bucket.url}b.zarr/g', {{x = 1}}); ts.save('{bucket.url}c.zarr', {{x = 1}})"
    )
    xr.testing.assert_equal(bucket.load("b.zarr"), sample())
    assert not any(key.startswith("c.zarr/t") for key in bucket.contents())


def test_only_what_is_ours_is_deleted(bucket):
    sample().to_zarr("a.zarr")
    Path("photos").mkdir()
    for path in ["a.zarr/t/notes.txt", "photos/1"]:
        Path(path).write_text("mine")
    bucket.put("a.zarr", "photos")
    before = bucket.contents()
    assert "holds t/notes.txt" in error_of(f"ts.save('{bucket.url}a.zarr', {{x = 1}})")
    assert "not a Zarr store" in error_of(
        f"ts.save('{bucket.url}photos', {{x = 1}}, {{engine = 'zarr'}})"
    )
    assert bucket.contents() == before


def test_another_programs_write_is_not_dropped(bucket):
    sample().to_netcdf("a.nc", unlimited_dims=["time"])
    bucket.put("a.nc")

    def intrude(request):
        if request.method == "PUT" and request.target.endswith("/a.nc"):
            bucket.client.put_object(Bucket=bucket.name, Key="a.nc", Body=b"theirs")

    bucket.server.fault = intrude
    code = f"local url = '{bucket.url}a.nc'; local ds = ts.open(url)"
    code += "; ts.save(url, ds:assign_coords{time = ds.time + 100}, {append = 'time'})"
    assert "another program has written there" in error_of(code)
    assert bucket.contents() == {"a.nc": b"theirs"}


@pytest.mark.parametrize("name", ["a.zarr", "a.nc"])
def test_an_open_dataset_gives_no_mixture(bucket, name):
    code = f"""local url = '{bucket.url}{name}'
      local function fill(n) return {{t = {{{{'time', 'x'}}, ts.full({{2, 20000}}, n)}}}} end
      ts.save(url, fill(1), {{chunks = {{time = 1}}}})
      local t = ts.open(url).t
      local first = t[0]
      ts.save(url, fill(2), {{region = {{time = 0}}}})
      return t[1]"""
    assert "has changed" in error_of(code)
