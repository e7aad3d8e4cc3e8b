"""A session's options as flags, and the creation and update of a session with them."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Final, get_args

import click

from eyrie_trio.cli.lookup import current_directory, find_provider_id, note_session
from eyrie_trio.cli.options import DIRECTORY, Decorator, all_of
from eyrie_trio.cli.terminal import output
from eyrie_trio.client import Client
from eyrie_trio.protocol.shapes import ContinueCause, Mode, Session
from eyrie_trio.server.config import read_config

Options = dict[str, Any]  # Keyword arguments of `session.create` and `session.update`.

_BOOLEANS: Final = {"true": True, "false": False}


def _flag(
    name: str, place: str, *, convert: Callable[[Any], Any] | None = None, **settings: Any
) -> Decorator:
    """Declares a flag whose value goes to `place` in the command's `options`: `option` or `option.key`."""

    def store(context: click.Context, _parameter: click.Parameter, value: Any) -> None:
        options = context.params.setdefault("options", {})
        if value is None or value is False or value == () or context.resilient_parsing:
            return
        option, _, key = place.partition(".")
        value = convert(value) if convert else value
        value = {key: value} if key else value
        options[option] = options.get(option, {}) | value if isinstance(value, dict) else value

    return click.option(name, expose_value=False, callback=store, **settings)


def _repeatable(
    name: str, place: str, convert: Callable[[Any], Any], *, help: str, **settings: Any
) -> Decorator:
    return _flag(name, place, convert=convert, multiple=True, help=f"{help} Repeatable.", **settings)


def _pairs(texts: tuple[str, ...]) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts]
    if not all(name and equals for name, equals, _ in pairs):
        raise click.BadParameter("It takes NAME=VALUE.")
    return {name: value for name, _, value in pairs}


def _command_rules(patterns: tuple[str, ...]) -> list[dict[str, str]]:
    return [{"command": pattern} for pattern in patterns]


def _variables(texts: tuple[str, ...]) -> dict[str, str]:
    """Parses `--env`. A bare name takes its value from here, which keeps a secret out of shell history."""
    for name in texts:
        if "=" not in name and name not in os.environ:
            raise click.BadParameter(f"{name!r} is not set here. Give NAME=VALUE.")
    return _pairs(tuple(text if "=" in text else f"{text}={os.environ[text]}" for text in texts))


ephemeral_flag: Final = _flag(
    "--ephemeral", "ephemeral", is_flag=True, help="Keep nothing: the session goes when the command ends."
)
# These flags give a command `options`, which holds only those that were given.
option_flags: Final = all_of(
    _flag("--model", "model", metavar="ID", help="A model, by any name that the agent accepts."),
    _flag(
        "--mode",
        "session_config.mode",
        type=click.Choice(get_args(Mode)),
        help="What the agent may do without asking.",
    ),
    _flag("--effort", "session_config.effort", metavar="LEVEL", help="How hard the model thinks."),
    _repeatable(
        "--set",
        "session_config",
        _pairs,
        metavar="NAME=VALUE",
        help="Any setting that `eyrie provider show` lists.",
    ),
    _flag("--instructions", "instructions", metavar="TEXT", help="Add to the agent's system prompt."),
    _repeatable(
        "--env", "env", _variables, metavar="NAME[=VALUE]", help="A variable for the agent and its commands."
    ),
    _repeatable(
        "--add-dir", "additional_dirs", list, type=DIRECTORY, help="Another folder that it may work in."
    ),
    _flag(
        "--max-turns",
        "limits.maxTurns",
        type=click.IntRange(1),
        metavar="N",
        help="End a turn after N requests to the model.",
    ),
    _flag(
        "--max-cost-usd",
        "limits.maxCostUsd",
        type=click.FloatRange(0, min_open=True),
        metavar="USD",
        help="End a turn once it has cost this much.",
    ),
    _repeatable(
        "--allow",
        "policy.allow",
        _command_rules,
        metavar="COMMAND",
        help="Allow a command without asking, such as 'npm test *'.",
    ),
    _repeatable(
        "--deny",
        "policy.deny",
        _command_rules,
        metavar="COMMAND",
        help="Deny a command in every mode, such as 'git push *'.",
    ),
    _repeatable(
        "--auto-continue",
        "auto_continue",
        list,
        type=click.Choice(get_args(ContinueCause)),
        help="Go on unprompted when a usage limit resets, or after the daemon restarts.",
    ),
)


async def create_session(
    eyrie: Client,
    provider_id: str | None,
    options: Options,
    *,
    cwd: str | None,
    task_id: str | None,
    title: str | None = None,
) -> Session:
    provider_id = provider_id or await find_provider_id(eyrie, eyrie.info["defaultProvider"])
    cwd = cwd or (None if task_id else current_directory())
    options = await _with_booleans(eyrie, provider_id, cwd, await _with_defaults(eyrie, provider_id, options))
    created = await eyrie.session.create(provider_id, task_id=task_id, cwd=cwd, title=title, **options)
    return note_session(created)


async def update_session(eyrie: Client, session: Session, options: Options) -> Session:
    """Applies the options. Variables, folders, limits and rules are added to those that the session has."""
    if not any(value is not None for value in options.values()):
        return session
    options, cleared = dict(options), options.get("clear") or ()
    if "env" in options and "env" not in cleared:
        options["set_env"] = options.pop("env")
    if "additional_dirs" in options and "additionalDirs" not in cleared:
        folders = [*session.get("additionalDirs", []), *options["additional_dirs"]]
        options["additional_dirs"] = list(dict.fromkeys(folders))
    if "limits" in options and "limits" not in cleared:
        options["limits"] = session.get("limits", {}) | options["limits"]
    if "policy" in options and "policy" not in cleared:
        old: Options = dict(session.get("policy", {}))
        options["policy"] = old | {
            name: old.get(name, []) + [rule for rule in rules if rule not in old.get(name, [])]
            for name, rules in options["policy"].items()
        }
    options = await _with_booleans(eyrie, session["providerId"], session["cwd"], options)
    return await eyrie.session.update(session["id"], **options)


async def _with_defaults(eyrie: Client, provider_id: str, options: Options) -> Options:
    config = read_config(Path(eyrie.info["home"]))
    for name in config.default_model.keys() - {provider_id}:
        if name not in [each["id"] for each in (await eyrie.provider.list())["items"]]:
            output.warn(f"config.toml has a default_model for {name!r}, which is no provider's id.")
    mode = {"mode": config.default_mode} if config.default_mode else {}
    settings = mode | options.get("session_config", {})
    return {"model": config.default_model.get(provider_id), **options, "session_config": settings or None}


async def _with_booleans(eyrie: Client, provider_id: str, cwd: str | None, options: Options) -> Options:
    """Turns "true" and "false" into booleans, in the settings that the agent declares as switches."""
    settings = dict(options.get("session_config") or {})
    if not _BOOLEANS.keys() & settings.values():
        return options
    for field in (await eyrie.provider.get(provider_id, cwd=cwd))["sessionConfig"]:
        if field["type"] == "boolean" and settings.get(field["id"]) in _BOOLEANS:
            settings[field["id"]] = _BOOLEANS[settings[field["id"]]]
    return {**options, "session_config": settings}


def describe_options(session: Session) -> dict[str, str]:
    return {
        "Instructions": session.get("instructions", ""),
        "Variables": ", ".join(session.get("envNames", [])),
        "More folders": "\n".join(map(output.short_path, session.get("additionalDirs", []))),
        "Limits": ", ".join(f"{name} {most}" for name, most in session.get("limits", {}).items()),
        "Policy": json.dumps(session["policy"], ensure_ascii=False) if "policy" in session else "",
        "Goes on after": ", ".join(session.get("autoContinue", [])),
    }


def describe_agent(session: Session) -> str:
    settings = session["sessionConfig"]
    others = [f"{name} {value}" for name, value in settings.items() if name != "mode"]
    parts = [session["providerId"], session.get("model"), settings.get("mode"), *others]
    return ", ".join(str(part) for part in parts if part)
