"""A real S3 server for tests: SeaweedFS, wholly on loopback, behind a relay that can be cut."""

import shutil
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import pytest
from pyarrow import fs

from hardmile.engine.storage import Folder

HOST = "127.0.0.1"
BUCKET = "hardmile"
START_S = 90
KEYS = {"AWS_ACCESS_KEY_ID": "test-key", "AWS_SECRET_ACCESS_KEY": "test-secret"}


class Relay:
    """Forwards a port of its own to the server's. While it is cut, it drops every connection."""

    def __init__(self, target):
        self.target, self.cut, self.sockets, self.requests = target, False, set(), []
        self.listener = socket.create_server((HOST, 0))
        self.port = self.listener.getsockname()[1]
        self.lock = threading.Lock()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                with self.lock:
                    if self.cut:
                        client.close()
                        continue
                    server = socket.create_connection((HOST, self.target))
                    self.sockets |= {client, server}
                for ends in (client, server, self.requests), (server, client, []):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source, sink, requests):
        with suppress(OSError):
            while data := source.recv(1 << 18):
                line = data[:2048].partition(b"\r\n")[0]
                if line.endswith(b" HTTP/1.1"):
                    requests.append(line.decode().removesuffix(" HTTP/1.1"))
                sink.sendall(data)
        _hang_up(sink)
        with self.lock:
            self.sockets.discard(source)
            source.close()

    def drop(self):
        with self.lock:
            self.cut = True
            for end in self.sockets:
                _hang_up(end)

    def close(self):
        self.drop()
        _hang_up(self.listener)
        self.listener.close()


@dataclass
class S3Server:
    relay: Relay
    uri: str = f"s3://{BUCKET}"

    @property
    def environment(self):
        """What a process needs for `uri` to work. Given an endpoint, pyarrow asks AWS for no region."""
        endpoint = f"http://{HOST}:{self.relay.port}"
        return {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            **KEYS,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @property
    def requests(self):
        """Each request so far, such as "HEAD /bucket/key"."""
        return self.relay.requests

    @contextmanager
    def interrupted(self):
        """Open connections break and new ones are dropped. Afterwards the store is back, with its data."""
        self.relay.drop()
        try:
            yield
        finally:
            self.relay.cut = False


@contextmanager
def s3_server(folder):
    """Serves one empty bucket from that folder. Skips the test where SeaweedFS is not installed."""
    weed = shutil.which("weed", path=Path(sys.prefix, "tools", "bin")) or shutil.which("weed")
    if not weed:
        pytest.skip("SeaweedFS is absent: `make test` installs it, given micromamba, mamba or conda")
    folder = Path(folder).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    # An empty volume of format 3. A new master waits 15 s before it makes one, or uses any but number 0.
    (folder / f"{BUCKET}_0.dat").write_bytes(bytes([3, 0, 0, 0, 0, 0, 0, 0]))
    (folder / f"{BUCKET}_0.idx").touch()
    parts = ("master", "volume", "filer", "s3")
    ports = _free_ports([f"{part}.port{kind}" for part in parts for kind in ("", ".grpc")])
    options = ports | {
        "dir": folder,
        "ip": HOST,
        "ip.bind": HOST,
        "master.telemetry": "false",
        "master.peers": "none",
        "volume.max": 64,
        "volume.minFreeSpace": "100MiB",
        "s3": "true",
        "s3.port.iceberg": 0,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
    }
    command = [weed, "-logtostderr", "server", *(f"-{name}={value}" for name, value in options.items())]
    with ExitStack() as stack:
        log = stack.enter_context((folder / "weed.log").open("wb"))
        for part in parts:  # it has no option for where these go
            stack.callback(Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink, True)
        environment = KEYS | {"HOME": str(folder)}  # none of the user's settings
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        stack.callback(process.wait)
        stack.callback(process.kill)
        deadline = time.monotonic() + START_S
        while not _takes_writes(ports["filer.port"], ports["s3.port"]):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"SeaweedFS did not start:\n{Path(log.name).read_text()[-2000:]}")
            time.sleep(0.05)
        relay = Relay(ports["s3.port"])
        stack.callback(relay.close)
        yield S3Server(relay)


def upload(folder, uri):
    """Copies a local folder's files there."""
    target = Folder.at(uri)
    fs.copy_files(str(folder), target.path, destination_filesystem=target.filesystem)
    return uri


def with_keys(uri, secret=KEYS["AWS_SECRET_ACCESS_KEY"]):
    return uri.replace("://", f"://{KEYS['AWS_ACCESS_KEY_ID']}:{secret}@")


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


def _free_ports(names):
    with ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in names}


def _takes_writes(filer, s3):
    """Makes the bucket through the filer, which needs no signature."""
    probe = f"/buckets/{BUCKET}/probe"
    return (
        _status(s3, "GET", "/status") == 200
        and _status(filer, "PUT", probe, bytes(4096)) == 201
        and _status(filer, "DELETE", probe) == 204
    )


def _status(port, method, path, body=None):
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=20)) as connection:
        connection.request(method, path, body)
        return connection.getresponse().status
