"""torch.compile, for the `compile_encoders` setting."""

from collections.abc import Callable
from typing import Any

import structlog
import torch
from torch import Tensor

log = structlog.get_logger(__name__)


class Compiled:
    """Runs a function as torch.compile builds it on first use, or eagerly once that has failed."""

    def __init__(self, function: Callable[..., Tensor]) -> None:
        self._eager = function
        self._run = torch.compile(function)

    def __call__(self, *arguments: Any) -> Tensor:
        try:
            return self._run(*arguments)
        except torch._dynamo.exc.TorchDynamoException as error:  # Mostly for want of a C++ compiler.
            log.warning("compile_failed", error=str(error).partition("\n")[0], effect="the encoders run eagerly")
            self._run = self._eager
            return self._eager(*arguments)
