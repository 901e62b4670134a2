import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.errors import InputError
from orchestrator.report.text.notes import words
from orchestrator.store.nights import Nights
from orchestrator.store.sweeps import Store
from orchestrator.workflows.nightly import webhook
from orchestrator.workflows.nightly.variables import read_variables
from tests.analysis.nightly.made_up import HIGH, STEADY, configuration, night

GOOD, BAD = [configuration(loss=STEADY)], [configuration(loss=HIGH)]
SECRET_PATH = "/services/T0/s3cr3t"


class Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.answer == "hang":
            self.server.released.wait()
            return
        if self.server.answer == 200:
            self.server.texts.append(body["text"])
        self.send_response(self.server.answer)
        self.send_header("Location", "/moved")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def serve():
    server = ThreadingHTTPServer(("127.0.0.1", 0), Hook)
    server.answer, server.texts, server.released = 200, [], threading.Event()
    server.url = f"http://127.0.0.1:{server.server_port}{SECRET_PATH}"
    threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    return server


@pytest.fixture
def server(monkeypatch):
    server = serve()
    monkeypatch.setenv("ORCH_WEBHOOK_URL", server.url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.released.set()
    server.shutdown()
    server.server_close()


def announce(day, tonight, baseline=GOOD, matrix="toy"):
    nights, result = Nights(Store(), matrix), night(day, tonight, baseline, matrix)
    nights.save(result)
    return webhook.announce(nights, result)


def test_it_is_told_only_when_the_status_changes(server):
    assert announce(1, GOOD, baseline=()) is None
    for day, tonight in enumerate([GOOD, BAD, BAD, GOOD, GOOD], 2):
        assert announce(day, tonight) is None
    assert [text.partition(":")[0] for text in server.texts] == ["toy regressed", "toy ok"]


@pytest.mark.parametrize(("answer", "reason"), [(403, "status 403"), (302, "status 302"), ("hang", "no answer")])
def test_a_refusal_or_a_hang_is_a_warning_and_the_next_night_tries_again(server, monkeypatch, answer, reason):
    server.answer = answer
    with monkeypatch.context() as patch:
        patch.setattr(webhook, "PATIENCE", 0.3 if answer == "hang" else webhook.PATIENCE)
        warning = announce(2, BAD)
    assert reason in warning and "s3cr3t" not in warning and "127.0.0.1" not in warning
    server.answer = 200
    assert announce(3, BAD) is None
    assert len(server.texts) == 1


def test_a_closed_port_or_a_malformed_address_never_shows_the_address(server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        closed = f"http://127.0.0.1:{deaf.getsockname()[1]}{SECRET_PATH}"
        for address in (closed, closed.removeprefix("http://"), f"{server.url} x", f"{server.url}é"):
            problem = words(webhook.post(address, "text"))
            assert problem and "s3cr3t" not in problem


def test_a_name_cannot_mention_the_channel(server):
    announce(2, BAD, matrix="<!channel> & co")
    assert server.texts[0].startswith("&lt;!channel&gt; &amp; co regressed")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_of_variables_as_people_save_it(tmp_path, encoding):
    (tmp_path / "env").write_bytes('# café\r\n\r\nexport A="x $y" \r\nB = b#c\r\n'.encode(encoding))
    assert read_variables(tmp_path / "env") == {"A": "x $y", "B": "b#c"}


def test_a_bad_line_of_variables_is_named_but_not_shown(tmp_path):
    (tmp_path / "env").write_text(f"A=1\n\nhttp://127.0.0.1{SECRET_PATH}\n")
    with pytest.raises(InputError, match="line 3") as raised:
        read_variables(tmp_path / "env")
    assert "s3cr3t" not in str(raised.value)
