import type { Diff } from "eyrie-trio";

const CHANGES: Record<string, string> = { "+": "added", "-": "removed", " ": "kept" };

export function Diffs({ diffs = [], cwd }: { diffs?: Diff[]; cwd: string }) {
  return diffs.map(({ path, unified, truncated }) => {
    const lines = hunkLines(unified);
    const count = (change: string) => lines.filter((line) => line.change === change).length;
    return (
      <figure class="diff" key={path}>
        <figcaption>
          <span>{relative(path, cwd)}</span>
          <ins>+{count("added")}</ins>
          <del>−{count("removed")}</del>
        </figcaption>
        <div>
          {lines.map(({ change, number, text }) => (
            <div class={change} data-number={number}>
              {text}
            </div>
          ))}
          {truncated && <div class="note">The rest is too long to show.</div>}
        </div>
      </figure>
    );
  });
}

export function relative(path: string, cwd: string): string {
  return [`${cwd}/`, `${cwd}\\`].some((start) => path.startsWith(start)) ? path.slice(cwd.length + 1) : path;
}

/** The lines below the first hunk's header, numbered as in the new file. */
function hunkLines(unified: string) {
  const lines = unified.replace(/\n$/, "").split("\n");
  const firstHunk = lines.findIndex((text) => text.startsWith("@@"));
  let next = 1;
  const numbered = lines.slice(Math.max(firstHunk, 0)).map((text) => {
    const change = CHANGES[text.charAt(0)] ?? "note";
    next = Number(/^@@ \S+ \+(\d+)/.exec(text)?.[1] ?? next);
    return { change, text, number: change === "added" || change === "kept" ? next++ : undefined };
  });
  return firstHunk < 0 ? numbered : numbered.slice(1);
}
