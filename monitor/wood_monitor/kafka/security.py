"""TLS and SASL for Kafka."""

import ssl
from typing import Any

from wood_monitor.errors import WoodError
from wood_monitor.kafka.logins import MskLogin, OAuthLogin
from wood_monitor.settings import Settings


def kafka_security(settings: Settings) -> dict[str, Any]:
    """Return the TLS and SASL options for any of kafka-python's clients."""
    options: dict[str, Any] = {"security_protocol": settings.kafka_security_protocol.upper()}
    if settings.kafka_security_protocol.endswith("ssl"):
        options["ssl_context"] = _tls_context(settings)
    if settings.kafka_security_protocol.startswith("sasl"):
        options["sasl_mechanism"] = settings.kafka_sasl_mechanism.upper()
    if settings.kafka_sasl_mechanism == "oauthbearer":
        options["sasl_oauth_token_provider"] = OAuthLogin(settings)
    elif settings.kafka_sasl_mechanism == "aws_msk_iam":
        options["sasl_oauth_token_provider"] = MskLogin(settings)  # The one option that takes an object to a mechanism.
    elif settings.kafka_password:
        options["sasl_plain_username"] = settings.kafka_username
        options["sasl_plain_password"] = settings.kafka_password.get_secret_value()
    return options


def _tls_context(settings: Settings) -> ssl.SSLContext:
    """Built here, so that a bad file is named at once and not retried as a failed connection."""
    try:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
    except OSError as error:
        raise WoodError(f"cannot use kafka_ca_file {settings.kafka_ca_file} as PEM: {error.strerror}") from error
    # Python 3.13 turns this on. It refuses many private authorities that Kafka's own clients accept.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.kafka_cert_file:
        # Never None, which would make OpenSSL ask at the terminal.
        password = settings.kafka_key_password.get_secret_value() if settings.kafka_key_password else ""
        try:
            context.load_cert_chain(settings.kafka_cert_file, settings.kafka_key_file, password)
        except OSError as error:
            raise WoodError(
                f"cannot use kafka_cert_file {settings.kafka_cert_file} with its key: {error.strerror}; "
                "both must be PEM, and an encrypted key needs the right kafka_key_password"
            ) from error
    return context
