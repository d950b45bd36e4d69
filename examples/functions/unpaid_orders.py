"""Raises an alert for each order that is not paid in time.

The input `change` has data such as {"order": "o1", "status": "placed", "payBy": "2030-01-01T12:00:00Z"} or
{"order": "o1", "status": "paid"}. The state `open` is whichever came first, and the output is `alert`.
"""

from stream_function import Answer, Bundle, data, new_event, serve

SOURCE = "/examples/python/unpaid-orders"


def watch(bundle: Bundle) -> Answer:
    first = data(bundle["open"]) if "open" in bundle else None
    if "@timer" in bundle:
        alert = new_event(SOURCE, "dev.weir.example.unpaid", bundle["@timer"], first) if first else None
        return {"open": None, "alert": alert}

    change = data(bundle["change"])
    if change["status"] not in ("placed", "paid"):
        raise ValueError("the status is unknown")
    if first is None:
        # A payment may overtake its order, and then waits for it without a timer.
        deadline = change["payBy"] if change["status"] == "placed" else None
        state = new_event(SOURCE, "dev.weir.example.open", bundle["change"], change)
        return {"open": state, "@timers": {"unpaid": deadline}}
    if first["status"] != change["status"]:
        return {"open": None, "@timers": {"unpaid": None}}
    return {}


if __name__ == "__main__":
    serve(watch, state_name="open")
