"""The provider over HTTP, with `Idempotency-Key`.

Faults: those of the provider. Where no reply comes, the connection stays silent until the client
gives up, and is reset after a minute if the client never does.
"""

import functools
import json
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from retryproof.agents import sockets
from retryproof.agents.provider import service
from retryproof.runner.provider import Reply
from retryproof.simulation.tasks import here

_LONGEST_SILENCE = 60.0


@functools.cache
def url() -> str:
    port = sockets.listen(lambda end: _Handler(end, ("", 0), None))  # type: ignore[arg-type]
    return f"http://127.0.0.1:{port}"


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        payload = {"path": self.path, "body": _decode(self._body())}
        try:
            self._answer(service().refund(payload, self.headers["Idempotency-Key"]))
        except TimeoutError:
            assert here.task
            here.task.wait(lambda: sockets.readable(self.connection), _LONGEST_SILENCE)
            self.close_connection = True
        except ConnectionResetError:
            sockets.reset(self.connection)
            self.close_connection = True

    do_PUT = do_PATCH = do_POST

    def do_GET(self) -> None:
        key = dict(parse_qsl(urlsplit(self.path).query)).get("key")
        result = service().find(key) if key else None
        self._answer(Reply(200, result) if result else Reply(404))

    def log_message(self, *arguments: Any, **options: Any) -> None:
        pass

    def _body(self) -> bytes:
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline().partition(b";")[0], 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def _answer(self, reply: Reply) -> None:
        body = json.dumps(reply.result or {"error": reply.status}).encode()
        headers = {
            "Content-Type": "application/json",
            "Content-Length": len(body),
            "Retry-After": round(reply.retry_after),
            "Idempotent-Replayed": reply.deduplicated and "true",
            "Stripe-Should-Retry": reply.should_retry is False and "false",
        }
        self.send_response(reply.status)
        for name, value in headers.items():
            if value:
                self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)


def _decode(body: bytes) -> Any:
    text = body.decode(errors="replace")
    try:
        return json.loads(text)
    except ValueError:
        return dict(parse_qsl(text))
