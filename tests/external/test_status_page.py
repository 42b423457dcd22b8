"""The status page in headless Chromium. Set SCREENSHOTS to a folder to keep pictures of it."""

import os
import shutil
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

HOSTILE = "<script>window.hacked = 1</script><img src=x onerror='window.hacked = 1'>"
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update"]


def test_it_shows_a_cut_as_it_happens_and_names_stay_text(start_proxy, tmp_path):
    proxy, pictures = start_proxy(), Path(os.environ.get("SCREENSHOTS", tmp_path))
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page, faults = browser.new_page(viewport={"width": 1000, "height": 800}), []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(proxy.admin) or faults.append(request.url))
        page.goto(proxy.admin)
        expect(page.locator("#export")).to_have_text(f"export OPENAI_BASE_URL={proxy.base_url}")
        expect(page.get_by_text("No requests yet")).to_be_visible()
        page.screenshot(path=pictures / "empty.png")

        for turns in range(60):
            proxy.chat(turns)
        expect(page.locator("#events li.trim").first).to_contain_text("dropped")
        expect(page.locator("#chart rect.sent")).to_have_count(60)
        expect(page.locator("#model-rows")).to_contain_text("overflow_error")
        page.screenshot(path=pictures / "light.png")

        proxy.chat(1, model=HOSTILE)
        for place in ("#model-rows", "#events", "#charted"):
            expect(page.locator(place)).to_contain_text(HOSTILE)
        assert page.locator("body script, body img").count() == 0

        page.emulate_media(color_scheme="dark")
        page.set_viewport_size({"width": 375, "height": 1300})
        page.locator("#model-rows tr").last.click()
        page.screenshot(path=pictures / "dark-narrow.png")
        assert page.locator("html").evaluate("page => page.scrollWidth") <= 375
        assert faults == []
