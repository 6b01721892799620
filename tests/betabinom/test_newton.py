import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from bmmjax.betabinom import newton

pytestmark = pytest.mark.usefixtures("x64")


def minimise(loss, start, steps=60, **bounds):
    """The best point, and the best value after each step."""
    optimizer = optax.chain(newton())

    def step(carry, _):
        x, state = carry
        value, grads = jax.value_and_grad(loss)(x)
        updates, state = optimizer.update(
            grads, state, x, value=value, hessian=jax.hessian(loss)(x), **bounds
        )
        return (optax.apply_updates(x, updates), state), state[0].value

    (_, (state,)), values = jax.lax.scan(step, (start, optimizer.init(start)), length=steps)
    return np.array(state.origin), np.array(values)


def test_rosenbrock_on_a_pytree_never_loses_ground():
    start = {"x": jnp.array(-1.2), "y": jnp.array([1.0, 3.0])}
    best, values = minimise(lambda p: (1 - p["x"]) ** 2 + 100 * jnp.sum((p["y"] - p["x"] ** 2) ** 2), start)
    np.testing.assert_allclose(best, np.ones(3), atol=1e-9)
    assert (np.diff(values) <= 0).all()


def test_goes_downhill_where_plain_newton_climbs_or_diverges():
    np.testing.assert_allclose(
        minimise(lambda x: jnp.sum(x**4 / 4 - x**2 / 2), jnp.array([0.01, -0.2]))[0], [1, -1]
    )
    np.testing.assert_allclose(
        minimise(lambda x: jnp.sum(jnp.sqrt(1 + x**2)), jnp.array([50.0]))[0], [0], atol=1e-9
    )


def test_steps_back_from_nan():
    best, _ = minimise(lambda x: jnp.sum(20 * x - jnp.log(x)), jnp.array([1.0]))
    np.testing.assert_allclose(best, [0.05])


def test_finds_a_boundary_optimum_of_coupled_coordinates():
    matrix = jnp.array([[1.0, 0.95], [0.95, 1.0]])
    best, _ = minimise(lambda x: x @ matrix @ x / 2, jnp.array([3.0, 3.0]), 12, lower=jnp.array([1.0, -5.0]))
    np.testing.assert_allclose(best, [1, -0.95], atol=1e-9)


def test_a_flat_direction_does_no_harm():
    np.testing.assert_allclose(minimise(lambda x: (x[0] - 2) ** 2, jnp.array([0.0, 7.0]))[0], [2, 7])


def test_a_start_outside_the_box_does_not_count():
    best, values = minimise(
        lambda x: jnp.sum((x - 3) ** 2), jnp.array([3.0, 3.0]), 5, upper=jnp.array([1.0, 4.0])
    )
    assert (best.tolist(), values[-1]) == ([1, 3], 4)
