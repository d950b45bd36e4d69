"""Counts each page's views in each minute of the events' own time, so that a backlog gives the same counts.

The input `view` has data such as {"page": "/home"}. The state `open` is the page's latest minute. That goes to the
output `count` when a view of a later minute comes, or else by a timer, so the state never grows. A view that comes late
gives a further count for its minute: readers add them up.
"""

from datetime import UTC, datetime, timedelta
from typing import TypedDict

from cloudevents.http import CloudEvent
from stream_function import Answer, Bundle, data, new_event, serve

SOURCE = "/examples/python/views-per-minute"
# From the start of a minute: it has ended, and its last views have had time to arrive.
CLOSE_AFTER = timedelta(seconds=65)


class Count(TypedDict):
    page: str
    minute: str
    # Those of this minute that no earlier count has.
    views: int
    # All of the page's views, since `stateTtl` last deleted its state.
    total: int


def answer(cause: CloudEvent, state: Count, closed: Count | None) -> Answer:
    count = new_event(SOURCE, "dev.weir.example.count", cause, closed) if closed and closed["views"] else None
    return {"open": new_event(SOURCE, "dev.weir.example.open", cause, state), "count": count}


def count_views(bundle: Bundle) -> Answer:
    old: Count | None = data(bundle["open"]) if "open" in bundle else None
    if "@timer" in bundle:
        return answer(bundle["@timer"], {**old, "views": 0}, old) if old else {}

    view = bundle["view"]
    start = datetime.fromisoformat(view["time"]).astimezone(UTC).replace(second=0, microsecond=0)
    minute = start.isoformat().replace("+00:00", "Z")
    old = old or {"page": data(view)["page"], "minute": minute, "views": 0, "total": 0}
    this: Count = {**old, "minute": minute, "views": 1, "total": old["total"] + 1}
    if minute < old["minute"]:
        return answer(view, {**old, "total": this["total"]}, this)
    if minute == old["minute"] and old["views"]:
        return answer(view, {**this, "views": old["views"] + 1}, None)
    # In a backlog this time has passed. The engine still reads the backlog before it fires the timer.
    return {**answer(view, this, old), "@timers": {"close": (start + CLOSE_AFTER).isoformat()}}


if __name__ == "__main__":
    serve(count_views, state_name="open")
