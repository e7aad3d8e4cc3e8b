"""A merge beside a user who saves, commits and switches branches, and with a git that fails half way.

The user acts between any two of the merge's git commands, and from a filter while git is writing files.
"""

import random
import subprocess
from contextlib import suppress
from itertools import count

import pytest

from eyrie_trio.git.command import Git
from eyrie_trio.protocol.errors import EyrieError
from tests.support.board import commit_files, git, new_worktree, write_files
from tests.support.kit import refused

BASE = {"a": "old a\n", "gone": "old\n", "m": "old m\n", "shape": "a file\n", "z": "old z\n"}
WORK = {"a": "new a\n", "added/b": "new b\n", "m": "new m\n", "shape/now": "a folder\n", "z": "new z\n"}


@pytest.fixture
async def merge(git_kit, repository):
    """Merges WORK over BASE. Git runs `.git/in-git` when it comes to write the file `m`."""
    git(repository, "config", "user.name", "User")
    git(repository, "config", "user.email", "user@example.com")
    commit_files(repository, BASE)
    worktree, folder = await new_worktree(git_kit, repository)
    git(folder, "rm", "gone", "shape")
    commit_files(folder, WORK)
    write_files(repository, {".git/info/attributes": "m filter=pause\n"})
    once = "if mv .git/in-git .git/ran 2>/dev/null; then sh .git/ran </dev/null >&2; fi && cat"
    for name, value in {"clean": "cat", "smudge": once, "required": "true"}.items():
        git(repository, "config", f"filter.pause.{name}", value)
    return lambda **params: git_kit.client.worktree.merge(worktree["id"], **params)


@pytest.fixture
def before_git(monkeypatch):
    """Takes a function, and calls it with the arguments of each git command that the daemon starts."""
    execute = Git.execute

    def install(act):
        def acting(self, args, *rest, **options):
            act(args)
            return execute(self, args, *rest, **options)

        monkeypatch.setattr(Git, "execute", acting)

    return install


def on_disk(repository):
    paths = {path.relative_to(repository).as_posix(): path for path in repository.rglob("*")}
    return {name: path.read_text() for name, path in paths.items() if path.is_file() and ".git/" not in name}


@pytest.mark.parametrize(("name", "text"), [("z", "mine\n"), ("added/b", "mine\n"), ("a", ""), ("a", "new")])
async def test_a_file_saved_just_as_the_merge_starts_stays(merge, repository, before_git, name, text):
    before = on_disk(repository)
    before_git(lambda args: "--ff-only" in args and write_files(repository, {name: text}))
    with refused("resource.conflict", name) as caught:
        await merge()
    assert caught.value.data["reason"] == "inTheWay"
    assert on_disk(repository) == before | {name: text}


@pytest.mark.parametrize("ending", ["exit 1", "kill -9 $(cat .git/pid)"])
async def test_only_what_git_wrote_is_taken_back(merge, repository, ending):
    before = on_disk(repository)
    git(
        repository,
        "config",
        "filter.pause.smudge",
        "echo $PPID >.git/pid; " + git(repository, "config", "filter.pause.smudge"),
    )
    # It saves a file that git has written and one that git has not, and tears one as a full disk would.
    write_files(repository, {".git/in-git": f"echo mine >a; echo mine >z; printf new >added/b; {ending}"})
    with refused("resource.conflict", "a, z"):
        await merge()
    assert on_disk(repository) == before | {"a": "mine\n", "z": "mine\n"}
    assert not (repository / "added").exists()
    git(repository, "checkout", ".")
    await merge()


async def test_a_file_saved_while_git_writes_the_others_stays(merge, repository):
    write_files(repository, {".git/in-git": "echo mine >z"})
    await merge()
    assert (git(repository, "show", "main:z"), (repository / "z").read_text()) == ("new z", "mine\n")
    assert git(repository, "status", "--short") == "M z"


@pytest.mark.parametrize("moment", ["as it starts", "while it writes"])
async def test_a_branch_that_the_user_switches_to_does_not_get_the_work(
    merge, repository, before_git, moment
):
    git(repository, "branch", "other")
    before = on_disk(repository), git(repository, "for-each-ref")
    if moment == "as it starts":
        before_git(lambda args: "--ff-only" in args and git(repository, "switch", "other"))
    else:
        write_files(repository, {".git/in-git": "git symbolic-ref HEAD refs/heads/other"})
        git(
            repository,
            "config",
            "filter.pause.smudge",
            "unset GIT_CONFIG_PARAMETERS; " + git(repository, "config", "filter.pause.smudge"),
        )
    with refused("resource.conflict", "moved meanwhile") as caught:
        await merge()
    assert caught.value.data["reason"] == "targetMoved"
    assert (on_disk(repository), git(repository, "for-each-ref")) == before
    assert git(repository, "status", "--short") == ""


async def test_a_commit_made_as_an_idle_branch_is_moved_stays_on_it(merge, repository, before_git):
    git(repository, "branch", "idle")
    commit_files(repository, {"theirs": ""})
    before_git(lambda args: "--force" in args and git(repository, "branch", "--force", "idle", "main"))
    with refused("resource.conflict", "moved meanwhile"):
        await merge(into="idle")
    assert git(repository, "rev-parse", "idle") == git(repository, "rev-parse", "main")


async def test_an_idle_branch_that_the_user_switches_to_is_not_moved_under_them(
    merge, repository, before_git
):
    git(repository, "branch", "idle")
    before = git(repository, "for-each-ref")
    before_git(lambda args: "--force" in args and git(repository, "switch", "idle"))
    with refused("resource.conflict", "idle cannot be moved"):
        await merge(into="idle")
    assert (git(repository, "for-each-ref"), git(repository, "status", "--short")) == (before, "")


@pytest.mark.parametrize("is_linked", [False, True])
async def test_a_branch_that_is_being_rebased_is_not_moved(merge, repository, tmp_path, is_linked):
    checkout = tmp_path / "linked" if is_linked else repository
    if is_linked:
        git(repository, "worktree", "add", "--detach", str(checkout))
    git(checkout, "switch", "--create", "rebased")
    with pytest.raises(subprocess.CalledProcessError):
        git(checkout, "rebase", "--exec", "false", "HEAD~")
    before = git(repository, "for-each-ref")
    with refused("resource.conflict", "in the middle of a rebase"):
        await merge(into="rebased")
    assert git(repository, "for-each-ref") == before


class User:
    """Remembers the last text that it gave each file, and its commits."""

    def __init__(self, repository, rng):
        self.unsaved, self.commits = {}, []
        self._repository, self._rng, self._numbers = repository, rng, count()

    def act(self):
        with suppress(subprocess.CalledProcessError):  # Git may refuse, as it may for any user.
            self._rng.choice([self._save, self._save, self._commit, self._switch])()

    def _save(self):
        name = self._rng.choice(["a", "z", "gone", "added/b", "kept.txt", "notes"])
        self.unsaved[name] = f"the user's {next(self._numbers)}\n"
        write_files(self._repository, {name: self.unsaved[name]})

    def _commit(self):
        self._save()
        git(self._repository, "add", "--", *self.unsaved)
        git(self._repository, "commit", "-m", "Mine", "--", *self.unsaved)
        self.unsaved.clear()
        self.commits.append(git(self._repository, "rev-parse", "HEAD"))

    def _switch(self):
        git(self._repository, "switch", self._rng.choice(["main", "other"]))


@pytest.mark.parametrize("seed", range(24))
async def test_a_merge_costs_the_user_nothing_and_its_answer_is_true(merge, repository, before_git, seed):
    rng = random.Random(seed)
    git(repository, "branch", "other")
    user, first = User(repository, rng), git(repository, "rev-parse", "main")
    if rng.random() < 0.3:
        git(repository, "switch", "other")
    if rng.random() < 0.4:
        write_files(repository, {".git/in-git": "exit 1"})

    def maybe_act(args):
        is_moving = "--ff-only" in args or "--force" in args
        if rng.random() < (0.6 if is_moving else 0.03):
            user.act()

    before_git(maybe_act)
    try:
        landed = (await merge(squash=rng.random() < 0.5))["commit"]
    except EyrieError as error:
        assert error.code in ("resource.conflict", "git.failed")  # noqa: PT017 (either answer may be right)
        landed = None

    files, on_main = on_disk(repository), git(repository, "rev-list", f"{first}..main").split()
    assert {name: files.get(name) for name in user.unsaved} == user.unsaved
    dirty = git(repository, "status", "--porcelain", "-uall").splitlines()
    assert {line.split()[-1] for line in dirty} == set(user.unsaved), "part of the merge was left"
    on_other = git(repository, "rev-list", f"{first}..other").split()
    assert set(on_other) <= set(user.commits) <= {*on_main, *on_other}
    if landed:
        assert landed in on_main
        assert {name: git(repository, "show", f"{landed}:{name}") + "\n" for name in WORK} == WORK
    else:
        assert set(on_main) <= set(user.commits)
