"""Lines that only have something to tell the user."""

from typing import Any

from eyrie_trio.protocol.events import Body, Notice


def notices_in(line: dict[str, Any]) -> list[Body]:
    match line:
        case {"subtype": "api_retry"}:
            return [_retry(line)]
        case {"subtype": "model_fallback", "content": str(text)}:
            return [Notice("warning", "model.fallback", text)]
        case {"subtype": "informational", "content": str(text)}:
            return [Notice("warning" if line.get("level") == "warning" else "info", "provider.message", text)]
        case {"subtype": "hook_response", "outcome": "error", "hook_name": str(hook)}:
            text = f"The hook {hook} failed. {line.get('stderr', '')}".strip()
            return [Notice("warning", "hook.failed", text)]
        case {"type": "conversation_reset"}:
            return [Notice("info", "context.cleared", "The agent has cleared its context.")]
        case {"type": "rate_limit_event", "rate_limit_info": {"status": "allowed_warning"}}:
            return [Notice("warning", "provider.rateLimited", "The account is close to its usage limit.")]
    return []


def mcp_failure(name: str, reason: str) -> Notice:
    return Notice("warning", "mcp.failed", f"The MCP server {name} did not start: {reason}")


def _retry(line: dict[str, Any]) -> Notice:
    """A bad key is retried too, ten times over some minutes, and would look like a hang."""
    status = line.get("error_status")
    problem = f"answered {status} ({line.get('error')})" if status else "could not be reached, or hung up"
    seconds = line.get("retry_delay_ms", 0) / 1000
    attempt = f"Retry {line.get('attempt')} of {line.get('max_retries')} in {seconds:.1f} s."
    return Notice("warning", "provider.retrying", f"The model's API {problem}. {attempt}")
