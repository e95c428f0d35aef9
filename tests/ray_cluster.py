"""A Ray cluster of several nodes on loopback, with Ray's own autoscaler and its fake multi-node provider.

It replaces `ray.cluster_utils.AutoscalingCluster`, which ends every Ray process on the machine.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import requests

from hardmile.actors.embedded_ray import CLOSED_PROXY, LEAN, LOOPBACK_ENVIRONMENT

HEAD_ID = "f" * 51 + "00000"  # the provider numbers its nodes
OBJECT_STORE_BYTES = 200 * 2**20

QUICK = {
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    # A closed port fails a check at once. The timeout stays long, since a busy node is not a dead one.
    "RAY_health_check_initial_delay_ms": "500",
    "RAY_health_check_period_ms": "500",
    "RAY_health_check_failure_threshold": "3",
}
CHEAP = LEAN | {
    "RAY_memory_monitor_refresh_ms": "0",
    "RAY_enable_gpu_metrics_collection": "0",
    "RAY_ENABLE_CLUSTER_STATUS_LOG": "0",
}


@dataclass(frozen=True)
class Node:
    id: str
    type: str
    pid: int  # its raylet's


@dataclass(frozen=True)
class Cluster:
    address: str
    dashboard: str
    environment: dict  # what a client process needs, on top of its own
    temp_dir: Path
    head: psutil.Process

    def workers(self):
        """The worker nodes whose raylets run, oldest first."""
        nodes = []
        for process in self.head.children(recursive=True):
            with suppress(psutil.Error):  # it has just ended
                if process.name() == "raylet" and process.status() != psutil.STATUS_ZOMBIE:
                    found = process.environ()
                    if found.get("RAY_CLOUD_INSTANCE_ID", HEAD_ID) != HEAD_ID:
                        nodes.append(
                            Node(found["RAY_CLOUD_INSTANCE_ID"], found["RAY_NODE_TYPE_NAME"], process.pid)
                        )
        return sorted(nodes, key=lambda node: node.id)

    def kill_node(self, node):
        """As a spot machine goes: without a word."""
        raylet = psutil.Process(node.pid)
        _kill([raylet, *raylet.children(recursive=True)])

    def metrics(self):
        """What Prometheus would scrape from every node, given `metrics=True`."""
        (found,) = json.loads((self.temp_dir / "prom_metrics_service_discovery.json").read_text())
        token, pages = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}, []
        for target in found["targets"]:
            with suppress(requests.ConnectionError):  # the node has gone since the list was written
                pages.append(requests.get(f"http://{target}/metrics", headers=token, timeout=30).text)
        return "".join(pages)


@contextmanager
def ray_cluster(folder, node_types, environment=None, idle_s=5.0, metrics=False):
    """`node_types` are the autoscaler's: {name: {"resources": {"CPU": 1}, "max_workers": 2}}.

    Every node gets `environment`, and can import from tests/. The head takes no work, and logs in `folder`.
    """
    port, dashboard_port, autoscaler_metrics_port, dashboard_metrics_port = _free_ports(4)
    address, dashboard = f"127.0.0.1:{port}", f"http://127.0.0.1:{dashboard_port}"
    config = Path(folder) / "autoscaler.json"
    config.write_text(json.dumps(_autoscaler_config(address, node_types, idle_s)))
    log = Path(folder) / "head.log"
    # A socket's path has at most 107 bytes, which pytest's folders exceed.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as temp_dir:
        client = LOOPBACK_ENVIRONMENT | CLOSED_PROXY | {"RAY_TMPDIR": temp_dir} | dict(environment or {})
        nodes = {
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
            "RAY_enable_metrics_collection": str(int(metrics)),
            "RAY_metrics_report_interval_ms": "1000",
            "AUTOSCALER_METRIC_PORT": str(autoscaler_metrics_port),
            "DASHBOARD_METRIC_PORT": str(dashboard_metrics_port),
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(
                filter(None, [client.get("PYTHONPATH"), str(Path(__file__).parent)])
            ),
            "PYTHONUNBUFFERED": "1",
        }
        command = [
            *(sys.executable, __file__, "JobHead,NodeHead" + ",ReportHead" * metrics),
            *("start", "--head", "--block", "--num-cpus=0", "--num-gpus=0", "--disable-usage-stats"),
            *(f"--port={port}", f"--dashboard-port={dashboard_port}", "--dashboard-agent-listen-port=0"),
            *("--min-worker-port=0", "--max-worker-port=0", f"--autoscaling-config={config}"),
            f"--object-store-memory={OBJECT_STORE_BYTES}",
        ]
        with (
            log.open("w") as output,
            subprocess.Popen(  # leaving this closes the head's input, which ends it
                command,
                env=os.environ | QUICK | CHEAP | client | nodes,
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            ) as head,
        ):
            wait_for(lambda: head.poll() is not None or "--block" in log.read_text(), "the head")
            assert head.poll() is None, log.read_text()
            client |= {"RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": dashboard}
            yield Cluster(address, dashboard, client, Path(temp_dir) / "ray", psutil.Process(head.pid))


def wait_for(condition, what, timeout_s=120.0):
    """The condition's first true value."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout_s:.0f} s for {what}"
        time.sleep(0.2)
    return value


def _autoscaler_config(address, node_types, idle_s):
    types = {
        name: {"node_config": {}, "min_workers": 0, **given}
        | {"resources": {"object_store_memory": OBJECT_STORE_BYTES, **given["resources"]}}
        for name, given in node_types.items()
    }
    return {
        "cluster_name": "tests",
        "provider": {
            "type": "external",
            "module": "fake_nodes.Provider",
            "gcs_address": address,
            "launch_multiple": True,
            "use_node_id_as_ip": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": types
        | {"ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0}},
        "max_workers": sum(given["max_workers"] for given in types.values()),
        "upscaling_speed": 10,
        "idle_timeout_minutes": idle_s / 60,
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{kind}_commands": [] for kind in ("setup", "head_setup", "worker_setup", "worker_start_ray")},
    }


def _free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [bound.getsockname()[1] for bound in sockets]


def _kill(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def _end():
    _kill(psutil.Process().children(recursive=True))  # workers and jobs have process groups of their own
    os.killpg(0, signal.SIGKILL)


def _head(dashboard_modules, arguments):
    """`ray start`, whose dashboard would otherwise start a process for each of its nine modules."""
    from ray._private import node, services
    from ray.scripts.scripts import cli

    start = services.start_ray_process

    def start_fewer(command, process_type, **options):
        if process_type == "dashboard":
            command = [*command, f"--modules-to-load={dashboard_modules}"]
        return start(command, process_type, **options)

    services.start_ray_process = start_fewer
    node.Node.start_ray_client_server = lambda _: None  # unused, and on a fixed port
    # The input closes even if the test process is killed, so nothing is left behind.
    threading.Thread(target=lambda: os.read(0, 1) or _end(), daemon=True).start()
    try:
        cli(arguments)
    finally:
        _end()


if __name__ == "__main__":
    _head(sys.argv[1], sys.argv[2:])
