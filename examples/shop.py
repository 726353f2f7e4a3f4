"""A shop's search page, on a made-up catalogue: one call of `search` for each request.

python examples/shop.py          # then open http://127.0.0.1:8000
"""

import argparse
import contextlib
import itertools
import random
import tempfile
from html import escape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import pqdb

PAGE_SIZE = 8
EDGES = [25, 50, 100]
PRICES = {  # a range's name and its condition, in the order of EDGES
    "under 25": {"$lt": 25},
    "25 to 50": {"$gte": 25, "$lt": 50},
    "50 to 100": {"$gte": 50, "$lt": 100},
    "100 and up": {"$gte": 100},
}
ORDERS = {"best match": None, "lowest price": "price", "highest price": "-price"}
BRANDS = ["Alta", "Bos & Beek", "Cima", "Dovre", "Elv"]
KINDS = {"Boots": 110, "Sneakers": 70, "T-shirt": 20, "Jacket": 130, "Socks": 9, "Backpack": 60}
TRAITS = ["Waterproof", "Lightweight", "Insulated", "Recycled", "Breathable"]
USES = ["hiking", "running", "cycling", "travel"]

PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>Shop</title>
<style>
  body {{ font: 16px/1.4 system-ui; max-width: 56em; margin: 1.5em auto; padding: 0 1em; color: #222 }}
  input {{ font: inherit; width: 100%; padding: .5em; box-sizing: border-box }}
  main {{ display: flex; flex-wrap: wrap; gap: 0 2em }} aside {{ flex: 1 11em }} section {{ flex: 4 24em }}
  aside a {{ display: flex; justify-content: space-between }} a {{ color: #05a; text-decoration: none }}
  a[aria-current] {{ font-weight: bold }} nav a {{ margin-right: 1em }}
  h2, h3 {{ font-size: 1em; margin: 1em 0 0 }}
  article p {{ margin: 0 }} article b {{ float: right }}
</style>
<form><input name="q" type="search" value="{text}" placeholder="Search" aria-label="Search" autofocus></form>
<main><aside>{facets}</aside>
<section><p>{total}</p><nav>{orders}</nav>{hits}<nav><p>{pages}</nav></section></main>
<script>
  let latest = 0;
  document.querySelector("input").oninput = async (event) => {{
    const own = ++latest, address = "?" + new URLSearchParams({{q: event.target.value}});
    const page = new DOMParser().parseFromString(await (await fetch(address)).text(), "text/html");
    if (own !== latest) return;  // a later key has been pressed
    document.querySelector("main").replaceWith(page.querySelector("main"));
    history.replaceState(null, "", address);
  }};
</script></html>"""


def stock(db: pqdb.Database) -> pqdb.Collection:
    chance = random.Random(0)
    products = [
        {
            "title": f"{brand} {trait.lower()} {use} {kind.lower()}",
            "about": f"Made by {brand} for {use} in any weather. {trait}, tested in the mountains for a "
            "whole season, and repaired free of charge for two years.",
            "brand": brand,
            "kind": kind,
            "price": round(price * chance.uniform(0.6, 1.6), 2),
            "sold": int(chance.paretovariate(1)),
        }
        for (kind, price), trait, use, brand in itertools.product(KINDS.items(), TRAITS, USES, BRANDS)
    ]
    items = db.create_collection("items", text={"title": 3, "about": 1})
    items.insert(range(len(products)), None, products)
    return items


def search(items: pqdb.Collection, asked: dict[str, str], offset: int) -> pqdb.Hits:
    chosen: dict[str, Any] = {field: asked[field] for field in ("kind", "brand") if field in asked}
    if asked.get("price") in PRICES:
        chosen["price"] = PRICES[asked["price"]]

    def others(field: str) -> dict[str, Any]:
        """A facet is counted without its own choice, so that its other values stay on offer."""
        return {name: condition for name, condition in chosen.items() if name != field}

    return items.search(
        text=asked.get("q", "").strip() or None,  # an empty box ranks by the boost alone
        prefix=True,
        typos=True,
        match="all",
        where=chosen,
        boost=[{"field": "sold", "log": True, "weight": 0.1, "times": True}],
        order_by=ORDERS.get(asked.get("order", "")),
        k=PAGE_SIZE,
        offset=offset,
        total=True,
        facets=[
            {"field": "kind", "where": others("kind")},
            {"field": "brand", "where": others("brand")},
            {"field": "price", "where": others("price"), "ranges": EDGES},
        ],
    )


def render(items: pqdb.Collection, query_string: str) -> str:
    asked = dict(parse_qsl(query_string))
    start = asked.pop("start", "")
    offset = int(start[:6]) if start.isdecimal() else 0
    hits = search(items, asked, offset)
    total = hits.total or 0

    def link(name: str, value: Any, label: str) -> str:
        """It makes a choice, or undoes it."""
        is_chosen = asked.get(name) == value
        address = urlencode(
            {key: each for key, each in (asked | {name: value}).items() if key != name or not is_chosen}
        )
        return f'<a href="?{escape(address)}"{" aria-current=true" if is_chosen else ""}>{label}</a>'

    facets = []
    for field, counts in (
        hits.facets | {"price": dict(zip(PRICES, hits.facets["price"], strict=True))}
    ).items():
        facets.append(f"<h2>{field.title()}</h2>")
        for value, count in counts.items():
            if count or asked.get(field) == value:
                facets.append(link(field, value, f"{escape(value)} <span>{count}</span>"))
    turns = {"Previous": offset - PAGE_SIZE, "Next": offset + PAGE_SIZE}
    return PAGE.format(
        text=escape(asked.get("q", "")),
        facets="".join(facets),
        total=f"{total:,} product{'' if total == 1 else 's'}",
        orders="".join(link("order", name, name) for name in ORDERS),
        hits="".join(  # a snippet is escaped already
            f"<article><h3><b>{hit.metadata['price']:.2f}</b>{hit.snippet('title')}</h3>"
            f"<p>{hit.snippet('about', width=72)}</article>"
            for hit in hits
        ),
        pages="".join(link("start", start, label) for label, start in turns.items() if 0 <= start < total),
    )


def server_for(items: pqdb.Collection, port: int) -> ThreadingHTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            address = urlsplit(self.path)
            if address.path != "/":
                return self.send_error(404)
            body = render(items, address.query).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--port", type=int, default=8000)
    port = parser.parse_args().port
    with (
        tempfile.TemporaryDirectory() as folder,
        pqdb.open(folder) as db,
        server_for(stock(db), port) as server,
    ):
        print(f"Serving http://127.0.0.1:{server.server_port}; Ctrl-C stops it", flush=True)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


if __name__ == "__main__":
    main()
