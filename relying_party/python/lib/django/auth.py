"""The backend that signs a key's owner in, and the middleware that makes keys a second factor."""

import time
from contextlib import suppress
from typing import Any

from django.contrib.auth import get_user_model
from django.contrib.auth.backends import BaseBackend
from django.contrib.auth.views import redirect_to_login
from django.http import HttpRequest, HttpResponse
from django.urls import Resolver404, resolve
from django.utils.deprecation import MiddlewareMixin

from ..server import SignIn
from .models import Key

BACKEND = f"{__name__}.KeyBackend"
_SHOWN_BY, _SIGNED_IN_AT = "pqsk_key_shown_by", "pqsk_signed_in_at"
_RECENT_SECONDS = 15 * 60


class KeyBackend(BaseBackend):
    """Takes a `SignIn`, which exists only once a signature is verified and committed."""

    def authenticate(self, request: HttpRequest | None, **credentials: object) -> Any:
        if not isinstance(done := credentials.get("pqsk_sign_in"), SignIn):
            return None
        return _active_user(pqsk_keys=Key.id_for(done.credential.credential_id))

    def get_user(self, user_id: object) -> Any:
        return _active_user(pk=user_id)


class SecondFactorMiddleware(MiddlewareMixin):
    """Sends a user who has a key to the keys' page, until this session has been shown one.

    It looks at the session and not at the way in, so no other sign-in page gets round it.
    """

    def process_request(self, request: HttpRequest) -> HttpResponse | None:
        user = request.user
        request.pqsk_awaits_key = (
            user.is_authenticated
            and request.session.get(_SHOWN_BY) != str(user.pk)
            and user.pqsk_keys.exists()
        )
        if not request.pqsk_awaits_key:
            return None
        with suppress(Resolver404):
            if resolve(request.path_info, getattr(request, "urlconf", None)).app_name == "pqsk":
                return None
        return redirect_to_login(request.get_full_path(), "pqsk:keys")


def awaits_key(request: HttpRequest) -> bool:
    return bool(getattr(request, "pqsk_awaits_key", False))


def note_key(request: HttpRequest, user: Any) -> None:
    request.session[_SHOWN_BY] = str(user.pk)


def note_sign_in(request: HttpRequest, **_: object) -> None:
    request.session[_SIGNED_IN_AT] = time.time()


def is_recent(request: HttpRequest) -> bool:
    """Whether the session may change keys. One that was left open may not."""
    return bool(time.time() - request.session.get(_SIGNED_IN_AT, 0) < _RECENT_SECONDS)


def _active_user(**lookup: object) -> Any:
    user = get_user_model()._default_manager.filter(**lookup).first()
    return user if user and user.is_active else None
