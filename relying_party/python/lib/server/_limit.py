"""The routes' limit on the rate of requests."""

import time
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from threading import Lock

_MINUTE = 60.0


class RateLimit:
    """Admits each client a minute's requests at once, and then at a steady rate."""

    def __init__(self) -> None:
        # When each client's allowance is whole again. That is within a minute, so the older can go.
        self._recent: dict[bytes, float] = {}
        self._older: dict[bytes, float] = {}
        self._turned, self._lock = 0.0, Lock()

    def admits(self, per_minute: float, peer: str, forwarded_for: str) -> bool:
        if (client := _client(peer, forwarded_for)) is None:
            return True
        with self._lock:
            now = time.monotonic()
            if now - self._turned >= _MINUTE:
                self._recent, self._older, self._turned = {}, self._recent, now
            repaid = max(now, self._recent.get(client) or self._older.get(client, 0))
            if repaid - now + _MINUTE / per_minute > _MINUTE:
                return False
            self._recent[client] = repaid + _MINUTE / per_minute
            return True


def _client(peer: str, forwarded_for: str) -> bytes | None:
    """The last public address, as a private one may be a proxy's and all before it is the client's
    own claim. Someone inside the site's network has none.
    """
    for hop in reversed([*forwarded_for.split(","), peer]):
        with suppress(ValueError):  # Some proxies add the port.
            address = ip_address((hop.partition(":")[0] if hop.count(":") == 1 else hop).strip())
            if isinstance(address, IPv6Address):
                address = address.ipv4_mapped or address
            if address.is_global:
                return address.packed[:8]  # One IPv6 subscriber has a whole /64.
    return None
