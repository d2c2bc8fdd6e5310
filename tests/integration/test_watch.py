"""`watch`, as the README starts it, with real RTSP cameras."""

import re
import shlex
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import requests

from filming import covered, film
from harness import eventually
from inboxes import pictures_in
from rtsp import PASSWORD, RtspServer, write_video
from wood_monitor.local.children import Children, free_port

SECTION = (Path(__file__).parents[2] / "README.md").read_text().partition("## With your own cameras")[2]
TOKEN = "a token of 16 or more"


def parts_of(watch):
    return psutil.Process(watch.process.pid).children(recursive=True)


def test_one_command_leads_to_a_message_and_its_incidents_outlast_a_power_cut(tmp_path, chat, monkeypatch):
    def api(what, **query):
        with suppress(requests.ConnectionError):
            return requests.get(f"http://127.0.0.1:{port}/api/{what}", query, auth=("", TOKEN)).json()
        return []

    def states():
        return {each["source"]: each["state"] for each in api("sources")}

    def causes(**query):
        return {each["incident_id"]: (each["source"], each["diagnosis"]["cause"]) for each in api("incidents", **query)}

    port = free_port()
    for name, value in {"WOOD_HTTP_TOKEN": TOKEN, "XDG_DATA_HOME": str(tmp_path)}.items():
        monkeypatch.setenv(name, value)
    with Children() as children, closing(RtspServer(children)) as rtsp:
        footage = {"dock": film(40, 0), "yard": film(40, 1), "gate": film(40, 2) + covered(film(20, 2))}
        files = {name: write_video(tmp_path / f"{name}.mp4", frames, fps=5) for name, frames in footage.items()}
        gate, _ = (rtsp.show(name, files[name], slice(40)) for name in ("gate", "dock"))  # The yard's is unplugged.
        config = re.search(r"```yaml\n(.*?)```", SECTION, re.DOTALL)[1]
        config = re.sub(r"mailto\S+", chat.url, re.sub(r"rtsp://\S+@(\w+)\S*", lambda url: rtsp.url(url[1]), config))
        (tmp_path / "site.yaml").write_text(
            f"{config}retrain_every: 1d\nretrain_min_pairs: 100000"
        )  # An empty registry.
        program, *words = shlex.split(re.search(r"```sh\n(.*)", SECTION)[1], comments=True)
        ports = f"--http-port {port} --kafka-port {free_port()} --redis-port {free_port()}".split()
        command = ["env", "-C", tmp_path, Path(sys.executable).with_name(program), *words, *ports]
        watch = children.start("watch", command)
        try:
            eventually(
                lambda: watch.check_running() or states() == {"dock": "ok", "gate": "ok", "yard": "incident"}, 240
            )
            gate.part = slice(40, None)
            (message,) = eventually(lambda: chat.about("gate: Something covers the lens."))
            pictures = pictures_in(message)
            assert pictures["gate-before.jpg"][:, :100].std() > 10 > 3 > pictures["gate-now.jpg"][:, :100].std()
            assert "gate" in requests.get(message["message"].splitlines()[-1], auth=("", TOKEN)).text
            assert len(chat.about("yard: The camera is offline")) == 1
            assert requests.get(f"http://127.0.0.1:{port}/api/sources").status_code == 401
            assert [each for each in parts_of(watch) if PASSWORD[:6] in " ".join(each.cmdline())] == []
            assert (tmp_path / "wood-monitor").stat().st_mode & 0o777 == 0o700

            incidents = causes()
            assert sorted(incidents.values()) == [("gate", "covered"), ("yard", "offline")]
            for process in [*parts_of(watch), psutil.Process(watch.process.pid)]:
                process.kill()
            watch = children.start("watch", command)
            eventually(lambda: watch.check_running() or states().get("dock") == "ok", 240)
            assert causes() == incidents

            (capture,) = eventually(lambda: [each for each in parts_of(watch) if "capture" in each.cmdline()])
            capture.kill()
            gate.part = slice(40)
            rtsp.show("yard", files["yard"])
            eventually(lambda: causes(state="resolved") == incidents)
            eventually(lambda: all(chat.about(name, "This is over") for name in ("gate", "yard")))
            running = parts_of(watch)
            assert (children.stop(watch), psutil.wait_procs(running, 5)[1]) == (0, [])
        finally:
            print(said := watch.log.read_text())
    assert (PASSWORD[:6] in said, "dock: ok" in said, "Capture stopped with status -9" in said) == (False, True, True)
