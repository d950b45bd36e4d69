"""A stream function that joins an order with its payment, with nothing but the standard library.

Inputs `order` and `payment` each have data such as {"amount": 5}. The output `receipt` names both, and its amount is
what was paid less what was due.
"""

import json
import os
import signal
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingUnixStreamServer
from typing import Any

Event = dict[str, Any]


def amount(event: Event) -> int:
    """Some senders put the data in a string, and some do not."""
    data = event["data"]
    value = (json.loads(data) if isinstance(data, str) else data)["amount"]
    if type(value) is not int:
        raise TypeError("the amount is not a whole number")
    return value


def join(order: Event, payment: Event) -> Event:
    data = {"order": order["id"], "payment": payment["id"], "amount": amount(payment) - amount(order)}
    return {
        "specversion": "1.0",
        # The same for a call that is repeated.
        "id": f"{order['id']}+{payment['id']}",
        "source": "/examples/join",
        "type": "dev.weir.example.receipt",
        "datacontenttype": "application/json",
        "data": json.dumps(data),
    }


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    # Head and body leave in one write.
    wbufsize = -1

    def do_POST(self) -> None:
        request = self.rfile.read(int(self.headers["content-length"]))
        try:
            bundle = json.loads(request)
            status, answer = HTTPStatus.OK, {"receipt": join(bundle["order"], bundle["payment"])}
        except (KeyError, TypeError, ValueError, RecursionError):
            # The engine gives the events up. After a 5xx it would call again.
            status, answer = HTTPStatus.BAD_REQUEST, {}
        body = json.dumps(answer).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/cloudevents-bundle+json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingUnixStreamServer):
    # The engine keeps a connection for each call under way.
    daemon_threads = True
    request_queue_size = 128

    def handle_error(self, request: Any, client_address: Any) -> None:
        # The engine hangs up on a call that it no longer waits for.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


def main() -> None:
    # A container's first process ignores SIGTERM unless it has a handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    socket = Path(os.environ["UNIX_DOMAIN_SOCKET"])
    # The volume outlives the container, and with it the last socket.
    socket.unlink(missing_ok=True)
    with Server(str(socket), Handler) as server:
        # The engine may run as another user, and only this pod sees the volume.
        socket.chmod(0o666)
        server.serve_forever()


if __name__ == "__main__":
    main()
