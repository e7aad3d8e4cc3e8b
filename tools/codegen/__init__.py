"""The files that are generated from the protocol's tables. `tools/generate` writes them."""

from pathlib import Path

from eyrie_trio.protocol.schema import json_schema
from tools.codegen import options, reference, stubs, typescript, vectors

ROOT = Path(__file__).resolve().parents[2]


def stale_files(root: Path = ROOT) -> dict[Path, str]:
    """Each generated file that is not as it should be, with the text that it should have."""
    schema = json_schema()
    limits_page = root / "docs/limits.md"
    wanted = {
        root / "eyrie_trio/protocol/option_shapes.py": options.module(),
        root / "eyrie_trio/protocol/event_shapes.pyi": stubs.event_stub(schema),
        root / "eyrie_trio/client/signatures.pyi": stubs.client_stub(),
        root / "docs/reference.md": reference.page(schema),
        limits_page: reference.with_limits_table(limits_page.read_text(), schema),
        root / "tools/typescript/src/protocol.ts": typescript.module(schema),
        root / "tools/typescript/test/fold-vectors.jsonl": vectors.lines(),
    }
    return {path: text for path, text in wanted.items() if not path.exists() or path.read_text() != text}
