"""Serves a stream function with FastAPI and the CloudEvents SDK. Copy it to start a function of your own.

The function takes a bundle and returns an answer. It sees one call at a time, whether or not that came in a batch.
"""

import json
import os
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import uvicorn
from cloudevents.conversion import to_dict
from cloudevents.exceptions import GenericException
from cloudevents.http import CloudEvent, from_dict
from fastapi import FastAPI, Request, Response

# The inputs or `@timer`, and the state if the key has any, by their parameter names.
Bundle = dict[str, CloudEvent]
# Outputs and the state, where None deletes the state. `@timers` maps names to times, durations or None.
Answer = dict[str, CloudEvent | dict[str, str | None] | None]
Function = Callable[[Bundle], Answer]

CALL = "application/cloudevents-bundle+json"
BATCH = "application/cloudevents-bundle-batch+json"
# These mean that the event is at fault. Any other exception gives a 500, after which the engine calls again.
BAD_EVENT = (GenericException, KeyError, TypeError, ValueError, OverflowError)


def data(event: CloudEvent) -> Any:
    """Some senders put the data in a string, and some do not."""
    return json.loads(event.data) if isinstance(event.data, str) else event.data


def new_event(source: str, kind: str, cause: CloudEvent, content: Any) -> CloudEvent:
    """It has the id of its cause, which is the same for a call that is repeated."""
    attributes = {"source": source, "type": kind, "id": cause["id"], "datacontenttype": "application/json"}
    return CloudEvent(attributes, content)


def read_bundle(members: dict[str, Any]) -> Bundle:
    return {name: from_dict(event) for name, event in members.items()}


def answer_batch(function: Function, state_name: str, batch: list[dict[str, Any]]) -> dict[str, Answer]:
    answers = {}
    for key in batch:
        try:
            state = read_bundle(key["state"])
            for call in key["calls"]:
                answer = answers[call["id"]] = function(read_bundle(call["bundle"]) | state)
                if state_name in answer:
                    new = answer[state_name]
                    state = {state_name: new} if isinstance(new, CloudEvent) else {}
        except BAD_EVENT:
            # The engine sends a call that has no answer again alone, and then learns why it fails.
            continue
    return answers


def serve(function: Function, state_name: str) -> None:
    """Runs until SIGTERM. The variable BATCH lowers the size of batches, and 0 offers none."""
    largest_batch = int(os.environ.get("BATCH", "1000"))
    headers = {"weir-batch": str(largest_batch)} if largest_batch else {}
    app = FastAPI()

    @app.post("/")
    async def call(request: Request) -> Response:
        body = await request.json()
        if request.headers["content-type"] == BATCH:
            answers = answer_batch(function, state_name, body)
            return Response(json.dumps(answers, default=to_dict), headers=headers, media_type=BATCH)
        try:
            answer = function(read_bundle(body))
        except BAD_EVENT as error:
            # The event becomes a dead letter. The error's text could quote its data, so only the type is given.
            return Response(type(error).__name__, HTTPStatus.BAD_REQUEST)
        return Response(json.dumps(answer, default=to_dict), headers=headers, media_type=CALL)

    # Uvicorn lets every user open the socket, which the engine needs. The engine keeps its connections.
    uvicorn.run(app, uds=os.environ["UNIX_DOMAIN_SOCKET"], access_log=False, timeout_keep_alive=3600)
