"""The status page in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
import signal
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

HOSTILE = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(viewport={"width": 1000, "height": 1100}), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("request", lambda request: request.url.startswith("http://127.0.0.1") or faults.append(request.url))
    yield page
    page.close()
    assert faults == []


def test_a_conversation_and_its_losses_are_found_by_keyboard(start_proxy, page, tmp_path):
    proxy, pictures = start_proxy(), Path(os.environ.get("SCREENSHOTS", tmp_path))
    page.goto(proxy.admin)
    expect(page.get_by_text("No requests yet")).to_be_visible()
    answers = [proxy.chat(turns) for turns in range(60)]
    proxy.chat(1, model=HOSTILE)
    expect(page.locator("#conversations li")).to_have_count(2)
    for place in ("#conversations", "#events", "#windows"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    assert page.locator("body script, body img").count() == 0
    expect(page.locator("#events")).to_contain_text("Mended by a smaller request")

    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type(answers[40]["x-trimtab-request-id"].upper())
    expect(page.locator("#conversations li")).to_have_count(1)
    expect(page.locator("#title")).to_contain_text(answers[0]["x-trimtab-conversation"])
    expect(page.locator("#picture rect.dropped")).to_have_count(int(answers[-1]["x-trimtab-dropped"]))
    expect(page.locator("#timeline rect.kept")).to_have_count(60)
    page.keyboard.press("Tab")
    proxy.chat(60)
    expect(page.locator("#conversations")).to_contain_text("61 requests")
    expect(page.locator("#conversations a")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#losses li").first).to_contain_text("dropped2–")
    expect(page.locator("#losses")).to_be_visible()

    for scheme in ("light", "dark"):
        for width in (1000, 700, 375):
            page.emulate_media(color_scheme=scheme)
            page.set_viewport_size({"width": width, "height": 1100})
            assert page.locator("html").evaluate("page => page.scrollWidth") <= width
            page.screenshot(path=pictures / f"{scheme}-{width}.png", full_page=True)


def test_a_failed_resend_is_not_shown_as_mended(start_proxy, page):
    answers = [(400, b"prompt is too long: 9000 tokens > 4000 maximum"), (500, b"")]

    class Upstream(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            status, body = answers.pop(0)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        proxy = start_proxy("--window", "100000", upstream=f"http://127.0.0.1:{server.server_port}")
        proxy.chat(50)
        server.shutdown()
    page.goto(proxy.admin)
    expect(page.locator("#events")).to_contain_text("The resend failed: the upstream answered 500")
    expect(page.locator("#windows")).to_contain_text("4,000 tokens (learned")


def test_a_failing_upstream_is_named(start_proxy, page):
    proxy = start_proxy(upstream="http://127.0.0.1:9")
    proxy.chat(1)
    page.goto(proxy.admin)
    expect(page.locator("#troubles")).to_contain_text("(http://127.0.0.1:9/v1) failed: cannot connect")
    expect(page.get_by_text("No requests yet")).to_be_hidden()


def test_a_hang_and_a_restart_show(start_proxy, page):
    proxy = start_proxy()
    proxy.chat(50)
    page.goto(proxy.admin)
    expect(page.locator("#link")).to_have_text("live")
    proxy.process.send_signal(signal.SIGSTOP)
    expect(page.locator("#link")).to_have_text("not answering")
    proxy.process.send_signal(signal.SIGCONT)
    proxy.process.terminate()
    proxy.process.wait()
    expect(page.locator("#link")).to_have_text("not reachable")
    page.goto(start_proxy().admin)
    expect(page.locator("#windows")).to_contain_text("4,096 tokens (learned")
    expect(page.locator("#windows")).to_contain_text("before the restart")


def test_it_asks_for_the_token(start_proxy, page):
    proxy = start_proxy("--admin-token", "a+b")
    page.goto(proxy.admin)
    for token, place in [("wrong", "#wrong-token"), ("a+b", "#export")]:
        page.get_by_label("Admin token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator(place)).to_be_visible()
    page.evaluate("sessionStorage.clear()")
    page.goto(f"{proxy.admin}/?token=a+b")
    expect(page.locator("#link")).to_have_text("live")
