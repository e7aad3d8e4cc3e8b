"""Looking at what the real Codex did."""


def of_type(events, event_type):
    return [event for event in events if event["type"] == event_type]


def answers(events):
    return [
        event.get("text") for event in of_type(events, "message.completed") if event["role"] == "assistant"
    ]


def is_running(sandbox, marker):
    """Whether a process of the sandbox has `marker` in its command line."""
    commands = (process.as_dict(["cmdline"])["cmdline"] or [] for process in sandbox.processes())
    return any(marker in word for command in commands for word in command)


def edit_config(sandbox, edit):
    path = sandbox.home / ".codex/config.toml"
    path.write_text(edit(path.read_text()))
    return path
