import pytest

from eyrie_trio.protocol.limits import FRAME_BYTES_MAX
from eyrie_trio.protocol.methods import METHODS
from tests.support.daemon import Daemon, Refused, frame


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    with Daemon.at(tmp_path_factory.mktemp("wire")) as daemon:
        yield daemon


def refusal(daemon, request_id):
    with pytest.raises(Refused) as caught:
        daemon.result(request_id)
    return caught.value


@pytest.mark.parametrize(
    ("body", "request_id"),
    [
        (b"", None),
        (b"\xc1", None),
        (b"\x80\x80", None),
        (b"\x91" * 100_000, None),
        (b"\xdd\xff\xff\xff\xff", None),
        ([1, "initialize"], None),
        ({1: 2}, None),
        ({"method": "initialize"}, None),
        ({"id": True, "method": "initialize"}, None),
        ({"id": "a"}, "a"),
        ({"id": "a", "method": 3}, "a"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_a_malformed_frame_gets_an_error_and_the_connection_goes_on(daemon, body, request_id):
    daemon.write(frame(body))

    assert refusal(daemon, request_id).code == "frame.malformed"
    assert daemon.call("initialize")["pid"] == daemon.process.pid


def test_frames_may_be_cut_anywhere(daemon):
    for byte in frame({"id": "slow", "method": "initialize"}):
        daemon.write(bytes([byte]))

    assert daemon.result("slow")["protocolVersion"] == 1


def test_every_method_of_the_table_is_served(daemon):
    assert daemon.call("initialize")["methods"] == sorted(METHODS)
    for name in METHODS:
        assert refusal(daemon, daemon.send(name, nonsense=1)).data == {"field": "nonsense"}, name
    assert refusal(daemon, daemon.send("session.dance")).code == "method.notFound"


def test_what_ordinary_encoders_produce_is_accepted(daemon, tmp_path):
    session = daemon.session("demo", tmp_path, title=None, sessionConfig=[])
    daemon.write(frame({"id": 70.0, "method": "initialize", "params": []}))

    assert daemon.result(70)
    assert session.call("events.list", afterSeq=0.0, limit=5.0)["events"] == []


@pytest.mark.parametrize(
    ("method", "params", "field"),
    [
        ("session.get", {}, "sessionId"),
        ("session.get", {"sessionId": 5}, "sessionId"),
        ("provider.update", {"providerId": "demo", "config": {1: 2}}, "config.1"),
        ("events.list", {"sessionId": "s", "limit": 1.5}, "limit"),
        ("events.list", {"sessionId": "s", "limit": True}, "limit"),
        ("events.list", {"sessionId": "s", "afterSeq": -1}, "afterSeq"),
        ("events.list", {"sessionId": "s", "view": "all"}, "view"),
        ("events.subscribe", {"sessionId": "s", "windowMs": 15}, "windowMs"),
        ("turn.start", {"sessionId": "s", "parts": [{"type": "text", "text": b"x"}]}, "parts[0].text"),
        ("provider.update", {"providerId": "demo", "config": {"env": {"A": 1}}}, "config.env.A"),
    ],
)
def test_a_wrong_parameter_is_named(daemon, method, params, field):
    error = refusal(daemon, daemon.send(method, **params))

    assert (error.code, error.data) == ("validation.failed", {"field": field})
    assert error.message.startswith(field)


def test_text_that_is_not_utf_8_is_named(daemon):
    request = frame({"id": "bad", "method": "session.get", "params": {"sessionId": "XX"}})
    daemon.write(request.replace(b"XX", b"\xff\xfe"))

    assert refusal(daemon, "bad").message == "sessionId is not valid Unicode."


def test_a_frame_too_large_is_refused_at_its_header_and_the_connection_closes(tmp_path):
    with Daemon.at(tmp_path) as daemon:
        daemon.write((FRAME_BYTES_MAX + 1).to_bytes(4, "big"))

        assert refusal(daemon, None).code == "frame.tooLarge"
        with pytest.raises(EOFError):
            daemon.result("never")
