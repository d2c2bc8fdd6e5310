import os
import socket
import subprocess
import sys
import time

import boto3
import pytest
from moto.server import ThreadedMotoServer

from object_store import direct_aws_to, store_of
from wood_monitor.data.image_store import ImageStore
from wood_monitor.errors import UnreadableError, WoodError
from wood_monitor.settings import load_settings

FILES = {"frames/a b.jpg": b"pixels", "frames/big": bytes(101), "frames/day/empty": b"", "frames-2/a": b"private"}


def outcome(store, uri):
    try:
        return store.read(uri)
    except UnreadableError as problem:
        return problem.cause


def store_under(*roots, **settings):
    return ImageStore(load_settings(image_roots=list(map(str, roots)), max_image_bytes=100, **settings))


@pytest.fixture
def folder(tmp_path):
    for name, content in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(content)
    (tmp_path / "current").symlink_to("frames")
    (tmp_path / "frames/latest").symlink_to("a b.jpg")
    (tmp_path / "frames/way-out").symlink_to("../frames-2")
    os.mkfifo(tmp_path / "frames/pipe")
    return tmp_path


@pytest.fixture
def aws(monkeypatch):
    return lambda port: direct_aws_to(monkeypatch, port)


@pytest.mark.parametrize(
    ("uri", "expected"),
    [
        ("{}/frames/a b.jpg", b"pixels"),
        ("file://{}/current/a%20b.jpg", b"pixels"),
        ("a b.jpg", b"pixels"),
        ("day/../latest", b"pixels"),
        ("day/empty", b""),
        ("{}/frames-2/a", "image_not_allowed"),
        ("../frames-2/a", "image_not_allowed"),
        ("../frames-2/absent", "image_not_allowed"),
        ("file://{}/frames/%2e%2e/frames-2/a", "image_not_allowed"),
        ("way-out/a", "image_not_allowed"),
        ("zip://a::{}/frames/latest", "image_not_allowed"),
        ("absent", "missing_image"),
        ("*.jpg", "missing_image"),
        ("day", "missing_image"),
        ("pipe", "missing_image"),
        ("nul\0", "image_unavailable"),
        ("big", "image_too_large"),
    ],
)
def test_a_file_is_read_only_from_under_a_root(folder, uri, expected):
    assert outcome(store_under(folder / "current"), uri.format(folder)) == expected


def test_uris_are_off_until_a_root_is_set_and_a_missing_root_is_named(folder):
    assert outcome(store_under(), f"{folder}/frames/latest") == "image_not_allowed"
    with pytest.raises(WoodError, match=r"no folder at .*absent"):
        store_under(folder / "absent")


def test_an_object_is_read_only_from_under_a_root(aws):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        aws(server.get_host_and_port()[1])
        client = boto3.client("s3")
        client.create_bucket(Bucket="plant")
        for name, content in FILES.items():
            client.put_object(Bucket="plant", Key=name, Body=content)
        store = store_under("s3://plant/frames")
        expected = {
            "s3://plant/frames/a b.jpg": b"pixels",
            "day/empty": b"",
            "s3://plant/frames-2/a": "image_not_allowed",
            "s3://plant/frames/../frames-2/a": "image_not_allowed",
            "/plant/frames/a b.jpg": "image_not_allowed",
            "late": "missing_image",
            "day": "missing_image",
            "big": "image_too_large",
        }
        assert {uri: outcome(store, uri) for uri in expected} == expected
        client.put_object(Bucket="plant", Key="frames/late", Body=b"now")
        assert outcome(store, "late") == b"now"
    finally:
        server.stop()


@pytest.fixture
def statuses(monkeypatch):
    with store_of(b"pixels", monkeypatch) as waiting:
        yield waiting


@pytest.mark.parametrize(
    ("answers", "expected"), [([500], b"pixels"), ([200, 503], b"pixels"), ([403], "image_unavailable")]
)
def test_only_an_error_that_may_pass_is_tried_again(statuses, answers, expected):
    statuses += answers
    assert outcome(store_under("s3://plant"), "a.jpg") == expected


def test_the_retries_end_with_the_timeout(statuses, monkeypatch):
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0.2)
    store = store_under("s3://plant", image_timeout_s=1)
    statuses += [503] * 100
    with pytest.raises(UnreadableError, match="within image_timeout_s"):
        store.read("a.jpg")
    left = len(statuses)
    time.sleep(0.8)
    assert left - len(statuses) <= 1  # One may have been on its way.


def test_a_store_that_never_answers_times_out(aws):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        aws(mute.getsockname()[1])
        with pytest.raises(UnreadableError, match="within image_timeout_s"):
            store_under("s3://plant", image_timeout_s=0.2).read("a.jpg")


def test_time_spent_frozen_is_no_timeout():
    program = """
import os, subprocess, time
from wood_monitor.data.image_store import ImageStore
from wood_monitor.settings import load_settings

def read_across_a_freeze(self, uri):
    subprocess.run(f"kill -STOP {os.getpid()}; sleep 2.5; kill -CONT {os.getpid()}", shell=True)
    time.sleep(0.1)
    return "read"

ImageStore._read = read_across_a_freeze
print(ImageStore(load_settings(image_roots=[os.getcwd()], image_timeout_s=2)).read("a.jpg"))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "read\n"
