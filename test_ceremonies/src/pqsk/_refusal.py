"""Why a site refuses a ceremony, with the codes and statuses of `pqsk serve`."""

from collections.abc import Iterator
from contextlib import contextmanager

from fido2.webauthn import AttestedCredentialData

from ._input import parsing, printable
from ._signature import VerificationError

# python-fido2 tells its refusals apart only by their text, which starts so.
_BY_TEXT = {
    "Incorrect type": ("wrong_type", 400),
    "Invalid origin": ("wrong_origin", 400),
    "Invalid top origin": ("cross_origin", 400),
    "Wrong challenge": ("wrong_challenge", 400),
    "Wrong RP ID": ("wrong_rp_id", 400),
    "User Present": ("user_not_present", 400),
    "User verification": ("user_not_verified", 400),
    "Credential algorithm": ("algorithm_not_offered", 400),
    "Invalid signature": ("invalid_signature", 401),
}
_MAX_MESSAGE_SIZE = 200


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


class RetryError(Refusal, VerificationError):
    """A refused sd-MSS signature. Nothing has changed, and it is no cause for alarm.

    Offer one more ceremony, from `SdMssServer.retry_begin`.

    :ivar detail: The verifier's reason. Like `step`, it is for the site's log alone, as it shows
        how often the key has been used.
    """

    def __init__(self, step: str, message: str, credential: AttestedCredentialData) -> None:
        VerificationError.__init__(self, step, "Touch your key once more to finish signing in.")
        self.code, self.status = "retry", 409
        self.detail = message
        self.credential = credential


@contextmanager
def reading() -> Iterator[None]:
    """Whatever goes wrong in here is the fault of the browser's response."""
    try:
        with parsing("The response"):
            yield
    except ValueError as error:
        raise Refusal("malformed", printable(str(error))[:_MAX_MESSAGE_SIZE]) from None


@contextmanager
def checking() -> Iterator[None]:
    """Names the refusals of `Fido2Server`. Errors of the site's own callbacks pass unchanged."""
    try:
        yield
    except ValueError as error:
        for start, (code, status) in _BY_TEXT.items():
            if str(error).startswith(start):
                raise Refusal(code, str(error), status) from None
        raise
