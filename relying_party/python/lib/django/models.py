"""Users' keys, and the ceremonies that are under way."""

from hashlib import sha256

from django.conf import settings
from django.db import models
from django.utils import timezone
from fido2.webauthn import AttestedCredentialData

from ..server._lazy import Stored


class Key(models.Model):
    # The digest of the credential ID, which is too long for some databases to index.
    id = models.CharField(primary_key=True, max_length=64)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="pqsk_keys")
    handle = models.BinaryField()
    data = models.BinaryField()
    added = models.DateTimeField(auto_now_add=True)
    last_used = models.DateTimeField(null=True)

    def __str__(self) -> str:
        return f"Key {self.id[:8]}"

    @staticmethod
    def id_for(credential_id: bytes) -> str:
        return sha256(credential_id).hexdigest()

    @property
    def credential(self) -> AttestedCredentialData:
        return Stored(self.data)


class Ceremony(models.Model):
    id = models.CharField(primary_key=True, max_length=32)
    pending = models.TextField()
    expires = models.FloatField(db_index=True)


class KeyStore:
    """The `CredentialStore` on `Key`."""

    def load(self, credential_id: bytes, /) -> AttestedCredentialData | None:
        key = Key.objects.filter(pk=Key.id_for(credential_id)).first()
        return key.credential if key else None

    def replace(self, old: AttestedCredentialData, new: AttestedCredentialData, /) -> bool:
        unchanged = Key.objects.filter(pk=Key.id_for(old.credential_id), data=bytes(old))
        return bool(unchanged.update(data=bytes(new), last_used=timezone.now()))
