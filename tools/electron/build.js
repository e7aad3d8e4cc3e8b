import { build } from "esbuild";

const common = { bundle: true, outdir: "dist", absWorkingDir: import.meta.dirname };

// A sandboxed preload script must be CommonJS, in one file.
await build({
  ...common,
  entryPoints: ["src/main.ts", "src/preload.ts"],
  platform: "node",
  external: ["electron"],
  outExtension: { ".js": ".cjs" },
  logOverride: { "empty-import-meta": "silent" }, // In CommonJS, the client uses `__filename` instead.
});
await build({
  ...common,
  entryPoints: ["src/page/index.html", "src/page/app.tsx", "src/page/style.css"],
  loader: { ".html": "copy" },
});
