import shutil
import subprocess

import yaml

from orchestrator.cli.main import build_app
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
    ports = [str(port) for service in services.values() for port in service.get("ports", [])]
    assert ports and all("127.0.0.1" in port for port in ports)
    for name in ("head", "worker"):
        build_app()([*services[name]["command"][1:], "--dry-run"], standalone_mode=False)


def test_the_kuberay_groups_carry_the_labels_that_orch_asks_an_autoscaler_for():
    groups = yaml.safe_load((ROOT / "docker/kuberay.yaml").read_text())["spec"]["workerGroupSpecs"]
    assert [group["labels"] for group in groups] == [{"accelerator": "A100"}, {"accelerator": "V100"}]
    assert all(group["template"]["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] for group in groups)
