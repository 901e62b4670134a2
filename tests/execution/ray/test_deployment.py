import re
import shutil
import subprocess
from importlib.metadata import requires

import yaml
from packaging.requirements import Requirement

from orchestrator.cli.main import build_app
from orchestrator.execution.hardware import accelerator_family
from orchestrator.matrix.cells import expand
from orchestrator.matrix.loading import load_matrix
from tests.support import ROOT, require


def test_the_compose_file_is_valid_and_publishes_only_on_loopback():
    has_plugin = (
        shutil.which("docker") and not subprocess.run(["docker", "compose", "version"], capture_output=True).returncode
    )
    require(has_plugin or shutil.which("docker-compose"), "docker compose or docker-compose")
    compose = [shutil.which("docker"), "compose"] if has_plugin else [shutil.which("docker-compose")]
    secrets = {"RAY_AUTH_TOKEN": "token", "POSTGRES_PASSWORD": "password"}
    command = [*compose, "-f", ROOT / "docker/compose.yaml", "config"]
    assert subprocess.run(command, env={}, capture_output=True).returncode, "it must not start without its secrets"
    services = yaml.safe_load(subprocess.check_output(command, env=secrets))["services"]
    assert services.keys() == {"head", "worker", "mlflow", "postgres"}
    assert [name for name, service in services.items() if "build" in service] == ["head"]
    assert {service.get("pull_policy") for service in services.values() if service["image"] == "orch-node"} == {"never"}
    ports = [str(port) for service in services.values() for port in service.get("ports", [])]
    assert ports and all("127.0.0.1" in port for port in ports)
    for name in ("head", "worker"):
        build_app()([*services[name]["command"][1:], "--dry-run"], standalone_mode=False)


def test_the_kuberay_cluster_has_the_nvidia_cards_of_the_matrix_that_its_instructions_name():
    text = (ROOT / "docker/kuberay.yaml").read_text()
    cluster = yaml.safe_load(text)["spec"]
    (ray,) = [need for need in map(Requirement, requires("orch")) if need.name == "ray" and not need.marker]
    assert cluster["rayVersion"] in ray.specifier

    offered = set()
    for group in cluster["workerGroupSpecs"]:
        pod = group["template"]["spec"]
        # The autoscaler goes by the label, and a started node by its card. If they differ, cells run on the wrong one.
        assert group["labels"]["accelerator"] == accelerator_family(pod["nodeSelector"]["nvidia.com/gpu.product"])
        if group["maxReplicas"] and pod["containers"][0]["resources"]["limits"].get("nvidia.com/gpu"):
            offered.add(group["labels"]["accelerator"])
    matrix = load_matrix(ROOT / re.search(r"orch run (\S+)", text)[1])
    asked = {cell.axes["accelerator"] for cell in expand(matrix) if "accelerator" in cell.axes}
    assert asked - {"apple", "none"} == offered
