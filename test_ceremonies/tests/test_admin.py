"""The admin page's routes: who may use them, and what they cannot gain there."""

import json
import secrets

import pytest
from fido2 import cbor
from fido2.utils import websafe_decode, websafe_encode

from oidc_rig import CALLBACK, ES256, OPEN, SD_MSS, Provider
from page_rig import PIN, age_sessions
from pqsk.testing import ApiError, Key, Server, User
from serve_rig import call, call_as, enrolment_link, keys_of, register_as

TOO_WEAK = (403, "post_quantum_required")
AGAIN = (403, "sign_in_again")


@pytest.fixture(scope="module")
def site():
    with Key() as key, Server(OPEN) as server:
        key.set_pin(PIN)
        yield Provider(server, key)


def administrator(site, algorithm=SD_MSS):
    user = site.user(algorithm)
    site.admin("account", user.name, "--admin")
    return user


def ask(user, method, route, body=None, **headers):
    return call_as(user, method, f"/api/admin/{route}", body, **headers)


def account(user):
    return f"accounts/{call_as(user, 'GET', '/api/session').json['user_id']}"


def settings(**changes):
    usual = {"name": secrets.token_hex(4), "redirect_uris": [CALLBACK], "groups": []}
    usual |= {"post_logout_redirect_uris": [], "post_quantum": False, "public": False}
    return usual | {"alg": "RS256"} | changes


def test_only_a_recent_verified_administrator_gets_in(site, pqsk_key):
    member, old, ann = site.user(), administrator(site), administrator(site)
    age_sessions(site.server, old.name, 15 * 60)
    age_sessions(site.server, ann.name, 10 * 60)
    no_pin = User(pqsk_key, site.server, "no-pin")
    no_pin.register()
    site.admin("account", "no-pin", "--admin")
    routes = [("GET", name) for name in ("session", "accounts", "events", "clients")]
    routes += [("PATCH", account(member)), ("POST", f"{account(member)}/enrolment")]
    routes += [("DELETE", f"keys/{keys_of(member)[0]['id']}"), ("POST", "clients")]
    routes += [("DELETE", "clients/0"), ("POST", "clients/0/secret")]
    for method, route in routes:
        nobody = call(site.server.address, method, f"/api/admin/{route}")
        assert nobody.refusal == (401, "not_signed_in")
        assert ask(member, method, route).refusal == (403, "not_administrator")
        assert ask(old, method, route).refusal == ask(no_pin, method, route).refusal == AGAIN
        if method == "GET":
            assert ask(ann, method, route).headers["cache-control"] == "no-store"
        else:
            forged = ask(ann, method, route, origin="https://other.example")
            assert forged.refusal == (403, "cross_site")

    # Nor can they add a key, which would sign in afresh.
    for user in old, no_pin:
        with pytest.raises(ApiError, match="sign_in_again"):
            user.post("/api/register/start", {"username": user.name})
    old.sign_in()
    assert old.post("/api/register/start", {"username": old.name})["ceremony"]
    assert ask(ann, "PATCH", account(old), {"admin": False}).status == 200
    assert ask(old, "GET", "accounts").refusal == (403, "not_administrator")


def test_a_classical_session_gains_nothing_post_quantum(site, pqsk_key):
    weak, strong, accomplice = administrator(site, ES256), administrator(site), site.user()
    target = account(accomplice)
    gifts = [{"groups": ["ops"]}, {"email": "boss@example.com"}, {"display_name": "Boss"}]
    for gift in [*gifts, {"username": "boss"}, {"admin": True}]:
        assert ask(weak, "PATCH", target, gift).refusal == TOO_WEAK
    assert ask(weak, "PATCH", target, {"disabled": True}).json["disabled"]
    assert ask(weak, "PATCH", target, {"disabled": False}).refusal == TOO_WEAK

    # Its links, for itself or a new account, and another's link to an account that it has changed.
    new, pending = (ask(weak, "POST", "accounts", {"username": name}).json for name in "ab")
    new, pending = (f"accounts/{made['user_id']}" for made in (new, pending))
    links = [(weak, account(weak)), (weak, new), (strong, pending)]
    links = [ask(by, "POST", f"{whom}/enrolment", {}).json["enrolment"] for by, whom in links]
    assert ask(weak, "PATCH", pending, {"groups": ["ops"]}).json["groups"] == ["ops"]
    for link in links:
        bearer = User(pqsk_key, site.server)
        register_as(bearer, enrolment=link)
        key = keys_of(bearer)[-1]
        assert key["unconfirmed"]
        assert ask(weak, "POST", f"keys/{key['id']}/confirm").refusal == TOO_WEAK
    assert ask(strong, "POST", f"keys/{key['id']}/confirm").status == 200
    assert not ask(strong, "GET", pending).json["keys"][0]["unconfirmed"]

    vault = ask(strong, "POST", "clients", settings(post_quantum=True)).json["client_id"]
    assert ask(weak, "POST", "clients", settings(post_quantum=True)).refusal == TOO_WEAK
    assert ask(weak, "POST", f"clients/{vault}/secret").refusal == TOO_WEAK
    assert ask(weak, "DELETE", f"clients/{vault}").refusal == TOO_WEAK
    wiki = ask(weak, "POST", "clients", settings()).json["client_id"]
    assert ask(weak, "DELETE", f"clients/{wiki}").status == 200


def test_no_key_takes_over_the_id_of_one_that_awaits_confirming(site, pqsk_key):
    user = site.user(ES256)
    user.key = pqsk_key
    first, second = (user.post("/api/register/start", {"username": user.name}) for _ in "12")
    credential = user.create(first["publicKey"])
    body = {"credential": credential, "keepSession": True}
    user.post("/api/register/finish", body | {"ceremony": first["ceremony"]})
    site.admin("revoke", keys_of(user)[1]["id"])

    # With no attestation, nothing ties a credential to its ceremony.
    response = credential["response"]
    data = json.loads(websafe_decode(response["clientDataJSON"]))
    data["challenge"] = second["publicKey"]["challenge"]
    bare = cbor.decode(websafe_decode(response["attestationObject"])) | {
        "fmt": "none",
        "attStmt": {},
    }
    response["clientDataJSON"] = websafe_encode(json.dumps(data).encode())
    response["attestationObject"] = websafe_encode(cbor.encode(bare))
    with pytest.raises(ApiError, match="credential_exists"):
        user.post("/api/register/finish", body | {"ceremony": second["ceremony"]})


def test_each_action_is_recorded_with_its_actor(site):
    ann, bob = administrator(site), site.user()
    target, key = account(bob), keys_of(bob)[0]["id"]
    ask(ann, "PATCH", target, {"groups": ["ops"]})
    ask(ann, "DELETE", f"keys/{key}")
    ask(ann, "POST", f"{target}/enrolment", {"classical": True})
    ask(ann, "PATCH", target, {"disabled": True})
    ask(ann, "POST", "clients", settings())
    kinds = ["client_changed", "disabled", "enrolment_issued", "revoked", "account_changed"]
    events = ask(ann, "GET", "events").json["events"][:5]
    assert [(e["kind"], e["actor"]) for e in events] == [(k, f"user {ann.name}") for k in kinds]
    own = ask(ann, "GET", f"events?username={bob.name}&after={events[1]['id']}").json["events"]
    assert [event["kind"] for event in own] == [*kinds[2:], "registered"]


def test_a_user_is_shown_the_clients_that_they_may_open(site):
    user = site.user(ES256)
    site.admin("account", user.name, "--groups", "git")
    clients = [site.client(*flags.split()) for flags in ("--group git", "--post-quantum")]
    hidden = [site.client("--group", "ops"), site.client("--public", uri="com.example.app:/back")]
    answer = call_as(user, "GET", "/api/applications").json
    shown = {client["name"]: (client["url"], client["admitted"]) for client in answer["clients"]}
    front = "https://app.example/"
    expected = [(front, True), (front, False), None, None]
    assert [shown.get(client.name) for client in clients + hidden] == expected
    assert not answer["admin"]
    assert site.get("/api/applications").refusal == (401, "not_signed_in")


def test_the_last_administrator_stays(site, pqsk_start_server):
    server = pqsk_start_server("--top-origin", "https://portal.example")
    ann = User(site.key, server)
    register_as(ann, enrolment=enrolment_link(server, "--new", "ann", "--admin"))
    own = account(ann)
    ways = [("PATCH", own, {"admin": False}), ("PATCH", own, {"disabled": True}), ("DELETE", own)]
    for way in [*ways, ("DELETE", f"keys/{keys_of(ann)[0]['id']}")]:
        assert ask(ann, *way).refusal == (422, "last_administrator")
    policy = call(server.address, "GET", "/admin").headers["content-security-policy"]
    assert policy.endswith("frame-ancestors 'none'")
