"""Servers on loopback: S3, plain files, and a relay that can be cut."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from orchestrator.storage import location

SECRET = "secret-key-that-no-file-may-hold"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@dataclass
class S3:
    port: int

    @property
    def environment(self):
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_bucket(self, name):
        from pyarrow.fs import S3FileSystem

        keys = {"access_key": "test", "secret_key": SECRET, "region": "us-east-1"}
        S3FileSystem(
            endpoint_override=f"http://127.0.0.1:{self.port}", allow_bucket_creation=True, **keys
        ).create_dir(name)
        return location(f"s3://{name}")


@contextmanager
def s3_server():
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port := free_port())]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                time.sleep(0.1)
            yield S3(port)
        finally:
            server.kill()


def upload(folder, remote):
    for path in folder.rglob("*"):
        if path.is_file():
            (remote / path.relative_to(folder).as_posix()).write_bytes(path.read_bytes())
    return remote


@contextmanager
def file_server(folder):
    """Yields its address and the paths that were asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


class Relay:
    """Passes connections on to `port`, and drops them while `is_down`."""

    def __init__(self, port):
        self.target, self.is_down = port, False
        self.server = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.server.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        self.server.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                ends = self.server.accept()[0], socket.create_connection(("127.0.0.1", self.target))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._copy, args=pair, daemon=True).start()

    def _copy(self, source, sink):
        with suppress(OSError), source:
            while (data := source.recv(2**16)) and not self.is_down:
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)
