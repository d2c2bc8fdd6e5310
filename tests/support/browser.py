"""A real headless Chromium, which is installed if it is missing."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from harness import PATIENCE_S, eventually
from wood_monitor.local.programs import Need, provide

CHROMIUM = Need(("chromium-browser", "google-chrome", "chromium"), conda=None, debian="chromium", homebrew="chromium")
WIDE, NARROW = {"width": 1200, "height": 800}, {"width": 375, "height": 720}


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        options = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=provide([CHROMIUM])[CHROMIUM], args=options)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def watched_page(browser, daemon):
    """It fails on a dialog, an error in a script, anything that the policy blocks, or a request to elsewhere."""
    with browser.new_context(base_url=daemon.address, viewport=WIDE) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        page, surprises = context.new_page(), []
        page.on("dialog", surprises.append)
        page.on("pageerror", surprises.append)
        page.on("console", lambda message: "Content Security" in message.text and surprises.append(message))
        page.on(
            "request",
            lambda sent: sent.url.startswith(("http://127.0.0.1", "http://localhost")) or surprises.append(sent),
        )
        yield page
        assert surprises == []


def press(page, name):
    """Press a button that leads to another page."""
    with page.expect_navigation():
        page.get_by_role("button", name=name, exact=True).click()


def shows(page, path, words, where="body"):
    """Load the page until it has the words."""
    eventually(lambda: page.goto(path) and words in " ".join(" ".join(page.locator(where).all_inner_texts()).split()))


def loaded_pictures(page, where):
    """Whether each picture there could be shown."""
    load = """all => Promise.all(all.map(each => {
        each.loading = "eager";
        return each.decode().then(() => true, () => false);
    }))"""
    return page.locator(f"{where} img").evaluate_all(load)
