"""Tracks which run each of Codex's turns belongs to, stops turns, and decides when a run has ended.

Everything is routed by the ids in a message, never by which turn is the newest: Codex goes on talking about
a turn after its end, and sub-agents have turns of their own on the same connection.
"""

from functools import partial
from typing import Final

from eyrie_trio.protocol import events
from eyrie_trio.protocol.signals import BackgroundEnded, Checkpoint, Detached, NoRaw, Remember
from eyrie_trio.providers.codex.items import Run, Turn
from eyrie_trio.providers.common.jsonrpc import Fields, JsonRpc, RpcError, fields_of, objects_in, string_of

SETTLED_TURNS_KEPT: Final = 64  # Late messages about these turns are still routed. Older ones are ignored.
LATEST_TURN: Final = "latestTurn"  # The memo's key for the ids of the last logged turn. A review has two.


class Lifecycle:
    """The turns of one Codex process. Call `settle` after changing a turn, to learn what has ended."""

    def __init__(self, rpc: JsonRpc) -> None:
        self._rpc = rpc
        self.thread_id = ""
        self.setup = ""  # Digests of the thread's tools and instructions, added to each checkpoint.
        self.turns: dict[str, Turn] = {}
        self.latest_turn_ids: list[str] = []
        self.has_had_sub_agents = False
        self._run: Run | None = None
        self._has_background = False
        self._titles: dict[str, str] = {}  # Each sub-agent's title, by its thread.

    @property
    def is_working(self) -> bool:
        """Whether a turn is under way, which keeps the settings that it began with."""
        return self._run is not None or not all(turn.has_ended for turn in self.turns.values())

    # What the session asks for

    def begin(self, run: Run, method: str, params: Fields) -> None:
        self._run = run
        self._request_turn(run, method, params)

    def steer(self, parts: list[Fields]) -> None:
        """Steers with `turn/start`, which joins the open turn or begins one. `turn/steer` can lose a race."""
        params: Fields = {"input": parts}
        if run := self._run:
            if run.output_schema:
                params["outputSchema"] = run.output_schema
            run.steers_sent += 1
            params["clientUserMessageId"] = f"{run.id}/{run.steers_sent}"
            run.steers_unread.add(params["clientUserMessageId"])
        self._request_turn(run, "turn/start", params)

    def interrupt(self, run_id: str) -> None:
        run = self._run if self._run and self._run.id == run_id else None
        if run:
            run.is_stopping = True
        if run or run_id == events.BACKGROUND:
            for turn in self.turns.values():
                if turn.run is run:
                    self._stop(turn)

    def stop_call(self, call_id: str) -> None:
        """Ends one command, or one sub-agent's turn."""
        for turn in self.turns.values():
            if turn.parent_call_id == call_id:
                self._stop(turn)
            elif call_id in turn.calls:
                turn.stopped_calls.add(call_id)
                self._check_commands(turn)

    # What Codex says

    def model_answered(self, turn: Turn, requests_max: int | None) -> None:
        """Counts a finished model request. Codex has no limit on them, so the turn is interrupted at ours."""
        run = turn.run
        if not run or run.is_command or turn.parent_call_id or turn.has_ended or run.is_stopping:
            return
        run.model_requests += 1
        goes_on, turn.has_just_answered = not turn.has_just_answered, False
        if requests_max and run.model_requests + goes_on > requests_max:
            run.is_over_limit = True
            self.interrupt(run.id)

    def turn_started(self, thread_id: str, turn_fields: Fields) -> list[events.Body]:
        turn_id = turn_fields["id"]
        if not (string_of(thread_id) and string_of(turn_id)):
            raise ValueError("A turn without ids could never be ended")
        root = self.turns.get(turn_fields.get("rootTurnId") or turn_id)
        bodies: list[events.Body] = []
        if turn_id in self.turns:
            turn = self.turns[turn_id]
        elif thread_id != self.thread_id:
            turn, bodies = self._begin_sub_agent_turn(thread_id, turn_id, root)
        elif running := self.find_turn(thread_id, None):
            turn = running  # A review starts under a second id.
        else:
            turn = self._add(Turn(thread_id, turn_id, self._run))
        turn.started_id = turn_id
        if turn.is_stopping:
            self._send_interrupt(turn)
        if thread_id == self.thread_id:
            self.latest_turn_ids = [turn.id, turn_id]
            bodies.append(Remember(LATEST_TURN, self.latest_turn_ids))
        return bodies

    def spawned(self, turn: Turn, call_id: str, thread_id: str) -> bool:
        """Keeps a call open to represent a sub-agent's turn. Returns False if that turn has already begun."""
        if call_id not in turn.calls or any(other.thread_id == thread_id for other in self.turns.values()):
            return False
        self._titles[thread_id] = turn.calls.pop(call_id).title
        turn.spawns[thread_id] = call_id
        return True

    def call_started(self, turn: Turn, call_id: str) -> list[events.Body]:
        """Handles a call that starts after its turn has ended, which the model's JavaScript can cause."""
        if not turn.has_ended:
            return []
        if turn.is_stopping:
            self._check_commands(turn)
        if turn.run and (turn.is_stopping or turn.run is self._run):
            return []
        turn.run = None
        return self._detach(turn, [call_id])

    def find_turn(self, thread_id: object, turn_id: object) -> Turn | None:
        """Finds a turn by its id or, with no readable id, the one turn that the thread is running."""
        if turn_id and isinstance(turn_id, str):
            return self.turns.get(turn_id)
        running = (turn for turn in self.turns.values() if not turn.has_ended)
        return next((turn for turn in running if turn.thread_id == thread_id), None)

    def turn_completed(self, turn: Turn, ending: events.RunCompleted) -> list[events.Body]:
        turn.has_ended = True
        turn.is_stopping |= ending.status == "interrupted"
        bodies = [*turn.close_texts(), *turn.cancel_calls(keep=turn.commands())]
        bodies += [events.ToolCompleted(call_id, "completed") for call_id in turn.spawns.values()]
        turn.spawns.clear()
        turn.tag(bodies)
        if turn.calls:
            self._check_commands(turn)

        if turn.parent_call_id:
            bodies.append(_sub_agent_completed(turn, turn.parent_call_id, ending))
        elif turn.run:
            turn.run.end_as(ending, turn)
            if ending.status == "interrupted":
                self.interrupt(turn.run.id)  # Codex leaves its sub-agents running.
        elif ending.error:
            bodies += turn.tag([events.Notice("error", ending.error["code"], ending.error["message"])])
        return bodies

    def settle(self) -> list[events.Body]:
        bodies = self._end_run(self._run) if self._run and self._is_over(self._run) else []
        if self._has_background and all(turn.is_settled for turn in self.turns.values() if turn.was_detached):
            bodies.append(BackgroundEnded(run_id=events.BACKGROUND))
            self._has_background = False
        return bodies

    # Beginning

    def _request_turn(self, run: Run | None, method: str, params: Fields) -> None:
        if run:
            run.requests_unanswered += 1
        on_reply = partial(self._on_turn_reply, method, run, params.get("clientUserMessageId"))
        self._rpc.call(method, {"threadId": self.thread_id, **params}, on_reply)

    def _on_turn_reply(
        self, method: str, run: Run | None, steer_id: str | None, reply: Fields | RpcError
    ) -> list[events.Body]:
        bodies: list[events.Body] = [NoRaw()]  # A review's reply repeats its instructions.
        if run:
            run.requests_unanswered -= 1
        if not isinstance(reply, RpcError):
            turn_id = fields_of(reply.get("turn")).get("id")
            if method == "turn/start" and (running := self.find_turn(self.thread_id, None)):
                turn_id = running.id  # The input joined it. Older versions name a turn that never starts.
            if isinstance(turn_id, str):  # A compaction's turn is named only by `turn/started`.
                self._assign(turn_id, run)
        elif run and not steer_id:
            run.ending = events.RunCompleted("failed", error=reply.to_wire())
        else:
            text = f"Codex refused the message: {reply.reason}"
            bodies.append(events.Notice("error", "input.skipped", text))
            if run and steer_id:
                run.steers_unread.discard(steer_id)
        return bodies + self.settle()

    def _assign(self, turn_id: str, run: Run | None) -> None:
        """Assigns a turn to a run. The turn may be a background one that the prompt has joined."""
        turn = self.turns.get(turn_id) or self._add(Turn(self.thread_id, turn_id, run))
        if run and not turn.has_ended:
            turn.run = run
            if run.is_stopping:
                self._stop(turn)

    def _begin_sub_agent_turn(
        self, thread_id: str, turn_id: str, root: Turn | None
    ) -> tuple[Turn, list[events.Body]]:
        self.has_had_sub_agents = True
        spawner = next((turn for turn in self.turns.values() if thread_id in turn.spawns), None)
        source = spawner or root
        is_stopping = bool(source and source.is_stopping)
        run = source.run if source and (is_stopping or source.run is self._run) else None
        call_id = spawner.spawns.pop(thread_id) if spawner else turn_id
        turn = self._add(Turn(thread_id, turn_id, run, call_id, is_stopping=is_stopping))
        bodies: list[events.Body] = []
        if not spawner:  # The sub-agent got a second task, or began before Codex announced it.
            title = self._titles.get(thread_id, "Sub-agent")
            bodies.append(events.ToolStarted(call_id, "spawnAgent", "agent", title))
        if not run:
            bodies += self._detach(turn, [call_id])
        for body in bodies:
            body.run_id = turn.run_id
        return turn, bodies

    def _add(self, turn: Turn) -> Turn:
        settled = [known.id for known in self.turns.values() if known.is_settled]
        for turn_id in settled[:-SETTLED_TURNS_KEPT]:
            del self.turns[turn_id]
        self.turns[turn.id] = turn
        if not turn.run:
            turn.was_detached = self._has_background = True
        elif turn.run.is_stopping:
            turn.is_stopping = True
        return turn

    # Stopping

    def _stop(self, turn: Turn) -> None:
        if turn.is_stopping:
            return
        turn.is_stopping = True
        if not turn.has_ended:
            self._send_interrupt(turn)
        elif turn.calls:
            self._check_commands(turn)

    def _send_interrupt(self, turn: Turn) -> None:
        """Interrupts a turn. Codex refuses that before `turn/started`, so `turn_started` tries again."""
        if turn.started_id:
            params = {"threadId": turn.thread_id, "turnId": turn.started_id}
            self._rpc.call("turn/interrupt", params, lambda _reply: ())

    def _check_commands(self, turn: Turn) -> None:
        """Asks Codex which of the turn's commands still run, since it will never complete the others."""
        turn.checks_unanswered += 1
        on_reply = partial(self._on_terminals, turn, set(turn.calls))
        self._rpc.call("thread/backgroundTerminals/list", {"threadId": turn.thread_id}, on_reply)

    def _on_terminals(self, turn: Turn, asked_about: set[str], reply: Fields | RpcError) -> list[events.Body]:
        turn.checks_unanswered -= 1
        terminals = [] if isinstance(reply, RpcError) else objects_in(reply.get("data"))
        running = {
            call_id: string_of(terminal.get("processId"))
            for terminal in terminals
            if isinstance(call_id := terminal.get("itemId"), str) and call_id in turn.calls
        }
        keep = running.keys() | (turn.calls.keys() - asked_about)
        for call_id, process_id in running.items():
            # `turn/interrupt` leaves commands running. Only this turn's commands are ended.
            if turn.is_stopping or call_id in turn.stopped_calls:
                params = {"threadId": turn.thread_id, "processId": process_id}
                self._rpc.call("thread/backgroundTerminals/terminate", params, lambda _reply: ())
        if not turn.is_stopping:  # Codex will still report a command that has only just exited.
            keep |= turn.processes if turn.has_ended else turn.calls.keys()
        return turn.tag(turn.cancel_calls(keep)) + self.settle()

    # Ending

    def _is_over(self, run: Run) -> bool:
        if run.requests_unanswered or not run.ending:
            return False
        turns = [turn for turn in self.turns.values() if turn.run is run]
        if run.is_stopping:
            return all(turn.is_settled for turn in turns)
        return all(turn.has_ended and not turn.checks_unanswered for turn in turns if not turn.parent_call_id)

    def _end_run(self, run: Run) -> list[events.Body]:
        assert run.ending
        self._run = None
        bodies: list[events.Body] = []
        for turn in self.turns.values():
            if turn.run is run and not turn.is_settled:
                own_call = [turn.parent_call_id] if turn.parent_call_id and not turn.has_ended else []
                bodies += self._detach(turn, [*own_call, *turn.calls])
                turn.run = None
        if run.steers_unread:
            text = "The turn ended before Codex read the last message."
            bodies.append(events.Notice("warning", "input.skipped", text))
        if run.control and run.ending.status == "completed":
            bodies.append(events.ControlCompleted(run.control, run.result))
        if run.checkpoint:
            bodies.append(Checkpoint(run.checkpoint + self.setup))
        for body in (*bodies, run.ending):
            body.run_id = run.id
        return [*bodies, run.ending]

    def _detach(self, turn: Turn, call_ids: list[str]) -> list[events.Body]:
        turn.was_detached = self._has_background = True
        return [Detached(call_id, run_id=events.BACKGROUND) for call_id in call_ids]


def _sub_agent_completed(turn: Turn, call_id: str, ending: events.RunCompleted) -> events.ToolCompleted:
    completed = events.ToolCompleted(call_id, "completed", turn.last_answer, run_id=turn.run_id)
    if ending.error:
        completed.status, completed.output = "failed", ending.error["message"]
    elif ending.status == "interrupted":
        completed.status = "cancelled"
    return completed
