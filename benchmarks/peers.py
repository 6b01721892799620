"""Two-component fits as they are written without bmmjax."""

import numpy as np
from scipy import optimize, special

_BOX = [(-14, 16)] * 4 + [(-15, 15)]


def _starting_points(h, n, count):
    """ln α₁, ln α₂, ln β₁, ln β₂ and the logit of a weight: moments first, then random moves from them."""
    rate = np.clip(h.sum() / n.sum(), 1e-9, 1 - 1e-9)
    size = np.clip(rate * (1 - rate) / max(np.var(h / n), 1e-12) - 1, 1, 1e4)
    centre = np.log([rate * size] * 2 + [(1 - rate) * size] * 2 + [1]) + np.array([-0.5, 0.5, 0, 0, 0])
    return centre + np.vstack([np.zeros(5), 1.5 * np.random.default_rng(0).normal(size=(count - 1, 5))])


def _log_coefficients(h, n):
    return special.gammaln(n + 1) - special.gammaln(h + 1) - special.gammaln(n - h + 1)


def scipy_fit(h, n):
    """The baseline: merged (h, n) pairs, an analytic gradient, and the best of ten L-BFGS-B runs."""
    h, n = np.asarray(h)[np.asarray(n) > 0], np.asarray(n)[np.asarray(n) > 0]
    points = _starting_points(h, n, 10)
    pairs, repeats = np.unique(np.column_stack([h, n]), axis=0, return_counts=True)
    hits, trials = pairs.T.astype(float)
    misses = trials - hits

    def objective(x):
        alpha, beta = np.exp(x[:4]).reshape(2, 2, 1)
        log_weights = -np.logaddexp(0, [[-x[4]], [x[4]]])
        terms = special.betaln(alpha + hits, beta + misses) - special.betaln(alpha, beta) + log_weights
        log_p = np.logaddexp(*terms)
        members = repeats * np.exp(terms - log_p)
        shared = special.digamma(alpha + beta) - special.digamma(alpha + beta + trials)
        slopes = [
            (members * shape * (shared + special.digamma(shape + count) - special.digamma(shape))).sum(axis=1)
            for shape, count in ((alpha, hits), (beta, misses))
        ]
        return -repeats @ log_p, -np.append(slopes, members[0].sum() - repeats.sum() * special.expit(x[4]))

    settings = {"method": "L-BFGS-B", "jac": True, "bounds": _BOX, "options": {"ftol": 1e-14, "maxiter": 300}}
    lowest = min(optimize.minimize(objective, point, **settings).fun for point in points)
    return repeats @ _log_coefficients(hits, trials) - lowest


def make_plain_jax_fit(starts=4, steps=100):
    """Dense vmap, gammaln, jax.grad and optax's L-BFGS. The result fits the columns of a dense matrix."""
    import jax
    import jax.numpy as jnp
    import optax
    from jax.scipy.special import gammaln

    def log_beta(a, b):
        return gammaln(a) + gammaln(b) - gammaln(a + b)

    def fit_one(x, h, n):
        def loss(x):
            alpha, beta = jnp.exp(jnp.clip(x[:4], *_BOX[0])).reshape(2, 2, 1)
            log_weights = jax.nn.log_sigmoid(jnp.array([[x[4]], [-x[4]]]))
            return -jnp.logaddexp(
                *(log_beta(alpha + h, beta + n - h) - log_beta(alpha, beta) + log_weights)
            ).sum()

        optimizer = optax.lbfgs()

        def step(carry):
            x, state, _ = carry
            value, grad = optax.value_and_grad_from_state(loss)(x, state=state)
            updates, state = optimizer.update(grad, state, x, value=value, grad=grad, value_fn=loss)
            return optax.apply_updates(x, updates), state, value - optax.tree.get(state, "value")

        def unfinished(carry):
            return (optax.tree.get(carry[1], "count") < steps) & (carry[2] > 1e-7)

        return loss(jax.lax.while_loop(unfinished, step, (x, optimizer.init(x), jnp.inf))[0])

    fit_all = jax.jit(jax.vmap(jax.vmap(fit_one, (0, None, None)), (0, 1, None)))

    def fit(h, n):
        h, n = h[n > 0], n[n > 0]
        points = np.array([_starting_points(column, n, starts) for column in h.T])
        with jax.enable_x64(True):
            losses = np.array(fit_all(points, h.astype(float), n.astype(float)))
        return _log_coefficients(h, n[:, None]).sum(axis=0) - np.nanmin(losses, axis=1)

    return fit
