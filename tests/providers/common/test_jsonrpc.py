import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from eyrie_trio.protocol.events import Notice
from eyrie_trio.providers.common.jsonrpc import INVALID_PARAMS, METHOD_NOT_FOUND, JsonRpc, RpcError


def note(text):
    return [Notice("info", "test", text)]


class Peer:
    def __init__(self):
        self.sent = []
        self.rpc = JsonRpc(self.sent.append)

    def says(self, **message):
        return list(self.rpc.receive(self, message))

    def on_notification(self, method, params):
        return note(f"{method} {params}")

    def on_request(self, request_id, method, params):
        return note(f"{request_id} asks {params['what']}") if method == "ask" else None


async def test_replies_reach_their_own_requests_in_any_order():
    peer, results = Peer(), {}

    async def request(method):
        results[method] = await peer.rpc.request(method, {})

    async with trio.open_nursery() as nursery:
        nursery.start_soon(request, "a")
        nursery.start_soon(request, "b")
        await wait_all_tasks_blocked()
        for sent in reversed(peer.sent):
            peer.says(id=sent["id"], result={"for": sent["method"]})
    assert results == {"a": {"for": "a"}, "b": {"for": "b"}}


async def test_an_error_reply_is_raised_with_its_code_and_details(nursery):
    peer = Peer()

    async def refuse():
        peer.says(id=1, error={"code": -32000, "message": "Log in", "data": {"at": "home"}})

    nursery.start_soon(refuse)
    with pytest.raises(RpcError, match="refused open: Log in") as raised:
        await peer.rpc.request("open", {})
    assert (raised.value.rpc_code, raised.value.details) == (-32000, {"at": "home"})


async def test_a_result_is_translated_in_line_order_even_if_nobody_waits_any_more():
    peer = Peer()
    with trio.move_on_after(0):
        await peer.rpc.request("open", {}, lambda result: note(result["name"]))
    assert peer.says(id=1, result={"name": "late"}) == note("late")
    assert peer.says(id=1, result={"name": "again"}) == []


def test_a_request_with_the_id_of_one_of_ours_is_not_its_reply():
    peer = Peer()
    peer.rpc.call("prompt", {}, lambda reply: note(f"ended {reply}"))
    assert peer.says(id=1, method="ask", params={"what": "leave"}) == note("1 asks leave")
    assert peer.says(method="tick") == note("tick {}")
    assert peer.says(id=1, result=None) == note("ended {}")


def test_an_unknown_request_gets_an_error_reply_and_a_notice():
    peer = Peer()
    [notice] = peer.says(id=0, method="fs/write_text_file", params={})
    assert (notice.code, "fs/write_text_file" in notice.text) == ("request.refused", True)
    assert (peer.sent[0]["id"], peer.sent[0]["error"]["code"]) == (0, METHOD_NOT_FOUND)


def test_a_request_that_cannot_be_translated_gets_an_error_reply_and_a_notice():
    peer = Peer()
    [notice] = peer.says(id="x", method="ask", params=[])
    assert (notice.code, "ask" in notice.text) == ("request.refused", True)
    assert (peer.sent[0]["id"], peer.sent[0]["error"]["code"]) == ("x", INVALID_PARAMS)
