"""Adds the `amount` in the data of the input `sale` to the state `total`."""

from stream_function import Answer, Bundle, data, new_event, serve


def add(bundle: Bundle) -> Answer:
    sale = bundle["sale"]
    old = data(bundle["total"]) if "total" in bundle else {"sum": 0, "count": 0}
    new = {"sum": old["sum"] + data(sale)["amount"], "count": old["count"] + 1}
    return {"total": new_event("/examples/python/total", "dev.weir.example.total", sale, new)}


if __name__ == "__main__":
    serve(add, state_name="total")
