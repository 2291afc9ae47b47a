import http.client
import threading

import msgspec
import pytest
import viser
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from sago_ros.viewer.server import SameOriginServer

SUBPROTOCOLS = [f"viser-v{viser.__version__}"]


@pytest.fixture(scope="module")
def server():
    server = SameOriginServer("127.0.0.1", 0)
    yield server
    server.stop()


def connect_websocket(server, origin):
    url = f"ws://127.0.0.1:{server.get_port()}"
    return connect(url, origin=origin, subprotocols=SUBPROTOCOLS, proxy=None)


@pytest.mark.parametrize("origin", ["https://example.com", "null", "http://127.0.0.1:1"])
def test_other_origins_are_refused(server, origin):
    with pytest.raises(InvalidStatus, match="403"):
        connect_websocket(server, origin)


@pytest.mark.parametrize(("host", "expected_status"), [("127.0.0.1", 200), ("example.com", 403)])
def test_other_host_names_are_refused(server, host, expected_status):
    connection = http.client.HTTPConnection("127.0.0.1", server.get_port(), timeout=30)
    connection.request("GET", "/", headers={"Host": f"{host}:{server.get_port()}"})
    assert connection.getresponse().status == expected_status


def test_share_request_opens_no_tunnel(server, monkeypatch):
    def request_share_url():
        try:
            SameOriginServer.request_share_url(server)
        finally:
            is_handled.set()

    tunnels = []
    is_handled = threading.Event()
    monkeypatch.setattr(viser._viser, "ViserTunnel", lambda *arguments: tunnels.append(arguments))
    monkeypatch.setattr(server, "request_share_url", request_share_url)
    with connect_websocket(server, f"http://127.0.0.1:{server.get_port()}") as websocket:
        websocket.send(msgspec.msgpack.encode({"type": "ShareUrlRequest"}))
        assert is_handled.wait(30)
    assert not tunnels
