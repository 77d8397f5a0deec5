"""The routes by which an application's server manages accounts."""

import json

import pytest

from pqsk.testing import ApiError, User
from serve_rig import admin, call, call_as, enrolment_link, refused_start, register_as

TOKEN = "0123456789abcdef0123456789abcdef"


@pytest.fixture
def server(pqsk_start_server, tmp_path):
    (tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    return pqsk_start_server("--closed-registration", "--backend-token-file", f"{tmp_path}/token")


@pytest.fixture
def backend(server):
    def send(method, route="", body=None):
        route = f"/api/backend/accounts{route}"
        return call(server.address, method, route, body, authorization=f"Bearer {TOKEN}")

    return send


def test_an_account_from_its_making_to_its_deletion(backend, server, pqsk_key):
    user_id = backend("POST", "", {"username": " Zoe\u0308 "}).json["user_id"]
    account = f"/{user_id}"
    assert backend("POST", "", {"username": "ZOË"}).refusal == (403, "username_taken")
    token = backend("POST", f"{account}/enrolment", {"valid_for": 60}).json["enrolment"]
    user = User(pqsk_key, server, "zoë")
    register_as(user, enrolment=token)
    shown = backend("GET", account).json
    assert (shown["user_id"], shown["username"], len(shown["keys"])) == (user_id, "Zoë", 1)

    assert backend("PATCH", account, {"username": "Zed"}).json["username"] == "Zed"
    session = call_as(user, "GET", "/api/session").json
    assert (session["username"], session["user_id"]) == ("Zed", user_id)
    assert backend("POST", "", {"username": "Zoë"}).refusal == (403, "name_retired")
    assert backend("POST", "", {"username": "Zoë", "reuse_name": True}).json["user_id"] != user_id
    assert backend("PATCH", account, {"username": "zoë"}).refusal == (403, "username_taken")

    assert backend("DELETE", f"{account}/sessions").status == 200
    assert call_as(user, "GET", "/api/auth").status == 401
    user.name = "zed"
    assert user.sign_in() == {"username": "Zed", "tier": "shallow"}
    trail = admin(server, "audit", "zed", "--json").stdout
    assert [json.loads(line)["kind"] for line in reversed(trail.splitlines())] == [
        *("account_created", "enrolment_issued", "registered", "account_renamed", "sessions_ended")
    ]

    assert backend("DELETE", account).status == 200
    assert call_as(user, "GET", "/api/auth").status == 401
    assert backend("GET", account).refusal == (404, "unknown_account")


def test_the_commands_and_the_routes_manage_the_same_team(backend, server, pqsk_key):
    def find(query):
        page = backend("GET", f"?{query}").json
        return [account["username"] for account in page["accounts"]], page["next"]

    register_as(User(pqsk_key, server), enrolment=enrolment_link(server, "--new", "ann", "--admin"))
    details = "--email", "ann@example.com", "--name", "Ann A", "--groups", "a, b,"
    admin(server, "account", "ANN", *details)
    for name in "bob", "cy":
        backend("POST", "", {"username": name, "groups": ["b"]})
    assert find("email=Ann@Example.com") == find("username=Ann") == (["ann"], None)
    assert find("group=b&limit=2") == (["ann", "bob"], "bob")
    assert find("limit=2&after=bob") == (["cy"], None)
    assert backend("GET", "?emial=x").refusal == (400, "bad_request")

    ann = backend("GET").json["accounts"][0]
    assert (ann["display_name"], ann["groups"], ann["admin"]) == ("Ann A", ["a", "b"], True)
    account, key = f"/{ann['user_id']}", f"/api/backend/keys/{ann['keys'][0]['id']}"
    assert backend("PATCH", account, {"disabled": True}).refusal == (422, "last_administrator")
    assert "disable" in backend("PATCH", account, {"disable": True}).json["message"]
    assert "rights" in backend("POST", "", {"username": "d", "rights": 1}).json["message"]

    token = backend("POST", f"{account}/enrolment", {"classical": True}).json["enrolment"]
    assert call(server.address, "DELETE", key, authorization=f"Bearer {TOKEN}").status == 200
    user = User(pqsk_key, server)
    with pytest.raises(ApiError, match="invalid_enrolment"):
        register_as(user, enrolment=token)
    token = backend("POST", f"{account}/enrolment", {"classical": True}).json["enrolment"]
    register_as(user, enrolment=token)
    assert call_as(user, "GET", "/api/auth/post-quantum").status == 401
    admin(server, "confirm", backend("GET", account).json["keys"][0]["id"])
    assert call_as(user, "GET", "/api/auth/post-quantum").status == 200
    assert '(by "command line")' in admin(server, "audit", "ann", "--limit", "1").stdout


def test_only_the_token_opens_them(backend, server, pqsk_server):
    account = "/api/backend/accounts/" + backend("POST", "", {"username": "a"}).json["user_id"]
    requests = [
        *((method, "/api/backend/accounts") for method in ("GET", "POST")),
        ("DELETE", "/api/backend/keys/00"),
        ("POST", "/api/backend/keys/00/confirm"),
        *((method, account) for method in ("GET", "PATCH", "DELETE")),
        ("POST", f"{account}/enrolment"),
        ("DELETE", f"{account}/sessions"),
    ]
    wrong = ["", "Bearer", "Bearer ", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}0", "Bearer \xff"]
    for method, route in requests:
        for headers in {}, *({"authorization": value} for value in wrong):
            answer = call(server.address, method, route, {"username": "b"}, **headers)
            assert answer.refusal == (401, "invalid_token")
            assert answer.headers["www-authenticate"] == "Bearer"
        closed = call(pqsk_server.address, method, route, authorization=f"Bearer {TOKEN}")
        assert closed.status == 404
    answer = call(server.address, "GET", account, authorization=f"bearer  {TOKEN}")
    assert (answer.json["username"], answer.headers["cache-control"]) == ("a", "no-store")
    assert TOKEN not in server.output


def test_bad_requests_are_told_why(backend, server, pqsk_key):
    account = "/" + backend("POST", "", {"username": "a"}).json["user_id"]
    for user_id in "nobody", "%00", "A" * 43, "A" * 2000, "=":
        assert backend("GET", f"/{user_id}").refusal == (404, "unknown_account")
    assert backend("PATCH", account, {"username": " "}).refusal == (400, "invalid_username")
    for seconds in 0, -1, 1.5, "60", 10**12:
        answer = backend("POST", f"{account}/enrolment", {"valid_for": seconds})
        assert answer.refusal == (400, "bad_request")
        assert "valid_for" in answer.json["message"]
    assert "validFor" in backend("POST", f"{account}/enrolment", {"validFor": 60}).json["message"]
    assert backend("POST", f"{account}/enrolment", {"valid_for": 3600.0}).status == 200
    replaced, _ = (backend("POST", f"{account}/enrolment", {}).json["enrolment"] for _ in range(2))
    with pytest.raises(ApiError, match="invalid_enrolment"):
        register_as(User(pqsk_key, server), enrolment=replaced)


@pytest.mark.parametrize("content", [b"", b"\r\n", b"one\ntwo\n", TOKEN.encode("utf-16-le")])
def test_a_file_without_one_token_stops_the_start(tmp_path, content):
    (tmp_path / "token").write_bytes(content)
    assert "the backend's token" in refused_start(tmp_path, "--backend-token-file", "token")
