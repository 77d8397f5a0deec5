"""The server against its own OpenAPI description. $PQSK_OPENAPI_EXAMPLES makes the run longer."""

import os
import subprocess
import sys

import pytest

from pqsk.testing import User
from serve_rig import call, call_as

pytest.importorskip("schemathesis")
jsonschema = pytest.importorskip("jsonschema_rs")


def test_schemathesis_finds_nothing(pqsk_key, pqsk_start_server, tmp_path):
    (tmp_path / "token").write_text("backend")
    pqsk_user = User(pqsk_key, pqsk_start_server("--backend-token-file", f"{tmp_path}/token"))
    pqsk_user.register()
    [cookie] = pqsk_user.cookies
    settings = f'auth.openapi.plainSession.api_key = "{cookie.value}"'
    settings += '\nauth.openapi.backend.bearer = "backend"'
    # The gate answers every method.
    settings += '\n[[operations]]\ninclude-path-regex = "^/api/auth"'
    settings += "\nphases.coverage.unexpected-methods = []"
    (tmp_path / "schemathesis.toml").write_text(settings)
    examples = os.environ.get("PQSK_OPENAPI_EXAMPLES", "10")
    url = f"http://{pqsk_user.server.address}/openapi.json"
    command = [sys.executable, "-m", "schemathesis.cli", "run", url, "--seed", "1"]
    command += ["--max-examples", examples, "--phases", "examples,coverage,fuzzing"]
    # A body can fit its schema and still hold no valid signature.
    command += ["--checks", "all", "--exclude-checks", "positive_data_acceptance"]
    command += ["--request-timeout", "120"]
    command += ["--exclude-path", "/api/logout", "--suppress-health-check", "too_slow"]
    environment = {**os.environ, "NO_PROXY": "127.0.0.1"}
    assert subprocess.run(command, cwd=tmp_path, env=environment, check=False).returncode == 0


def test_answers_that_need_a_real_key_are_described_too(pqsk_user):
    description = call(pqsk_user.server.address, "GET", "/openapi.json").json

    def check(method, route, body=None, status=200, pattern=None):
        answer = call_as(pqsk_user, method, route, body)
        assert answer.status == status
        operation = description["paths"][pattern or route][method.lower()]
        parts = [(operation["responses"][str(status)], answer.json)]
        parts += [(operation["requestBody"], body)] if body else []
        for part, value in parts:
            schema = part["content"]["application/json"]["schema"]
            jsonschema.validate({**schema, "components": description["components"]}, value)
        return answer.json

    start = check("POST", "/api/register/start", {"username": "bob"})
    body = {"ceremony": start["ceremony"], "credential": pqsk_user.create(start["publicKey"])}
    check("POST", "/api/register/finish", body)
    pqsk_user.register()
    check("POST", "/api/login/finish", pqsk_user.sign())
    # That ended the session in the user's cookie, and `check` keeps no cookies.
    pqsk_user.sign_in()
    signed = pqsk_user.sign()
    signed["credential"]["response"]["signature"] = "_w"
    check("POST", "/api/login/finish", signed, 409)
    [key] = check("GET", "/api/keys")["keys"]
    schemas = description["components"]["schemas"]
    for name, value in ("Key", key), ("Health", key["health"]), ("SignIn", key["recent"][0]):
        assert schemas[name]["properties"].keys() == value.keys()
    check("PATCH", f"/api/keys/{key['id']}", {"label": "blue"}, pattern="/api/keys/{id}")
    check("POST", "/api/logout")
