"""One JSON object a line, on standard error."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logs(level: str, **fields: object) -> None:
    """Log JSON lines to standard error, for our own records, libraries' records and Python's warnings alike.

    Every line gets the `fields`.
    """
    shared: list[Processor] = [
        lambda _logger, _method, event: {**event, **fields},
        structlog.stdlib.add_log_level,
        structlog.stdlib.add_logger_name,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.format_exc_info,
    ]
    structlog.configure(
        processors=[
            structlog.stdlib.filter_by_level,
            *shared,
            structlog.stdlib.ProcessorFormatter.wrap_for_formatter,
        ],
        logger_factory=structlog.stdlib.LoggerFactory(),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(processor=structlog.processors.JSONRenderer(), foreign_pre_chain=shared)
    )
    # Libraries never go below WARNING, where kafka-python logs whole payloads.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING, force=True)
    logging.getLogger("wood_monitor").setLevel(level.upper())
    logging.getLogger("urllib3").setLevel(logging.ERROR)  # Its warnings hold the webhook's URL.
    logging.getLogger("kafka.net.selector").setLevel(logging.ERROR)  # It warns of each wait for the interpreter's lock.
    for decoder in ("tifffile", "imagecodecs"):  # They would warn of every frame with odd metadata.
        logging.getLogger(decoder).setLevel(logging.ERROR)
    logging.captureWarnings(True)
