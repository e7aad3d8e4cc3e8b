"""The plugin in real headless Neovim, on a real shared daemon."""

import re
import shutil
import subprocess
from contextlib import contextmanager

import msgpack
import pytest

from eyrie_trio.protocol import Timeline
from tests.support.agents import CHECKOUT
from tests.support.daemon import EYRIE, eventually
from tests.support.doc_examples import code_blocks
from tests.support.mock_model import Say
from tools.codegen import vectors

NVIM = CHECKOUT / ".neovim/bin/nvim"
PLUGIN = CHECKOUT / "tools/neovim"

pytestmark = pytest.mark.skipif(
    not NVIM.exists(), reason="Neovim is not installed: run tools/install-conda neovim"
)

# Stands in for the user's notification and picker plugins. `picks` are the labels to choose, in order.
USER = """
notes, picks, own_notify = {}, {}, vim.notify
vim.notify = function(text) table.insert(notes, text) end
vim.ui.input = function(_, done) done(table.remove(picks, 1)) end
vim.ui.select = function(items, options, done)
  local wanted = table.remove(picks, 1)
  done(wanted and vim.iter(items):find(function(item)
    return vim.startswith(options.format_item(item), wanted)
  end))
end
"""


class Neovim:
    """Driven over its own MessagePack RPC."""

    def __init__(self, process):
        self._process = process
        self._replies = msgpack.Unpacker(process.stdout)

    def lua(self, code, *arguments):
        return self.request("nvim_exec_lua", code, arguments)

    def request(self, method, *arguments):
        self._process.stdin.write(msgpack.packb([0, 0, method, arguments]))
        _kind, _id, error, result = next(message for message in self._replies if message[0] == 1)
        assert error is None, error
        return result

    def attach_screen(self):
        """Without one, Neovim answers its own dialogs. Messages then go to it, as well as to `notes`."""
        self.lua("local note = vim.notify; vim.notify = function(...) note(...); own_notify(...) end")
        self.request("nvim_ui_attach", 60, 20, {})

    def run(self, command, picks=()):
        self.lua("local command; command, picks = ...; vim.cmd(command)", command, picks)

    @property
    def transcript(self):
        return self.lua("""
            local buffer = vim.fn.bufnr("^eyrie://")
            return table.concat(vim.fn.getbufline(buffer, 1, "$"), "\\n")
        """)

    def wait_for(self, text):
        def shows():
            assert not self.lua("return vim.v.errmsg")
            return text in "\n".join([self.transcript, *self.lua("return notes")])

        eventually(shows)


@contextmanager
def open_neovim(env, cwd, wrap=list, **settings):
    argv = wrap([NVIM, "--clean", "-n", "--embed", "--headless", "--cmd", f"set runtimepath+={PLUGIN}"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(argv, env=env, cwd=cwd, **pipes) as process:
        try:
            neovim = Neovim(process)
            neovim.lua(USER)
            settings = {"command": [EYRIE, "serve", "--shared"], "provider": "demo", **settings}
            neovim.lua("require('eyrie').setup(...)", settings)
            yield neovim
            assert not neovim.lua("return vim.v.errmsg")
        finally:
            process.kill()


@pytest.fixture
def neovim(shared_home):
    with open_neovim(shared_home.env, shared_home.work) as neovim:
        yield neovim


def test_a_turn_streams_in_and_its_approval_is_answered(neovim, shared_home):
    neovim.run("Eyrie write a note")
    neovim.wait_for("the agent is waiting")
    assert "+The eyrie demo agent wrote this file." in neovim.transcript

    neovim.run("EyrieAnswer")  # Backing out answers nothing.
    neovim.run("EyrieAnswer", picks=["Allow"])

    neovim.wait_for("I created `eyrie-demo.txt`. It is safe to delete.")
    assert (shared_home.work / "eyrie-demo.txt").exists()
    assert neovim.transcript.count("I created") == 1
    assert neovim.lua("return { #vim.api.nvim_list_wins(), vim.bo.buftype }") == [2, ""]


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("typed", ["", "mine"])
def test_an_edit_of_the_open_file_opens_no_dialog_and_loses_no_text(neovim, shared_home, exists, typed):
    path = shared_home.work / "a-file-with-a-name-too-long-for-one-line.txt"
    if exists:
        path.write_text("old\n")
    session = shared_home.relay().session("demo", shared_home.work)
    neovim.run(f"edit {path.name} | EyrieOpen {session.id}")
    neovim.attach_screen()
    neovim.request("nvim_input", f"i{typed}")
    path.write_text("theirs\n")

    session.start("hello")

    def has_ended():
        assert neovim.request("nvim_get_mode")["mode"] == "i"  # In a dialog, Neovim answers nothing else.
        return "you can interrupt it" in neovim.transcript

    eventually(has_ended)
    neovim.request("nvim_input", "l<CR>o")
    lines = neovim.lua("return vim.fn.getline(1, '$')")
    assert lines == (["minel", "oold" if exists else "o"] if typed else ["l", "otheirs"])
    assert sum("Your text is kept" in note for note in neovim.lua("return notes")) == bool(typed)


@pytest.mark.parametrize("command", ["EyrieOpen", "EyrieMode", "EyrieModel"])
def test_a_list_does_not_open_once_the_user_has_typed_on(neovim, shared_home, command):
    shared_home.relay().session("demo", shared_home.work)
    neovim.lua("vim.ui.select = function() error('It opened.') end")

    neovim.request("nvim_input", f":{command}<CR>iwords")

    neovim.wait_for(f"Run :{command} again")


@pytest.mark.parametrize(("picks", "answer"), [(["Owl"], "Owl"), (["Something else", "Wren"], "Wren")])
def test_a_question_takes_a_choice_or_text(neovim, picks, answer):
    neovim.run("Eyrie", picks=["ask me"])
    neovim.wait_for("Which bird")
    neovim.run("EyrieAnswer", picks=picks)

    neovim.wait_for(f"You chose **{answer}**.")


def test_a_turn_is_interrupted_and_another_neovim_reopens_the_session(neovim, shared_home):
    neovim.run("Eyrie slow")
    neovim.wait_for("2. Still counting")
    neovim.run("EyrieStop")
    neovim.wait_for("was interrupted")

    with open_neovim(shared_home.env, shared_home.work) as other:
        other.run("EyrieOpen", picks=["slow"])
        other.wait_for("was interrupted")
        assert other.transcript == neovim.transcript


def test_prompts_that_come_as_a_turn_ends_wait_for_it_and_keep_their_order(shared_home, tmp_path):
    hold, git = tmp_path / "hold", tmp_path / "bin/git"
    git.parent.mkdir()
    wait = f"while [ -e '{hold}' ] && [ -e '{shared_home.work}/eyrie-demo.txt' ]; do sleep 0.02; done"
    git.write_text(f'#!/bin/sh\n{wait}\nexec {shutil.which("git")} "$@"\n')
    git.chmod(0o755)
    subprocess.run(["git", "init", "--quiet", shared_home.work], check=True)
    env = shared_home.env | {"PATH": f"{git.parent}:{shared_home.env['PATH']}"}

    def agent_is_done():
        return any(
            '"terminal_reason"' in raw.read_text() for raw in shared_home.path.glob("agent-events/*/*")
        )

    with open_neovim(env, shared_home.work) as neovim:
        neovim.run("Eyrie write a note")
        neovim.wait_for("the agent is waiting")
        hold.touch()
        neovim.run("EyrieAnswer", picks=["Allow"])
        eventually(agent_is_done)  # The turn's last snapshot now waits for git.

        for prompt in ("second", "third", "fourth"):
            neovim.run(f"Eyrie {prompt}")
        neovim.wait_for("the prompt waits")
        hold.unlink()

        neovim.wait_for("fourth")
        assert re.findall(r"## You\n\n(\w+)", neovim.transcript) == ["write", "second", "third", "fourth"]


def test_prompts_that_come_while_the_session_is_made_steer_the_first_in_order(neovim):
    prompts = ["slow", *(f"p{number}" for number in range(6))]

    neovim.lua("for _, text in ipairs(...) do vim.cmd.Eyrie(text) vim.wait(13) end", prompts)

    neovim.wait_for(prompts[-1])
    assert re.findall(r"## You\n\n(\w+)", neovim.transcript) == prompts
    assert neovim.lua("return notes") == []


def test_a_prompt_to_a_session_that_takes_none_is_refused_and_holds_up_no_other(neovim, shared_home):
    session = shared_home.relay().session("demo", shared_home.work)
    session.call("session.archive")
    neovim.run(f"EyrieOpen {session.id}")
    eventually(lambda: neovim.lua("return vim.fn.winnr('$')") == 2)

    neovim.run("Eyrie hello")
    neovim.wait_for("archived")
    neovim.wait_for("The prompt was: hello")

    session.call("session.restore")
    neovim.run("Eyrie hello")
    neovim.wait_for("you can interrupt it")


def test_the_agent_starts_with_a_new_session_and_when_a_prompt_is_begun(neovim, shared_home):
    other = shared_home.relay()
    other.call("initialize")
    [daemon] = shared_home.daemons()
    neovim.run("EyrieNew")
    eventually(daemon.children)
    [session] = other.call("session.list")["items"]
    other.call("session.close", sessionId=session["id"])

    neovim.request("nvim_input", ":Eyrie he")
    eventually(lambda: other.call("session.get", sessionId=session["id"])["status"] == "idle")
    neovim.request("nvim_input", "llo<CR>")
    neovim.wait_for("Hello")


def test_a_rewound_turn_leaves_the_buffer(neovim, shared_home):
    session = shared_home.relay().session("demo", shared_home.work)
    run_id = session.turn("hello")[0]["runId"]
    neovim.run(f"EyrieOpen {session.id}")
    neovim.wait_for("demo agent")

    session.call("session.rewind", beforeRunId=run_id, files=False)

    eventually(lambda: "demo agent" not in neovim.transcript)


def test_mode_model_and_trust_reach_the_session_that_the_next_prompt_uses(neovim, shared_home):
    neovim.lua("vim.cmd('EyrieMode plan') vim.cmd('EyrieTrust') vim.cmd('Eyrie write')")
    neovim.wait_for("In plan mode I change nothing")
    neovim.run("EyrieMode", picks=["full"])
    neovim.wait_for("the mode is full")
    neovim.run("EyrieModel", picks=["Scripted"])
    neovim.wait_for("the model is scripted")
    neovim.run("EyrieMode reckless")
    neovim.wait_for("acceptEdits")

    relay = shared_home.relay()
    [session] = relay.call("session.list")["items"]
    assert (session["sessionConfig"]["mode"], session["model"]) == ("full", "scripted")
    assert relay.call("project.get", projectId=session["projectId"])["trusted"]
    neovim.run("EyrieTrust!")
    neovim.wait_for("no longer trusted")
    assert not relay.call("project.get", projectId=session["projectId"])["trusted"]


def test_a_turns_diff_opens_beside_the_typing_and_an_undo_spares_later_work(neovim, shared_home):
    subprocess.run(["git", "init", "--quiet", shared_home.work], check=True)
    note = shared_home.work / "eyrie-demo.txt"
    session = shared_home.relay().session("demo", shared_home.work)
    session.call("session.update", sessionConfig={"mode": "full"})
    session.turn("write")
    session.turn("hello")
    neovim.run(f"EyrieOpen {session.id}")
    neovim.wait_for("you can interrupt it")
    neovim.run("EyrieDiff")
    neovim.wait_for("changed no file")

    neovim.request("nvim_input", ":EyrieDiff 2<CR>iwords")
    eventually(lambda: neovim.lua("return vim.fn.winnr('$')") == 3)
    diff = neovim.lua("return vim.fn.getbufline(vim.fn.winbufnr(3), 1, '$')")
    assert note.name in diff[0]
    assert diff[-1] == f"+{note.read_text().strip()}"
    assert neovim.lua("return { vim.fn.mode(), vim.fn.getline(1) }") == ["i", "words"]

    written = note.read_text()
    note.write_text("Mine now.\n")
    neovim.run("EyrieUndo 2")
    neovim.wait_for("alone, with :EyrieUndo!")
    note.write_text(written)
    neovim.run("EyrieUndo!")
    neovim.wait_for("0 file(s) put back")
    neovim.run("EyrieUndo")
    neovim.wait_for("1 file(s) put back")
    assert not note.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"provder": "demo"}, "no option `provder`. It has command, mode, model, provider."),
        ({"command": "eyrie serve"}, "`command` must be a list"),
        ({"mode": True}, "`mode` must be a string"),
    ],
)
def test_setup_refuses_an_unknown_or_mistyped_option(neovim, options, message):
    assert message in neovim.lua("return select(2, pcall(require('eyrie').setup, ...))", options)


def test_every_command_has_help_and_the_tags_are_current(neovim, tmp_path):
    commands = re.findall(r'^command\("(\w+)"', (PLUGIN / "plugin/eyrie.lua").read_text(), re.MULTILINE)
    for tag in ["eyrie", *(f":{name}" for name in commands)]:
        neovim.run(f"help {tag}")
        assert f"*{tag}*" in neovim.lua("return vim.fn.getline('.')")

    copy = shutil.copytree(PLUGIN / "doc", tmp_path / "doc")
    neovim.run(f"helptags {copy}")
    assert (copy / "tags").read_text() == (PLUGIN / "doc/tags").read_text(), "Run :helptags on its doc/."


def test_another_clients_answer_shows_and_leaves_nothing_to_answer(neovim, shared_home):
    session = shared_home.relay().session("demo", shared_home.work)
    session.start("write")
    neovim.run(f"EyrieOpen {session.id}")
    neovim.wait_for("the agent is waiting")

    session.call(
        "approval.respond", approvalId=session.wait_for("approval.requested")["approvalId"], decision="deny"
    )

    neovim.wait_for("I wrote nothing.")
    neovim.run("EyrieAnswer")
    neovim.wait_for("not waiting")


def test_it_resumes_after_the_daemon_is_killed(neovim, shared_home):
    neovim.run("Eyrie slow")
    neovim.wait_for("2. Still counting")
    shared_home.daemons()[0].kill()

    neovim.wait_for("The daemon ended during this run")
    neovim.run("Eyrie hello")
    neovim.wait_for("Hello again!")
    assert neovim.transcript.count("\n1. Still counting") == 1


def test_a_wiped_transcript_comes_back_and_a_new_session_replaces_it(neovim):
    neovim.run("Eyrie first")
    neovim.wait_for("you can interrupt it")
    neovim.run("bwipeout eyrie://*")
    neovim.run("Eyrie second")
    neovim.wait_for("Hello again!")
    assert "first" in neovim.transcript

    neovim.run("EyrieNew")
    eventually(lambda: neovim.transcript == "")
    assert neovim.lua("return #vim.api.nvim_list_wins()") == 2


@pytest.mark.parametrize(
    "reload", ["edit", "let n = bufnr() | enew | execute 'bdelete' n | execute 'buffer' n"]
)
def test_a_reloaded_transcript_is_whole_and_its_text_sets_no_option(neovim, reload):
    neovim.run("Eyrie vim: set shiftwidth=7 :")
    neovim.wait_for("you can interrupt it")
    before = neovim.transcript

    neovim.run("set modeline modelines=100 | wincmd l")
    neovim.run(reload)
    neovim.run("doautocmd BufRead")
    neovim.run("let v:errmsg = ''")  # Neovim's own Markdown plugin unmaps keys with `silent!`.

    assert neovim.transcript.startswith(before.rstrip())
    assert neovim.lua("return { vim.bo.shiftwidth ~= 7, vim.bo.buftype }") == [True, "nofile"]


def test_an_approval_with_no_diff_shows_what_the_tool_was_given(neovim):
    draw = """
        local Timeline = require("eyrie.timeline")
        return table.concat(Timeline.lines(Timeline.new():add(...)), "\\n")
    """
    request = {"type": "approval.requested", "sessionSeq": 1, "approvalId": "a", "title": "db: query"}

    assert "DROP TABLE birds" in neovim.lua(draw, request | {"input": {"sql": "DROP TABLE birds"}})


def test_a_dialog_gets_an_agents_text_as_one_plain_line(neovim):
    ask = """
        local shown
        vim.ui.select = function(items, options) shown = { options.prompt, options.format_item(items[1]) } end
        coroutine.wrap(require("eyrie.dialogs").option)(...)
        return shown
    """

    assert neovim.lua(ask, "ls\nrm\0x", [{"label": "Allow\0\rit"}]) == ["ls rm x", "Allow it"]


def test_an_agent_that_cannot_be_steered_gets_the_prompt_after_its_turn(neovim, shared_home):
    config = {"executablePath": EYRIE, "args": ["acp", "--provider", "demo"], "env": shared_home.env}
    shared_home.relay().call("provider.add", providerId="relayed", kind="acp", config=config)
    neovim.lua("require('eyrie').setup({ provider = 'relayed' })")
    neovim.run("Eyrie slow")
    neovim.wait_for("1. Still counting")

    neovim.run("Eyrie faster")

    neovim.wait_for("run :EyrieStop")
    assert "faster" not in neovim.transcript
    neovim.run("EyrieStop")
    neovim.wait_for("was interrupted.*\n\n## You\n\nfaster")


def test_a_transcript_that_cannot_resume_says_so(neovim, shared_home):
    neovim.run("Eyrie slow")
    neovim.wait_for("1. Still counting")
    neovim.lua("require('eyrie').setup({ command = { 'sh', '-c', 'echo No route >&2' } })")
    shared_home.daemons()[0].kill()

    neovim.wait_for("No route")


def test_setup_is_all_that_the_module_exports(neovim):
    assert neovim.lua("return vim.tbl_keys(require('eyrie'))") == ["setup"]


def test_a_frame_of_many_pipe_reads_arrives_whole(neovim):
    neovim.run(f"Eyrie {'é' * 300_000} end")

    neovim.wait_for(f"\n{'é' * 300_000} end\n")


def test_failures_are_messages_that_name_the_cause(shared_home):
    with open_neovim(shared_home.env, shared_home.work, command=["no-such-eyrie"]) as neovim:
        neovim.run("Eyrie hello")
        neovim.wait_for("`no-such-eyrie` cannot be started")

    shared_home.plain().call("initialize")
    with open_neovim(shared_home.env, shared_home.work) as neovim:
        neovim.run("Eyrie hello")
        neovim.wait_for("is owned by another daemon")


def test_the_setup_in_the_docs_runs(neovim):
    [example] = code_blocks("docs/editors.md", "lua")
    neovim.lua(example.replace("/path/to/eyrie-trio", str(CHECKOUT)))

    assert "Eyrie" in neovim.lua("return vim.fn.maparg('<Leader>e', 'x')")


def test_messages_and_output_fold_as_in_python(neovim):
    fold = """
        local timeline = require("eyrie.timeline").new()
        for _, event in ipairs(...) do timeline:add(event) end
        return vim.iter(timeline.items):map(function(item)
          local is_shown = item.kind == "tool" or item.fields.openedSeq and item.fields.role
          local is_gone = item.kind == "rewound" or item.fields.type == "message.retracted"
          return is_shown and not is_gone and { item.seq, item.body } or nil
        end):totable()
    """
    for log in vectors.LOGS.values():
        for events in (log, vectors.settled_view(log)):
            items = [item for item in Timeline(events).items if item["type"] in ("message", "tool")]
            texts = [[item["openedSeq"], item.get("text", item.get("output"))] for item in items]
            assert neovim.lua(fold, events) == texts


@pytest.mark.real_agent
def test_the_model_gets_the_unsaved_buffer_or_only_the_selection(sandbox):
    sandbox.require("claude-code")
    selection, whole = sandbox.script(Say("Saw two.")), sandbox.script(Say("Saw all."))
    with open_neovim(sandbox.env, sandbox.work, sandbox.command, provider="claude-code") as neovim:
        neovim.run("edit fruit.txt | call setline(1, ['quince', 'medlar', 'damson'])")
        neovim.run(f"2,3Eyrie {selection}")
        neovim.wait_for("Saw two.")
        neovim.run(f"Eyrie {whole}")
        neovim.wait_for("Saw all.")
        assert "[resource: fruit.txt:2-3]" in neovim.transcript

    assert sandbox.requests(selection)[-1].mentions("damson")
    assert not sandbox.requests(selection)[-1].mentions("quince")
    assert sandbox.requests(whole)[-1].mentions("quince")
