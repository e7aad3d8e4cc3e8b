def said(eyrie, session_id):
    timeline = eyrie.json("session", "show", session_id)["timeline"]
    return [item["text"] for item in timeline if item["type"] == "message.user"]


def test_a_session_is_searched_forked_exported_and_imported(eyrie):
    session_id = eyrie.new_session()
    eyrie("run", "-s", session_id, "first: 100% a OR b")
    eyrie("run", "-s", session_id, "second")
    _header, hit = eyrie("search", "A", "or", "B").stdout.splitlines()
    assert hit.split()[:2] == [session_id[:8], "1"]

    assert "has 2 runs" in eyrie("session", "fork", session_id, "--through", "3", code=3).stderr
    fork = eyrie("session", "fork", session_id, "--through", "1").stdout.strip()
    assert eyrie("session", "export", fork, "fork.eyrie").stdout.strip() == str(eyrie.work / "fork.eyrie")
    imported = eyrie("session", "import", "fork.eyrie").stdout.strip()
    assert said(eyrie, imported) == ["first: 100% a OR b"]

    eyrie("session", "export", session_id, "all.md")
    assert "second" in (eyrie.work / "all.md").read_text()
