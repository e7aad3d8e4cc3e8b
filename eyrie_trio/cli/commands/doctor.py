"""`eyrie doctor`, which says what works and what to do next, and `eyrie stop`."""

import os
import re
import shutil
from contextlib import suppress
from typing import Final

import click
import trio

from eyrie_trio import __version__, host
from eyrie_trio.cli.commands.providers import (
    describe_account,
    listed_providers,
    login_advice,
    tell_of_absent_presets,
)
from eyrie_trio.cli.connecting import ask_under_trio
from eyrie_trio.cli.errors import Exit, in_commands, set_hint_ids
from eyrie_trio.cli.lookup import list_all
from eyrie_trio.cli.options import TrioCommand, json_option
from eyrie_trio.cli.terminal import output
from eyrie_trio.cli.terminal.transcript import describe_limit
from eyrie_trio.client import Client, EyrieError
from eyrie_trio.protocol.limits import MIB
from eyrie_trio.protocol.shapes import Provider, StorageInfo
from eyrie_trio.server.relay import is_running
from eyrie_trio.text import is_older

_FREE_BYTES_MIN: Final = 200 * MIB
_GIT_MIN: Final = (2, 34)
_GIT_SECONDS: Final = 10
_STOP_SECONDS_MAX: Final = 30


@click.command(cls=TrioCommand)
async def doctor(eyrie: Client) -> Exit:
    """Check the home, git and the agents, and say what to do next.

    It starts each agent that it finds, to ask for its version and login. It sends no prompt.
    """
    with output.working("Asking the agents"):
        providers = await _ask_agents(eyrie)
    storage = await eyrie.debug.storage()
    git = await _git_version()
    problems = _home_problems(eyrie, storage) + _git_problems(git)
    next_step = _next_step(providers, eyrie.info["defaultProvider"])
    if output.wants_json():
        daemon = {name: value for name, value in eyrie.info.items() if name not in ("limits", "methods")}
        output.print_json(
            {
                "daemon": daemon,
                "storage": storage,
                "git": git,
                "providers": providers,
                "problems": problems,
                "next": next_step,
            }
        )
    else:
        _print_report(eyrie, storage, git, providers, problems)
        output.say(output.out, output.styled("\nNext: ", "bold"), next_step)
    return Exit.FAILED if problems else Exit.OK


async def _ask_agents(eyrie: Client) -> list[Provider]:
    providers = await list_all(eyrie.provider.list)

    async def ask(index: int) -> None:
        try:
            providers[index] = await eyrie.provider.get(providers[index]["id"], refresh=True)
        except EyrieError as error:
            providers[index]["problem"] = error.message

    async with trio.open_nursery() as nursery:
        for index in range(len(providers)):
            if providers[index]["available"]:
                nursery.start_soon(ask, index)
    return providers


def _home_problems(eyrie: Client, storage: StorageInfo) -> list[str]:
    home, version = eyrie.info["home"], eyrie.info["version"]
    problems = []
    if version != __version__:
        advice = "The daemon is replaced once no run is open" if is_older(version) else "Upgrade this command"
        problems.append(f"The daemon is {version} and this command {__version__}. {advice}.")
    if (free := shutil.disk_usage(home).free) < _FREE_BYTES_MIN:
        problems.append(f"The home's disk has only {output.size(free)} free. Make room.")
    if storage["rawFailures"]:
        problems.append(
            f"Writing raw files failed {storage['rawFailures']} times. The log in {home} says why."
        )
    return problems


async def _git_version() -> str | None:
    if program := host.find_program("git", os.environ.get("PATH", os.defpath)):
        with suppress(OSError), trio.move_on_after(_GIT_SECONDS):
            done = await trio.run_process([program, "--version"], capture_stdout=True, check=False)
            if found := re.search(rb"git version (\d+\.\d+\S*)", done.stdout):
                return found[1].decode(errors="replace")
    return None


def _git_problems(version: str | None) -> list[str]:
    need = "Worktrees and undo need git {}.{} or later".format(*_GIT_MIN)
    if version is None:
        return [f"{need}, and none was found. Install it."]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _GIT_MIN:
        return [f"{need}, and this is {version}. Upgrade it."]
    return []


def _condition(provider: Provider) -> str:
    if not provider["available"]:
        return "missing"
    if provider["auth"]["status"] == "required":
        return "logged out"
    return "failed" if "problem" in provider else "ready"


def _next_step(providers: list[Provider], default_id: str) -> str:
    ready = [found["id"] for found in providers if _condition(found) == "ready" and found["id"] != "demo"]
    if default_id in ready:
        return 'eyrie run "What does this project do?"'
    if ready:
        return f'eyrie run --provider {ready[0]} "What does this project do?"'
    return "install an agent and log in to it. Until then, try: eyrie run --provider demo hello"


def _print_report(
    eyrie: Client, storage: StorageInfo, git: str | None, providers: list[Provider], problems: list[str]
) -> None:
    events = output.counted(storage["events"], "event")
    size = output.size(
        storage["dbBytes"] + storage["walBytes"] + storage["rawBytes"] + storage["snapshotBytes"]
    )
    fields: dict[str, output.Cell] = {
        "Daemon": f"{eyrie.info['version']}, pid {eyrie.info['pid']}",
        "Home": f"{output.short_path(eyrie.info['home'])} ({events}, {size})",
        "Git": git or "not found",
        "Health": output.styled("\n".join(problems), "red") if problems else output.styled("good", "green"),
    }
    output.report_fields(None, fields)
    output.say(output.out)
    shown = listed_providers(providers, eyrie)
    output.print_table(["agent", "status", "version", "login", "program"], map(_row, shown))
    tell_of_absent_presets(providers, eyrie)
    for provider in shown:
        set_hint_ids(provider=provider["id"])
        is_logged_out = _condition(provider) == "logged out"
        advice = login_advice(provider) if is_logged_out else in_commands(provider.get("problem", ""))
        notes = [advice, describe_account(provider), *map(describe_limit, provider.get("limits", []))]
        if any(notes):
            name = output.styled(f"\n{provider['id']}: ", "bold")
            output.out.print(name + output.styled("\n  ".join(filter(None, notes))))


def _row(provider: Provider) -> list[output.Cell]:
    return [
        provider["id"],
        output.status(_condition(provider)),
        provider.get("version", ""),
        provider["auth"]["status"] if provider["available"] else "",
        output.short_path(provider.get("path", "")),
    ]


@click.command()
@click.option("--when-idle", is_flag=True, help="Interrupt nothing: wait until no run is open.")
@json_option
def stop(when_idle: bool) -> None:
    """Interrupt every run and stop the daemon."""

    async def stop_and_wait(eyrie: Client) -> None:
        pid = eyrie.info["pid"]
        if when_idle:
            output.hint("The daemon stops as soon as no run is open.")
        await eyrie.daemon.shutdown(when="idle" if when_idle else None)
        with trio.move_on_after(float("inf") if when_idle else _STOP_SECONDS_MAX):
            await host.wait_for_exit(pid)
            return output.report({"stopped": True, "pid": pid}, f"Stopped the daemon (pid {pid}).")
        raise EyrieError(
            "internal", f"The daemon (pid {pid}) is still there after {_STOP_SECONDS_MAX} seconds."
        )

    if trio.run(is_running, host.default_home()):
        ask_under_trio(stop_and_wait, upgrades=False)
    else:
        output.report({"stopped": False}, "No daemon is running.")
