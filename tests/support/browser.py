"""A real headless Chromium, which is installed if it is missing."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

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
