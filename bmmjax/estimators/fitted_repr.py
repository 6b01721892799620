"""A repr that says what an estimator has learned."""

from sklearn.base import BaseEstimator


class FittedRepr(BaseEstimator):
    """Unfitted, an estimator prints as the call that makes it. Fitted, it adds `_headline()`."""

    def _headline(self) -> str:
        raise NotImplementedError

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        call = super().__repr__(N_CHAR_MAX)
        warning = "" if getattr(self, "converged_", True) else ", NOT converged"
        try:
            return f"<{call}: {self._headline()}{warning}>"
        except AttributeError:  # not fitted, or a fit was interrupted
            return call
