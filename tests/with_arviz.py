"""ArviZ, in whichever version is installed."""

import warnings

with warnings.catch_warnings(action="ignore", category=FutureWarning):  # it announces its next version
    import arviz


def loo(tree):
    """The expected log predictive density of a `DataTree`, and its effective number of parameters."""
    is_old = hasattr(arviz, "from_datatree")
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # of single influential rows
        result = arviz.loo(arviz.from_datatree(tree) if is_old and hasattr(tree, "children") else tree)
    return (result.elpd_loo, result.p_loo) if is_old else (result.elpd, result.p)
