"""A sender and a sink that use the CloudEvents SDK for Python, with the standard library's HTTP client and server."""

import base64
import json
import sys
from http import HTTPStatus
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from cloudevents.conversion import to_binary, to_structured
from cloudevents.http import CloudEvent, from_http


def send(description: dict[str, Any]) -> str:
    """Posts the described event. Returns the status that it got, or why it could not be sent."""
    attributes, data = description["attributes"], base64.b64decode(description["data"])
    content_type = attributes["datacontenttype"]
    if not description["structured"]:
        headers, body = to_binary(CloudEvent(attributes, data))
    elif content_type == "application/json":
        headers, body = to_structured(CloudEvent(attributes, json.loads(data)))
    else:
        headers, body = to_structured(CloudEvent(attributes, data.decode() if "text/" in content_type else data))
    connection = HTTPConnection(description["target"].removeprefix("http://"))
    try:
        connection.request("POST", "/", body, headers)
        return str(connection.getresponse().status)
    except UnicodeEncodeError as error:
        return type(error).__name__
    finally:
        connection.close()


def receive(path: str, headers: dict[str, str], body: bytes) -> None:
    """Prints what the SDK reads, on one line."""
    event = from_http(headers, body, data_unmarshaller=lambda data: data)
    data = base64.b64encode(event.data or b"").decode()
    # One write, as requests overlap.
    sys.stdout.write(json.dumps({"target": path, "attributes": dict(event.get_attributes()), "data": data}) + "\n")
    sys.stdout.flush()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        answer = b""
        if self.path == "/send":
            answer = send(json.loads(body)).encode()
        else:
            receive(self.path, dict(self.headers.items()), body)
        self.send_response_only(HTTPStatus.OK)
        self.send_header("content-length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)


if __name__ == "__main__":
    ThreadingHTTPServer(("", 8080), Handler).serve_forever()
