"""`protocol/option_shapes.py`: the declaration of a session's options, in the forms that mypy needs."""

import re

from eyrie_trio.protocol import scalars
from eyrie_trio.protocol.options import OPTIONS


def module():
    hints = {name: option.hint.removesuffix(" | None") for name, option in OPTIONS.items()}
    used = set(re.findall(r"\w+", " ".join(hints.values()))) & vars(scalars).keys()
    return "\n".join(
        [
            '"""Generated from `options.py` by `tools/generate`. Do not edit."""\n',
            "from collections.abc import Mapping, Sequence",
            "from typing import Literal, NotRequired, TypedDict\n",
            f"from eyrie_trio.protocol.scalars import {', '.join(sorted(used))}",
            "\nOptionName = Literal[",
            *(f'    "{name}",' for name in OPTIONS),
            "]\n\n\nclass GivenOptions(TypedDict, total=False):",
            *(f"    {OPTIONS[name].attribute}: {_read_only(hint)} | None" for name, hint in hints.items()),
            "\n\nclass ShownOptions(TypedDict):",
            *(_shown(name, hint) for name, hint in hints.items() if OPTIONS[name].rule.secret != "whole"),
            "",
        ]
    )


def _read_only(hint):
    return hint.replace("list[", "Sequence[").replace("dict[", "Mapping[")


def _shown(name, hint):
    if OPTIONS[name].rule.secret:
        return f"    {name}Names: NotRequired[list[str]]"
    plain = re.sub(r"\b(Name|PathText)\b", "str", hint)  # An agent's own values are not bounded.
    return f"    {name}: {plain if OPTIONS[name].default else f'NotRequired[{plain}]'}"
