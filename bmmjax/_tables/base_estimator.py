"""What scikit-learn expects of every estimator, and of those that are fitted to tables."""

import contextlib
import copy
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from bmmjax._runtime.devices import device_name, find_devices


class Estimator(BaseEstimator):
    """An estimator whose `device` may be JAX's devices, which by themselves cannot be copied or pickled.

    Unfitted, it prints as the call that makes it. Fitted, it adds its `_headline()`.
    """

    device: Any

    def __sklearn_clone__(self) -> Self:
        without_device = object.__new__(type(self))
        without_device.__dict__.update(self.__dict__, device=None)
        twin = BaseEstimator.__sklearn_clone__(without_device)
        twin.device = copy.copy(self.device) if isinstance(self.device, list) else self.device
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state, name = dict(super().__getstate__()), device_name(self.device)
        if name is not self.device:
            container = type(self.device) if isinstance(self.device, list | tuple) else None
            state |= {"device": name, "device_container": container}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "device_container" in state:
            container = self.__dict__.pop("device_container")
            # A machine that lacks the devices keeps their name, so that `set_params` can choose others.
            with contextlib.suppress(ValueError):
                devices = find_devices(self.device)
                self.device = devices[0] if container is None else container(devices)

    def _headline(self) -> str:
        raise NotImplementedError

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        call = super().__repr__(N_CHAR_MAX)
        warning = "" if getattr(self, "converged_", True) else ", NOT converged"
        try:
            return f"<{call}: {self._headline()}{warning}>"
        except AttributeError:  # not fitted, or a fit was interrupted
            return call


class TableEstimator(Estimator):
    """An estimator whose tables may hold text and missing values."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _record_columns(self, columns: pd.Index) -> None:
        self.n_features_in_ = len(columns)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in columns):
            self.feature_names_in_ = np.asarray(columns, object)
