"""Starts a trimtab that knows nothing but its upstream's URL."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def proxy(upstream: str, *flags: str) -> Iterator[str]:
    ports = ["--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]
    command = [os.environ["TRIMTAB_BIN"], "--upstream", upstream, "--state", "off", "--log-level", "error", *ports]
    with subprocess.Popen([*command, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr
            banner = ""
            while "OPENAI_BASE_URL" not in banner and (line := process.stderr.readline()):
                banner += line
            yield re.findall(r"http://[\d.:]+", banner)[-1]
        finally:
            process.terminate()
