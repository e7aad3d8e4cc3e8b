"""A line editor that stays at the bottom of the terminal while output goes by above it.

prompt_toolkit needs asyncio, so it runs in a thread of its own. Only this module's callbacks run there.
"""

import asyncio
import math
import re
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from enum import Enum, auto
from typing import Final, NamedTuple

import trio
from prompt_toolkit import ANSI, PromptSession
from prompt_toolkit.application import Application, run_in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import Completer, Completion, DummyCompleter, DynamicCompleter, WordCompleter
from prompt_toolkit.document import Document
from prompt_toolkit.enums import DEFAULT_BUFFER
from prompt_toolkit.filters import Condition, has_completions, has_focus
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.utils import suspend_to_background_supported

from eyrie_trio import host
from eyrie_trio.cli.terminal.output import TerminalStandIn, counted

# A terminal that knows these codes draws all that is between them at once, with no flicker.
_BEGIN_FRAME: Final = "\x1b[?2026h"
_END_FRAME: Final = "\x1b[?2026l"
_ESCAPE_SECONDS: Final = 0.05  # If nothing follows an Esc within this time, it is the Esc key itself.
_PASTE_LINES_MAX: Final = 5
_PASTE_CHARS_MAX: Final = 800
_FOLDED: Final = re.compile(r"\[Pasted text #\d+, [^\]]+\]")
_MENTION: Final = re.compile(r'(?<!\S)@("[^"]*|\S*)\Z')


class Key(Enum):
    STOP = auto()
    LEAVE = auto()
    BEGIN = auto()  # The user has begun a line that is not a command.
    NEXT_MODE = auto()


class FileQuery(NamedTuple):
    """Asks for the files that match what follows an `@`."""

    text: str
    paths: Future[list[str]]


class Editor:
    """`entries` gives what the user enters. `draw_foot` gives the changing lines above the editor."""

    def __init__(self, history: Sequence[str], draw_foot: Callable[[], str]) -> None:
        self.commands: dict[str, str] = {}  # What Tab completes, each with its description.
        self.is_busy = False  # While a turn runs, Ctrl-C stops it and keeps the line.
        # This channel needs no limit, since only typing fills it.
        self._send, self.entries = trio.open_memory_channel[str | Key | FileQuery](math.inf)
        self._trio = trio.lowlevel.current_trio_token()
        self._draw_foot = draw_foot
        self._foot = ""
        self._written: list[str] = []
        self._to_print: deque[str] = deque()
        self._open = ExitStack()
        self._thread: threading.Thread | None = None
        self._draft = Document()  # The line, while the editor is hidden.
        self._has_begun = False
        self._pastes: dict[str, str] = {}  # Each long paste, by the label that stands for it in the line.
        self._files = _FileCompleter(self.enter)
        output = create_output()
        if isinstance(output, Vt100_Output):
            output.enable_cpr = False  # Its answers could arrive while an approval is being read.
        self._is_at_mention = Condition(lambda: bool(_mention_in(self._line.document)))
        is_command = Condition(lambda: self.draft.startswith("/") and len(self.draft.split(" ")) == 1)
        self._session = PromptSession[None](
            lambda: ANSI(f"{self._foot}\x1b[1;36m> "),
            multiline=True,
            prompt_continuation="  ",
            history=InMemoryHistory(history),
            completer=DynamicCompleter(self._completer),
            complete_while_typing=is_command | self._is_at_mention,
            key_bindings=self._bindings(),
            erase_when_done=True,
            output=output,
        )
        self._line = self._session.default_buffer
        self._line.accept_handler = self._accept  # The default handler ends the editor.
        self._line.on_text_changed += self._note_typing
        self._session.app.ttimeoutlen = _ESCAPE_SECONDS
        self._session.app.before_render += self._print_above
        self._session.app.after_render += _end_frame

    @property
    def draft(self) -> str:
        """The line that is being typed, with its pastes unfolded."""
        return _FOLDED.sub(lambda label: self._pastes.get(label[0], label[0]), self._line.text)

    def folded(self, text: str) -> str:
        """Returns the text with a label in place of each long paste."""
        for label, pasted in sorted(self._pastes.items(), key=lambda paste: -len(paste[1])):
            text = text.replace(pasted, label)
        return text

    def give_back(self, text: str) -> None:
        """Puts text that could not be sent before whatever has been typed since."""

        def insert() -> None:
            self._line.document = Document("\n".join(filter(None, [text, self._line.text])))

        text = self.folded(text)
        if self._thread and (loop := self._session.app.loop):
            loop.call_soon_threadsafe(insert)
        else:
            self._draft = Document("\n".join(filter(None, [text, self._draft.text])))

    def refresh(self) -> None:
        self._trio.run_sync_soon(self._hand_over, idempotent=True)

    def show(self) -> None:
        """Shows the editor. Until `hide`, what is written to stdout and stderr appears above it."""
        self._foot, started = self._draw_foot(), threading.Event()
        self._thread = threading.Thread(target=self._run, args=[started], daemon=True)
        self._thread.start()
        started.wait()
        above = TerminalStandIn(self._write)
        self._open.enter_context(redirect_stdout(above))
        self._open.enter_context(redirect_stderr(above))

    def hide(self) -> None:
        thread, self._thread, app = self._thread, None, self._session.app
        if thread is None:
            return
        if loop := app.loop:
            with suppress(RuntimeError):  # It has just ended by itself.
                loop.call_soon_threadsafe(lambda: app.is_done or app.exit())
        thread.join()
        self._open.close()
        self._draft = self._line.document
        print(*self._to_print, *self._written, sep="", end="", flush=True)
        self._to_print.clear()
        self._written.clear()

    def _write(self, text: str) -> None:
        if text:  # Drawing the foot ends in an empty write.
            self._written.append(text)
            self.refresh()

    def _hand_over(self) -> None:
        """Gives the editor's thread the new foot and output together, so no frame shows a paragraph twice."""
        if self._thread:
            self._foot = self._draw_foot()
            self._to_print.extend(self._written)
            self._written.clear()
            self._session.app.invalidate()

    def _run(self, started: threading.Event) -> None:
        try:
            with suppress(EOFError):
                self._session.prompt(
                    default=self._draft, pre_run=started.set, handle_sigint=False, set_exception_handler=False
                )
        finally:
            started.set()
            if self._thread:  # Nobody asked it to end, so the terminal has hung up.
                self.enter(Key.LEAVE)

    def _is_escape_alone(self) -> bool:
        """Whether Esc came by itself. With Alt, a key sends Esc and its own code together."""
        keys = self._session.app.key_processor
        return not keys.input_queue and len(keys.key_buffer) == 1

    def _label_at_cursor(self) -> str:
        return next(filter(self._line.document.text_before_cursor.endswith, self._pastes), "")

    def _completer(self) -> Completer:
        if self._is_at_mention():
            return self._files
        names = list(self.commands) if self.draft.startswith("/") else []
        return WordCompleter(names, meta_dict=self.commands, sentence=True)

    def _print_above(self, app: Application[None]) -> None:
        if self._to_print:
            app.output.write_raw(_BEGIN_FRAME)
            app.renderer.erase()
            app.output.enable_autowrap()
            while self._to_print:
                app.output.write_raw(self._to_print.popleft())

    def _note_typing(self, buffer: Buffer) -> None:
        had_begun, self._has_begun = self._has_begun, buffer.text[:1] not in ("", "/")
        if self._has_begun and not had_begun:
            self.enter(Key.BEGIN)

    def _accept(self, buffer: Buffer) -> bool:
        self.enter(self.draft)
        self._has_begun = False
        return False  # The line is not kept.

    def enter(self, entry: str | Key | FileQuery) -> None:
        self._trio.run_sync_soon(self._send.send_nowait, entry)

    def _bindings(self) -> KeyBindings:
        keys, is_editing = KeyBindings(), has_focus(DEFAULT_BUFFER)

        @keys.add("enter", filter=is_editing)
        def send(event: KeyPressEvent) -> None:
            buffer = event.current_buffer
            chosen = buffer.complete_state and buffer.complete_state.current_completion
            if chosen and chosen.text.startswith("@"):
                buffer.complete_state = None  # This Enter only takes the file that the arrows chose.
            elif buffer.document.text_before_cursor.endswith("\\"):
                buffer.delete_before_cursor()
                buffer.newline(copy_margin=False)
            else:
                buffer.validate_and_handle()

        @keys.add("escape", "enter", filter=is_editing)
        def new_line(event: KeyPressEvent) -> None:
            event.current_buffer.newline(copy_margin=False)

        @keys.add("c-c", filter=is_editing)
        def stop(event: KeyPressEvent) -> None:
            if self.draft and not self.is_busy:
                event.current_buffer.reset(append_to_history=True)
            else:
                self.enter(Key.STOP)

        @keys.add("escape", filter=is_editing & Condition(self._is_escape_alone), eager=True)
        def escape(event: KeyPressEvent) -> None:
            if event.current_buffer.complete_state:
                event.current_buffer.cancel_completion()
            elif self.is_busy:
                self.enter(Key.STOP)

        @keys.add("c-s", filter=is_editing)
        def steer(event: KeyPressEvent) -> None:
            if self.draft.strip():
                self.enter("/steer " + self.draft.removeprefix("/steer "))
                event.current_buffer.reset(append_to_history=True)

        @keys.add("s-tab", filter=is_editing & ~has_completions)
        def next_mode(_event: KeyPressEvent) -> None:
            self.enter(Key.NEXT_MODE)

        @keys.add("tab", filter=is_editing & self._is_at_mention)
        async def take_best_file(event: KeyPressEvent) -> None:
            buffer, typed = event.current_buffer, event.current_buffer.document
            if (found := await self._files.find(typed)) and buffer.document == typed:
                buffer.apply_completion(found[0])

        @keys.add(Keys.BracketedPaste, filter=is_editing)
        def paste(event: KeyPressEvent) -> None:
            text = shown = event.data.replace("\r\n", "\n").replace("\r", "\n")
            if (lines := len(text.splitlines())) > _PASTE_LINES_MAX or len(text) > _PASTE_CHARS_MAX:
                size = counted(lines, "line") if lines > 1 else counted(len(text), "character")
                shown = f"[Pasted text #{len(self._pastes) + 1}, {size}]"
                self._pastes[shown] = text
            event.current_buffer.insert_text(shown)

        @keys.add("backspace", filter=is_editing & Condition(lambda: bool(self._label_at_cursor())))
        def erase_paste(event: KeyPressEvent) -> None:
            event.current_buffer.delete_before_cursor(len(self._label_at_cursor()))

        @keys.add("c-x", "c-e", filter=is_editing)
        def edit(event: KeyPressEvent) -> None:
            event.current_buffer.text = self.draft
            event.current_buffer.open_in_editor(validate_and_handle=True)

        @keys.add("c-d", filter=is_editing & Condition(lambda: not self.draft))
        def leave(_event: KeyPressEvent) -> None:
            self.enter(Key.LEAVE)

        @keys.add("c-z", filter=suspend_to_background_supported())
        def suspend(_event: KeyPressEvent) -> None:
            run_in_terminal(_suspend)

        return keys


def _mention_in(document: Document) -> str:
    """Returns the `@` and the word or open quote after it that end at the cursor, or nothing."""
    found = _MENTION.search(document.current_line_before_cursor)
    return found[0] if found else ""


class _FileCompleter(DummyCompleter):
    def __init__(self, ask: Callable[[FileQuery], None]) -> None:
        self._ask = ask

    async def find(self, document: Document) -> list[Completion]:
        mention = _mention_in(document)
        self._ask(query := FileQuery(mention[1:].removeprefix('"'), Future()))
        return [
            Completion(f'@"{path}" ' if re.search(r"\s", path) else f"@{path} ", -len(mention), display=path)
            for path in await asyncio.wrap_future(query.paths)
        ]

    async def get_completions_async(
        self, document: Document, _event: object
    ) -> AsyncGenerator[Completion, None]:
        for completion in await self.find(document):
            yield completion


def _end_frame(app: Application[None]) -> None:
    app.output.write_raw(_END_FRAME)
    app.output.flush()


def _suspend() -> None:
    """Suspends the process. Another thread gets the signal, so this one waits for it to take effect."""
    host.suspend()
    time.sleep(0.3)
