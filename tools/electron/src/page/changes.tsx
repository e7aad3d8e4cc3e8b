// What a turn did to the files, whether by an edit tool or by a command, and the way to take it back.

import type { Diff, FileChange, FilesChangedEvent } from "eyrie-trio";
import { useState } from "preact/hooks";
import { Confirm } from "./confirm";
import { Diffs, relative } from "./diff";
import { Icon } from "./icons";
import { desktop } from "./state";

const FILES_AT_FIRST = 12;

type Changed = Pick<FilesChangedEvent, "runId" | "files" | "truncated" | "shared">;

export function Changes({
  changed: { runId, files, truncated, shared },
  cwd,
}: {
  changed: Changed;
  cwd: string;
}) {
  const [shown, setShown] = useState(FILES_AT_FIRST);

  async function ask() {
    const { files: restored, conversation } = await desktop.undo(runId, { dryRun: true });
    const names = restored.slice(0, FILES_AT_FIRST).map(({ path }) => relative(path, cwd));
    const cost = conversation ? "The agent forgets this turn and all later ones, for good. " : "";
    return `${cost}This puts back ${count(restored)}:\n\n${names.join("\n")}`;
  }

  return (
    <section class="tool changes" aria-label="Changed files">
      <header>
        Changed {truncated && "over "}
        {count(files)}
        {shared && ", while another session also worked here"}
        <Confirm
          label="Undo"
          ask={ask}
          yes="Undo from here"
          onYes={() => desktop.undo(runId, { dryRun: false })}
        />
      </header>
      {files.slice(0, shown).map((file) => (
        <File key={file.path} file={file} runId={runId} cwd={cwd} />
      ))}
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

function count(files: FileChange[]): string {
  return files.length === 1 ? "1 file" : `${files.length} files`;
}
