"""The HTTP server, which plays a reply's steps in the dialect of the path that was asked for."""

import json
import select
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from .anthropic import AnthropicMessages
from .chat import ChatCompletions
from .dialect import INPUT_TOKENS
from .gemini import GenerateContent
from .responses import Responses
from .scripts import choose_reply, record_request
from .steps import Cut, Fail, Headers, Parallel, Refuse, Say, Think, Wait

DIALECTS = {
    "/messages": AnthropicMessages,
    "/responses": Responses,
    "/chat/completions": ChatCompletions,
    ":generateContent": GenerateContent,
    ":streamGenerateContent": GenerateContent,
}
GATE_POLL_SECONDS = 0.02


class MockModel(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), Handler)
        self.directory = directory
        self.attempts = Counter()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    scripted_headers = None

    def handle(self):
        try:
            super().handle()
        except ConnectionError:
            self.log_message("the reply ended early")

    def do_POST(self):
        path = urlsplit(self.path).path
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        dialect = next((dialect for suffix, dialect in DIALECTS.items() if path.endswith(suffix)), None)
        if dialect is not None:
            self.reply(dialect(path, body))
        elif path.endswith("/count_tokens"):
            self.send_json(200, {"input_tokens": INPUT_TOKENS})
        elif path.endswith(":countTokens"):
            self.send_json(200, {"totalTokens": INPUT_TOKENS})
        else:
            self.send_error(404)

    def reply(self, dialect):
        marker, index, steps = choose_reply(self.server.directory, dialect.request)
        dialect.request.script = marker
        dialect.request.key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        record_request(self.server.directory, dialect.request)
        self.server.attempts[marker, index] += 1
        self.attempt = self.server.attempts[marker, index]
        self.dialect = dialect
        self.streaming = False

        for step in steps:
            self.play(step)
        self.send_events(dialect.end())
        if dialect.streamed:
            self.send_chunk(b"")
        else:
            self.send_json(200, dialect.whole())

    def play(self, step):
        match step:
            case Say() | Think():
                self.play_text(step.chunks, thinking=isinstance(step, Think))
            case Wait(gate):
                self.wait_for(gate)
            case Fail(times=times) | Cut(times=times) if times is not None and self.attempt > times:
                pass
            case Fail():
                self.fail(step)
            case Cut():
                raise ConnectionAbortedError
            case Headers(values):
                self.scripted_headers = values
            case Refuse(explanation):
                self.dialect.refuse(explanation)
            case Parallel():
                self.send_events(self.dialect.parallel([self.dialect.as_call(call) for call in step.calls]))
            case _:
                self.send_events(self.dialect.call(self.dialect.as_call(step)))

    def play_text(self, chunks, thinking):
        self.send_events(self.dialect.open_text(thinking))
        for chunk in chunks:
            if isinstance(chunk, str):
                self.send_events(self.dialect.text(chunk, thinking))
            else:
                self.play(chunk)
        self.send_events(self.dialect.close_text(thinking))

    def wait_for(self, gate):
        while gate is None or not Path(gate).exists():
            hung_up, _, _ = select.select([self.connection], [], [], GATE_POLL_SECONDS)
            if hung_up:
                raise ConnectionResetError

    def fail(self, step):
        if self.streaming:
            self.send_events([self.dialect.error(step)])
            self.send_chunk(b"")
        else:
            self.send_json(step.status, self.dialect.error(step))
        raise ConnectionAbortedError

    def send_events(self, events):
        if not self.dialect.streamed:
            return
        # The status goes out as late as it can, so that a Fail may follow a Wait.
        if not self.streaming:
            self.streaming = True
            headers = {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}
            self.send_head(200, headers | self.dialect.headers())
            events = self.dialect.begin() + events
        for event in events:
            self.send_chunk(_server_sent(event).encode())

    def send_chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def send_json(self, status, document):
        data = json.dumps(document).encode()
        self.send_head(status, {"Content-Type": "application/json", "Content-Length": str(len(data))})
        self.wfile.write(data)

    def send_head(self, status, headers):
        self.send_response(status)
        for name, value in (headers | (self.scripted_headers or {}) | {"Connection": "close"}).items():
            self.send_header(name, value)
        self.end_headers()


def _server_sent(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"
