"""The application, and the checks of its settings."""

from typing import Any

from django.apps import AppConfig
from django.conf import settings
from django.contrib.auth.signals import user_logged_in
from django.core import checks


class PqskConfig(AppConfig):
    name = "pqsk.django"
    label = "pqsk"
    verbose_name = "Security keys"

    def ready(self) -> None:
        from .auth import note_sign_in

        user_logged_in.connect(note_sign_in)
        checks.register(_check_settings)


def _check_settings(**_: Any) -> list[checks.Error]:
    from .auth import BACKEND
    from .routes import server

    try:
        server()
    except (ValueError, TypeError) as error:
        hint = 'Write PQSK = {"origins": ["https://example.com"]}.'
        return [checks.Error(f"The setting PQSK cannot be used: {error}", hint, id="pqsk.E001")]
    if BACKEND not in settings.AUTHENTICATION_BACKENDS:
        return [checks.Error(f'Add "{BACKEND}" to AUTHENTICATION_BACKENDS.', id="pqsk.E002")]
    return []
