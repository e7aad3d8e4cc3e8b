// What a turn did to the files, whether by an edit tool or by a command, and the way to take it back.

import type { Diff, FileChange, FilesChangedEvent } from "eyrie-trio";
import { useState } from "preact/hooks";
import { Diffs, relative } from "./diff";
import { Icon } from "./icons";
import { desktop } from "./state";
import { Undo } from "./undo";

const FILES_AT_FIRST = 12;

type Changed = Pick<FilesChangedEvent, "runId" | "files" | "truncated" | "shared" | "uncovered">;

export function Changes({
  changed: { runId, files, truncated, shared, uncovered = [] },
  cwd,
}: {
  changed: Changed;
  cwd: string;
}) {
  const [shown, setShown] = useState(FILES_AT_FIRST);
  const uncoveredNames = uncovered.map((path) => relative(path, cwd)).join(", ");
  const count = files.length + uncovered.length === 1 ? "1 file" : `${files.length + uncovered.length} files`;

  return (
    <section class="tool changes" aria-label="Changed files">
      <header>
        Changed {truncated && "over "}
        {count}
        {shared && ", while someone else also worked here"}
        <Undo runId={runId} cwd={cwd} />
      </header>
      {files.slice(0, shown).map((file) => (
        <File key={file.path} file={file} runId={runId} cwd={cwd} />
      ))}
      {uncoveredNames && <p class="notice">No diff and no undo for {uncoveredNames}</p>}
      {files.length > shown && (
        <button type="button" class="link" onClick={() => setShown(files.length)}>
          Show all
        </button>
      )}
    </section>
  );
}

function File({
  file: { path, kind, added, removed },
  runId,
  cwd,
}: {
  file: FileChange;
  runId: string;
  cwd: string;
}) {
  const [diffs, setDiffs] = useState<Diff[]>();
  return (
    <details onToggle={() => diffs ?? desktop.loadDiffs(runId, path).then(setDiffs)}>
      <summary>
        <Icon name={kind === "add" ? "plus" : kind === "delete" ? "delete" : "edit"} />
        <span>{relative(path, cwd)}</span>
        {added === undefined ? <small>binary</small> : [<ins>+{added}</ins>, <del>−{removed}</del>]}
      </summary>
      <Diffs diffs={diffs} cwd={cwd} />
    </details>
  );
}
