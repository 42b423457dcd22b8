"""Starts the real binaries for the tests that need other software. .ci/run builds and installs."""

import json
import os
import re
import socket
import subprocess
import time
import urllib.error
import urllib.request
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARIES = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug"
WINDOW = 4096


def until(condition):
    deadline = time.monotonic() + 90
    while True:
        try:
            if result := condition():
                return result
        except OSError:
            pass
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)


def get(url):
    with urllib.request.urlopen(url) as response:
        return response.read().decode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.fixture
def spawn():
    processes = []

    def start(*command, **options):
        processes.append(subprocess.Popen(command, text=True, **options))
        return processes[-1]

    yield start
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture
def upstream(spawn):
    simulator = spawn(BINARIES / "trimtab-sim", "serve", "--window", str(WINDOW), stdout=subprocess.PIPE)
    return simulator.stdout.readline().strip()


class Proxy:
    def __init__(self, process, log):
        until(lambda: "/v1" in log.read_text() and re.search("OPENAI_BASE_URL|base_url", log.read_text()))
        self.admin = "http://" + re.search(r'(?:metrics  http://|"admin_listen":")([\d.:]+)', log.read_text())[1]
        self.base_url = re.search(r'(?:OPENAI_BASE_URL=|"base_url":")([^"\s]+)', log.read_text())[1]
        self.process = process

    def status(self):
        return json.loads(get(f"{self.admin}/models"))

    def chat(self, turns, model="sim", reply="It went on raining for days. ", headers=None, **fields):
        exchange = [
            {"role": "user", "content": "What happened next?"},
            {"role": "assistant", "content": reply * 25},
        ]
        body = {"model": model, "messages": exchange * turns + exchange[:1], **fields}
        request = urllib.request.Request(f"{self.base_url}/chat/completions", json.dumps(body).encode(), headers or {})
        try:
            with urllib.request.urlopen(request) as response:
                # Leaving before the end would count as giving up.
                response.read()
                return response.headers
        except urllib.error.HTTPError as error:
            return error.headers


@pytest.fixture
def start_proxy(spawn, upstream, tmp_path):
    def start(*flags, upstream=upstream, **options):
        # Later flags win, so whatever the caller passes, everything stays on loopback.
        own = ["--upstream", upstream, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
        with (tmp_path / "log").open("w") as log:
            flags = ("--config", os.devnull, *flags)
            process = spawn(BINARIES / "trimtab", *flags, *own, "--state", tmp_path / "state", stderr=log, **options)
        return Proxy(process, tmp_path / "log")

    return start
