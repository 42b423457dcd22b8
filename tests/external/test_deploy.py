"""Each deployment file is checked by its own tool, and its command line is run for real."""

import os
import re
import shlex
import shutil
import subprocess

import pytest
import yaml
from conftest import BINARIES, ROOT

DEPLOY = ROOT / "deploy"
IMAGE = dict(re.findall(r"^ENV (\w+)=(.*)$", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE))


def output(tool, *arguments):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    return subprocess.check_output([tool, *arguments], text=True, cwd=ROOT)


def assert_it_trims(proxy):
    proxy.chat(60)
    assert proxy.status()["models"][0]["trimmed"] == 1


def test_compose(start_proxy):
    service = yaml.safe_load(output("docker-compose", "-f", "deploy/compose.yaml", "config"))["services"]["trimtab"]
    assert_it_trims(start_proxy(*service["command"], env=os.environ | IMAGE | service["environment"]))


@pytest.mark.parametrize("overlay", ["base", "valkey"])
def test_kubernetes(overlay, start_proxy, tmp_path):
    objects = yaml.safe_load_all(output("kubectl", "kustomize", f"deploy/kubernetes/{overlay}"))
    named = {(it["kind"], it["metadata"]["name"]): it for it in objects}
    pod = named["Deployment", "trimtab"]["spec"]["template"]
    [container], volumes = pod["spec"]["containers"], {it["name"]: it for it in pod["spec"]["volumes"]}
    plain, secret = container["envFrom"]
    variables = named["ConfigMap", plain["configMapRef"]["name"]]["data"]
    variables |= named["Secret", secret["secretRef"]["name"]]["data"]
    assert ("TRIMTAB_STATE" in variables) == (overlay == "valkey")
    assert named["PodDisruptionBudget", "trimtab"]["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]

    [mount] = [it["mountPath"] for it in container["volumeMounts"] if it["name"] == "settings"]
    for name, text in named["ConfigMap", volumes["settings"]["configMap"]["name"]]["data"].items():
        (tmp_path / name).write_text(text)
    variables |= {it["name"]: it["value"].replace(mount, str(tmp_path)) for it in container["env"]}
    assert_it_trims(start_proxy(*container["args"], env=os.environ | IMAGE | variables))


def test_systemd_with_the_example_configuration(start_proxy, tmp_path):
    unit = (DEPLOY / "systemd/trimtab.service").read_text().replace("/usr/local/bin", str(BINARIES))
    unit = unit.replace("/etc/trimtab/trimtab.toml", str(ROOT / "examples/trimtab.toml"))
    (tmp_path / "trimtab.service").write_text(unit)
    output("systemd-analyze", "verify", tmp_path / "trimtab.service")
    assert_it_trims(start_proxy(*shlex.split(re.search("^ExecStart=(.*)", unit, re.MULTILINE)[1])[1:]))


def test_the_release_workflow():
    assert output("actionlint", ".github/workflows/release.yml") == ""
