"""The method table. `METHODS` has every method by its wire name; `Api` offers them as Python calls."""

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods import daemon, sessions, workspace
from eyrie_trio.protocol.methods.table import METHODS, Call, Name, Namespace

__all__ = ["METHODS", "NOTIFICATIONS", "Api"]

NOTIFICATIONS = {
    "events": shapes.EventsNotification,
    "changes": shapes.ChangesNotification,
    "subscription.ended": shapes.SubscriptionEnded,
}


class Api(Namespace, prefix=""):
    """Every method, grouped as on the wire: `session.create` is `api.session.create(...)`."""

    def __init__(self, call: Call) -> None:
        super().__init__(call)
        self.daemon = daemon.DaemonMethods(call)
        self.provider = daemon.ProviderMethods(call)
        self.subscription = daemon.SubscriptionMethods(call)
        self.debug = daemon.DebugMethods(call)
        self.search = daemon.SearchMethods(call)
        self.history = daemon.HistoryMethods(call)
        self.session = sessions.SessionMethods(call)
        self.turn = sessions.TurnMethods(call)
        self.queue = sessions.QueueMethods(call)
        self.control = sessions.ControlMethods(call)
        self.run = sessions.RunMethods(call)
        self.approval = sessions.ApprovalMethods(call)
        self.input = sessions.InputMethods(call)
        self.upload = sessions.UploadMethods(call)
        self.events = sessions.EventsMethods(call)
        self.project = workspace.ProjectMethods(call)
        self.repo = workspace.RepoMethods(call)
        self.task = workspace.TaskMethods(call)
        self.label = workspace.LabelMethods(call)
        self.worktree = workspace.WorktreeMethods(call)
        self.changes = workspace.ChangesMethods(call)

    async def initialize(self, *, client_name: Name | None = None) -> shapes.DaemonInfo:
        """Describes the daemon. No handshake is required."""
