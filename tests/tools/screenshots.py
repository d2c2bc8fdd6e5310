"""Runs the demo, and saves the console's pages. docs/console.png is sources-wide.png."""

import re
import subprocess
import sys
from pathlib import Path

import typer

from browser import NARROW, WIDE, chromium

PAGES = {
    "incidents": "incidents",
    "source": "source?name=camera-2",
    "review": "review?name=camera-2",
    "record": "record?id=camera-2-12",
    "decide": "decide?name=camera-2&action=rebaseline",
    "models": "models",
}


def save_pages(browser, address, pages, folder):
    for size, viewport in {"wide": WIDE, "narrow": NARROW}.items():
        page = browser.new_page(viewport=viewport)
        for name, path in pages.items():
            page.goto(address + path, wait_until="networkidle")
            page.screenshot(path=folder / f"{name}-{size}.png", full_page=True)
        page.close()


def main(folder: Path):
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "wood_monitor", "demo", "--stay"]
    with chromium() as browser, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:

        def wait_for(pattern):
            return next(found for line in demo.stdout if (found := re.search(pattern, line)))

        try:
            address = wait_for(r"will be at (\S+)")[1]
            wait_for("FIRING +camera-4")  # The wall is at its most telling while the faults last.
            save_pages(browser, address, {"sources": ""}, folder)
            wait_for("stays at")
            save_pages(browser, address, PAGES, folder)
        finally:
            demo.terminate()
            demo.communicate()


if __name__ == "__main__":
    typer.run(main)
