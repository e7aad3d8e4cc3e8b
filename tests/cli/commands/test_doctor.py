from types import SimpleNamespace

import click
import pytest

from eyrie_trio import __version__
from eyrie_trio.cli.commands import doctor


def test_the_report_has_the_account_its_quotas_and_the_way_to_log_in(capsys):
    eyrie = SimpleNamespace(info={"version": "1", "pid": 1, "home": "/home"})
    storage = dict.fromkeys(["events", "dbBytes", "walBytes", "rawBytes", "snapshotBytes"], 0)
    logged_in = {
        "auth": {"status": "ok"},
        "account": {"label": "me@example.org", "plan": "max"},
        "limits": [{"id": "week", "name": "Weekly", "usedPercent": 41.6}],
    }
    logged_out = {"auth": {"status": "required", "command": "other login"}}
    providers = [
        {"id": "one", "available": True, **logged_in},
        {"id": "other", "available": True, **logged_out},
    ]

    with click.Context(doctor.doctor):
        doctor._print_report(eyrie, storage, "2.34.1", providers, [])

    assert capsys.readouterr().out.endswith(
        "one: me@example.org, max\n  Weekly: 42% used\n\nother: To log in: other login\n"
    )


@pytest.mark.parametrize(
    ("version", "way_out"),
    [
        (__version__, None),
        ("0.1.0", "The daemon is replaced once no run is open"),
        ("10.0.0", "Upgrade this command"),
    ],
)
def test_a_daemon_of_another_version_is_a_problem_with_a_way_out(tmp_path, version, way_out):
    eyrie = SimpleNamespace(info={"version": version, "home": tmp_path})
    expected = [f"The daemon is {version} and this command {__version__}. {way_out}."] if way_out else []

    assert doctor._home_problems(eyrie, {"rawFailures": 0}) == expected


@pytest.mark.parametrize(
    ("version", "advice"),
    [("2.25.1", "Upgrade it."), (None, "Install it."), ("2.34.1", None), ("3.0.0.windows.1", None)],
)
async def test_a_git_that_is_too_old_or_missing_is_a_problem(tmp_path, monkeypatch, version, advice):
    if version:
        (tmp_path / "says").write_text(f"#!/bin/sh\necho git version {version}\n")
        (tmp_path / "says").chmod(0o755)
        (tmp_path / "git").symlink_to("says")
    monkeypatch.setenv("PATH", str(tmp_path))

    assert await doctor._git_version() == version
    problems = doctor._git_problems(version)
    assert ["2.34 or later" in it and it.endswith(advice) for it in problems] == ([True] if advice else [])
