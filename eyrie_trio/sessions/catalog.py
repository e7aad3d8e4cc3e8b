"""The providers that this home knows: built-in and added, how each is started, and what each offers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

import attrs
import trio

from eyrie_trio.processes import environment
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError, conflict, invalid, not_found
from eyrie_trio.protocol.limits import PROBES_MAX
from eyrie_trio.protocol.scalars import without_absent
from eyrie_trio.protocol.validation import shape_fields
from eyrie_trio.providers.contract import Dialect, Launch, Program, ProviderInfo, Resume
from eyrie_trio.store.db.database import Database
from eyrie_trio.store.db.rows import listing, read_cursor
from eyrie_trio.store.tables import agents, sessions
from eyrie_trio.store.tables.agents import ProcessRoster, ProviderRow

_INFOS_KEPT: Final = 256
_NO_CAPABILITIES: Final = {
    field.name: False for field in shape_fields(shapes.Capabilities) if field.hint is bool
}

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


class CatalogEntry(NamedTuple):
    row: ProviderRow
    dialect: Dialect

    @property
    def builtin(self) -> Program | None:
        program = self.dialect.builtins.get(self.row.id)
        is_replaced = program and program.is_preset and "executablePath" in self.row.config
        return None if is_replaced else program

    @property
    def program(self) -> Program:
        """The program to run: the built-in one, or else its kind's only one, with the user's settings."""
        candidates = list(self.dialect.builtins.values())
        base = self.builtin or (candidates[0] if len(candidates) == 1 else Program(self.row.id, ""))
        config = self.row.config
        return base._replace(
            name=self.row.name or (base.name if self.builtin else self.row.id),
            executable=config.get("executablePath", base.executable),
            args=tuple(config.get("args", base.args)),
            env={**base.env, **config.get("env", {})},
        )


@attrs.define
class _Known:
    """What has been learned of one provider since its settings last changed."""

    answers: dict[tuple[str, bool, int], ProviderInfo] = attrs.Factory(dict)  # By folder, trust, environment.
    offered: dict[str, shapes.SessionOptions] = attrs.Factory(dict)  # By the session whose agent offered it.
    limits: dict[str, shapes.UsageLimit] = attrs.Factory(dict)
    refused_login: shapes.Auth | None = None  # This overrules what an agent reports.


@attrs.define(eq=False)
class Catalog:
    _db: Database
    _dialects: Mapping[str, Dialect]
    _home: Path
    check_directory: Callable[[str, str], str]
    refusal_counts: Counter[str] = attrs.Factory(Counter)  # How often each provider's login was refused.
    _environment: Mapping[str, str] | None = None
    _probes: trio.CapacityLimiter = attrs.Factory(lambda: trio.CapacityLimiter(PROBES_MAX))
    _known: defaultdict[str, _Known] = attrs.Factory(lambda: defaultdict(_Known))

    def for_client(self, environment: Mapping[str, str] | None) -> "Catalog":
        """Returns a view of the catalog that finds and starts programs with a client's environment."""
        return attrs.evolve(self, environment=environment)

    def entry(self, provider_id: str) -> CatalogEntry:
        row = agents.stored_providers(self._db).get(provider_id)
        if row and row.kind in self._dialects:
            return CatalogEntry(row, self._dialects[row.kind])
        # The kind of the same name comes first, so that a session loads no dialect but its own.
        for kind in sorted(self._dialects, key=lambda kind: kind != provider_id):
            if provider_id in self._dialects[kind].builtins:
                return CatalogEntry(ProviderRow(provider_id, kind, None, {}), self._dialects[kind])
        raise not_found("provider", provider_id)

    def _ids(self) -> list[str]:
        builtin = [provider_id for dialect in self._dialects.values() for provider_id in dialect.builtins]
        stored = [row.id for row in agents.stored_providers(self._db).values() if row.kind in self._dialects]
        return list(dict.fromkeys(builtin + stored))

    def launch_for(self, session_id: str, environment: Mapping[str, str] | None) -> tuple[Dialect, Launch]:
        """Returns how the session's agent would be started now."""
        session = sessions.require(self._db, session_id)
        entry, options = self.entry(session.provider_id), session.agent_options
        return entry.dialect, Launch(
            session.provider_id,
            entry.program._replace(env={**entry.program.env, **options.env}),
            session.cwd,
            ProcessRoster(self._db, session_id),
            options,
            sessions.is_trusted(self._db, session),
            Resume(session.provider_session_id, session.fork_at) if session.provider_session_id else None,
            environment,
            grants=agents.grants(self._db, session),
            memo=agents.memo(self._db, session.key),
        )

    # What agents offer

    def known_info(self, provider_id: str) -> ProviderInfo:
        """Returns the agent's latest answer, or else what its dialect declares. It starts no process."""
        dialect = self.entry(provider_id).dialect
        answers = list(self._known[provider_id].answers.values())
        return answers[-1] if answers else dialect.declared_by_id.get(provider_id, dialect.declared)

    async def ask(
        self, provider_id: str, cwd: str, *, trusted: bool = False, refresh: bool = False
    ) -> ProviderInfo:
        """Returns what the agent offers in a folder. The agent is started only if no answer is kept."""
        self.entry(provider_id)
        key = (cwd, trusted, hash(frozenset((self._environment or {}).items())))
        if not refresh and (kept := self._known[provider_id].answers.get(key)):
            return kept
        async with self._probes:
            entry, known = self.entry(provider_id), self._known[provider_id]
            if not refresh and key in known.answers:  # Another request has asked meanwhile.
                return known.answers[key]
            known.answers.pop(key, None)
            launch = Launch(provider_id, entry.program, cwd, ProcessRoster(self._db), trusted=trusted)
            info = await entry.dialect.probe(launch._replace(environment=self._environment))
            if entry != self.entry(provider_id):  # It was reconfigured meanwhile.
                return info
            known = self._known[provider_id]
            _keep_as_latest(known.answers, key, info)
            self.note_limits(provider_id, info.limits)
            if refresh and known.refused_login:  # A login that the agent claims may be the refused one.
                known.refused_login["status"] = "required" if _lacks_login(info) else "unknown"
            return info

    def learn(
        self, provider_id: str, session_id: str, offered: shapes.SessionOptions
    ) -> shapes.SessionOptions:
        """Notes what a session's running agent offers."""
        _keep_as_latest(self._known[provider_id].offered, session_id, offered)
        return offered

    def require_capability(self, provider_id: str, capability: str, action: str) -> None:
        capabilities: Mapping[str, object] = self.known_info(provider_id).capabilities
        if not capabilities.get(capability):
            raise EyrieError("provider.unsupported", f"The provider {provider_id} cannot {action}.")

    def offers(self, provider_id: str) -> list[shapes.SessionOptions]:
        """Lists every known offer of models and settings, the latest last. Offers differ by project."""
        declared, known = self.entry(provider_id).dialect.declared, self._known[provider_id]
        return [*(info.options for info in known.answers.values() or [declared]), *known.offered.values()]

    def has_heard_from(self, provider_id: str) -> bool:
        known = self._known.get(provider_id)
        return bool(known and (known.offered or known.answers))

    def note_limits(self, provider_id: str, limits: Sequence[shapes.UsageLimit]) -> None:
        self._known[provider_id].limits.update((limit["id"], limit) for limit in limits)

    # Logins. An agent reports `ok` for any key that it has, so only a turn shows whether the key works.

    def note_refused_login(self, provider_id: str, message: str) -> None:
        self.refusal_counts[provider_id] += 1
        self._known[provider_id].refused_login = {"status": "required", "hint": message}

    def note_good_login(self, provider_id: str) -> None:
        known = self._known[provider_id]
        known.refused_login = None
        for key, info in known.answers.items():
            if _lacks_login(info):
                auth: shapes.Auth = {**info.auth, "status": "ok"}
                auth.pop("hint", None)
                known.answers[key] = info._replace(auth=auth)

    def doubts_login(self, provider_id: str) -> bool:
        return bool(self._known[provider_id].refused_login) or _lacks_login(self.known_info(provider_id))

    # The provider.* methods

    def list_providers(
        self, limit: int | None = None, cursor: str | None = None
    ) -> shapes.Listing[shapes.Provider]:
        (after,) = read_cursor(cursor, [0])
        rows = [(provider_id, number) for number, provider_id in enumerate(self._ids(), 1)]
        return listing(rows[after:], limit, self._describe)

    async def get(
        self, provider_id: str, cwd: str | None = None, refresh: bool | None = None
    ) -> shapes.Provider:
        self.entry(provider_id)
        directory = str(self._home) if cwd is None else self.check_directory("cwd", cwd)
        try:
            return self._describe(provider_id, await self.ask(provider_id, directory, refresh=bool(refresh)))
        except EyrieError as error:
            provider: shapes.Provider = {**self._describe(provider_id), "problem": error.to_wire()["message"]}
            if version := (error.data or {}).get("version"):  # The agent is too old.
                provider["version"] = version
            return provider

    def add(
        self,
        provider_id: str,
        kind: str,
        name: str | None = None,
        config: shapes.ProviderConfig | None = None,
    ) -> shapes.Provider:
        if kind not in self._dialects:
            raise invalid("kind", f"must be one of {', '.join(self._dialects)}")
        if provider_id in self._ids() and not self._is_untouched_preset(provider_id):
            raise conflict(f"There is already a provider {provider_id!r}. Change it with provider.update.")
        return self._save(ProviderRow(provider_id, kind, name, config or {}))

    def _is_untouched_preset(self, provider_id: str) -> bool:
        entry = self.entry(provider_id)
        return bool(entry.builtin and entry.builtin.is_preset and not (entry.row.config or entry.row.name))

    def update(
        self,
        provider_id: str,
        name: str | None = None,
        config: shapes.ProviderConfig | None = None,
        clear: Sequence[str] | None = None,
        set_env: Mapping[str, str] | None = None,
        unset_env: Sequence[str] | None = None,
    ) -> shapes.Provider:
        entry, clear = self.entry(provider_id), clear or ()
        row = entry.row
        cleared = row.config.keys() if "config" in clear else clear
        kept: Any = {key: value for key, value in row.config.items() if key not in cleared}
        name = name or (None if "name" in clear else row.name)
        changed = kept | (config or {})
        if (preset := entry.builtin) and preset.is_preset and "executablePath" in changed:
            # The provider becomes the user's own, and takes along what the preset gave it.
            name, changed = name or preset.name, {"args": list(preset.args), **changed}
        if set_env or unset_env:
            env = {key: text for key, text in changed.get("env", {}).items() if key not in (unset_env or ())}
            changed["env"] = {**env, **(set_env or {})}
        return self._save(row._replace(name=name, config=changed))

    def remove(self, provider_id: str) -> shapes.Provider:
        provider = self._describe(provider_id)
        if provider["builtin"]:
            raise conflict(f"The provider {provider_id} is built in. provider.update can clear its config.")
        agents.remove_provider(self._db, provider_id)
        self._known.pop(provider_id, None)
        return provider

    def _save(self, row: ProviderRow) -> shapes.Provider:
        row.config.pop("envNames", None)  # A client may write back what it has read.
        _check_startable(row.config)
        if not CatalogEntry(row, self._dialects[row.kind]).program.executable:
            raise invalid("config.executablePath", f"is required for a provider of kind {row.kind}")
        agents.save_provider(self._db, row)
        self._known.pop(row.id, None)
        return self._describe(row.id)

    def _describe(self, provider_id: str, info: ProviderInfo | None = None) -> shapes.Provider:
        entry, known = self.entry(provider_id), self._known[provider_id]
        info = info or self.known_info(provider_id)
        try:
            env = environment.environment_for(entry.program, self._environment)
            path, problem = environment.locate(entry.program, env), None
        except EyrieError as error:
            path, problem = None, error.to_wire()["message"]
        provider: shapes.Provider = without_absent(
            id=provider_id,
            kind=entry.row.kind,
            name=entry.program.name,
            builtin=entry.builtin is not None,
            available=path is not None,
            auth={**info.auth, **(known.refused_login or {})},
            capabilities={**_NO_CAPABILITIES, **info.capabilities},
            account=info.account,
            limits=list(known.limits.values()) or None,
            config=_shown(entry.row.config),
            path=path,
            version=info.version,
            minimumVersion=entry.program.minimum_version,
            problem=problem,
            **info.options,
        )
        return provider


def _lacks_login(info: ProviderInfo) -> bool:
    return info.auth["status"] == "required"


def _keep_as_latest(kept: dict[_Key, _Value], key: _Key, value: _Value) -> None:
    kept.pop(key, None)
    if len(kept) >= _INFOS_KEPT:
        del kept[next(iter(kept))]
    kept[key] = value


def _shown(config: shapes.ProviderConfig) -> shapes.ProviderConfig:
    shown = config.copy()
    if env := shown.pop("env", None):
        shown["envNames"] = sorted(env)
    return shown


def _check_startable(config: shapes.ProviderConfig) -> None:
    env = config.get("env", {})
    texts = [config.get("executablePath", ""), *config.get("args", []), *env, *env.values()]
    if any("\0" in text for text in texts):
        raise invalid("config", "holds a NUL character, which no program can be given")
    if any(not name or "=" in name for name in env):
        raise invalid("config.env", "has a name that is empty or holds =")
