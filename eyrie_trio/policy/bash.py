"""Finds the programs that a bash command runs, and the files that it redirects output to.

tree-sitter-bash gives the structure. It reads some odd text differently from bash, so each piece of its tree
is checked against the text. A command that fails a check is unclear, and is never guessed at.
"""

import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Final

from eyrie_trio.protocol.limits import COMMAND_PARSE_MS_MAX, COMMAND_PARTS_MAX, COMMAND_PIPES_MAX

if TYPE_CHECKING:
    from tree_sitter import Node

Words = tuple[str, ...]

UNKNOWN: Final = "\1"  # Marks the place in a word from which its value is not known until the command runs.

# Work is counted in characters looked at. An ordinary command needs less than this, so it is never timed.
_UNTIMED_WORK: Final = 400_000
_WORK_PER_NODE: Final = 100

# The grammar loses some escapes and the `-` of `python - <<END`, takes `[` for syntax, and is unsafe beyond
# ASCII. So each of these is replaced by `%` before parsing.
_MASKED: Final = re.compile(r"\\[^'\n]|(?<=[ \t])-(?=[ \t]++[\d<])|(?<![^\s;&|(])\[(?=[ \t])|[^\t\n -~]")
_BLANK: Final = re.compile(r"(?:[ \t]++(?:\\\n)*+|\\\n(?=[ \t]))*+")
_BLANK_LINES: Final = re.compile(r"(?:\s|(?<=[\s&|;])\\\n|\\\n(?=\s))*+")
_SUBSTITUTION: Final = re.compile(r"`|\$[(\[{]")
_BARE_WORD: Final = re.compile(r"""(?:\\'|[^\s;&|<>()'"\\])*+""")
_PIECE: Final = re.compile(r"""'([^']*+)'|"((?:\\.|[^"\\])*+)"|\\(.)|([^'"\\]++)""", re.DOTALL)
_QUOTED: Final = re.compile(r"""\\([$`"\\])|\\\n|(`|\$(?=[\w({\[@*#?$!-]))""")
_EXPANDING: Final = re.compile(r"[$`*?(]|\[(?!\Z)|\{(?!\})")
_COMMANDS: Final = ("command", "declaration_command", "unset_command")
_TEXTS: Final = ("string", "string_content", "expansion")
_PLAIN: Final = re.compile(  # The nodes that do nothing but what the commands within them do.
    r"program|list|pipeline|subshell|comment|do_group|(redirected|compound|if|while|for)_statement|\w+_clause"
    r"|\w*command|command_name|\w+_substitution|\w+_redirect|heredoc_\w+|file_descriptor|\w*variable_\w+"
    r"|word|number|\w*string|string_content|concatenation|brace_expression|simple_expansion"
)


class Reader:
    """Reads a command line and the scripts nested in it, and notes what is true of them all."""

    def __init__(self) -> None:
        self.written: list[str] = []
        self.is_whole = True  # No limit stopped the reading.
        self.is_clear = True
        self.is_plain = True  # There is no arithmetic, function or other construct that no rule can describe.
        self._work = 0
        self._deadline: float | None = None

    def commands_in(self, text: str) -> list[tuple[Words, Words]]:
        """Reads one script, and returns the assignments and the words of each of its commands."""
        self.is_clear &= not re.search(r"[\x00-\x02]|\$\\\n", text)  # Our own marks, or a `$(` split in two.
        self._commands: list[tuple[Words, Words]] = []
        self._text = text.replace(UNKNOWN, "")
        self._masked = _MASKED.sub(lambda found: "%" * len(found[0]), self._text)
        self._prefixes: set[Node] = set()  # The assignments that belong to a command.
        self._expansion_end = 0  # Up to here the text is within `${...}`, where a word may hold spaces.
        root = _parse(self._masked.encode(), self._has_time_for)
        self.is_clear &= not (root is None or root.has_error or self._masked[: root.start_byte].strip())
        nodes = [root] if root else []
        while nodes and self._has_time_for(_WORK_PER_NODE + nodes[-1].end_byte - nodes[-1].start_byte):
            node = nodes.pop()
            self._check(node)
            self._read(node)
            nodes += reversed(node.named_children)
        self.is_whole &= root is not None and not nodes
        return self._commands

    def _has_time_for(self, work: int) -> bool:
        self._work += work
        if self._work <= _UNTIMED_WORK:
            return True
        self._deadline = self._deadline or time.thread_time() + COMMAND_PARSE_MS_MAX / 1000
        return time.thread_time() < self._deadline  # The whole daemon waits meanwhile.

    def _read(self, node: "Node") -> None:
        match node.type:
            case kind if kind in _COMMANDS:
                parts = [part for part in node.children if not part.type.endswith("_redirect")]
                count = next((at for at, part in enumerate(parts) if part.type != "variable_assignment"), 0)
                words = tuple(map(self._word, parts))
                self._commands.append((words[:count], words[count:]))
                self._prefixes.update(parts[:count])
            case "variable_assignment" if node not in self._prefixes:
                self._commands.append(((self._word(node),), ()))
            case "expansion":
                self._expansion_end = max(self._expansion_end, node.end_byte)
            case "for_statement":
                self._commands.append(((f"{self._word(node.named_children[0])}={UNKNOWN}",), ()))
            case "file_redirect" if targets := node.children_by_field_name("destination"):
                operator = next(child.type for child in node.children if not child.is_named)
                target = self._word(targets[0])
                self.is_clear &= len(targets) == 1 and "-" not in operator  # Others are arguments.
                if operator.startswith("<"):
                    self.is_plain &= UNKNOWN not in target and not target.startswith(("/dev/tcp", "/dev/udp"))
                elif not (operator == ">&" and target.isdecimal()):
                    self.written.append(target)

    def _check(self, node: "Node") -> None:
        """Marks the script as unclear if bash might read the node's text differently from the grammar."""
        kind, start, end, children = node.type, node.start_byte, node.end_byte, node.children
        edges = [start, *(at for child in children for at in child.byte_range), end]
        gaps = [self._masked[left:right] for left, right in zip(edges[::2], edges[1::2], strict=True)]
        if kind == "heredoc_redirect":
            is_clear = self._is_whole_heredoc(node) and not node.child_by_field_name("argument")
        elif kind == "heredoc_body":
            is_clear = True  # Its redirection has checked it.
        elif kind in ("raw_string", "comment"):
            is_clear = kind == "raw_string" or start == 0 or self._masked[start - 1] in " \t\n;"
        elif kind == "ansi_c_string":
            is_clear = "\\'" not in gaps[0]
        elif kind in _TEXTS or (not children and end < self._expansion_end):
            is_clear = not any(map(_SUBSTITUTION.search, gaps))
        elif not children:
            is_clear = not _SUBSTITUTION.search(gaps[0]) and bool(_BARE_WORD.fullmatch(gaps[0]))
            is_clear |= kind == "heredoc_start" or not self._text.strip()
        elif kind in _COMMANDS or kind.endswith("_redirect"):
            is_clear = all(map(_BLANK.fullmatch, gaps))
        elif kind in ("concatenation", "variable_assignment", "simple_expansion"):
            is_clear = not any(gaps)
        else:
            is_clear = all(map(_BLANK_LINES.fullmatch, gaps))
        opening = children[0].type if children else ""
        if opening in ("`", "$`"):  # Bash ends these at the next backtick, and reads their escapes twice.
            is_clear &= not re.search(r"[`\\]", self._text[children[0].end_byte : end - 1])
        self.is_clear &= is_clear and opening != "[" and not any(child.type == "``" for child in children)
        is_variable = kind == "expansion" and re.fullmatch(r"\$\{\w+\}", self._masked[start:end])
        self.is_plain &= bool(_PLAIN.fullmatch(kind) or is_variable) and opening not in ("((", "[[")

    def _is_whole_heredoc(self, node: "Node") -> bool:
        """Whether a here-document ends where bash ends it, and the grammar saw each substitution in it."""
        parts = {child.type: child for child in node.children}
        if not parts.keys() >= {"heredoc_start", "heredoc_body", "heredoc_end"}:
            return False
        start, body = parts["heredoc_start"], parts["heredoc_body"]
        opening = re.fullmatch(r"""(['"]?)([\w-]+)\1""", self._text[start.start_byte : start.end_byte])
        if not opening:
            return False
        indent = r"\t*" if "<<-" in parts else ""
        first = self._text.find("\n", start.end_byte)
        closing = re.compile(rf"\n{indent}{opening[2]}(?=\n|\Z)").search(self._text, first)
        if not closing or closing.end() != node.end_byte or self._masked[first : body.start_byte].strip():
            return False
        return bool(opening[1]) or not re.search(
            r"`|\\\n|\$[(\[]|\$\{(?!\w+\})", self._text[first : closing.end()]
        )

    def _word(self, node: "Node") -> str:
        """Returns a word without its quotes, and with UNKNOWN before each part that bash expands."""
        start, end = node.byte_range
        around = self._masked[start - 1 : start] + self._masked[end : end + 1]
        self.is_clear &= not around.strip(" \t\n;&|<>()`\\")  # The word must be whole.
        return _PIECE.sub(_unquote, self._text[start:end])


def _unquote(piece: re.Match[str]) -> str:
    single, double, escaped, bare = piece.groups("")
    double = _QUOTED.sub(lambda found: UNKNOWN + found[2] if found[2] else found[1] or "", double)
    return single + double + escaped.strip("\n") + _EXPANDING.sub(UNKNOWN + r"\g<0>", bare)


def _parse(source: bytes, has_time_for: Callable[[int], bool]) -> "Node | None":
    """Returns the tree's root, or None if the tree is too large or takes too long."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    if source.count(b"|") > COMMAND_PIPES_MAX:  # An error after a long pipeline takes gigabytes, in one step.
        return None
    try:
        tree = Parser(Language(tree_sitter_bash.language())).parse(
            lambda offset, _point: source[offset : offset + 4096],
            progress_callback=lambda _offset, _has_error: not has_time_for(len(source)),
        )
    except ValueError:
        return None
    return tree.root_node if tree.root_node.descendant_count <= COMMAND_PARTS_MAX else None
