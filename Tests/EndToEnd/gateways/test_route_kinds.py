"""A route's `kind` and `ignore_query`."""

import json

from harness import DROP, Reply

JSON = {"Content-Type": "application/json"}


def route(path, keys):
    return f'[[upstream.shop.route]]\npath = "{path}"\n{keys}\n'


def test_a_search_is_stored_by_its_body_and_never_queued(gateway, origin):
    headers = {"Cache-Control": "public, max-age=600", "ETag": '"1"'}
    origin.answer(lambda request: Reply(200, b"found " + request.body[-10:], headers))
    gateway.start(route("/search", 'kind = "read"'))
    large = "x" * 300_000
    for body in ["tea", "tea", "cake", large + "1", "x" * 5_000_000]:
        assert gateway.call("POST", "/search", body).text == "found " + body[-10:]
        sent = origin.requests[-1]
        assert (sent.method, sent.body, sent.header("If-None-Match"), sent.key) == ("POST", body.encode(), None, None)
    assert len(origin.requests) == 5

    origin.stop()
    gateway.daemon.stop()
    gateway.daemon.start()
    for body in ["tea", "cake", large + "1"]:
        assert gateway.call("POST", "/search", body).text == "found " + body[-10:]
    for body in ["coffee", large + "2", "x" * 5_000_000]:
        assert gateway.call("POST", "/search", body, {"Prefer": "respond-async"}).status == 504
    assert gateway.call("POST", "/search", "tea", {"Authorization": "Bearer bob"}).status == 504
    assert gateway.get("/search").status == 504
    assert gateway.daemon.jobs() == []
    gateway.queue("/search/saved", "tea", method="PUT")


def test_a_get_that_writes_is_never_answered_from_the_cache_and_is_queued(gateway, origin):
    origin.answer(Reply(200, "done", {"Cache-Control": "max-age=600"}))
    gateway.start(route("/track", 'kind = "write"'), offline_paths=["/"])
    for _ in range(2):
        assert gateway.get("/track?n=1").text == "done"
    origin.script(DROP)
    assert "may have acted" in gateway.get("/track?n=2").json()["detail"]
    origin.stop()
    gateway.queue("/track?n=1", method="GET")
    gateway.queue("/track?n=3", method="GET")
    origin.start()
    gateway.daemon.wait_for_counts(delivered=2)
    assert origin.targets == [f"/track?n={number}" for number in [1, 1, 2, 1, 3]]


def test_graphql_queries_are_reads_and_mutations_are_writes(gateway, origin):
    both = "query Items { items } mutation Sell($at: In = {a: 1}) { sell }"
    queries = [
        {"query": "{ items { id } }"},
        {"query": "query ($n: Int) { items(n: $n) }", "variables": {"n": 1}},
        {"query": "query ($n: Int) { items(n: $n) }", "variables": {"n": 2}},
        {"query": '# mutation {\nquery mutation { find(a: "} mutation {", b: """ \\""" } mutation { """) }'},
        {"query": "fragment mutation on Item { id } query @live { ...mutation }"},
        {"query": both, "operationName": "Items"},
        [{"query": "{ a }"}, {"query": "{ b }"}],
    ]
    mutations = [
        {"query": "mutation{sell}"},
        {"query": "\ufeff# query\n fragment F on Item { id }\n mutation query { sell { ...F } }"},
        {"query": both, "operationName": "Sell"},
        [{"query": "{ a }"}, {"query": "mutation { b }"}],
    ]
    others = [{"query": "subscription { sales }"}, {"query": both}, {"extensions": {"persistedQuery": {}}}, [], 7]
    origin.answer(lambda request: Reply(200, request.body or request.target, {"Cache-Control": "no-store"}))
    gateway.start(route("/graphql", 'kind = "graphql"'))
    for request in queries + mutations + others:
        assert gateway.call("POST", "/graphql", json.dumps(request), JSON).json() == request
    gateway.get("/graphql?query=%7Bitems%7D")

    origin.stop()
    for request in mutations:
        gateway.queue("/graphql", json.dumps(request), JSON)
    gateway.queue("/graphql", "mutation { sell }", {"Content-Type": "application/graphql"})
    gateway.queue("/graphql?query=mutation+%7Bsell%7D", method="GET")
    for request in queries:
        assert gateway.call("POST", "/graphql", json.dumps(request), JSON).json() == request
    assert gateway.get("/graphql?query=%7Bitems%7D").status == 200
    for request in [*others, {"query": "{ new }"}]:
        assert gateway.call("POST", "/graphql", json.dumps(request), JSON).status == 504
    origin.start()
    gateway.daemon.wait_for_counts(delivered=len(mutations) + 2, waiting=0)


def test_ignored_query_items_reach_the_server_and_are_not_in_the_key(gateway, origin):
    origin.answer(lambda request: Reply(200, request.target, {"Cache-Control": "max-age=600"}))
    gateway.start(route("/items", 'ignore_query = ["_"]'))
    assert gateway.get("/items?_=1&page=2").text == "/items?_=1&page=2"
    for target in ["/items?page=2&_=2", "/items?page=2", "/items?%5F=3&page=2&_"]:
        assert gateway.get(target).text == "/items?_=1&page=2"
    assert gateway.daemon.call("GET", "/v1/fetch/shop:/items?page=2&_=9").text == "/items?_=1&page=2"
    for target in ["/items?page=3&_=1", "/items?page=2&_x=1", "/other?_=1", "/other?_=2", "/items?_=1"]:
        assert gateway.get(target).text == target

    gateway.call("POST", "/items?_=2")
    assert gateway.get("/items?_=3").text == "/items?_=3"
    gateway.daemon.wait(gateway.queue("/items?_=4", headers={"Prefer": "respond-async"}))
    assert gateway.get("/items?_=5").text == "/items?_=5"
