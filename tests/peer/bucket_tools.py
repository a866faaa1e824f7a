"""Object stores on loopback, with made-up keys: moto behind a layer that fails on purpose, and SeaweedFS."""

import contextlib
import io
import json
import logging
import re
import socket
import subprocess
import threading
import time
from dataclasses import dataclass, field

import botocore.auth
import botocore.awsrequest
import botocore.config
import botocore.credentials
import botocore.exceptions
import botocore.session

KEY, SECRET = "MADEUPKEY", "made/up+secret"


def error_answer(status, code, message=""):
    return status, f"<Error><Code>{code}</Code><Message>{message}</Message></Error>", []


@dataclass
class Request:
    method: str
    target: str  # the path and the query
    headers: dict
    body: bytes


def is_signed_rightly(request):
    """As botocore would sign it. moto takes any signature."""
    found = re.fullmatch(
        r"AWS4-HMAC-SHA256 Credential=(.*?)/\d+/(.*?)/s3/aws4_request, SignedHeaders=(.*), Signature=(.*)",
        request.headers["authorization"],
    )
    key, region, names, signature = found.groups()
    headers = {name: request.headers[name] for name in names.split(";")}
    again = botocore.awsrequest.AWSRequest(
        request.method, f"http://{headers['host']}{request.target}", headers
    )
    again.context["timestamp"] = headers["x-amz-date"]
    signer = botocore.auth.S3SigV4Auth(botocore.credentials.Credentials(key, SECRET), "s3", region)
    text = signer.string_to_sign(again, signer.canonical_request(again))
    return key == KEY and signer.signature(text, again) == signature


@dataclass
class Moto:
    """`fault(request)` may give an answer in place of moto's, "hang up", or "lose the answer"."""

    app: object
    url: str = ""
    seen: list = field(default_factory=list)
    fault: object = lambda *_: None
    turn: object = field(default_factory=threading.Lock)  # moto's conditions are not atomic

    def answer_by_moto(self, environ, request):
        head = []
        environ["wsgi.input"] = io.BytesIO(request.body)
        with self.turn:
            body = b"".join(self.app(environ, lambda *given: head.extend(given)))
        return head[0], body, head[1]

    def __call__(self, environ, start_response):
        headers = {
            name.removeprefix("HTTP_").lower().replace("_", "-"): value
            for name, value in environ.items()
            if name.startswith(("HTTP_", "CONTENT_"))
        }
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        request = Request(environ["REQUEST_METHOD"], environ["RAW_URI"], headers, body)
        answer = None
        if headers["user-agent"].startswith("tshell"):
            self.seen.append(request)
            answer = self.fault(request)
            if headers.get("authorization", "").startswith("AWS4") and not is_signed_rightly(
                request
            ):
                answer = error_answer(403, "SignatureDoesNotMatch", f"Wrong for {KEY}")
        if answer == "lose the answer":
            self.answer_by_moto(environ, request)
        if isinstance(answer, str):
            environ["werkzeug.socket"].shutdown(socket.SHUT_RDWR)
            raise ConnectionError
        status, body, more = answer or self.answer_by_moto(environ, request)
        start_response(f"{status} Fault" if answer else status, more)
        return [body.encode() if isinstance(body, str) else body]


@contextlib.contextmanager
def moto_server():
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").disabled = True
    moto = Moto(create_backend_app("s3"))
    server = make_server("127.0.0.1", 0, moto, threaded=True)
    moto.url = f"http://127.0.0.1:{server.port}"
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield moto
    finally:
        server.shutdown()


def client_of(url):
    config = botocore.config.Config(
        request_checksum_calculation="when_required", retries={"max_attempts": 0}, proxies={}
    )
    return botocore.session.Session().create_client(
        "s3",
        "us-east-1",
        endpoint_url=url,
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        config=config,
    )


def free_ports(count):
    with contextlib.ExitStack() as stack:
        sockets = [
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [s.getsockname()[1] for s in sockets]


@dataclass
class Seaweed:
    url: str


@contextlib.contextmanager
def seaweed_server(program, folder):
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ["s3", "master", "volume", "filer"]
        for kind in ["", ".grpc"]
    ]
    ports = free_ports(len(names))
    words = [
        *[program, "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json"],
        *["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-s3.port.iceberg=0"],
        *["-volume.max=1000", "-master.volumeSizeLimitMB=64"],
        *(f"-{name}={port}" for name, port in zip(names, ports)),
    ]
    url = f"http://127.0.0.1:{ports[0]}"
    with subprocess.Popen(words, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with contextlib.suppress(botocore.exceptions.BotoCoreError):
                    client_of(url).list_buckets()
                    break
                time.sleep(0.2)
            yield Seaweed(url)
        finally:
            server.kill()
