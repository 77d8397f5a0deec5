"""What the tests of the OpenID Connect provider share: a client that can be made to misbehave."""

import base64
import hashlib
import json
import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from fido2.utils import websafe_decode, websafe_encode

from pqsk.testing import Key, Server, User
from serve_rig import admin, call, call_as, register_as

CALLBACK = "https://app.example/callback"
FORM = "application/x-www-form-urlencoded"
OPEN = "--open-registration"
ES256, SD_MSS = -7, -65601


def encode(parameters):
    return urlencode({name: value for name, value in parameters.items() if value is not None})


def query(answer):
    """The parameters of a redirect, which a browser must follow with GET (RFC 9700, 4.12)."""
    assert answer.status == 303, answer.text
    return dict(parse_qsl(urlsplit(answer.headers["location"]).query))


def part(token, index=1):
    return json.loads(websafe_decode(token.split(".")[index]))


def error(answer):
    assert answer.json["error_description"]
    return answer.status, answer.json["error"]


class Provider:
    """A server, and its operator."""

    def __init__(self, server, key, database=None):
        self.server, self.key, self.database = server, key, database or server

    def admin(self, *arguments, check=True):
        return admin(self.database, *arguments, check=check)

    def user(self, algorithm=SD_MSS):
        user = User(self.key, self.server, f"user-{secrets.token_hex(4)}")
        register_as(user, algorithm)
        return user

    def client(self, *flags, uri=CALLBACK, name=None):
        name = name or f"app-{secrets.token_hex(4)}"
        added = self.admin("client", "add", name, "--redirect-uri", uri, "--json", *flags)
        return Client(self.server, name, uri, **json.loads(added.stdout))

    def get(self, route, **headers):
        return call(self.server.address, "GET", route, **headers)

    def kids(self, alg):
        return [key["kid"] for key in self.get(f"/oidc/jwks?alg={alg}").json["keys"]]


class Client:
    """Each call takes parameters that replace the right ones. None leaves one out."""

    def __init__(self, server, name, uri, client_id, client_secret):
        self.server, self.name, self.uri = server, name, uri
        self.id, self.secret = client_id, client_secret
        self.verifier = secrets.token_urlsafe(32)

    def request(self, **changes):
        challenge = websafe_encode(hashlib.sha256(self.verifier.encode()).digest())
        usual = {"client_id": self.id, "redirect_uri": self.uri, "response_type": "code"}
        usual |= {"scope": "openid profile email groups", "state": "s", "nonce": "n"}
        usual |= {"code_challenge": challenge, "code_challenge_method": "S256"}
        return "/oidc/authorize?" + encode(usual | changes)

    def authorize(self, user, **changes):
        return call_as(user, "GET", self.request(**changes))

    def code(self, user, **changes):
        return query(self.authorize(user, **changes))["code"]

    def token(self, at=None, basic=True, **form):
        headers = {"content_type": FORM}
        if basic and self.secret:
            pair = base64.b64encode(f"{self.id}:{self.secret}".encode())
            headers["authorization"] = f"Basic {pair.decode()}"
        else:
            form = {"client_id": self.id, "client_secret": self.secret} | form
        return call((at or self.server).address, "POST", "/oidc/token", encode(form), **headers)

    def redeem(self, code, **changes):
        usual = {"grant_type": "authorization_code", "code": code, "redirect_uri": self.uri}
        return self.token(**usual | {"code_verifier": self.verifier} | changes)

    def refresh(self, tokens, **changes):
        usual = {"grant_type": "refresh_token", "refresh_token": tokens["refresh_token"]}
        return self.token(**usual | changes)

    def tokens(self, user, **changes):
        answer = self.redeem(self.code(user, **changes))
        assert answer.status == 200, answer.text
        return answer.json

    def userinfo(self, tokens):
        bearer = f"Bearer {tokens['access_token']}"
        return call(self.server.address, "GET", "/oidc/userinfo", authorization=bearer)

    def assert_ended(self, tokens):
        assert error(self.userinfo(tokens)) == (401, "invalid_token")
        assert error(self.refresh(tokens)) == (400, "invalid_grant")


@pytest.fixture(scope="module")
def provider():
    with Key() as key, Server(OPEN) as server:
        yield Provider(server, key)


@pytest.fixture(scope="module")
def alice(provider):
    return provider.user()


@pytest.fixture(scope="module")
def app(provider):
    return provider.client()
