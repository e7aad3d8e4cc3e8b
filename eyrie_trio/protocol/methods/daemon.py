"""Methods about the daemon as a whole: providers, subscriptions, storage and debugging."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods.table import Namespace
from eyrie_trio.protocol.scalars import Id, ListLimit, Name, PageLimit, PathText, Seq
from eyrie_trio.protocol.shapes import Empty, Listing, Provider


class DaemonMethods(Namespace, prefix="daemon."):
    async def shutdown(self, *, when: Literal["now", "idle"] | None = None) -> Empty:
        """Interrupts every run, stores what is buffered, stops the agents and exits. It replies at once.

        With `when: "idle"` it interrupts nothing: it serves as usual until no run is open, and then exits.
        """


class ProviderMethods(Namespace, prefix="provider."):
    async def list(self, *, limit: ListLimit | None = None, cursor: Id | None = None) -> Listing[Provider]:
        """Lists the providers, without starting any process."""

    async def get(
        self, provider_id: Id, *, cwd: PathText | None = None, refresh: bool | None = None
    ) -> Provider:
        """Asks the agent for its login, models, settings and commands. The answer is kept until `refresh`."""

    async def add(
        self,
        provider_id: Id,
        *,
        kind: Name,
        name: Name | None = None,
        config: shapes.ProviderConfig | None = None,
    ) -> Provider:
        """Adds a provider. For any ACP agent, `kind` is `acp` and `config` says how to start it."""

    async def update(
        self,
        provider_id: Id,
        *,
        name: Name | None = None,
        config: shapes.ProviderConfig | None = None,
        clear: Sequence[Literal["name", "config", "executablePath", "args", "env"]] | None = None,
        set_env: dict[str, str] | None = None,
        unset_env: Sequence[str] | None = None,
    ) -> Provider:
        """Changes a provider. `config` merges by key, and applies from each session's next turn.

        `config.env` replaces every variable. `unsetEnv` and then `setEnv` change only those that they name.
        """

    async def remove(self, provider_id: Id) -> Provider:
        """Removes a provider that was added. Its sessions stay readable."""


class SubscriptionMethods(Namespace, prefix="subscription."):
    async def cancel(self, subscription_id: Id) -> Empty:
        """Ends a subscription. None of its notifications arrives after the reply."""


class StorageMethods(Namespace, prefix="storage."):
    async def compact(self) -> shapes.StorageInfo:
        """Compresses every finished run now, without waiting until it is an hour old. No content changes."""

    async def backup(self, path: PathText) -> shapes.Backup:
        """Copies the home, without its worktrees, into a new folder that opens as a home."""


class DebugMethods(Namespace, prefix="debug."):
    async def storage(self) -> shapes.StorageInfo:
        """Returns the home's sizes and counters. The call is cheap enough to poll."""

    async def raw(
        self, session_id: Id, run_id: Id, *, after_raw_seq: Seq | None = None, limit: PageLimit | None = None
    ) -> shapes.RawPage:
        """Returns the lines that the agent printed during a run. `skipped` counts unreadable lines."""
