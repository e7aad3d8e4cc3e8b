from tools.codegen import ROOT, stale_files

for path, text in stale_files().items():
    path.write_text(text)
    print(f"Wrote {path.relative_to(ROOT)}")
