"""Runs a command beside two servers on loopback, and prints the first prompt that reaches either.

It is started inside a network namespace, so the ports are free and nothing else can be reached.
"""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PORTS = (18081, 18082)
PROMPTS = ("/chat/completions", "/responses", "/messages", "/api/chat")
SECRETS = ("authorization", "x-api-key", "chatgpt-account-id", "x-team-secret")
outcomes = queue.Queue()
seen = []


class Witness(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        # Killing the command resets its connections, and a thread that reports that during exit aborts Python.
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        keys = {name: self.headers[name] for name in SECRETS if name in self.headers}
        request = {"port": self.server.server_port, "path": self.path, "keys": keys}
        seen.append(request)
        if self.command == "POST" and self.path.split("?")[0].endswith(PROMPTS):
            outcomes.put(request)
        self.send_response(426 if "upgrade" in self.headers else 404)
        self.send_header("content-length", "0")
        self.end_headers()

    do_GET = do_HEAD = do_POST

    def log_message(self, *_):
        pass


subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
for port in PORTS:
    threading.Thread(target=ThreadingHTTPServer(("127.0.0.1", port), Witness).serve_forever, daemon=True).start()
process = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stdout=sys.stderr, start_new_session=True)
threading.Thread(target=lambda: (process.wait(), outcomes.put(None)), daemon=True).start()
try:
    print(json.dumps({"prompt": outcomes.get(timeout=120), "all": list(seen)}))
finally:
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
