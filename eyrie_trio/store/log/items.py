"""What a session has begun and not ended: messages, tool calls, requests and control commands."""

from typing import Final, NamedTuple

from eyrie_trio.protocol.shapes import Role, ToolKind
from eyrie_trio.store.db.database import Database


class OpenItem(NamedTuple):
    opened_seq: int
    kind: str  # message, tool, approval, input or control
    id: str  # Empty for a message that the agent gave none.
    role: Role | None = None
    parent_id: str | None = None
    tool_call_id: str | None = None  # The call that an approval is about.
    is_background: bool = False
    is_denied: bool = False
    name: str = ""
    tool_kind: ToolKind = "other"
    title: str = ""

    @property
    def key(self) -> str:
        return item_key(self.kind, self.id, self.role, self.parent_id)


def item_key(kind: str, item_id: str, role: str | None = None, parent_id: str | None = None) -> str:
    """What later rows find an item by. Only a message's includes its role and parent."""
    if kind != "message":
        return f"{kind} {item_id}"
    return f"{role} {len(item_id)} {item_id} {parent_id or ''}"


_COLUMNS: Final = ", ".join(OpenItem._fields)
_SELECT: Final = f"SELECT {_COLUMNS} FROM open_items WHERE session_key = ? ORDER BY opened_seq"
_INSERT: Final = f"INSERT INTO open_items (session_key, {_COLUMNS}) VALUES (?{', ?' * len(OpenItem._fields)})"


class OpenItems(dict[str, OpenItem]):
    """A session's open items by key, for one transaction. What opens and ends within it is never written."""

    def __init__(self, db: Database, session_key: int) -> None:
        self._db = db
        self._session_key = session_key
        self._stored = [OpenItem(*row) for row in db.execute(_SELECT, (session_key,))]
        super().__init__((item.key, item) for item in self._stored)

    def put(self, item: OpenItem) -> None:
        self[item.key] = item

    def tool(self, tool_call_id: str | None) -> OpenItem | None:
        return None if tool_call_id is None else self.get(item_key("tool", tool_call_id))

    def outlives_turn(self, item: OpenItem) -> bool:
        """Whether it is background work, or lies beneath a tool call that is."""
        while not item.is_background:
            above = self.tool(item.tool_call_id) or self.tool(item.parent_id)
            if above is None or above.opened_seq >= item.opened_seq:
                return False
            item = above
        return True

    def save(self) -> None:
        stored, current = set(self._stored), set(self.values())
        for item in stored - current:
            self._db.execute(
                "DELETE FROM open_items WHERE session_key = ? AND opened_seq = ?",
                (self._session_key, item.opened_seq),
            )
        for item in current - stored:
            self._db.execute(_INSERT, (self._session_key, *item))
