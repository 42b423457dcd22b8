"""The status page in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import re
import shutil
import signal
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from conftest import BINARIES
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
    expect(page.locator("#no-requests")).to_contain_text(re.compile("ANTHROPIC_BASE_URL=.*OLLAMA_HOST=", re.DOTALL))
    answers = [proxy.chat(turns) for turns in range(60)]
    proxy.chat(1, model=HOSTILE)
    expect(page.locator("#conversations li")).to_have_count(1)
    for place in ("#one-shots", "#events", "#windows"):
        expect(page.locator(place)).to_contain_text(HOSTILE)
    assert page.locator("body script, body img").count() == 0
    expect(page.locator("#events")).to_contain_text("Recovered by a smaller request")

    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.type(answers[40]["x-trimtab-request-id"].upper())
    expect(page.locator("#singles")).to_be_hidden()
    expect(page.locator("#title")).to_contain_text(answers[0]["x-trimtab-conversation"])
    expect(page.locator("#facts")).to_contain_text(f"Shown is request {answers[40]['x-trimtab-request-id']}")
    expect(page.locator("#picture rect.dropped")).to_have_count(int(answers[40]["x-trimtab-dropped"]))
    expect(page.locator("#cuts li").last).to_contain_text("It dropped messages 2–")
    expect(page.locator("#cuts li.chosen")).to_have_count(1)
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


def test_conversations_are_told_apart_and_found_by_client_model_and_time(start_proxy, page, tmp_path):
    (tmp_path / "team.toml").write_text("[clients.ann]\nkey_env = 'ANN'\n[clients.bo]\nkey_env = 'BO'")
    proxy = start_proxy("--config", tmp_path / "team.toml", env=os.environ | {"ANN": "a", "BO": "b"})
    ann, bo = {"x-api-key": "a"}, {"x-api-key": "b"}
    long = [proxy.chat(turns, headers=ann) for turns in range(40)][-1]["x-trimtab-conversation"]
    short = [proxy.chat(turns, reply="No. ", headers=ann) for turns in range(2)][-1]["x-trimtab-conversation"]
    for number in range(55):
        proxy.chat(1, model="tiny", reply=f"{number} ", headers=bo)
    page.goto(proxy.admin)
    rows, singles = page.locator("#conversations li"), page.locator("#one-shots li")
    expect(rows).to_contain_text([short, long])
    expect(rows.last).to_contain_text(re.compile(r"sim for ann: 40 requests.*messages dropped.*\d\d:\d\d:\d\d"))
    proxy.chat(40, headers=ann)
    expect(rows).to_contain_text([long, short])
    page.get_by_text("55 recent single requests").click()
    expect(singles).to_have_count(20)
    page.get_by_role("button", name="Show more (35 left)").click()
    expect(singles).to_have_count(40)

    minute = re.search(r"\d{4}-\d\d-\d\d \d\d:\d\d", rows.last.inner_text())[0]
    for words, found in [("ANN", 2), ("tiny", 0), ("sim ann", 2), ("2001-01-01", 0), (f"{minute} ann", 2)]:
        page.locator("#search").fill(words)
        expect(rows).to_have_count(found)
    for _ in range(2):
        page.evaluate("scrollTo(0, 0)")
        rows.first.locator("span").last.click()
        expect(page.locator("#title")).to_contain_text(long)
        page.wait_for_function("() => scrollY > 0")

    page.locator("#search").fill(short)
    expect(page.locator("#title")).to_contain_text(short)
    page.locator("#search").fill("nobody")
    expect(page.locator("#detail")).to_be_hidden()
    expect(page.locator("#gone")).to_be_empty()
    page.locator("#search").fill("")
    page.goto(f"{proxy.admin}/#0123456789abcdef")
    expect(page.locator("#gone")).to_contain_text("0123456789abcdef is gone")
    expect(page.locator("#detail")).to_be_hidden()


def test_each_client_has_its_bill_and_what_its_cap_saved(start_proxy, page, tmp_path):
    team = "[clients.ann]\nkey_env = 'ANN'\nmax_prompt_tokens = 1000\n[clients.bo]\nkey_env = 'BO'"
    (tmp_path / "team.toml").write_text(team)
    proxy = start_proxy(
        "--config", tmp_path / "team.toml", "--window", "100k", env=os.environ | {"ANN": "a", "BO": "b"}
    )
    for turns in range(14):
        for key in "ab":
            proxy.chat(turns, model="gpt-5", headers={"x-api-key": key})
    page.goto(proxy.admin)
    bills = [
        r"ann.*prompt tokens in all. Input bill \$0\.\d+, \d+% (less|more) than direct.14 requests",
        "bo.*the same as",
    ]
    expect(page.locator("#clients li")).to_contain_text([re.compile(it) for it in bills])
    expect(page.locator("#conversations li").last).to_contain_text(re.compile("for ann.*than direct.*its last request"))
    expect(page.locator("#totals")).to_contain_text(re.compile(r"input bill\$.*bill against direct\d+%"))


def test_observing_is_not_shown_as_cutting(start_proxy, page):
    proxy = start_proxy("--mode", "observe", "--window", "2000")
    proxy.chat(15)
    page.goto(proxy.admin)
    expect(page.locator("#one-shots")).to_contain_text("would have made 1 cut")


@contextmanager
def scripted(*answers):
    """An upstream that writes each answer as it is, and then closes. It waits for an answer that is an event."""
    left = list(answers)

    class Upstream(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            answer = left.pop(0)
            answer.wait(90) if isinstance(answer, threading.Event) else self.wfile.write(answer)

    with ThreadingHTTPServer(("127.0.0.1", 0), Upstream) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


TOO_LONG = b"HTTP/1.0 400 No\r\n\r\nprompt is too long: 9000 tokens > 4000 maximum"
BROKEN = (
    b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: 999\r\n\r\n"
    b'data: {"choices":[{"delta":{"content":"Hi"}}]}\n\n'
)


@pytest.mark.parametrize(
    ("resend", "said"),
    [(b"HTTP/1.0 500 No\r\n\r\n", "the upstream answered 500"), (BROKEN, "the connection to the upstream broke")],
)
def test_a_failed_resend_is_not_shown_as_recovered(resend, said, start_proxy, page):
    with scripted(TOO_LONG, resend) as upstream:
        proxy = start_proxy("--window", "100000", upstream=upstream)
        with suppress(HTTPException):
            proxy.chat(50, stream=True)
        page.goto(proxy.admin)
        expect(page.locator("#events")).to_contain_text("The resend failed")
    expect(page.locator("#windows")).to_contain_text("4,000 tokens (learned")
    expect(page.locator("#troubles")).to_contain_text("sim, request")
    page.locator("#troubles a").click()
    expect(page.locator("#mishaps")).to_have_text("1 request failed. The upstream refused 1 request as too long.")
    expect(page.locator("#facts")).to_contain_text(said)


def test_conversations_that_had_failures_are_found_after_their_retries(start_proxy, page):
    busy, served = (
        b"HTTP/1.0 503 No\r\n\r\n",
        b'HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n{"choices":[]}',
    )
    with scripted(busy, busy, served, busy, served, TOO_LONG, served) as upstream:
        proxy = start_proxy("--window", "100000", upstream=upstream)
        first, second = (
            {proxy.chat(0, headers={"x-api-key": name})["x-trimtab-conversation"] for _ in range(tries)}
            for name, tries in [("a", 3), ("b", 2)]
        )
        proxy.chat(50, model="other")
    page.goto(proxy.admin)
    rows = page.locator("#one-shots li")
    expect(rows).to_contain_text(["recovered from 1 overflow", "1 request failed", "2 requests failed"])
    expect(page.locator("#one-shots li.bad")).to_have_count(2)
    expect(page.locator("#troubles nav a")).to_have_text([*second, *first])
    page.locator("#troubles nav a").last.click()
    expect(page.locator("#mishaps")).to_have_text("2 requests failed.")
    page.locator("#search").fill("failed")
    expect(rows).to_have_count(2)


def test_a_request_in_flight_and_a_client_that_gave_up_show(start_proxy, page):
    release, body = threading.Event(), b'{"model":"slow","messages":[{"role":"user","content":"Hi"}]}'
    with scripted(release) as upstream:
        proxy = start_proxy("--window", "100000", upstream=upstream)
        page.goto(proxy.admin)
        with socket.create_connection(("127.0.0.1", int(re.findall(r"\d+", proxy.base_url)[-2]))) as client:
            client.sendall(
                b"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n%s"
                % (len(body), body)
            )
            expect(page.locator("#in-flight")).to_contain_text("slow on default")
        expect(page.locator("#one-shots")).to_contain_text("the client gave up")
        expect(page.locator("#troubles")).to_contain_text("the client gave up")
        expect(page.locator("#flying")).to_be_hidden()
        release.set()


def test_a_conversation_says_that_the_server_truncated_it(spawn, start_proxy, page):
    command = [BINARIES / "trimtab-sim", "serve", "--window", "4096", "--overflow", "truncate"]
    proxy = start_proxy(upstream=spawn(*command, stdout=subprocess.PIPE).stdout.readline().strip())
    for turns in range(0, 60, 3):
        proxy.chat(turns)
    page.goto(proxy.admin)
    expect(page.locator("#mishaps")).to_contain_text("The server truncated")


def test_a_failing_upstream_is_named(start_proxy, page):
    proxy = start_proxy(upstream="http://127.0.0.1:9")
    proxy.chat(1)
    page.goto(proxy.admin)
    expect(page.locator("#troubles")).to_contain_text("(http://127.0.0.1:9/v1) failed: cannot connect")
    expect(page.get_by_text("No requests yet")).to_be_hidden()
    expect(page.locator("#one-shots")).to_contain_text("tokens, never sent")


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


@pytest.mark.parametrize("flags", [("--window", "3000"), ("--evidence-ttl", "1ms")])
def test_a_window_that_is_no_longer_in_force_is_not_listed(flags, start_proxy, page):
    proxy = start_proxy()
    proxy.chat(50)
    proxy.process.terminate()
    proxy.process.wait()
    page.goto(start_proxy(*flags).admin)
    expect(page.locator("#link")).to_have_text("live")
    expect(page.locator("#known")).to_be_hidden()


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
    page.goto(f"{proxy.admin}/?token=old")
    page.get_by_label("Admin token").fill("a+b")
    page.keyboard.press("Enter")
    expect(page.locator("#link")).to_have_text("live")
    page.reload()
    expect(page.locator("#link")).to_have_text("live")
    page.get_by_role("button", name="Copy").click()
    expect(page.locator("#copy")).to_have_text(re.compile("Copied|Selected"))
