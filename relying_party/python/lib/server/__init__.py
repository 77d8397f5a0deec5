"""sd-MSS keys beside ordinary passkeys for Python sites, on the relying party's Rust core."""

from pathlib import Path

from ._refusal import Refusal, RetryError
from ._routes import Account, Routes
from ._server import SdMssServer, SignIn, user_id, user_id_in
from ._store import CredentialStore, MemoryStore, SqlStore

__all__ = [
    "BROWSER_MODULE",
    "Account",
    "CredentialStore",
    "MemoryStore",
    "Refusal",
    "RetryError",
    "Routes",
    "SdMssServer",
    "SignIn",
    "SqlStore",
    "user_id",
    "user_id_in",
]

BROWSER_MODULE = Path(__file__).parents[1] / "static" / "pqsk.js"
"""The script that runs the ceremonies in a page. Serve it beside the site's `api/` routes."""
