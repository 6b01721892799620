"""The `device` option of the estimators."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from bmmjax.numerics.devices import DISTRIBUTED, device_name, using

Estimator = TypeVar("Estimator", bound=type)


def _placed(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def on_its_device(self: Any, *arguments: Any, **options: Any) -> Any:
        # Only the fit is a joint effort. After it, each process uses its copy of the model alone.
        is_alone = method.__name__ != "fit" and device_name(self.device) == DISTRIBUTED
        with using(None if is_alone else self.device, can_distribute=getattr(self, "_can_distribute", False)):
            return method(self, *arguments, **options)

    return on_its_device


def on_device(estimator: Estimator) -> Estimator:
    """Run the public methods that a class defines where its `device` says."""
    for name, method in list(vars(estimator).items()):
        if inspect.isfunction(method) and not name.startswith(("_", "set_")):
            setattr(estimator, name, _placed(method))
    return estimator
