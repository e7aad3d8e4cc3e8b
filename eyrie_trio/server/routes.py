"""Which function answers each method of the table."""

from functools import partial

from eyrie_trio.server.connection import Routes
from eyrie_trio.sessions.answers import Answers
from eyrie_trio.sessions.runtimes import Runtimes
from eyrie_trio.sessions.settings import SessionSettings
from eyrie_trio.sessions.subscriptions import Subscriptions
from eyrie_trio.sessions.turns import Turns
from eyrie_trio.store import pages, runs, sessions


def session_routes(runtimes: Runtimes, subscriptions: Subscriptions) -> Routes:
    db, catalog, uploads, raw_files, *_ = runtimes.services
    turns, answers, settings = Turns(runtimes), Answers(runtimes), SessionSettings(runtimes)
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
