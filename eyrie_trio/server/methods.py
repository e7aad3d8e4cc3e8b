"""The table of methods: which function handles each. mypy fails if a function disagrees with its method.

A handler is called as soon as its request is read. If it returns an awaitable, a task finishes that.
"""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, Final, Generic, ParamSpec, TypeVar

from eyrie_trio.board import deletion
from eyrie_trio.board import sessions as board_sessions
from eyrie_trio.board import tasks as board
from eyrie_trio.protocol.methods import Api
from eyrie_trio.protocol.methods.board import (
    ChangesMethods,
    LabelMethods,
    ProjectMethods,
    RepoMethods,
    TaskMethods,
    WorktreeMethods,
)
from eyrie_trio.protocol.methods.daemon import (
    DaemonMethods,
    DebugMethods,
    ProviderMethods,
    StorageMethods,
    SubscriptionMethods,
)
from eyrie_trio.protocol.methods.log import (
    EventsMethods,
    HistoryMethods,
    RunMethods,
    SearchMethods,
    UploadMethods,
)
from eyrie_trio.protocol.methods.sessions import SessionMethods
from eyrie_trio.protocol.methods.table import name_of
from eyrie_trio.protocol.methods.turns import (
    ApprovalMethods,
    ClientToolMethods,
    ControlMethods,
    InputMethods,
    QueueMethods,
    ToolMethods,
    TurnMethods,
)
from eyrie_trio.server.daemon import DaemonRequest
from eyrie_trio.sessions import answers, turns
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.log import read
from eyrie_trio.store.tables import projects, runs, sessions, tasks
from eyrie_trio.worktrees import methods as worktrees

_HANDLERS: Final[dict[str, Callable[..., Any]]] = {}

_Params = ParamSpec("_Params")
_Result = TypeVar("_Result")


def handler_of(method: str) -> Callable[..., Any]:
    if method not in _HANDLERS:
        _bind_history()
    return _HANDLERS[method]


class bind(Generic[_Params, _Result]):  # noqa: N801 (it reads as a verb in the table)
    def __init__(self, method: Callable[Concatenate[Any, _Params], Coroutine[Any, Any, _Result]]) -> None:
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

    def to_query(self, query: Callable[Concatenate[Database, _Params], _Result]) -> None:
        _HANDLERS[self._name] = lambda request, **params: query(request.db, **params)  # type: ignore[call-arg]

    def to_part(
        self, pick: Callable[[DaemonRequest], Callable[_Params, _Result | Awaitable[_Result]]]
    ) -> None:
        """Binds the method to a method of one of the daemon's objects, which `pick` chooses."""
        _HANDLERS[self._name] = lambda request, **params: pick(request)(**params)  # type: ignore[call-arg]


bind(TurnMethods.start).to(turns.start_turn)
bind(TurnMethods.steer).to(turns.steer_turn)
bind(TurnMethods.interrupt).to(turns.interrupt_turn)
bind(ControlMethods.run).to(turns.run_control)
bind(QueueMethods.add).to(turns.add_to_queue)
bind(QueueMethods.remove).to(turns.remove_from_queue)
bind(QueueMethods.resume).to(turns.resume_queue)
bind(ToolMethods.stop).to(turns.stop_tool)
bind(ApprovalMethods.respond).to(answers.respond_to_approval)
bind(InputMethods.respond).to(answers.respond_to_input)
bind(ClientToolMethods.respond).to(answers.respond_to_client_tool)

bind(SessionMethods.create).to(board_sessions.create_session)
bind(SessionMethods.get).to_query(sessions.get)
bind(SessionMethods.list).to_query(board_sessions.list_sessions)
bind(SessionMethods.snapshot).to_query(read.snapshot)
bind(SessionMethods.update).to(board_sessions.update_session)
bind(SessionMethods.options).to(board_sessions.session_options)
bind(SessionMethods.warm).to(turns.warm_session)
bind(SessionMethods.native).to(turns.call_native)
bind(SessionMethods.rewind).to_part(lambda request: request.daemon.rewinder.rewind)
bind(SessionMethods.close).to(board_sessions.close_session)
bind(SessionMethods.archive).to(deletion.archive_session)
bind(SessionMethods.restore).in_transaction(deletion.restore_session)
bind(SessionMethods.delete).to(deletion.delete_session)

bind(EventsMethods.list).to_query(read.list_events)
bind(EventsMethods.subscribe).to(DaemonRequest.subscribe_to_events)
bind(ChangesMethods.subscribe).to(DaemonRequest.subscribe_to_changes)
bind(SubscriptionMethods.cancel).to_part(lambda request: request.connection.cancel_subscription)
bind(RunMethods.get).to_query(runs.get)
bind(RunMethods.list).to_query(runs.list_runs)
bind(RunMethods.diff).to_part(lambda request: request.daemon.records.diff)
bind(UploadMethods.create).to_part(lambda request: request.services.uploads.create)
bind(UploadMethods.get).to_part(lambda request: request.services.uploads.get)
bind(SearchMethods.query).to_part(lambda request: request.daemon.search.query)

bind(ProjectMethods.create).in_transaction(board.create_project)
bind(ProjectMethods.get).to_query(projects.get)
bind(ProjectMethods.list).to_query(projects.list_projects)
bind(ProjectMethods.update).in_transaction(board.update_project)
bind(ProjectMethods.add_repo).in_transaction(board.add_repo)
bind(ProjectMethods.remove_repo).in_transaction(board.remove_repo)
bind(ProjectMethods.archive).to(deletion.archive_project)
bind(ProjectMethods.restore).in_transaction(deletion.restore_project)
bind(ProjectMethods.delete).to(deletion.delete_project)

bind(RepoMethods.create).to(board.create_repo)
bind(RepoMethods.get).to_query(projects.get_repo)
bind(RepoMethods.list).to_query(projects.list_repos)
bind(RepoMethods.update).in_transaction(board.update_repo)
bind(RepoMethods.delete).in_transaction(board.delete_repo)

bind(TaskMethods.create).in_transaction(board.create_task)
bind(TaskMethods.get).to_query(tasks.get)
bind(TaskMethods.list).to_query(tasks.list_tasks)
bind(TaskMethods.update).in_transaction(board.update_task)
bind(TaskMethods.move).in_transaction(board.move_task)
bind(TaskMethods.bind).in_transaction(board.bind_task)
bind(TaskMethods.unbind).in_transaction(board.unbind_task)
bind(TaskMethods.add_label).in_transaction(board.add_label)
bind(TaskMethods.remove_label).in_transaction(board.remove_label)
bind(TaskMethods.archive).to(deletion.archive_task)
bind(TaskMethods.restore).in_transaction(deletion.restore_task)
bind(TaskMethods.delete).to(deletion.delete_task)

bind(LabelMethods.create).in_transaction(board.create_label)
bind(LabelMethods.list).to_query(tasks.list_labels)
bind(LabelMethods.update).in_transaction(board.update_label)
bind(LabelMethods.delete).in_transaction(deletion.delete_label)

bind(WorktreeMethods.create).to(worktrees.create_worktree)
bind(WorktreeMethods.get).to_part(lambda request: request.worktrees.get)
bind(WorktreeMethods.list).to(worktrees.list_worktrees)
bind(WorktreeMethods.setup).to(worktrees.set_up_worktree)
bind(WorktreeMethods.status).to(worktrees.worktree_status)
bind(WorktreeMethods.diff).to(worktrees.diff_worktree)
bind(WorktreeMethods.commit).to(worktrees.commit_worktree)
bind(WorktreeMethods.merge).to(worktrees.merge_worktree)
bind(WorktreeMethods.remove).to(worktrees.remove_worktree)

bind(ProviderMethods.add).to_part(lambda request: request.catalog.add)
bind(ProviderMethods.get).to_part(lambda request: request.catalog.get)
bind(ProviderMethods.list).to_part(lambda request: request.catalog.list_providers)
bind(ProviderMethods.update).to_part(lambda request: request.catalog.update)
bind(ProviderMethods.remove).to_part(lambda request: request.catalog.remove)

bind(Api.initialize).to_part(lambda request: request.daemon.initialize)
bind(DaemonMethods.shutdown).to_part(lambda request: request.daemon.request_shutdown)
bind(StorageMethods.compact).to_part(lambda request: request.daemon.compact_storage)
bind(DebugMethods.storage).to_part(lambda request: request.daemon.describe_storage)
bind(DebugMethods.raw).to_part(lambda request: request.services.raw_files.page)


def _bind_history() -> None:
    """Binds the methods whose modules are imported on first use, so that the daemon starts sooner."""
    from eyrie_trio.history import archive, fork, native

    bind(SessionMethods.fork).to(fork.fork)
    bind(SessionMethods.export).to(archive.export)
    bind(SessionMethods.import_).to(archive.import_archive)
    bind(HistoryMethods.list).to(native.list_conversations)
    bind(HistoryMethods.import_).to(native.import_conversation)
