"""Why a site refuses a ceremony, with the codes and statuses of `pqsk serve`."""

from functools import cached_property

from fido2.webauthn import AttestedCredentialData

from .._signature import VerificationError
from .._verifier import verify
from ..cose import SdMssKey


class Refusal(ValueError):
    """A refused ceremony. The message is fit to show to the user, as text.

    :ivar code: A name that will never change, such as `wrong_origin`.
    :ivar status: The HTTP status that fits.
    """

    def __init__(self, code: str, message: str, status: int = 400) -> None:
        super().__init__(message)
        self.code = code
        self.status = status

    def __reduce__(self) -> tuple[object, ...]:
        """Process pools and task queues pickle errors. By default that passes only `args`."""
        return ValueError.__new__, (type(self), *self.args), vars(self)


class RetryError(Refusal):
    """The key was out of step, or left out its usual PIN. It is no cause for alarm.

    Offer one more ceremony, from `SdMssServer.retry_begin`. `step` and `detail` are for the site's
    log alone, as they show how often the key has been used.
    """

    def __init__(
        self,
        credential: AttestedCredentialData,
        message: bytes,
        signature: bytes,
        ceremony: tuple[str, str],
    ) -> None:
        super().__init__("retry", "Touch your key once more to finish signing in.", 409)
        self.credential = credential
        self._signed = message, signature
        self._ceremony = ceremony

    @property
    def step(self) -> str:
        """The check that failed, as in `pqsk.VerificationError`."""
        return self._cause.step

    @property
    def detail(self) -> str:
        """Why it failed."""
        return str(self._cause)

    @cached_property
    def _cause(self) -> VerificationError:
        """The core tells nobody why, so the kit's verifier explains. It decides nothing."""
        try:
            if isinstance(key := self.credential.public_key, SdMssKey):
                verify(key.record, *self._signed)
        except VerificationError as error:
            return error
        return VerificationError("user verification", "the key has verified its user before")
