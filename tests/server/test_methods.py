import subprocess
import sys
from pathlib import Path

from eyrie_trio.protocol.methods import METHODS
from eyrie_trio.server.methods import handler_of

HANDLERS_TO_CHECK = """
from eyrie_trio.protocol import shapes
from eyrie_trio.server.methods import api, bind
from eyrie_trio.sessions.catalog import Catalog
from eyrie_trio.sessions.manager import Request
from eyrie_trio.store.tables import runs, sessions

def right(request: Request, run_id: str) -> shapes.Run: raise KeyError
def misnamed(request: Request, id: str) -> shapes.Run: raise KeyError
def mistyped(request: Request, run_id: int) -> shapes.Run: raise KeyError
async def other_result(request: Request, run_id: str) -> shapes.Session: raise KeyError
def short(request: Request, session_id: str) -> shapes.Listing[shapes.Run]: raise KeyError

bind(api.run.get).to(right)
bind(api.run.get).to_query(runs.get)
bind(api.provider.remove).to_method(Catalog.remove, of=lambda it: it.catalog)
bind(api.run.get).to(misnamed)  # Wrong.
bind(api.run.get).to(mistyped)  # Wrong.
bind(api.run.get).to(other_result)  # Wrong.
bind(api.run.list).to(short)  # Wrong.
bind(api.run.get).to_query(sessions.get)  # Wrong.
bind(api.run.get).to_method(Catalog.remove, of=lambda it: it.catalog)  # Wrong.
"""


def test_every_method_has_a_handler():
    assert all(callable(handler_of(name)) for name in METHODS)


def test_mypy_fails_when_a_handler_disagrees_with_its_method(tmp_path):
    (tmp_path / "sample.py").write_text(HANDLERS_TO_CHECK)
    command = [sys.executable, "-m", "mypy", tmp_path / "sample.py"]
    report = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout

    failed = {int(line.split(":")[1]) for line in report.splitlines() if ": error:" in line}
    lines = enumerate(HANDLERS_TO_CHECK.splitlines(), 1)
    assert failed == {number for number, line in lines if line.endswith("# Wrong.")}, report
