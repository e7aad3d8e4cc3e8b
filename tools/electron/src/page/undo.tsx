// The question before an undo: what it deletes, what it restores, and what it leaves.

import { useRef } from "preact/hooks";
import type { UndoPlan } from "../bridge";
import { Confirm } from "./confirm";
import { relative } from "./diff";
import { desktop } from "./state";

export function Undo({ runId, cwd }: { runId: string; cwd: string }) {
  const chosen = useRef<Set<string>>(undefined);

  async function ask() {
    const plan = await desktop.planUndo(runId);
    chosen.current = plan.isShared ? new Set() : undefined;
    return <Question plan={plan} chosen={chosen.current} cwd={cwd} />;
  }

  const undo = () => desktop.undo(runId, chosen.current && [...chosen.current]);
  return <Confirm label="Undo" ask={ask} yes="Undo from here" onYes={undo} />;
}

function Question({ plan, chosen, cwd }: { plan: UndoPlan; chosen?: Set<string>; cwd: string }) {
  const { files, kept = [], uncovered, turns, truncated } = plan;
  const unnamed = uncovered.filter((path) => !kept.some((file) => file.path === path));
  const left = [...kept, ...unnamed.map((path) => ({ path, reason: "There is no earlier copy of it." }))];
  const later = turns === 2 ? "the turn after it" : `the ${turns - 1} turns after it`;
  const place = { chosen, cwd };
  return (
    <>
      {turns === 1 && <p>The agent forgets this turn, for good.</p>}
      {turns > 1 && <p>This turn and {later} are undone, and the agent forgets them for good.</p>}
      {chosen && <p>Someone else may have changed these files too. Choose the ones to undo.</p>}
      <Files title="Will be deleted" files={files.filter(({ kind }) => kind === "delete")} {...place} />
      <Files title="Will be restored" files={files.filter(({ kind }) => kind !== "delete")} {...place} />
      <Files title="Will stay as they are" files={left} cwd={cwd} />
      {truncated && <p>There are more files than can be listed.</p>}
      {files.length === 0 && <p>No file changes.</p>}
    </>
  );
}

interface FilesProps {
  title: string;
  files: { path: string; reason?: string }[];
  /** If given, each file has a box that adds it to this set. */
  chosen?: Set<string>;
  cwd: string;
}

function Files({ title, files, chosen, cwd }: FilesProps) {
  if (files.length === 0) return null;
  return (
    <fieldset class="files">
      <legend>{title}</legend>
      <div>
        {files.map(({ path, reason }) =>
          chosen ? (
            <label key={path}>
              <input type="checkbox" onChange={() => chosen.delete(path) || chosen.add(path)} />
              {relative(path, cwd)}
            </label>
          ) : (
            <p key={path}>
              {relative(path, cwd)}
              {reason && <span>{reason}</span>}
            </p>
          ),
        )}
      </div>
    </fieldset>
  );
}
