from types import SimpleNamespace

import click

from eyrie_trio.cli import doctor


def test_the_report_has_the_account_its_quotas_and_the_way_to_log_in(capsys):
    eyrie = SimpleNamespace(info={"version": "1", "pid": 1, "home": "/home"})
    storage = dict.fromkeys(["events", "dbBytes", "walBytes", "rawBytes"], 0)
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
        doctor._print_report(eyrie, storage, providers, [])

    assert capsys.readouterr().out.endswith(
        "one: me@example.org, max\n  Weekly: 42% used\n\nother: To log in: other login\n"
    )
