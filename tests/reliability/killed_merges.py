"""The kill sweep's merges: the daemon is killed, alone or with its git, while a merge writes a checkout."""

import subprocess
import time
from contextlib import suppress
from itertools import count

import psutil

from tests.support.board import write_files
from tests.support.daemon import Daemon, bare_environment

FILES = 30
# Git calls this for each file that it writes. Once the daemon is dead, the message would end it on a pipe.
SLOW_FILTER = "if [ -e .git/slow ]; then touch .git/writing; sleep 0.01; echo Writing >&2; fi; cat"


class KilledMerges:
    def __init__(self, folder, rng):
        self._folder, self._checkout, self._rng, self._rounds = folder, folder / "merged", rng, count()
        self._checkout.mkdir()
        self._git("init", "--initial-branch=main")
        settings = {"user.name": "User", "user.email": "user@example.com", "filter.slow.smudge": SLOW_FILTER}
        for name, value in settings.items():
            self._git("config", name, value)
        write_files(self._checkout, {".gitattributes": "* filter=slow\n"})
        self._git("add", ".")
        self._git("commit", "-m", "First")
        self._worktree = None

    def interrupt_one(self, daemon, kill, victims=None):
        """Returns whether the merge was taken back."""
        request, old = self._commit_work(daemon), self._git("rev-parse", "main")
        (self._checkout / ".git/slow").touch()
        daemon.send("worktree.merge", **request, squash=self._rng.random() < 0.5)
        while not (self._checkout / ".git/writing").exists():
            assert daemon.process.poll() is None, "the daemon ended"
            time.sleep(0.002)
        time.sleep(self._rng.uniform(0, 0.2))
        children = psutil.Process(daemon.process.pid).children(recursive=True)
        victims = victims or self._rng.choice(["the daemon", "the daemon, for long", "git too"])
        for child in children if victims == "git too" else []:
            with suppress(psutil.NoSuchProcess):
                child.suspend()  # So that git cannot finish before its own end.
        kill(daemon)
        for child in children:
            with suppress(psutil.NoSuchProcess):
                if victims == "git too":
                    child.kill()
                while victims == "the daemon, for long" and child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)
        (self._checkout / ".git/slow").unlink()
        if victims == "the daemon, for long":
            assert self._git("rev-parse", "main") != old, "git did not finish without the daemon"
        with Daemon.at(self._folder) as next_daemon:
            return self._check(next_daemon, request, old)

    def _commit_work(self, daemon):
        if self._worktree is None:
            project = daemon.call("project.create", name="Merges")
            task = daemon.call("task.create", projectId=project["id"], title="Merges")
            repo = daemon.call("repo.create", path=str(self._checkout))
            self._worktree = daemon.call("worktree.create", taskId=task["id"], repoId=repo["id"])
        turn, request = next(self._rounds), {"worktreeId": self._worktree["id"]}
        self._work = {f"{number % 3}/{number}": f"{turn}\n" for number in range(turn, turn + FILES)}
        write_files(self._folder / self._worktree["path"], self._work)
        daemon.call("worktree.commit", **request, message=f"Round {turn}")
        return request

    def _check(self, daemon, request, old):
        daemon.call("initialize")
        assert self._git("status", "--porcelain") == "", "the checkout is half merged"
        is_taken_back = self._git("rev-parse", "main") == old
        assert bool(daemon.call("worktree.status", **request)["files"]) == is_taken_back
        daemon.call("worktree.merge", **request)
        assert {name: (self._checkout / name).read_text() for name in self._work} == self._work
        (self._checkout / ".git/writing").unlink()
        return is_taken_back

    def _git(self, *args):
        command, env = ["git", "-C", self._checkout, *args], bare_environment(self._folder)
        return subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout.strip()
