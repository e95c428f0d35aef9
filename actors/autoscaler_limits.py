"""The machines that a cluster's autoscaler may start. Ray does not publish them, so this reads its config."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

_MOST_OF_A_KIND = 2000  # KubeRay's default limit is 2**31
_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


def possible_workers() -> list[dict[str, float]]:
    """Each one's resources. There are none without an autoscaler, or away from the head's machine."""
    config = _kuberay_config() if "RAY_CLUSTER_NAME" in os.environ and _NAMESPACE.exists() else _file_config()
    return workers_of(config) if config else []


def workers_of(config: Mapping[str, Any]) -> list[dict[str, float]]:
    most = min(config.get("max_workers", _MOST_OF_A_KIND), _MOST_OF_A_KIND)
    return [
        kind.get("resources", {})
        for name, kind in config["available_node_types"].items()
        if name != config["head_node_type"]
        for _ in range(min(kind.get("max_workers", most), most))
    ]


def _file_config() -> Mapping[str, Any] | None:
    """The file that this cluster's autoscaler was started with, as by Ray's launchers."""
    import ray

    import psutil  # isort: skip  # Ray brings it

    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    for process in psutil.process_iter(["cmdline", "cwd"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        if options.get("--gcs-address", "").endswith(f":{port}") and "--autoscaling-config" in options:
            file = Path(process.info["cwd"] or "", Path(options["--autoscaling-config"]).expanduser())
            return yaml.safe_load(file.read_bytes())
    return None


def _kuberay_config() -> Mapping[str, Any] | None:
    import requests
    from ray.autoscaler._private.kuberay import autoscaling_config, node_provider

    client = node_provider.KubernetesHttpApiClient(_NAMESPACE.read_text())
    try:
        cluster = client.get(f"rayclusters/{os.environ['RAY_CLUSTER_NAME']}")
    except requests.HTTPError as error:
        if error.response is not None and error.response.status_code == 403:
            return None  # KubeRay lets a head read its cluster only if that autoscales
        raise
    if not cluster["spec"].get("enableInTreeAutoscaling"):
        return None
    return autoscaling_config._derive_autoscaling_config_from_ray_cr(cluster)
