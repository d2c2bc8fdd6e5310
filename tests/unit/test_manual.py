"""The manual's links lead somewhere, and its examples are real."""

import inspect
import json
import re
import textwrap
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from wood_monitor.daemon.loop import Loop
from wood_monitor.messages import Message

ROOT = Path(__file__).parents[2]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.*?)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_each_example_message_is_valid_and_has_every_field():
    examples = [json.loads(block) for block in blocks("messages.md", "json")]
    assert [example["type"] for example in examples] == ["verdict", "alert", "dead_letter"]
    assert [TypeAdapter(Message).validate_python(each).model_dump(mode="json") for each in examples] == examples


def test_the_architecture_page_shows_the_loops_real_step():
    assert textwrap.indent(blocks("architecture.md", "python")[0], " " * 8) in inspect.getsource(Loop.step)
