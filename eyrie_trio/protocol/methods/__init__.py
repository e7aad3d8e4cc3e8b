"""The method table. `METHODS` has every method by its wire name; `Api` offers them as Python calls."""

from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.methods import board, daemon, log, sessions
from eyrie_trio.protocol.methods.table import METHODS, Call, Namespace
from eyrie_trio.protocol.scalars import Name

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
        self.storage = daemon.StorageMethods(call)
        self.debug = daemon.DebugMethods(call)
        self.search = log.SearchMethods(call)
        self.file = log.FileMethods(call)
        self.history = log.HistoryMethods(call)
        self.session = sessions.SessionMethods(call)
        self.turn = sessions.TurnMethods(call)
        self.queue = sessions.QueueMethods(call)
        self.control = sessions.ControlMethods(call)
        self.run = log.RunMethods(call)
        self.usage = log.UsageMethods(call)
        self.request = log.RequestMethods(call)
        self.approval = sessions.ApprovalMethods(call)
        self.input = sessions.InputMethods(call)
        self.client_tool = sessions.ClientToolMethods(call)
        self.tool = sessions.ToolMethods(call)
        self.upload = log.UploadMethods(call)
        self.events = log.EventsMethods(call)
        self.project = board.ProjectMethods(call)
        self.repo = board.RepoMethods(call)
        self.task = board.TaskMethods(call)
        self.label = board.LabelMethods(call)
        self.worktree = board.WorktreeMethods(call)
        self.changes = board.ChangesMethods(call)

    async def initialize(self, *, client_name: Name | None = None) -> shapes.DaemonInfo:
        """Describes the daemon. No handshake is required."""
