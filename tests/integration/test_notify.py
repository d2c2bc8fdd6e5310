"""Messages to people, through Apprise."""

import json
from contextlib import closing

import pytest
from apprise.plugins.custom_json import NotifyJSON

from harness import Line, Site, eventually
from inboxes import SECRET, Chat, Mail, Mqtt, pictures_in
from mirroring import FAULT, REPAIR, MirroredRig
from staging import cameras
from wood_monitor.alerts import delivery
from wood_monitor.alerts.outbox import route_of
from wood_monitor.alerts.people import people_of
from wood_monitor.local.children import Children

NAME = "<b>gate</b> @everyone [x](http://example.org)"


@pytest.fixture
def line(stack, prefix):
    with closing(Line(stack, prefix, model=None)) as line:
        yield line


@pytest.fixture
def broken():
    with closing(Chat()) as chat:
        chat.status = 404
        yield chat


@pytest.fixture
def courier(monkeypatch):
    monkeypatch.setattr(delivery, "QUIET_S", 1)
    return lambda rig, *pictures: closing(delivery.Courier(rig.outbox, *people_of(rig.settings, *pictures)))


def test_an_alert_reaches_mail_mqtt_and_chat_with_its_pictures_while_another_receiver_fails(
    line, chat, broken, fleet, monitor
):
    with Children() as children, closing(Mqtt(children)) as mqtt:
        mail, site = Mail(children), Site(line, cameras(1))
        site.cameras[NAME] = site.cameras.pop("a")
        daemon = line.start(notify=f"{broken.url} {mail.url} {mqtt.url},{chat.url}", stall_timeout_s=40)
        site.judge(50, **{NAME: "normal"})
        site.judge(10, **{NAME: "covered"})

        (message,) = eventually(lambda: chat.about("covers the lens"))
        before, now = pictures_in(message).values()
        assert before[:, :100].std() > 10 > 3 > now[:, :100].std()
        assert f"{daemon.address}/incidents?name=%3Cb%3Egate" in message["message"]
        assert eventually(lambda: any("covers the lens" in each for each in mqtt.messages))
        (letter,) = eventually(lambda: [each for each in mail.messages() if "Lens covered" in each["Subject"]])
        assert [each["ContentType"] for each in letter["Attachments"]] == ["image/jpeg"] * 2
        assert (bool(letter["HTML"]), "gate" in letter["Text"], "@everyone" in message["message"]) == (
            False,
            True,
            False,
        )

        eventually(lambda: "Receiver 1 (JSON) did not take a message" in str(fleet()["problems"]))
        assert "Receiver 1" in monitor("doctor", "--json").out
        assert eventually(lambda: chat.about("Receiver 1"))[0]["title"] == "The monitor has a problem"
        assert SECRET not in daemon.child.log.read_text() + json.dumps(chat.messages)


def test_a_site_wide_event_is_one_message_and_so_is_its_end(client, prefix, chat, courier):
    rig = MirroredRig(client, prefix=prefix, notify=chat.url)
    with courier(rig):
        for scores, count in ((FAULT, 1), (REPAIR, 2)):
            for number in range(40):
                rig.publish(scores, f"camera-{number}")
            eventually(lambda count=count: len(chat.messages) >= count)
    assert [each["title"] for each in chat.messages] == ["40 sources in trouble", "40 sources back to normal"]
    assert "camera-11 and 28 more: The pictures look damaged." in chat.messages[0]["message"]


def test_a_message_waits_for_its_receiver_and_goes_without_pictures_if_those_are_refused(client, prefix, chat, courier):
    rig, chat.status, chat.takes_pictures = MirroredRig(client, prefix=prefix, notify=chat.url), 400, False
    rig.publish(FAULT)
    with courier(rig, lambda _: {"now": b"picture"}) as running:
        assert "400" in eventually(lambda: running.failure)
        chat.status = 200
        eventually(lambda: chat.messages and not running.failure)
    assert [(each["title"], each["attachments"]) for each in chat.messages] == [("cam: Picture degraded", [])]


def test_a_long_message_is_cut_to_the_services_limit_and_keeps_its_link(client, prefix, chat, courier, monkeypatch):
    monkeypatch.setattr(NotifyJSON, "body_maxlen", 400)
    rig = MirroredRig(client, prefix=prefix, notify=chat.url, http_port=9108)
    for number in range(12):
        rig.publish(FAULT, f"the loading dock of the northern warehouse, {number}")
    with courier(rig):
        (message,) = eventually(lambda: chat.messages)
    assert len(message["title"] + message["message"]) <= 400
    assert message["message"].endswith("…\nhttp://127.0.0.1:9108/incidents")


def test_an_address_that_bounces_neither_floods_nor_holds_up_the_other(client, prefix, courier):
    with Children() as children:
        mail = Mail(children)
        rig = MirroredRig(client, prefix=prefix, notify=f"{mail.url},left@elsewhere.example")
        with courier(rig) as running:
            for scores in (FAULT, REPAIR):
                rig.publish(scores)
                eventually(lambda: not rig.outbox.owed(route_of(rig.settings.notify[0])))
        assert [each["Subject"] for each in mail.messages()] == [
            "cam: Picture degraded",
            "cam: back to normal",
        ]
    assert running.failure.startswith("Receiver 1 (E-Mail) cannot reach 1 of its targets")


def test_the_trial_names_each_receiver_and_its_failure_but_no_secret(command, chat, broken, monkeypatch):
    monkeypatch.setenv("WOOD_NOTIFY", f"{chat.url} {broken.url}")
    monkeypatch.setenv("WOOD_WEBHOOK_URL", f"http://127.0.0.1:{chat.port}/{SECRET}")
    status, _, said = command("wood-monitor", "notify", "--test")
    first, second, third = said.splitlines()
    assert (status, first, third) == (1, "Receiver 1 (JSON) took the message.", "The webhook took the message.")
    assert (second.startswith("Receiver 2 (JSON) did not take a message"), SECRET in said) == (True, False)
    assert list(pictures_in(chat.messages[0])) == ["trial.jpg"]

    monkeypatch.setenv("WOOD_NOTIFY", f"{chat.url} slak://{SECRET}")
    said = command("wood-monitor", "notify", "--test").err
    assert ("URL 2 is incomplete, or of no service" in said, SECRET in said) == (True, False)


def test_a_name_stays_text_in_a_chat_that_shows_markdown(client, prefix, chat, courier):
    rig = MirroredRig(client, prefix=prefix, notify=f"mmost://127.0.0.1:{chat.port}/{SECRET}")
    rig.publish(FAULT, "*north*_gate_")
    with courier(rig):
        (message,) = eventually(lambda: chat.messages)
    assert (message["text"].count(r"\*north\*\_gate\_"), "*north" in message["text"].replace(r"\*", "")) == (2, False)
