"""The manual as a reader uses it: its commands and programs run, and its links lead somewhere."""

import json
import re

import pytest
from markdown_it import MarkdownIt

from tests.cli.shell import demo_shell
from tests.support.doc_examples import CHECKOUT, code_blocks

PAGES = [CHECKOUT / "README.md", CHECKOUT / "tools/README.md", *sorted(CHECKOUT.glob("docs/*.md"))]

# What a page's `sh` blocks print when they are run from top to bottom, in a repository.
PRINTED = {
    "cli.md": ["Hello again!", "run.completed"],
    "history.md": ["demo agent", "notes.md"],
    "providers.md": ["my-agent"],
    "storage.md": ["eyrie-backup"],
    "unattended.md": ["eyrie-demo.txt", "Update the dependencies"],
    "workspace.md": ["review"],
    "worktrees.md": ["refs/eyrie/saved/", "+++ b/eyrie-demo.txt"],
}

# The other examples are run beside the tests of their subject.
RUN_ELSEWHERE = {
    ("README.md", "js"),
    ("config.md", "toml"),
    ("desktop.md", "js"),
    ("editors.md", "lua"),
    ("protocol.md", "python"),
    ("python.md", "python"),
    ("testing.md", "python"),
    ("undo.md", "sh"),
}


@pytest.fixture
def eyrie(tmp_path):
    with demo_shell(tmp_path) as shell:
        shell.env["TMPDIR"] = str(tmp_path)
        shell.env |= {
            f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
        }
        yield shell


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The names that GitHub gives to a page's headings, and those that the page declares."""
    tokens = tokens_of(page)
    headings = [tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open"]
    declared = re.findall(r'<a id="(.*?)"', page.read_text(encoding="utf-8"))
    return {*declared, *(re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings)}


def links_of(page):
    parts = [part for token in tokens_of(page) for part in token.children or ()]
    targets = [part.attrGet("href") or part.attrGet("src") for part in parts]
    return [target for target in targets if target and not target.startswith("https://")]


@pytest.mark.parametrize("page", PRINTED)
def test_a_pages_commands_run(eyrie, page):
    eyrie.run(["sh", "-c", "git init -q && git commit -q --allow-empty -m Start"])

    done = eyrie.run(["sh", "-ec", "".join(code_blocks(f"docs/{page}", "sh"))])

    for expected in PRINTED[page]:
        assert expected in done.stdout + done.stderr


def test_the_tutorial_can_be_finished(eyrie):
    *first_steps, last_step = code_blocks("docs/tutorial.md", "sh")
    [app] = code_blocks("docs/tutorial.md", "python")
    eyrie.env |= {"APP": app, "STRICT_APP": app.replace("*.txt", "*.md")}
    refusal = 'git rm eyrie-demo.txt && git commit -m "Remove the note"; python -c "$STRICT_APP"'
    script = "\n".join([*first_steps, 'printf %s "$APP" > app.py', last_step, "echo ===", refusal])

    merged, refused = eyrie.run(["sh", "-ec", script]).stdout.split("===\n")

    assert "completed - I created" in merged
    assert merged.count("+++ b/eyrie-demo.txt") == 2
    assert re.search(r"\w+ Add a note\n\w+ Start\nThe eyrie demo agent wrote this file", merged)
    assert "completed - Understood. I wrote nothing." in refused


def test_every_example_is_run_or_is_marked_as_one_that_cannot_be():
    blocks = [(page.name, token) for page in PAGES for token in tokens_of(page) if token.type == "fence"]
    run_here = {("tutorial.md", "sh"), ("tutorial.md", "python"), *((page, "sh") for page in PRINTED)}
    examples = {(page, block.info) for page, block in blocks if block.info not in ("shell", "text", "json")}

    assert examples == run_here | RUN_ELSEWHERE
    assert all(json.loads(block.content) for _, block in blocks if block.info == "json")


def test_every_link_leads_to_a_file_and_its_heading():
    anchors = {page: anchors_of(page) for page in PAGES}
    broken = []
    for page in PAGES:
        for link in links_of(page):
            path, _, anchor = link.partition("#")
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors[target]):
                broken.append(f"{page.name}: {link}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {CHECKOUT / link.partition("#")[0] for link in links_of(PAGES[0])}
    assert set(PAGES[1:]) - listed == set()
