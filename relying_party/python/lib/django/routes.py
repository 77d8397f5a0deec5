"""The four routes on Django's users, sessions and database, and on allauth's if it is there."""

import time
from collections.abc import Sequence
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from django.apps import apps
from django.conf import settings
from django.contrib import auth
from django.core.exceptions import ValidationError
from django.core.signals import setting_changed
from django.db import IntegrityError, transaction
from django.http import HttpRequest
from django.utils.crypto import salted_hmac
from django.utils.module_loading import import_string
from fido2.webauthn import AttestedCredentialData

from ..server import Account, Refusal, Routes, SdMssServer, SignIn
from .auth import BACKEND, awaits_key, is_recent, note_key, note_sign_in
from .models import Ceremony, Key, KeyStore

SIGN_IN_AGAIN = "To change your keys, sign out and sign in again."


@cache
def server() -> SdMssServer:
    options = dict(getattr(settings, "PQSK", {}))
    options.pop("create_user", None)
    if not options.pop("requests_per_minute", 1) >= 1:
        raise ValueError("requests_per_minute must be 1 or more")
    if not options.get("origins"):
        raise ValueError("it names no origins")
    rp_id = options.pop("rp_id", None) or urlsplit(options["origins"][0].strip()).hostname or ""
    rp = {"id": rp_id, "name": options.pop("name", rp_id)}
    return SdMssServer(rp, store=KeyStore(), **options)


setting_changed.connect(lambda **_: server.cache_clear(), weak=False)


class DjangoRoutes(Routes):
    """The routes for one request."""

    def __init__(self, request: HttpRequest, route: str) -> None:
        super().__init__(server(), settings.SECRET_KEY)
        self.request, self.model = request, auth.get_user_model()
        self.makes_accounts = bool(settings.PQSK.get("create_user"))
        self.requests_per_minute = settings.PQSK.get(
            "requests_per_minute", Routes.requests_per_minute
        )
        self._new_user: Any = None
        # A key without a PIN can be a second factor, though it can never sign in alone.
        may_be_second = hasattr(request, "pqsk_awaits_key") and request.user.is_authenticated
        if route == "register/start" and may_be_second and not awaits_key(request):
            self.user_verification = "preferred"

    def signed_in(self) -> Account | None:
        user = self.request.user
        if not user.is_authenticated or awaits_key(self.request):
            return None
        if not is_recent(self.request):
            raise Refusal("sign_in_again", SIGN_IN_AGAIN, 403)
        # Or a stranger could sign up with someone's address, and keep a key once they claim it.
        must_verify = _has_allauth() and not getattr(settings, "MFA_ALLOW_UNVERIFIED_EMAIL", False)
        if must_verify and user.emailaddress_set.filter(verified=False).exists():
            raise Refusal("unverified_email", "Verify your email address first.", 403)
        return _account(user)

    def first_factor(self) -> Account | None:
        return _account(self.request.user) if awaits_key(self.request) else None

    def find(self, name: str) -> Account | None:
        field, email = self.model.USERNAME_FIELD, self.model.get_email_field_name()
        lookups = [field, f"{field}__iexact"]
        if "@" in name and hasattr(self.model, email):
            lookups.append(f"{email}__iexact")
        for lookup in lookups:
            if len(users := self.model._default_manager.filter(**{lookup: name})[:2]) == 1:
                return _account(users[0])
        return None

    def owner(self, credential_id: bytes) -> Account | None:
        key = Key.objects.filter(pk=Key.id_for(credential_id)).first()
        return _account(key.user) if key else None

    def credentials(self, account: Account) -> Sequence[AttestedCredentialData]:
        keys = Key.objects.filter(**{f"user__{self.model.USERNAME_FIELD}": account.name})
        return [key.credential for key in keys.order_by("added")]

    def add(self, account: Account, credential: AttestedCredentialData, is_new: bool) -> bool:
        row = {"pk": Key.id_for(credential.credential_id), "data": bytes(credential)}
        try:
            with transaction.atomic():
                self._new_user = self._create_user(account.name) if is_new else None
                Key.objects.create(
                    user=self._new_user or self.request.user, handle=account.id, **row
                )
        except IntegrityError:
            return False
        if not is_new:
            self.request.session.cycle_key()  # Or a copy of the cookie would gain the key's mark.
            note_key(self.request, self.request.user)
        return True

    def keep(self, ceremony: str, pending: str, expires: float) -> None:
        Ceremony.objects.filter(expires__lt=time.time()).delete()
        Ceremony.objects.create(pk=ceremony, pending=pending, expires=expires)

    def take(self, ceremony: str) -> str | None:
        rows = Ceremony.objects.filter(pk=ceremony)
        pending: str | None = rows.values_list("pending", flat=True).first()
        return pending if rows.delete()[0] else None

    def open_session(self, account: Account, done: SignIn | None) -> dict[str, Any] | None:
        request, more = self.request, None
        user = auth.authenticate(request, pqsk_sign_in=done) if done else self._new_user
        if user is None or not user.is_active:
            raise Refusal("account_disabled", "This account is disabled.", 403)
        user.backend = BACKEND
        # Also if allauth has steps left: a planted session must not gain the key's mark.
        request.session.cycle_key()
        if request.user == user:
            note_sign_in(request)
        elif _has_allauth():
            from allauth.account.utils import perform_login

            if request.user.is_authenticated:
                auth.logout(request)
            # allauth may have steps of its own left, such as verifying an address.
            response = perform_login(request, user, signup=done is None)
            more = None if request.user == user else {"redirect": response.get("Location")}
        else:
            auth.login(request, user)
        note_key(request, user)
        return more

    def _create_user(self, name: str) -> Any:
        try:
            self.model._meta.get_field(self.model.USERNAME_FIELD).clean(name, None)
            create = settings.PQSK["create_user"]
            return (import_string(create) if isinstance(create, str) else create)(name)
        except ValidationError as error:
            raise Refusal("invalid_username", " ".join(error.messages)) from None


def _account(user: Any) -> Account:
    handle = user.pqsk_keys.order_by("added").values_list("handle", flat=True).first()
    handle = handle or salted_hmac("pqsk handle", str(user.pk), algorithm="sha256").digest()
    return Account(bytes(handle), str(user.get_username()))


def _has_allauth() -> bool:
    return bool(apps.is_installed("allauth.account"))
