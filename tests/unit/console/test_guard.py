import asyncio

import pytest
from fastapi import HTTPException, Request

from wood_monitor.console.guard import Guard, is_loopback
from wood_monitor.errors import WoodError
from wood_monitor.settings import load_settings


def test_on_another_address_the_console_is_closed_without_a_token_whatever_name_is_sent():
    request = Request({"type": "http", "method": "GET", "headers": [(b"host", b"localhost")]})
    asyncio.run(Guard(None, on_loopback=True).check(request))
    with pytest.raises(HTTPException, match="403: set http_token"):
        asyncio.run(Guard(None, on_loopback=False).check(request))


def test_only_loopback_counts_as_local():
    hosts = ["127.0.0.1", "::1", "localhost", "0.0.0.0", "::", "localhost.invalid", "127.0.0.1.invalid", ""]
    assert [host for host in hosts if is_loopback(host)] == hosts[:3]


def test_a_short_token_is_refused_in_plain_words():
    with pytest.raises(WoodError, match="http_token: needs at least 16 characters"):
        load_settings(http_token="fifteen letters")
