"""Runs the demo, and saves the console's pages. docs/console.png is record-wide.png."""

import re
import subprocess
import sys
from pathlib import Path

import typer

from browser import NARROW, WIDE, chromium

PAGES = {
    "sources": "",
    "incidents": "incidents",
    "source": "source?name=camera-2",
    "record": "record?id=camera-2-12",
}


def save_pages(address, folder):
    folder.mkdir(parents=True, exist_ok=True)
    with chromium() as browser:
        for size, viewport in {"wide": WIDE, "narrow": NARROW}.items():
            page = browser.new_page(viewport=viewport)
            for name, path in PAGES.items():
                page.goto(address + path, wait_until="networkidle")
                page.screenshot(path=folder / f"{name}-{size}.png", full_page=True)


def main(folder: Path):
    with subprocess.Popen(
        [sys.executable, "-m", "wood_monitor", "demo", "--stay"], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            save_pages(next(found[1] for line in demo.stdout if (found := re.search(r"stays at (\S+)", line))), folder)
        finally:
            demo.terminate()
            demo.communicate()


if __name__ == "__main__":
    typer.run(main)
