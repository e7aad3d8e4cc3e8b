import shutil

from tools.codegen import ROOT, stale_files


def test_generated_files_are_up_to_date():
    stale = ", ".join(str(path.relative_to(ROOT)) for path in stale_files())
    assert not stale, f"Out of date: {stale}. Run tools/generate and commit the result."


def test_an_edited_table_is_stale_and_the_prose_around_it_is_kept(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    page = tmp_path / "docs/limits.md"
    page.write_text(page.read_text().replace("| `frameBytes` |", "| `edited` |") + "More prose.\n")

    mended = stale_files(tmp_path)[page]

    assert "| `frameBytes` | 32 MiB |" in mended
    assert mended.endswith("More prose.\n")
