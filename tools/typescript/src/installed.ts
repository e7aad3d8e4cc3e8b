// Finds the daemon that `tools/bundle` packs for each platform, which holds a Python of its own.

import { existsSync } from "node:fs";
import { delimiter, dirname, isAbsolute, join } from "node:path";
import { fileURLToPath } from "node:url";

const PACKAGE = `eyrie-trio-${process.platform}-${process.arch}`;
const PYTHON = process.platform === "win32" ? "python/python.exe" : "python/bin/python3";

const WHAT_TO_INSTALL =
  `Install the package ${PACKAGE}, which eyrie-trio's tools/bundle writes, beside eyrie-trio and outside ` +
  "any asar archive. Or install eyrie-trio with pipx, so that `eyrie` is on PATH";

/** What runs `eyrie`: this platform's package if it is installed, and otherwise the one on PATH. */
export function installedCommand(): [string, ...string[]] {
  // Never from the current directory, where a repository could supply the program.
  for (const file of [thisFile(), process.argv[1] ?? ""].filter(isAbsolute)) {
    for (const folder of foldersAbove(file)) {
      const python = join(unpacked(folder), "node_modules", PACKAGE, PYTHON);
      if (existsSync(python)) return [python, "-I", "-m", "eyrie_trio"];
    }
  }
  return ["eyrie"];
}

/** Windows would look for `eyrie` in the current directory before PATH. */
export function located(program: string, env: NodeJS.ProcessEnv = process.env): string {
  if (program !== "eyrie" || process.platform !== "win32") return program;
  const path = Object.entries(env).find(([name]) => name.toUpperCase() === "PATH")?.[1] ?? process.env.PATH ?? "";
  const folders = path.replaceAll('"', "").split(delimiter).filter(isAbsolute);
  const folder = folders.find((each) => existsSync(join(each, "eyrie.exe"))) ?? dirname(process.execPath);
  return join(folder, "eyrie.exe");
}

export function notStarted(program: string, error: NodeJS.ErrnoException): string {
  const advice = program === "eyrie" && error.code === "ENOENT" ? `. ${WHAT_TO_INSTALL}` : "";
  return `could not be started (${error.message})${advice}`;
}

/** A bundler may have made this module CommonJS. */
function thisFile(): string {
  const isCommonJs = typeof __filename === "string" && isAbsolute(__filename);
  return isCommonJs ? __filename : fileURLToPath(import.meta.url);
}

function* foldersAbove(path: string): Generator<string> {
  while (path !== dirname(path)) yield (path = dirname(path));
}

/** Electron reads inside an asar archive, but only a real file can be started. */
function unpacked(folder: string): string {
  return folder.replace(/\.asar(?=[\\/]|$)/, ".asar.unpacked");
}
