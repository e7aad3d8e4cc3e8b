"""Judges one tool call by a policy's rules. In doubt, a deny rule matches and an allow rule does not."""

import os
import re
import shlex
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice, product, takewhile
from pathlib import PurePath
from typing import Any, Final, Literal, NamedTuple

from eyrie_trio.policy.bash import UNKNOWN, Words
from eyrie_trio.policy.wrappers import ASSIGNMENT, Command, Effects, launched, operands, program_name
from eyrie_trio.protocol.limits import COMMAND_PARTS_MAX

Rule = Mapping[str, str]

# A command is matched as one line of text. No word can hold the characters that end its parts.
_WORD_END: Final = "\0"
_ASSIGNMENT_END: Final = "\2"
# An allow rule sees a glob as it is written. Of any other expansion it sees only the mark.
_EXPANDED: Final = re.compile(f"{UNKNOWN}(?=[*?])|({UNKNOWN})[^{_WORD_END}{_ASSIGNMENT_END}]*")
_MOVING: Final = frozenset({"cd", "pushd", "popd", ".", "source"})  # These may change the folder.
_NO_FILES: Final = ("/dev/null", "/dev/stdout", "/dev/stderr")
_HOME: Final = re.compile(r"^\$(HOME\b|\{HOME\})")
_OPTION: Final = re.compile(r"--?\w[\w-]*")
_IN_NO_NAME: Final = re.compile("[\0\ud800-\udc7f\udd00-\udfff]")  # The system refuses a name with these.
_READINGS_MAX: Final = 20  # How many ways to read one command, or folders to look in, a deny rule tries.
_RULES_CACHED: Final = 4096  # Parsing a rule takes ten times as long as matching it.


class Call(NamedTuple):
    tool_name: str | None
    command: str | None = None
    shell: Literal["bash", "other"] = "bash"
    edited_paths: Sequence[str] = ()
    workdir: str | None = None  # Where the command starts. If unknown, no rule allows `> relative/path`.


class Verdict(NamedTuple):
    """`unclear` means that a deny rule may apply, but the call's text does not tell."""

    kind: Literal["deny", "unclear", "allow", "unmatched"]
    rule: Rule | None = None  # The deny rule that matched.


def judge(policy: Mapping[str, Any], call: Call, cwd: str | os.PathLike[str]) -> Verdict:
    """Returns what the rules say of a call. `edit` rules start from `cwd`."""
    deny, allow, root = policy.get("deny") or (), policy.get("allow") or (), os.path.realpath(cwd)
    effects = Effects(call.command if call.command and call.shell == "bash" else "")
    commands, written = effects.commands, [path for path in effects.written if path not in _NO_FILES]
    start, targets = os.path.join(root, call.workdir or ""), [*call.edited_paths, *written]
    paths, folders = {os.path.join(start, path) for path in targets}, _folders_visited(commands, start)
    names = "".join([*paths, *folders]).replace(os.sep, "/")
    if is_too_deep := names.count("/") > COMMAND_PARTS_MAX:  # Each folder costs a system call.
        paths, folders = set(), []
    real_paths = set(map(_real_path, paths))

    spellings = {spelling for command in commands for spelling in islice(_spellings(command), _READINGS_MAX)}
    lines, by_options = _Lines(map(_spaced, spellings)), _by_options(spellings)
    places = product(set(map(_real_path, folders)), set(map(_expanded, targets)))
    likely = {os.path.join(folder, path) for folder, path in places}
    all_paths = sorted({os.path.normpath(path).casefold() for path in paths | real_paths | likely})
    denied: list[str] = []
    for rule in deny:
        patterns = _deny_patterns(rule["command"]) if "command" in rule and call.command else ()
        denied += [pattern.whole for pattern in patterns]
        if (
            _names_tool(rule, call)
            or any(lines.matching(it.whole) or it.matches_reordered(by_options) for it in patterns)
            or ("edit" in rule and all_paths and _paths_matching(rule["edit"], root, all_paths, widely=True))
        ):
            return Verdict("deny", rule)

    if is_too_deep or not effects.is_whole:
        return Verdict("unclear" if deny else "unmatched")
    if not effects.is_clear or (call.command is not None and call.shell != "bash"):
        return Verdict("unclear" if denied else "unmatched")
    if _may_match(denied, {" ".join((*words, "")) for words in spellings}):
        return Verdict("unclear")
    if any(_names_tool(rule, call) for rule in allow):
        return Verdict("allow")

    in_order = sorted(real_paths)
    for rule in allow:
        if "edit" in rule and real_paths:
            real_paths -= _paths_matching(rule["edit"], root, in_order, widely=False)
    stays = call.workdir and not any(it.wrapper or _MOVING.intersection(it.words[:1]) for it in commands)
    is_placed = all(UNKNOWN not in it and (os.path.isabs(it) or stays) and it[:1] != "~" for it in written)
    rules = [rule["command"] for rule in allow if "command" in rule]
    is_covered = not real_paths and is_placed and effects.is_plain and _covers(rules, commands)
    return Verdict("allow" if is_covered and (commands or paths) else "unmatched")


class _Lines:
    """A set of commands, which many patterns can search quickly."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = set(lines)
        self._all = "".join(self._lines)

    def matching(self, pattern: str) -> set[str]:
        if not all(piece in self._all for piece in pattern.split("*")):
            return set()
        return {line for line in self._lines if _matches(pattern, line)}


def _matches(pattern: str, text: str) -> bool:
    """Whether the text fits a pattern in which `*` stands for any characters. It never backtracks."""
    if "*" not in pattern:
        return pattern == text
    first, *middle, last = pattern.split("*")
    at, end = len(first), len(text) - len(last)
    if at > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        if (at := text.find(piece, at, end)) < 0:
            return False
        at += len(piece)
    return True


def _names_tool(rule: Rule, call: Call) -> bool:
    return "tool" in rule and call.tool_name is not None and _matches(rule["tool"], call.tool_name)


def _line(words: Words, assignments: Words = ()) -> str:
    return "".join(each + _ASSIGNMENT_END for each in assignments) + "".join(w + _WORD_END for w in words)


@lru_cache(_RULES_CACHED)
def _split_rule(rule: str) -> Command:
    try:
        words = tuple(shlex.split(rule))
    except ValueError:  # A quote that is never closed is an ordinary character.
        words = tuple(rule.split())
    assignments = tuple(takewhile(ASSIGNMENT.match, words))
    return Command(assignments, words[len(assignments) :])


def _pattern(words: Words, assignments: Words = ()) -> str:
    """Returns a rule's words as a pattern for lines. A final `*` also matches no word at all."""
    return _line(words[:-1], assignments) + "*" if words[-1:] == ("*",) else _line(words, assignments)


class _DenyPattern(NamedTuple):
    """A deny rule's command as a pattern. It does not tell a space within a word from one between words."""

    whole: str
    options: set[str]
    without_options: str

    def matches_reordered(self, groups: dict[frozenset[str], _Lines]) -> bool:
        """Whether a command has the rule's options in any place, and its other words in their order."""
        having_them = (rest for given, rest in groups.items() if self.options <= given)
        return bool(self.options) and any(rest.matching(self.without_options) for rest in having_them)


@lru_cache(_RULES_CACHED)
def _deny_patterns(rule: str) -> list[_DenyPattern]:
    """Claude Code writes `git push:*` for `git push *`, so such a rule is read in both ways."""
    patterns = []
    for assignments, words, *_ in map(_split_rule, {rule, re.sub(r":\*$", " *", rule)}):
        if words and not words[0].startswith("*"):
            words = (program_name(words[0]), *words[1:])
        whole = _pattern((*assignments, *words)).replace(_WORD_END, " ")
        options, rest = _split_options(tuple(whole.split(" ")))
        patterns.append(_DenyPattern(whole, options, " ".join(rest)))
    return patterns


def _spellings(command: Command) -> Iterator[Words]:
    """Yields a command as it is, and without its folder, its launcher or early options, as `git -C dir`."""
    yield (*command.assignments, *command.words)
    readings = [command.words] if command.words else []
    for words in readings:  # The list grows by what each reading launches.
        readings += islice(launched(words), _READINGS_MAX)
        program = program_name(words[0])
        for start in {1, *islice(operands(words, "Cc" if program == "git" else None), _READINGS_MAX)}:
            yield (program, *words[start:])


def _spaced(words: Words) -> str:
    return " ".join((*words, "")).replace(UNKNOWN, "")


def _split_options(words: Words) -> tuple[set[str], Words]:
    """Returns the options and the other words. `-rf` is two options, but a longer `-delete` is one."""
    options = set(filter(_OPTION.fullmatch, words))
    short = {option for option in options if re.fullmatch(r"-[a-zA-Z]{1,4}", option)}
    return options - short | set("".join(short)), tuple(word for word in words if word not in options)


def _by_options(spellings: set[Words]) -> dict[frozenset[str], _Lines]:
    """Groups commands by their options, and keeps their other words."""
    groups: dict[frozenset[str], list[str]] = {}
    for options, rest in map(_split_options, spellings):
        groups.setdefault(frozenset(options), []).append(_spaced(rest))
    return {options: _Lines(lines) for options, lines in groups.items()}


def _expanded(path: str) -> str:
    path = _HOME.sub("~", path.replace(UNKNOWN, ""))
    return os.path.expanduser("~") + path[1:] if path.partition("/")[0] == "~" else path


def _folders_visited(commands: list[Command], start: str) -> list[str]:
    """Returns each folder in which a command may run, given each `cd`."""
    folders = [start]
    moves = (it.words[-1] for it in commands if it.words[:1] in (("cd",), ("pushd",)))
    for target in map(_expanded, islice(moves, _READINGS_MAX)):
        folders += [os.path.join(start, target), os.path.join(folders[-1], target)]  # A subshell moves back.
    return folders


def _may_match(patterns: list[str], lines: set[str]) -> bool:
    """Whether a command could match a pattern once its words are expanded, as `git $verb` could."""
    heads = _ASSIGNMENT_END + _ASSIGNMENT_END.join(pattern.partition("*")[0] for pattern in patterns)
    open_heads = tuple(pattern.partition("*")[0] for pattern in patterns if "*" in pattern)
    known = {line.partition(UNKNOWN)[0] for line in lines if UNKNOWN in line and patterns}
    return any(_ASSIGNMENT_END + start in heads or start.startswith(open_heads) for start in known)


def _covers(rules: list[str], commands: list[Command]) -> bool:
    """Whether each command matches a rule. A wrapped one may instead be named by its wrapper's rule."""
    line_of = {id(each): _EXPANDED.sub(r"\1", _line(each.words, each.assignments)) for each in commands}
    lines = _Lines(line_of.values())
    named: dict[str, set[str]] = {}  # For each line that is matched, the words of the rules that match it.
    for assignments, words, *_ in map(_split_rule, rules if commands else ()):
        for line in lines.matching(_pattern(words, assignments)):
            if line.count(_ASSIGNMENT_END) == len(assignments):
                named.setdefault(line, set()).update(words)
    return all(
        command.is_only_shell
        or line_of[id(command)] in named
        or (command.wrapper and {*command.words[:1]} <= named.get(line_of[id(command.wrapper)], set()))
        for command in commands
    )


def _real_path(path: str) -> str:
    return os.path.realpath(_IN_NO_NAME.sub("?", path))


def _paths_matching(pattern: str, root: str, paths: list[str], *, widely: bool) -> set[str]:
    """Returns the sorted `paths` that an `edit` rule matches. `widely` ignores case and follows links."""
    parts = PurePath(os.path.expanduser(_IN_NO_NAME.sub("?", pattern))).parts
    fixed = list(takewhile(lambda part: "*" not in part, parts))
    base, globs = os.path.normpath(os.path.join(root, *fixed)), parts[len(fixed) :] or ("**",)
    bases = {base.casefold(), _real_path(base).casefold()} if widely else {base}
    globs = tuple(glob.casefold() if widely else glob for glob in globs)
    pairs = ((base, path) for base in bases for path in _starting_with(base, paths))
    inside = ((base, path) for base, path in pairs if PurePath(path).is_relative_to(base))
    return {path for base, path in inside if _fits(globs, PurePath(path).relative_to(base).parts)}


def _starting_with(start: str, ordered: list[str]) -> list[str]:
    return ordered[
        bisect_left(ordered, start) : bisect_right(ordered, start, key=lambda it: it[: len(start)])
    ]


def _fits(globs: Words, names: Words) -> bool:
    reached = {0}  # How many of the names the globs so far may have used.
    for glob in globs:
        if glob == "**" and reached:
            reached = set(range(min(reached), len(names) + 1))
        else:
            reached = {at + 1 for at in reached if at < len(names) and _matches(glob, names[at])}
    return len(names) in reached
