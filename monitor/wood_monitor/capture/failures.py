"""Why a camera gives no picture, in words that quote no part of its URL."""

import ssl

SILENCE, REFUSED = "it has stopped sending", "the camera refused the user or password"
NO_PICTURE = "it sends no picture that can be decoded"
# Some cameras send a whole picture this seldom, and nothing can be decoded before one.
PATIENCE_S = 60


class CameraError(Exception):
    """`is_refusal` if it may have been a failed login, after too many of which a camera locks the account."""

    def __init__(self, cause: str, is_refusal: bool = False) -> None:
        super().__init__(cause)
        self.is_refusal = is_refusal


def failure_of(error: BaseException) -> CameraError:
    """From an error of the network, however deeply a library has wrapped it."""
    while not isinstance(error, ssl.SSLError | TimeoutError) and (inner := error.__cause__ or error.__context__):
        error = inner
    if isinstance(error, ssl.SSLCertVerificationError):
        return CameraError(
            "its certificate is not trusted; save the camera's own, and name that file in `capture_certificate`"
        )
    if isinstance(error, ssl.SSLError):
        return CameraError(f"its encryption failed ({error.reason})")
    if isinstance(error, TimeoutError):
        return CameraError(SILENCE)
    return CameraError(getattr(error, "strerror", None) or "its answer broke off, or is not in the URL's protocol")
