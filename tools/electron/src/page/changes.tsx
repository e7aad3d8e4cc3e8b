// What a turn did to the files, whether by an edit tool or by a command, and the way to take it back.

import type { Diff, FileChange, FilesChangedEvent } from "eyrie-trio";
import { useState } from "preact/hooks";
import { Diffs, relative } from "./diff";
import { Icon } from "./icons";
import { desktop } from "./state";
import { Undo } from "./undo";

const FILES_AT_FIRST = 12;

type Changed = Pick<FilesChangedEvent, "runId" | "files" | "truncated" | "shared" | "uncovered">;

export function Changes({ changed, cwd }: { changed: Changed; cwd: string }) {
  const { runId, files, truncated, shared, uncovered = [] } = changed;
  const uncoveredNames = uncovered.map((path) => relative(path, cwd)).join(", ");

  return (
    <section class="tool changes" aria-label="Changed files">
      <header>
        Changed {countFiles(files.length + uncovered.length, truncated)}
        {shared && ", while someone else also worked here"}
        <Undo runId={runId} cwd={cwd} />
      </header>
      <FileList files={files} cwd={cwd} loadDiffs={(path) => desktop.loadDiffs(runId, path)} />
      {uncoveredNames && <p class="notice">No diff and no undo for {uncoveredNames}</p>}
    </section>
  );
}

export function countFiles(count: number, truncated?: boolean): string {
  return `${truncated ? "over " : ""}${count} ${count === 1 ? "file" : "files"}`;
}

interface Source {
  cwd: string;
  loadDiffs(path: string): Promise<Diff[]>;
}

export function FileList({ files, ...source }: Source & { files: FileChange[] }) {
  const [shown, setShown] = useState(FILES_AT_FIRST);
  return (
    <>
      {files.slice(0, shown).map((file) => (
        <File key={file.path} file={file} {...source} />
      ))}
      {files.length > shown && (
        <button type="button" class="link" onClick={() => setShown(files.length)}>
          Show all
        </button>
      )}
    </>
  );
}

function File({ file: { path, kind, added, removed }, cwd, loadDiffs }: Source & { file: FileChange }) {
  const [diffs, setDiffs] = useState<Diff[]>();
  return (
    <details onToggle={() => diffs ?? loadDiffs(path).then(setDiffs)}>
      <summary>
        <Icon name={kind === "add" ? "plus" : kind === "delete" ? "delete" : "edit"} />
        <span>{relative(path, cwd)}</span>
        {added === undefined ? <small>binary</small> : [<ins>+{added}</ins>, <del>−{removed}</del>]}
      </summary>
      <Diffs diffs={diffs} cwd={cwd} />
    </details>
  );
}
