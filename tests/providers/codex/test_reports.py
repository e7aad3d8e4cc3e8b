from datetime import datetime

import pytest

from eyrie_trio.protocol.events import Notice
from eyrie_trio.providers.codex.reports import Quota
from tests.support.transcripts import only


def test_a_quota_that_is_nearly_used_is_told_of_once_each_time():
    quota = Quota()

    def report(percent):
        bodies = quota.update({"primary": {"usedPercent": percent, "windowDurationMins": 300}})
        return [notice.text for notice in only(bodies, Notice)]

    told = ["95% of Codex's 5-hour limit is used."]
    assert [report(percent) for percent in (25, 95, 96, 3, 95)] == [[], told, [], [], told]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("Try again at 3:04 PM.", datetime(2027, 3, 1, 15, 5)),
        ("Upgrade, or try again at Mar 2nd, 2027 12:59 AM.", datetime(2027, 3, 2, 1, 0)),
        ("Try again later.", None),
    ],
)
def test_with_no_limit_reported_the_reset_is_read_from_the_message_and_is_never_early(words, expected):
    resets_at = Quota().resets_at(f"You've hit your usage limit. {words}", datetime(2027, 3, 1, 9))
    assert resets_at == (expected and expected.timestamp() * 1000)
