// The work in a session's worktree that its base branch lacks, and the way to merge it.

import type { Session, Worktree, WorktreeStatus } from "eyrie-trio";
import { useEffect, useState } from "preact/hooks";
import { countFiles, FileList } from "./changes";
import { Confirm } from "./confirm";
import { desktop } from "./state";

export function WorktreeChanges({ session }: { session: Session }) {
  const [worktree, setWorktree] = useState<Worktree & WorktreeStatus>();
  const [isOpen, setOpen] = useState(false);
  async function load() {
    const loaded = await desktop.loadWorktree(session.id);
    setWorktree(loaded);
    return loaded;
  }
  useEffect(() => {
    load();
    window.addEventListener("focus", load); // The user may have edited or merged in another program.
    return () => window.removeEventListener("focus", load);
  }, [session.cwd, session.lastRunId, session.lastRunStatus]);
  if (!worktree) return null;

  const { id, path, branch, baseRef, files, truncated, warnings = [] } = worktree;
  const message = session.title ?? branch;
  const loadDiffs = (file: string) => desktop.loadWorktreeDiffs(id, file);
  const merge = () => desktop.merge(id, message).finally(load);
  async function ask() {
    const now = await load();
    if (!now?.files.length) return null;
    const commit = now.uncommitted > 0 ? `\nUncommitted work is committed first, as “${message}”.` : "";
    return <p>{`This merges ${countFiles(now.files.length, now.truncated)} into ${now.baseRef}.${commit}`}</p>;
  }

  return (
    <section class="tool changes worktree" aria-label="Worktree">
      <header>
        <span title={path}>{branch}</span>
        {files.length === 0 ? (
          <small class="chip">Nothing to merge into {baseRef}</small>
        ) : (
          <button type="button" class="chip" aria-expanded={isOpen} onClick={() => setOpen(!isOpen)}>
            {isOpen ? "Hide" : "Show"} {countFiles(files.length, truncated)}
          </button>
        )}
        {files.length > 0 && session.status !== "active" && (
          <Confirm label="Merge" ask={ask} yes="Merge now" onYes={merge} />
        )}
      </header>
      {warnings.map((warning) => (
        <p class="notice warning">{warning}</p>
      ))}
      {/* A new key drops the diffs that were loaded before the files changed. */}
      {isOpen && <FileList key={worktree} files={files} cwd={path} loadDiffs={loadDiffs} />}
    </section>
  );
}
