"""Agents that are known by name alone. No test here starts one."""

import pytest

from eyrie_trio.providers.acp import DIALECT
from eyrie_trio.sessions.catalog import CatalogEntry
from eyrie_trio.store.tables.agents import ProviderRow
from tests.cli.shell import demo_shell
from tests.support.daemon import Daemon, Refused


@pytest.mark.parametrize(
    ("config", "command"),
    [
        ({}, ["GitHub Copilot", "copilot", "--acp"]),
        ({"env": {"KEY": "1"}}, ["GitHub Copilot", "copilot", "--acp"]),
        ({"executablePath": "wrapper"}, ["copilot", "wrapper"]),
        ({"executablePath": "npx", "args": ["mine"]}, ["copilot", "npx", "mine"]),
    ],
)
def test_a_stored_program_is_started_as_it_was_set_up(config, command):
    program = CatalogEntry(ProviderRow("copilot", "acp", None, config), DIALECT).program

    assert [program.name, program.executable, *program.args] == command


def test_a_preset_can_be_replaced_or_moved_and_comes_back_after_a_removal(tmp_path):
    def kimi(method, **params):
        return daemon.call(f"provider.{method}", providerId="kimi", **params)

    mine = {"executablePath": "/no/such/kimi"}
    with Daemon.at(tmp_path) as daemon:
        assert kimi("add", kind="acp", config=mine)["config"] == mine
        with pytest.raises(Refused, match="already"):
            kimi("add", kind="acp", config=mine)
        kimi("remove")

        moved = kimi("update", config=mine)
        assert (moved["name"], moved["config"]) == ("Kimi Code", mine | {"args": ["acp"]})
        assert kimi("update", clear=["config"])["builtin"]


def test_absent_presets_take_one_line_of_the_list_and_only_a_whole_id_names_one(tmp_path):
    with demo_shell(tmp_path) as eyrie:
        *rows, summary = eyrie("provider", "list").stdout.splitlines()

        assert "devin" in summary  # First: on a machine that has it, the next lines would start it.
        assert not any("devin" in row for row in rows)
        assert eyrie.json("provider", "show", "de")["id"] == "demo"
        assert "cli.devin.ai/install.sh" in eyrie("provider", "show", "devin").stdout
