"""The providers that this home knows: built-in and added, how each is started, and what each offers."""

import copy
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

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
        """The program to run: the user's settings over its built-in program, or its kind's only one."""
        candidates = list(self.dialect.builtins.values())
        base = self.builtin or (candidates[0] if len(candidates) == 1 else Program(self.row.id, ""))
        config = self.row.config
        return base._replace(
            name=self.row.name or (base.name if self.builtin else self.row.id),
            executable=config.get("executablePath", base.executable),
            args=tuple(config.get("args", base.args)),
            env={**base.env, **config.get("env", {})},
        )


class Catalog:
    def __init__(
        self,
        db: Database,
        dialects: Mapping[str, Dialect],
        home: Path,
        check_directory: Callable[[str, str], str],
    ) -> None:
        self._db = db
        self._dialects = dialects
        self._home = home
        self.check_directory = check_directory
        self._probes = trio.CapacityLimiter(PROBES_MAX)
        self._infos: dict[tuple[str, str, bool, int], ProviderInfo] = {}
        """The agents' answers, by provider, directory, trust and a hash of the environment."""
        self._environment: Mapping[str, str] | None = None
        self._offered: dict[str, dict[str, shapes.SessionOptions]] = {}  # By provider and session.
        self._limits: dict[str, dict[str, shapes.UsageLimit]] = {}  # By provider and limit.
        self._refused_logins: dict[str, shapes.Auth] = {}  # These overrule what an agent reports.
        self.refusal_counts = Counter[str]()
        """How often each provider's login has been refused."""

    def for_client(self, environment: Mapping[str, str] | None) -> "Catalog":
        """Returns a view of the catalog that finds and starts programs with a client's environment."""
        view = copy.copy(self)
        view._environment = environment
        return view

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
        answers = [info for key, info in self._infos.items() if key[0] == provider_id]
        dialect = self.entry(provider_id).dialect
        return answers[-1] if answers else dialect.declared_by_id.get(provider_id, dialect.declared)

    async def ask(
        self, provider_id: str, cwd: str, *, trusted: bool = False, refresh: bool = False
    ) -> ProviderInfo:
        key = (provider_id, cwd, trusted, hash(frozenset((self._environment or {}).items())))
        if not refresh and key in self._infos:
            return self._infos[key]
        async with self._probes:
            if not refresh and key in self._infos:  # Another request has asked meanwhile.
                return self._infos[key]
            entry = self.entry(provider_id)
            self._infos.pop(key, None)
            launch = Launch(
                provider_id,
                entry.program,
                cwd,
                ProcessRoster(self._db),
                trusted=trusted,
                environment=self._environment,
            )
            info = await entry.dialect.probe(launch)
            if entry != self.entry(provider_id):  # It was reconfigured meanwhile.
                return info
            _keep_as_latest(self._infos, key, info)
            self.note_limits(provider_id, info.limits)
            if refresh and provider_id in self._refused_logins:
                self._reconsider_login(provider_id, info)
            return info

    def learn(
        self, provider_id: str, session_id: str, offered: shapes.SessionOptions
    ) -> shapes.SessionOptions:
        """Notes what a session's running agent offers."""
        _keep_as_latest(self._offered.setdefault(provider_id, {}), session_id, offered)
        return offered

    def require_capability(self, provider_id: str, capability: str, action: str) -> None:
        capabilities: Mapping[str, object] = self.known_info(provider_id).capabilities
        if not capabilities.get(capability):
            raise EyrieError("provider.unsupported", f"The provider {provider_id} cannot {action}.")

    def offers(self, provider_id: str) -> list[shapes.SessionOptions]:
        """Lists every known offer of models and settings, the latest last. Offers differ by project."""
        asked = [info.options for key, info in self._infos.items() if key[0] == provider_id]
        running = self._offered.get(provider_id, {}).values()
        return [*(asked or [self.entry(provider_id).dialect.declared.options]), *running]

    def has_heard_from(self, provider_id: str) -> bool:
        return provider_id in self._offered or any(key[0] == provider_id for key in self._infos)

    def note_limits(self, provider_id: str, limits: Sequence[shapes.UsageLimit]) -> None:
        self._limits.setdefault(provider_id, {}).update((limit["id"], limit) for limit in limits)

    # Logins. An agent says `ok` of any key that it has, so only a turn shows whether the key works.

    def note_refused_login(self, provider_id: str, message: str) -> None:
        self.refusal_counts[provider_id] += 1
        self._refused_logins[provider_id] = {"status": "required", "hint": message}

    def note_good_login(self, provider_id: str) -> None:
        self._refused_logins.pop(provider_id, None)
        for key, info in self._infos.items():
            if key[0] == provider_id and info.auth["status"] == "required":
                auth: shapes.Auth = {**info.auth, "status": "ok"}
                auth.pop("hint", None)
                self._infos[key] = info._replace(auth=auth)

    def doubts_login(self, provider_id: str) -> bool:
        return (
            provider_id in self._refused_logins or self.known_info(provider_id).auth["status"] == "required"
        )

    def _reconsider_login(self, provider_id: str, info: ProviderInfo) -> None:
        """Makes the status unknown if the agent claims a login, since that may still be the refused one."""
        status: Any = "required" if info.auth["status"] == "required" else "unknown"
        self._refused_logins[provider_id]["status"] = status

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
            env = {
                key: value for key, value in changed.get("env", {}).items() if key not in (unset_env or ())
            }
            changed["env"] = {**env, **(set_env or {})}
        return self._save(row._replace(name=name, config=changed))

    def remove(self, provider_id: str) -> shapes.Provider:
        provider = self._describe(provider_id)
        if provider["builtin"]:
            raise conflict(f"The provider {provider_id} is built in. provider.update can clear its config.")
        agents.remove_provider(self._db, provider_id)
        self._forget_infos(provider_id)
        return provider

    def _save(self, row: ProviderRow) -> shapes.Provider:
        row.config.pop("envNames", None)  # A client may write back what it has read.
        _check_startable(row.config)
        if not CatalogEntry(row, self._dialects[row.kind]).program.executable:
            raise invalid("config.executablePath", f"is required for a provider of kind {row.kind}")
        agents.save_provider(self._db, row)
        self._forget_infos(row.id)
        return self._describe(row.id)

    def _forget_infos(self, provider_id: str) -> None:
        self._offered.pop(provider_id, None)
        self._limits.pop(provider_id, None)
        self._refused_logins.pop(provider_id, None)
        for key in [key for key in self._infos if key[0] == provider_id]:
            del self._infos[key]

    def _describe(self, provider_id: str, info: ProviderInfo | None = None) -> shapes.Provider:
        entry = self.entry(provider_id)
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
            auth={**info.auth, **self._refused_logins.get(provider_id, {})},
            capabilities={**_NO_CAPABILITIES, **info.capabilities},
            account=info.account,
            limits=list(self._limits.get(provider_id, {}).values()) or None,
            config=_shown(entry.row.config),
            path=path,
            version=info.version,
            minimumVersion=entry.program.minimum_version,
            problem=problem,
            **info.options,
        )
        return provider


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
