"""Real cameras' dialects all give frames, and a camera that gives none is described rightly."""

import io
import ssl
import time
from datetime import UTC, datetime
from types import SimpleNamespace

import numpy as np
import pytest
import trustme
from PIL import Image, ImageOps

from mock_cameras import captured, jpeg, locked, rtsp, serving, snapshot
from samples import saved_as
from videos import number_of, numbered, recording
from wood_monitor.capture import live
from wood_monitor.capture.failures import CameraError
from wood_monitor.capture.feeds import Feed
from wood_monitor.errors import WoodError
from wood_monitor.settings import load_settings

CAMERAS = {"http": (snapshot, [7]), "rtsp": (rtsp, [0])}
REFUSED = [("the camera refused the user or password", pause_s) for pause_s in (20, 40)]


def numbers(camera, url="http://{}/cam", most=1, tls=None, **settings):
    """The numbers of the frames that arrive, or else the troubles."""
    with serving(camera, tls) as address:
        pictures, troubles = captured(url.format(address), most, **settings)
    return list(map(number_of, pictures)) or troubles


@pytest.mark.parametrize("scheme", CAMERAS)
@pytest.mark.parametrize("methods", [["Basic"], ["MD5"], ["SHA-256"], ["MD5", "SHA-256"], ["SHA-256", "MD5", "Basic"]])
def test_each_way_of_logging_in_takes_the_right_password_alone(scheme, methods):
    camera, expected = CAMERAS[scheme]
    assert numbers(locked(camera, "s3cret", *methods), f"{scheme}://viewer:s3cret@{{}}/cam?id=1") == expected
    assert numbers(locked(camera, "s3cret", *methods), f"{scheme}://viewer:wrong@{{}}/cam") == REFUSED


@pytest.mark.parametrize("scheme", CAMERAS)
@pytest.mark.parametrize(
    ("password", "login"), [("", "viewer"), ("a[b@ +:é", "viewer:a[b@ +:é"), ("a/%", "viewer:a%2F%25")]
)
def test_a_password_may_be_empty_or_odd(scheme, password, login):
    camera, expected = CAMERAS[scheme]
    assert numbers(locked(camera, password, "Basic"), f"{scheme}://{login}@{{}}/cam") == expected


@pytest.mark.parametrize("method", ["Basic", "SHA-256"])
def test_a_redirect_keeps_the_login(method):
    def camera(request):
        if request.uri == "/latest":
            return snapshot(request)
        return request.reply(302, b"", f"Location: http://{request.headers['Host']}/latest")

    assert numbers(locked(camera, "pw", method), "http://viewer:pw@{}/cam", most=3) == [7, 7, 7]


def test_another_host_gets_no_login():
    logins = []

    def elsewhere(request):
        logins.append(request.headers["Authorization"])
        request.reply(401, b"", 'WWW-Authenticate: Basic realm="lens"')

    with serving(elsewhere) as address:
        location = f"Location: http://{address.replace('127.0.0.1', 'localhost')}/"
        camera = locked(lambda request: request.reply(302, b"", location), "pw", "Basic")
        assert (numbers(camera, "http://viewer:pw@{}/cam"), logins) == (REFUSED, [None, None])


def test_no_proxy_is_asked(monkeypatch):
    with serving(lambda request: request.reply(502)) as proxy:
        monkeypatch.setenv("http_proxy", f"http://{proxy}")
        monkeypatch.setenv("no_proxy", "")
        assert numbers(snapshot) == [7]
        assert numbers(lambda request: request.reply(200, recording("matroska"))) == [0, *range(1, 60)]


@pytest.mark.parametrize(
    "part",
    [
        b"--next\r\nContent-Type: image/jpeg\r\n\r\n%b\r\n",
        b"Content-Type: image/jpg\r\n\r\n%b\r\n--next\r\n",
        b"--nextContent-Type: image/jpeg;size=small\n\n%b",
        b"--other\r\nContent-Length: 5\r\n\r\n%b\0\0\0",
    ],
)
def test_mjpeg_is_read_in_any_dialect_and_a_cut_part_is_dropped(part):
    def camera(request):
        request.reply(200, b"", "Content-Type: multipart/x-mixed-replace;boundary=next", is_sized=False)
        for number in range(9):
            picture = jpeg(number, comment=jpeg(50))  # As a thumbnail is, with its own start and end.
            content = part % (picture[:-900] if number == 1 else picture)
            for piece in (content[:-3], content[-3:]):
                request.wfile.write(piece)
                time.sleep(0.01)

    assert numbers(camera, most=3) == [0, 2, 3]


@pytest.mark.parametrize("is_sized", [True, False])
def test_a_snapshot_may_be_of_any_format_and_half_of_one_is_no_picture(is_sized):
    for picture in (jpeg(7), jpeg(7, progressive=True), saved_as(Image.fromarray(numbered(7)), "PNG")):
        assert numbers(lambda request: request.reply(200, picture, is_sized=is_sized)) == [7]  # noqa: B023
        cut = numbers(lambda request: request.reply(200, picture[:-900], is_sized=is_sized))  # noqa: B023
        assert cut[0] == ("it sends no picture that can be decoded", 0.5)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_snapshot_is_sent_upright(orientation):
    (tags := Image.Exif())[274] = orientation
    with serving(lambda request: request.reply(200, jpeg(7, exif=tags))) as address:
        (sent,), _ = captured(f"http://{address}/a.jpg")
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg(7, exif=tags))))
    assert np.abs(np.asarray(Image.open(io.BytesIO(sent)), float) - upright).mean() < 3


def test_a_jpeg_may_lack_its_end_and_an_empty_answer_is_no_refusal():
    assert numbers(lambda request: request.reply(200, jpeg(7)[:-2])) == [7]
    assert [pause_s for _, pause_s in numbers(lambda request: request.reply(200))] == [0.5, 1]


@pytest.mark.parametrize(
    "page", [b'[\n {"error": "login failed"}]', b"\xef\xbb\xbf<p>\xc3\xa4", b"Error\r\nBad Request!"]
)
def test_an_error_in_words_is_no_picture_and_is_not_tried_again_at_once(page):
    troubles = numbers(lambda request: request.reply(200, page))
    assert [(cause[:21], pause_s) for cause, pause_s in troubles] == [
        ("it answered with text", 20),
        ("it answered with text", 40),
    ]


def test_a_relay_that_ends_its_stream_is_asked_again():
    stream = recording("mp4", 20, movflags="empty_moov+frag_keyframe")
    with serving(locked(lambda request: request.reply(200, stream, is_sized=False), "pw", "SHA-256")) as address:
        pictures, troubles = captured(f"http://viewer:pw@{address}/live.mp4", most=100)
    assert (list(map(number_of, pictures)).count(0), [pause_s for _, pause_s in troubles]) == (2, [0.5, 0.5])


def test_a_camera_that_refuses_tcp_is_told_apart():
    troubles = numbers(
        lambda request: request.reply(461) if request.method == "SETUP" else rtsp(request), "rtsp://{}/a"
    )
    assert "refuses RTSP over TCP" in troubles[0][0]


@pytest.mark.parametrize("scheme", CAMERAS)
def test_a_certificate_is_checked_and_the_cameras_own_can_be_trusted(scheme, tmp_path):
    long_ago = {"not_before": datetime(2001, 1, 1, tzinfo=UTC), "not_after": datetime(2002, 1, 1, tzinfo=UTC)}
    own, other = (trustme.CA().issue_cert("IPCamera", **long_ago) for _ in range(2))
    own.configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    camera, expected = CAMERAS[scheme]
    camera, url, file = locked(camera, "pw", "MD5"), f"{scheme}s://viewer:pw@{{}}/cam", tmp_path / "trusted.pem"
    assert "name that file in `capture_certificate`" in numbers(camera, url, tls=tls)[0][0]
    other.cert_chain_pems[0].write_to_path(file)
    assert "not trusted" in numbers(camera, url, tls=tls, capture_certificate=file)[0][0]
    own.cert_chain_pems[0].write_to_path(file, append=True)
    assert numbers(camera, url, tls=tls, capture_certificate=file) == expected
    file.write_text("none")
    with pytest.raises(WoodError, match=r"gate: cannot use the certificate .* PEM"):
        captured(url.format("127.0.0.1"), capture_certificate=file)


def test_refused_logins_back_off_and_never_end_and_the_outage_has_their_cause(monkeypatch):
    def refuse(*_):
        raise CameraError("it refused", is_refusal=True)

    pauses = []
    stop = SimpleNamespace(is_set=lambda: len(pauses) == 8, wait=pauses.append)
    monkeypatch.setattr(live, "open_stream", refuse)
    camera = live.LiveCamera(Feed("gate", "rtsp://gate", 1), None, load_settings(), stop)
    camera.run()
    assert (pauses, camera.outage()) == ([20, 40, 80, 160, 320, 640, 900, 900], None)
    monkeypatch.setattr(live, "OFFLINE_AFTER_S", 0)
    assert camera.outage().why == "it refused"


def test_a_seldom_sampled_camera_is_sound_as_soon_as_it_is_back(tmp_path, monkeypatch):
    path, sent, outages = tmp_path / "a.h264", [], []
    path.write_bytes(recording("h264", 10))
    monkeypatch.setattr(live, "OFFLINE_AFTER_S", 0)
    stop = SimpleNamespace(is_set=lambda: len(outages) == 3, wait=lambda _: outages.append(camera.outage().why))
    outlet = SimpleNamespace(offer=lambda *frame: sent.append(frame))
    camera = live.LiveCamera(Feed("gate", str(path), 1 / 60), outlet, load_settings(), stop)
    camera.run()
    assert (len(sent), outages) == (3, ["the stream ended"] * 3)
