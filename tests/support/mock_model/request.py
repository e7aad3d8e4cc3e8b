"""A request to the model, reduced to what is the same in every API."""

import json
from dataclasses import dataclass, field


@dataclass
class Message:
    role: str  # "user", "model", "tool" or "system"
    texts: list[str] = field(default_factory=list)
    images: list[bytes] = field(default_factory=list)


@dataclass
class Request:
    path: str
    body: dict  # As the agent sent it.
    model: str
    messages: list[Message]
    tools: list[str]
    script: str | None = None  # The prompt of the script that answered it; None for the default reply.
    key: str | None = None  # The bearer token that it came with.

    @property
    def images(self):
        """The bytes of every image in the conversation."""
        return [image for message in self.messages for image in message.images]

    def mentions(self, text):
        """Whether `text` is anywhere in the request: prompts, earlier replies, tool results, instructions."""
        return json.dumps(text)[1:-1] in json.dumps(self.body)
