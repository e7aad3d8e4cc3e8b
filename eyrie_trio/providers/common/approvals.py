"""Decides each approval by the session's policy, mode and grants, or else leaves it to a person."""

from collections.abc import Callable
from typing import Any, Final, NamedTuple

from eyrie_trio.policy.rules import Call, judge
from eyrie_trio.protocol import shapes
from eyrie_trio.protocol.errors import EyrieError
from eyrie_trio.protocol.events import ApprovalRequested, ApprovalResolved, Body, Decider, Notice
from eyrie_trio.providers.contract import ApprovalAnswer, Launch, Pending, PendingRequests

POLICY_SAYS: Final = "The session's policy"
UNCLEAR_TO_PERSON: Final = f"{POLICY_SAYS} cannot tell whether a deny rule covers this command."
_UNCLEAR: Final = f"{UNCLEAR_TO_PERSON} Write it out more plainly."
_NOT_ALLOWED: Final = f"{POLICY_SAYS} does not allow this, and nobody is there to ask."
_DEFERRED: Final = "Until the next turn, the deny rules apply only to the calls that the agent asks about."
_LABELS: Final = {
    "allow": "Allow",
    "allowSession": "Allow for this session",
    "allowAlways": "Always allow",
    "deny": "Deny",
    "cancel": "Deny and stop",
}


class Decision(NamedTuple):
    by: Decider
    answer: ApprovalAnswer = ApprovalAnswer("allow")


class Gate:
    """Every approval of one agent passes through here. The dialect keeps `options` up to date."""

    def __init__(self, launch: Launch) -> None:
        self.options = launch.options
        self.pending = PendingRequests()
        self._cwd = launch.cwd

    @property
    def has_deny_rules(self) -> bool:
        return bool(self.options.policy.get("deny"))

    def stops(self, call: Call) -> bool:
        """Whether a call needs an approval even if the agent would not ask for one."""
        return self.has_deny_rules and judge(self.options.policy, call, self._cwd).kind in ("deny", "unclear")

    def refusal(self, call: Call) -> str | None:
        """Returns the reason for the model, if the call is denied whatever else would allow it."""
        if not self.has_deny_rules:
            return None
        policy = self.options.policy
        verdict = judge(policy, call, self._cwd)
        if verdict.rule:
            [(kind, pattern)] = verdict.rule.items()
            return f"{POLICY_SAYS} denies this, by its {kind} rule `{pattern}`."
        return _UNCLEAR if verdict.kind == "unclear" and policy.get("otherwise") == "deny" else None

    def open(
        self,
        request: Pending,
        call: Call,
        standing: Decision | None = None,
        *,
        needs_person: bool = False,
        edited: Callable[[Any], Call] | None = None,
    ) -> list[Body]:
        """Answers an approval or leaves it pending, and returns its events.

        `standing` is the answer of the mode or of a grant. With `needs_person`, as in a plan or when a rule
        of the user's has asked, `allow` does not answer. `edited` describes the call with another input.
        """
        approval = request.event
        assert isinstance(approval, ApprovalRequested)
        approval.tool_name = call.tool_name

        def refusal(answer: ApprovalAnswer) -> str | None:
            return self.refusal(edited(answer.input) if edited and answer.input is not None else call)

        if not (decision := self._decide(call, standing, needs_person or approval.kind == "plan")):
            self.pending[approval.approval_id] = request._replace(refusal=refusal)
            return [approval]
        by, answer = decision
        request.reply(answer)
        approval.answered = True
        resolved = ApprovalResolved(
            approval.approval_id, "resolved", answer.decision, answer.option_id, by=by, reason=answer.message
        )
        return [approval, resolved] if self.options.policy else []

    def _decide(self, call: Call, standing: Decision | None, needs_person: bool) -> Decision | None:
        policy = self.options.policy
        kind = judge(policy, call, self._cwd).kind if policy else "unmatched"
        if kind in ("deny", "unclear"):
            reason = self.refusal(call)
        elif standing:
            return standing
        elif kind == "allow" and not needs_person:
            return Decision("policy")
        else:
            reason = _NOT_ALLOWED if policy.get("otherwise") == "deny" else None
        return Decision("policy", ApprovalAnswer("deny", message=reason)) if reason else None


def reviewed(approval: ApprovalRequested, *, is_allowed: bool, reason: str | None) -> list[Body]:
    """Returns the events for a call that the agent's own reviewer has decided, in the mode `auto`."""
    approval.answered = True
    decision: Final = "allow" if is_allowed else "deny"
    return [approval, ApprovalResolved(approval.approval_id, "resolved", decision, by="agent", reason=reason)]


def approval_option(decision: shapes.OptionDecision, label: str | None = None) -> shapes.ApprovalOption:
    return shapes.ApprovalOption(id=decision, decision=decision, label=label or _LABELS[decision])


def cannot_deny(agent_name: str, reason: str) -> EyrieError:
    return EyrieError("provider.unsupported", f"{agent_name} cannot keep the policy's deny rules: {reason}.")


def deferred_denial() -> Notice:
    """Warns that deny rules were added during a turn, and that the agent must restart to apply them."""
    return Notice("warning", "policy.deferred", _DEFERRED)
