"""The wheel installs where there is no Rust, and its trimtab serves, replays and runs a command."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import ROOT, Proxy

TOOLS = Path(sys.executable).parent


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variables of a user who has only uv, Python and trimtab."""
    home = tmp_path_factory.mktemp("home")
    manifest = ROOT / "crates/trimtab/Cargo.toml"
    subprocess.run([TOOLS / "maturin", "build", "--quiet", "--manifest-path", manifest, "--out", home], check=True)
    [wheel] = home.glob("*.whl")
    variables = {"HOME": str(home), "PATH": str(home / ".local/bin")}
    install = [TOOLS / "uv", "tool", "install", "--offline", "--python", sys.executable, wheel]
    subprocess.run(install, env=variables, cwd=home, check=True)
    assert not shutil.which("cargo", path=variables["PATH"])
    return {"env": variables, "cwd": home}


def test_it_serves_and_replays_what_it_has_captured(installed, spawn, upstream, tmp_path):
    flags = ["--upstream", upstream, "--listen", "0", "--admin-listen", "0", "--capture", tmp_path / "saved"]
    with (tmp_path / "log").open("w") as log:
        proxy = Proxy(spawn("trimtab", *flags, stderr=log, **installed), tmp_path / "log")
    assert int(proxy.chat(60)["x-trimtab-dropped"]) > 0
    proxy.process.terminate()
    proxy.process.wait()
    report = subprocess.check_output(["trimtab", "replay", tmp_path / "saved", "--window", "4k"], **installed)
    assert b"Recommended: window 4000" in report


def test_it_runs_a_command(installed, upstream):
    said = subprocess.check_output(["trimtab", "run", "--upstream", upstream, "--", "trimtab", "status"], **installed)
    assert said == b"trimtab: no conversation yet\n"
