"""Branches and their history: resolving a base, making a branch, and remembering what was squashed."""

import re
from itertools import pairwise
from typing import Final, NamedTuple

from eyrie_trio.git.command import Git, failure
from eyrie_trio.protocol.errors import invalid

_SQUASH_REFS: Final = "refs/eyrie/squashed/"
_REWRITE: Final = re.compile(r"\w+ [^:]*\((amend|finish)\):")  # A reflog's line for an amend or a rebase.


class ChangedFile(NamedTuple):
    """How a file changed. `mode` and `id` are those after the change. An id of zeros means no file."""

    status: str
    mode: str
    id: str
    old_id: str


async def tip(git: Git, branch: str) -> str | None:
    return await git.try_run("show-ref", "--verify", "--hash", f"refs/heads/{branch}")


async def commit_of(git: Git, ref: str) -> str | None:
    """Resolves a ref. Unlike in git, a branch wins over a tag of the same name."""
    revision = ("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    return await tip(git, ref) or await git.try_run(*revision)


async def current(git: Git) -> str | None:
    ref = await git.try_run("symbolic-ref", "--quiet", "HEAD")
    return ref and ref.removeprefix("refs/heads/")


async def is_ancestor(git: Git, commit: str, later: str) -> bool:
    return await git.try_run("merge-base", "--is-ancestor", commit, later) is not None


async def changed_files(git: Git, old: str, new: str) -> dict[str, ChangedFile]:
    options = ("-r", "-z", "--no-renames", "--ignore-submodules=none")
    fields = await git.names("diff-tree", *options, old, new, "--")
    lines = zip(map(str.split, fields[::2]), fields[1::2], strict=True)
    return {name: ChangedFile(status, mode, now, was) for (_, mode, was, now, status), name in lines}


async def changed_repositories(git: Git, old: str, new: str) -> dict[str, str]:
    """Returns the nested repositories that are at another commit in `new`, each with that commit."""
    return {name: it.id for name, it in (await changed_files(git, old, new)).items() if it.mode == "160000"}


async def exists(git: Git, branch: str) -> bool:
    checked = await git.run("check-ref-format", "--branch", branch)
    if checked != branch or checked == "@":
        raise invalid("branch", f"must be a branch's own name, and {branch!r} stands for another")
    return await tip(git, branch) is not None


async def resolve_base(git: Git, base_ref: str | None) -> tuple[str, str] | tuple[None, None]:
    """Returns a lasting name for a base, and its commit. `HEAD~2`, say, is named by its commit.

    The default base is `HEAD`. If that has no commit yet, both are None.
    """
    ref = base_ref or "HEAD"
    if not await commit_of(git, ref):
        ref = await _on_remote(git, ref) or ref
    if (commit := await commit_of(git, ref)) is None:
        if base_ref:
            raise failure(f"{base_ref!r} is not a valid object name. Fetch it, or choose another base.")
        return None, None
    if not await tip(git, ref):
        full = await git.try_run("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref)
        ref = full.split("/", 2)[-1] if full and full.startswith("refs/") else commit
    return ref, commit


async def make(git: Git, branch: str, base_commit: str | None, *, is_base_given: bool) -> None:
    """Makes a branch. As in plain git, a name that only a remote has gives a branch that tracks it."""
    if await git.try_run("show-ref", "--verify", f"refs/remotes/{branch}"):
        own_name = branch.partition("/")[2]
        raise invalid("branch", f"names a remote's branch. To work on it, give {own_name!r}")
    if not is_base_given and (remote_branch := await _on_remote(git, branch)):
        await git.run("branch", "--track", "--", branch, f"refs/remotes/{remote_branch}")
    elif base_commit:
        await git.run("branch", "--no-track", "--", branch, base_commit)
    else:
        raise failure(f"{git.folder} has no commit on its branch yet. Make one, or choose another base.")


async def delete(git: Git, branch: str) -> None:
    await git.run("branch", "--delete", "--force", "--", branch)


async def upstream(git: Git) -> str | None:
    """The ref of the current branch's upstream, even in a single-branch clone, where git names none."""
    if ref := await git.try_run("rev-parse", "--symbolic-full-name", "@{upstream}"):
        return ref
    branch = await current(git)
    ref = f"refs/remotes/{await git.try_run('config', f'branch.{branch}.remote')}/{branch}"
    return ref if await git.try_run("show-ref", "--verify", ref) else None


async def remote_tips(git: Git, branch: str) -> list[str]:
    """The commits of a local branch's upstream, and of each remote's branch of the same name."""
    ref = await git.try_run("rev-parse", "--symbolic-full-name", "--verify", f"{branch}@{{upstream}}") or ""
    refs = [f"refs/remotes/*/{branch}", *([ref] if ref.startswith("refs/remotes/") else [])]
    return (await git.run("for-each-ref", "--format=%(objectname)", *refs)).split()


def squash_ref(head: str, squash: str) -> str:
    """Names the ref that records a squash of `head`. A squash commit has no parent that would tell."""
    return f"{_SQUASH_REFS}{head}/{squash}"


async def holders(git: Git, commit: str) -> set[str]:
    """The refs of the local and remote branches that have the commit, or a squash of it."""
    squashed = await git.run("for-each-ref", "--format=%(objectname)", _SQUASH_REFS + commit)
    having = [f"--contains={each}" for each in (commit, *squashed.split())]
    refs = await git.run("for-each-ref", "--format=%(refname)", *having, "refs/heads", "refs/remotes")
    return set(refs.splitlines())


async def squashes(git: Git, head: str, target: str) -> dict[str, str]:
    """The commits of `head` that the target has as a squash, each with that squash."""
    pairs = await _all_squashes(git)
    own = await _own_commits(git, head, target) if pairs else set()
    return {work: squash for work, squash in pairs if work in own and await _contains(git, target, squash)}


async def abandoned_squashes(git: Git, head: str, target: str) -> list[str]:
    """The checkout's past commits that the target has as a squash, and that `head` has in neither form."""
    if not (pairs := await _all_squashes(git)):
        return []
    past = set((await git.try_run("rev-list", "--walk-reflogs", "HEAD", "--") or "").split())
    left = past - await _own_commits(git, head, target)
    return [
        work
        for work, squash in pairs
        if work in left and await _contains(git, target, squash) and not await is_ancestor(git, squash, head)
    ]


async def _all_squashes(git: Git) -> list[list[str]]:
    refs = await git.run("for-each-ref", "--format=%(refname)", _SQUASH_REFS)
    return [ref.split("/")[-2:] for ref in refs.split()]


async def _own_commits(git: Git, head: str, target: str) -> set[str]:
    """The commits of `head` that the target lacks, and their forms from before an amend or a rebase."""
    own = set((await git.run("rev-list", head, f"^{target}", "--")).split())
    branch = await current(git)
    log = ("reflog", "show", "--no-show-signature", "--format=%H %gs", f"refs/heads/{branch}", "--")
    for entry, previous in pairwise(((branch and await git.try_run(*log)) or "").split("\n")):
        if _REWRITE.match(entry) and entry.split()[0] in own:
            before = previous.split()[0]
            # If `rebase --onto` dropped commits of the target's, a merge must not take them out of it.
            if await is_ancestor(git, await git.try_run("merge-base", before, target) or before, head):
                own.update((await git.run("rev-list", before, f"^{target}", "--")).split())
    return own


async def hidden_merges(git: Git, head: str, squashed: dict[str, str]) -> list[str]:
    """Returns the squashed commits whose squash `head` lacks. Git cannot tell that they have been merged."""
    found = []
    for work, squash in squashed.items():
        is_outdated = not await is_ancestor(git, work, head) and any(
            [await _contains(git, other, squash) for other in squashed.values() if other != squash]
        )  # The commit was rewritten, and its new form has been squashed too.
        if not is_outdated and not await is_ancestor(git, squash, head):
            found.append(work)
    return found


async def _contains(git: Git, tip: str, commit: str) -> bool:
    """Whether `tip` has the commit, or a copy of it such as `git pull --rebase` makes."""
    if await is_ancestor(git, commit, tip):
        return True
    return (await git.try_run("cherry", tip, commit, f"{commit}^") or "").startswith("-")


async def _on_remote(git: Git, branch: str) -> str | None:
    remotes = (await git.run("remote")).splitlines() if branch != "HEAD" else []
    named = [f"{remote}/{branch}" for remote in remotes]
    found = [name for name in named if await git.try_run("show-ref", "--verify", f"refs/remotes/{name}")]
    if len(found) < 2:
        return next(iter(found), None)
    if (preferred := f"{await git.try_run('config', 'checkout.defaultRemote')}/{branch}") in found:
        return preferred
    raise failure(f"Several remotes have {branch}: {', '.join(found)}. Give one of them as the base.")
