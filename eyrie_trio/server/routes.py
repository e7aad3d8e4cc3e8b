"""Which function answers each method of the table."""

from functools import partial

from eyrie_trio.history.service import History
from eyrie_trio.server.connection import Routes
from eyrie_trio.sessions.answers import Answers
from eyrie_trio.sessions.manager import SessionManager
from eyrie_trio.sessions.settings import SessionSettings
from eyrie_trio.sessions.subscriptions import Subscriptions
from eyrie_trio.sessions.turns import Turns
from eyrie_trio.store.entities import labels, projects, repos, runs, sessions, tasks, worktrees
from eyrie_trio.store.log import pages
from eyrie_trio.workspace import board
from eyrie_trio.workspace.removal import Archiving, Deleting
from eyrie_trio.workspace.service import Workspace
from eyrie_trio.workspace.storage import describe_storage


def session_routes(manager: SessionManager, subscriptions: Subscriptions) -> Routes:
    db, catalog, uploads, raw_files, *_ = manager.services
    turns, answers, settings = Turns(manager), Answers(manager), SessionSettings(manager)
    return {
        "provider.list": catalog.list_providers,
        "provider.get": catalog.get,
        "provider.add": catalog.add,
        "provider.update": catalog.update,
        "provider.remove": catalog.remove,
        "session.get": partial(sessions.get, db),
        "session.update": settings.update,
        "session.options": settings.options,
        "session.close": settings.close,
        "session.snapshot": partial(pages.snapshot, db),
        "turn.start": turns.start,
        "turn.interrupt": turns.interrupt,
        "turn.steer": turns.steer,
        "queue.add": turns.enqueue,
        "queue.remove": turns.dequeue,
        "queue.resume": turns.resume_queue,
        "control.run": turns.control,
        "run.get": partial(runs.get, db),
        "run.list": partial(runs.list_runs, db),
        "approval.respond": answers.approve,
        "input.respond": answers.answer,
        "upload.create": uploads.create,
        "upload.get": uploads.get,
        "events.list": partial(pages.list_events, db),
        "events.subscribe": subscriptions.subscribe,
        "debug.raw": raw_files.page,
    }


def workspace_routes(workspace: Workspace) -> Routes:
    manager, working_dirs = workspace.manager, workspace.working_dirs
    db = manager.services.db
    project, task = board.Projects(db), board.Tasks(db, working_dirs)
    label, repo = board.Labels(db), board.Repos(db, working_dirs)
    archiving, deleting = Archiving(manager), Deleting(manager, workspace.worktrees, workspace.reaper.wake)
    return {
        "session.create": workspace.sessions.create,
        "session.list": workspace.sessions.list_sessions,
        "session.archive": lambda session_id: archiving.archive("session", session_id, sessions.get),
        "session.restore": lambda session_id: archiving.restore("session", session_id, sessions.get),
        "session.delete": deleting.session,
        "project.create": project.create,
        "project.get": partial(projects.get, db),
        "project.list": partial(projects.list_projects, db),
        "project.update": project.update,
        "project.archive": lambda project_id: archiving.archive("project", project_id, projects.get),
        "project.restore": lambda project_id: archiving.restore("project", project_id, projects.get),
        "project.delete": deleting.project,
        "project.addRepo": project.add_repo,
        "project.removeRepo": project.remove_repo,
        "repo.create": repo.create,
        "repo.get": partial(repos.get, db),
        "repo.list": partial(repos.list_repos, db),
        "repo.delete": repo.delete,
        "task.create": task.create,
        "task.get": partial(tasks.get, db),
        "task.list": partial(tasks.list_tasks, db),
        "task.update": task.update,
        "task.move": task.move,
        "task.bind": task.bind,
        "task.unbind": task.unbind,
        "task.addLabel": task.add_label,
        "task.removeLabel": task.remove_label,
        "task.archive": lambda task_id: archiving.archive("task", task_id, tasks.get),
        "task.restore": lambda task_id: archiving.restore("task", task_id, tasks.get),
        "task.delete": deleting.task,
        "label.create": label.create,
        "label.list": partial(labels.list_labels, db),
        "label.update": label.update,
        "label.delete": deleting.label,
        "worktree.create": workspace.worktrees.create,
        "worktree.list": partial(worktrees.list_worktrees, db),
        "worktree.remove": workspace.worktrees.remove,
        "changes.subscribe": workspace.changes.subscribe,
        "debug.storage": partial(describe_storage, manager.services, workspace.reaper),
    }


def history_routes(history: History) -> Routes:
    return {
        "search.query": history.search.query,
        "session.fork": history.fork,
        "session.export": history.export,
        "session.import": history.import_archive,
        "history.list": history.list_conversations,
        "history.import": history.import_conversation,
    }
