"""Alerts reach a real mail server and a real web server on the loopback address."""

import json
import socket
import threading
from email import message_from_bytes
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import dagster as dg
import pytest

from hvti_assets.orchestration import attention
from tests.support.server import free_port
from tests.support.studies import configure, flip_byte, rebuild

pytest.importorskip("apprise")
controller = pytest.importorskip("aiosmtpd.controller")
pytestmark = pytest.mark.slow


def senders():
    return [thread for thread in threading.enumerate() if thread.name == "hvti-alerts"]


def wait_for_senders():
    for thread in senders():
        thread.join()


@pytest.fixture
def web(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if server.status == 200:
                server.received.append(body["message"])
            self.send_response(server.status)
            self.end_headers()

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.received = 200, []
        server.url = f"json://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture
def mail():
    async def receive(server, session, envelope):
        received.append(message_from_bytes(envelope.content).get_payload(decode=True).decode())
        return "250 OK"

    async def address(server, session, envelope, recipient, options):
        if recipient.startswith("gone@"):
            return "550 No such user"
        envelope.rcpt_tos.append(recipient)
        return "250 OK"

    received, port = [], free_port()
    handler = SimpleNamespace(handle_DATA=receive, handle_RCPT=address)
    server = controller.Controller(handler, "127.0.0.1", port)
    server.start()
    addresses = "from=hvti@example.org&to=dana@example.org&format=text"
    yield SimpleNamespace(url=f"mailto://127.0.0.1:{port}?{addresses}", received=received)
    server.stop()


def test_each_new_trouble_is_sent_once(start, web, mail, monkeypatch):
    def sent():
        dagster.settle()
        wait_for_senders()
        assert [text.splitlines() for text in mail.received] == [
            text.splitlines() for text in web.received
        ]
        return [line for text in web.received for line in text.splitlines()[:-1]]

    monkeypatch.setenv("HVTI_NOTIFY", f"{web.url}, {mail.url}")
    root, dagster = start(register="auto")
    rebuild(root, 25)
    (request,) = dagster.evaluate().run_requests
    crashed = dagster.instance.add_run(dg.DagsterRun("job", tags=request.tags))
    dagster.instance.report_run_failed(crashed)
    expected = [f"valve: A run of the sensor failed (run {crashed.run_id[:8]})."]
    assert sent() == expected

    rebuild(root, 5, "2026-10-22")
    expected.append("valve/built: built.sas7bdat is held for a person.")
    assert sent() == sent() == expected

    flip_byte(root / "datasets/adults.parquet")
    dagster.nightly()
    expected.append("valve/sets/adults: adults.parquet failed verification.")
    assert sent() == expected

    (configure(root.parent / "lung") / "_study.yml").write_text("study: [")
    expected.append("lung/cannot_be_read: lung cannot be read.")
    assert sent() == sent() == expected

    sound = (root / "_study.yml").read_text()
    (root / "_study.yml").write_text("study: [")
    expected.append("valve/cannot_be_read: valve cannot be read.")
    assert sent() == expected
    (root / "_study.yml").write_text(sound)
    assert sent() == expected


def test_a_rejected_recipient_does_not_flood_the_others(start, mail, monkeypatch):
    def after(seconds):
        clock.now += seconds
        for _ in range(2):
            tick = dagster.tick()
            wait_for_senders()
        return len(mail.received), tick.skip_message

    root, dagster = start(register="auto")
    rebuild(root, 5)
    dagster.settle()
    clock = SimpleNamespace(now=1e9, time=lambda: clock.now)
    monkeypatch.setattr(attention, "time", clock)
    monkeypatch.setenv("HVTI_NOTIFY", mail.url.replace("to=", "to=gone@example.org,"))
    waits = (0, 60, 60, 360, 3000, 86400, 86400, 86400)
    assert [after(seconds)[0] for seconds in waits] == [1, 2, 2, 3, 4, 5, 5, 5]
    assert "only for new alerts" in after(0)[1]

    flip_byte(root / "datasets/adults.parquet")
    dagster.nightly()
    assert after(0)[0] == 6
    assert "failed verification" in mail.received[-1] and "held" not in mail.received[-1]


def test_a_dead_address_holds_up_nothing_and_is_tried_again(start, web, monkeypatch):
    root, dagster = start(register="auto")
    rebuild(root, 5)
    dagster.tick()
    web.status = 500
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"json://127.0.0.1:{silent.getsockname()[1]}?rto=600"
        monkeypatch.setenv("HVTI_NOTIFY", f"{web.url} {address}")
        dagster.tick()
        with silent.accept()[0]:  # The tick has ended while this request is unanswered.
            assert senders()
    wait_for_senders()
    monkeypatch.setenv("HVTI_NOTIFY", web.url)
    assert "Address 1 of HVTI_NOTIFY failed" in dagster.tick().skip_message
    web.status = 200
    monkeypatch.setattr(attention, "RETRY_SECONDS", 0)
    for _ in range(2):
        dagster.tick()
        wait_for_senders()
    assert len(web.received) == 1
