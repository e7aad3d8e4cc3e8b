"""The table of methods: which function handles each. mypy fails if a function disagrees with its method.

A handler is called as soon as its request is read. If it returns an awaitable, a task finishes that.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, Final, Generic, ParamSpec, TypeVar, cast

from eyrie_trio.board import deletion, file_search
from eyrie_trio.board import sessions as board_sessions
from eyrie_trio.board import tasks as board
from eyrie_trio.history.search import Search
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.methods.table import Call, name_of
from eyrie_trio.server.connection import ClientConnection
from eyrie_trio.server.daemon import Daemon, DaemonRequest
from eyrie_trio.sessions import answers, turns
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.files.raw import RawFiles
from eyrie_trio.store.files.uploads import Uploads
from eyrie_trio.store.log import read
from eyrie_trio.store.tables import projects, runs, sessions, tasks, usage
from eyrie_trio.undo.record_store import RecordStore
from eyrie_trio.undo.rewind import Rewinder
from eyrie_trio.worktrees import lifecycle, merge, sync
from eyrie_trio.worktrees.manager import Worktrees

api: Final = Api(cast(Call, None))  # Its methods are only named here, and never called.

_HANDLERS: Final[dict[str, Callable[..., Any]]] = {}

_Owner = TypeVar("_Owner")
_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


def handler_of(method: str) -> Callable[..., Any]:
    if method not in _HANDLERS:
        _bind_history()
    return _HANDLERS[method]


class bind(Generic[_Params, _Result]):  # noqa: N801 (it reads as a verb in the table)
    def __init__(self, method: Callable[_Params, Coroutine[Any, Any, _Result]]) -> None:
        self._name = name_of(method)

    def to(
        self, handler: Callable[Concatenate[DaemonRequest, _Params], _Result | Awaitable[_Result]]
    ) -> None:
        _HANDLERS[self._name] = handler

    def in_transaction(self, handler: Callable[Concatenate[DaemonRequest, _Params], _Result]) -> None:
        def transact(request: DaemonRequest, /, *args: _Params.args, **params: _Params.kwargs) -> _Result:
            with request.db.transaction():
                return handler(request, *args, **params)

        _HANDLERS[self._name] = transact

    def to_change(self, change: Callable[Concatenate[Database, _Params], _Result]) -> None:
        """Like `in_transaction`, for a handler that needs only the database."""
        self.in_transaction(lambda request, /, *args, **params: change(request.db, *args, **params))

    def to_query(self, query: Callable[Concatenate[Database, _Params], _Result]) -> None:
        _HANDLERS[self._name] = lambda request, **params: query(request.db, **params)  # type: ignore[call-arg]

    def to_method(
        self,
        method: Callable[Concatenate[_Owner, _Params], _Result | Awaitable[_Result]],
        of: Callable[[DaemonRequest], _Owner],
    ) -> None:
        """Binds to a method of one of the daemon's objects. `of` finds that object, given the request."""
        _HANDLERS[self._name] = lambda request, **params: method(of(request), **params)  # type: ignore[call-arg]


bind(api.turn.start).to(turns.start_turn)
bind(api.turn.steer).to(turns.steer_turn)
bind(api.turn.interrupt).to(turns.interrupt_turn)
bind(api.control.run).to(turns.run_control)
bind(api.queue.add).to(turns.add_to_queue)
bind(api.queue.update).to(turns.update_queued)
bind(api.queue.remove).to(turns.remove_from_queue)
bind(api.queue.resume).to(turns.resume_queue)
bind(api.tool.stop).to(turns.stop_tool)
bind(api.request.list).to_query(read.list_requests)
bind(api.approval.respond).to(answers.respond_to_approval)
bind(api.input.respond).to(answers.respond_to_input)
bind(api.client_tool.claim).to(answers.claim_client_tool)
bind(api.client_tool.respond).to(answers.respond_to_client_tool)

bind(api.session.create).to(board_sessions.create_session)
bind(api.session.get).to_query(sessions.get)
bind(api.session.list).to_query(board_sessions.list_sessions)
bind(api.session.snapshot).to_query(read.snapshot)
bind(api.session.update).to(board_sessions.update_session)
bind(api.session.options).to(board_sessions.session_options)
bind(api.session.warm).to(turns.warm_session)
bind(api.session.native).to(turns.call_native)
bind(api.session.rewind).to_method(Rewinder.rewind, of=lambda it: it.daemon.rewinder)
bind(api.session.close).to(board_sessions.close_session)
bind(api.session.archive).to(deletion.archive_session)
bind(api.session.restore).to_change(deletion.restore_session)
bind(api.session.delete).to(deletion.delete_session)

bind(api.events.list).to_query(read.list_events)
bind(api.events.subscribe).to(DaemonRequest.subscribe_to_events)
bind(api.changes.subscribe).to(DaemonRequest.subscribe_to_changes)
bind(api.subscription.cancel).to_method(ClientConnection.cancel_subscription, of=lambda it: it.connection)
bind(api.run.get).to_query(runs.get)
bind(api.run.list).to_query(runs.list_runs)
bind(api.run.diff).to_method(RecordStore.diff, of=lambda it: it.daemon.records)
bind(api.usage.list).to_query(usage.list_usage)
bind(api.upload.create).to_method(Uploads.create, of=lambda it: it.services.uploads)
bind(api.upload.get).to_method(Uploads.get, of=lambda it: it.services.uploads)
bind(api.file.search).to(file_search.search_files)
bind(api.search.query).to_method(Search.query, of=lambda it: it.daemon.search)

bind(api.project.create).to_change(board.create_project)
bind(api.project.get).to_query(projects.get)
bind(api.project.list).to_query(projects.list_projects)
bind(api.project.update).to_change(board.update_project)
bind(api.project.add_repo).to_change(projects.add_repo)
bind(api.project.remove_repo).to_change(projects.remove_repo)
bind(api.project.archive).to(deletion.archive_project)
bind(api.project.restore).to_change(deletion.restore_project)
bind(api.project.delete).to(deletion.delete_project)

bind(api.repo.create).to(board.create_repo)
bind(api.repo.get).to_query(projects.get_repo)
bind(api.repo.list).to_query(projects.list_repos)
bind(api.repo.update).to_change(board.update_repo)
bind(api.repo.delete).to_change(projects.delete_repo)

bind(api.task.create).in_transaction(board.create_task)
bind(api.task.get).to_query(tasks.get)
bind(api.task.list).to_query(tasks.list_tasks)
bind(api.task.update).in_transaction(board.update_task)
bind(api.task.move).to_change(tasks.move)
bind(api.task.bind).in_transaction(board.bind_task)
bind(api.task.unbind).to_change(board.unbind_task)
bind(api.task.add_label).to_change(tasks.add_label)
bind(api.task.remove_label).to_change(tasks.remove_label)
bind(api.task.archive).to(deletion.archive_task)
bind(api.task.restore).to_change(deletion.restore_task)
bind(api.task.delete).to(deletion.delete_task)

bind(api.label.create).to_change(board.create_label)
bind(api.label.list).to_query(tasks.list_labels)
bind(api.label.update).to_change(board.update_label)
bind(api.label.delete).in_transaction(deletion.delete_label)

bind(api.worktree.create).to(lifecycle.create_worktree)
bind(api.worktree.get).to_method(Worktrees.get, of=lambda it: it.worktrees)
bind(api.worktree.list).to(lifecycle.list_worktrees)
bind(api.worktree.setup).to(lifecycle.set_up_worktree)
bind(api.worktree.status).to(merge.worktree_status)
bind(api.worktree.diff).to(merge.diff_worktree)
bind(api.worktree.commit).to(merge.commit_worktree)
bind(api.worktree.sync).to(sync.sync_worktree)
bind(api.worktree.push).to(sync.push_worktree)
bind(api.worktree.merge).to(merge.merge_worktree)
bind(api.worktree.remove).to(lifecycle.remove_worktree)

bind(api.provider.add).to_method(Catalog.add, of=lambda it: it.catalog)
bind(api.provider.get).to_method(Catalog.get, of=lambda it: it.catalog)
bind(api.provider.list).to_method(Catalog.list_providers, of=lambda it: it.catalog)
bind(api.provider.update).to_method(Catalog.update, of=lambda it: it.catalog)
bind(api.provider.remove).to_method(Catalog.remove, of=lambda it: it.catalog)

bind(api.initialize).to_method(Daemon.initialize, of=lambda it: it.daemon)
bind(api.daemon.shutdown).to_method(Daemon.request_shutdown, of=lambda it: it.daemon)
bind(api.storage.compact).to_method(Daemon.compact_storage, of=lambda it: it.daemon)
bind(api.storage.backup).to_method(Daemon.back_up, of=lambda it: it.daemon)
bind(api.debug.storage).to_method(Daemon.describe_storage, of=lambda it: it.daemon)
bind(api.debug.raw).to_method(RawFiles.page, of=lambda it: it.services.raw_files)


def _bind_history() -> None:
    """Binds the methods whose modules are imported on first use, so that the daemon starts sooner."""
    from eyrie_trio.history import archive, fork, native

    bind(api.session.fork).to(fork.fork)
    bind(api.session.export).to(archive.export)
    bind(api.session.import_).to(archive.import_archive)
    bind(api.history.list).to(native.list_conversations)
    bind(api.history.import_).to(native.import_conversation)
