"""Many columns of successes in given trials, each of them beta-binomial within a component."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array, lax

from bmmjax._numerics.arrays import AnyArray, materialise, select
from bmmjax._numerics.random_stream import RandomStream
from bmmjax._numerics.special import log
from bmmjax.betabinom.digamma import prepare_shape, rising
from bmmjax.betabinom.pmf import log_pmf
from bmmjax.mixtures.kernels.base import Arrays, Block, Kernel, SumByComponent

_LARGEST_LOG_PRECISION = 30.0
_LARGEST_PROPOSED_LOG_ODDS = 6.0


class Columns(NamedTuple):
    """What the components share in each column."""

    centre: AnyArray  # the logit of the rates' prior mean
    differs: AnyArray  # 1 if each component has a separate rate, and 0 if they share one
    level: AnyArray  # the log-precision at a rate of ½
    slope: AnyArray  # its growth with `extremity`


class Expansion(NamedTuple):
    """A log-likelihood near some parameters, without its binomial coefficients. Every field adds up.

    In the logit of the rate, it has the gradient and the curvature of a binomial with these `successes`
    and `failures`. Without overdispersion they are the counts themselves.
    """

    value: AnyArray
    successes: AnyArray
    failures: AnyArray
    precision_gradient: AnyArray  # in the log-precision
    precision_curvature: AnyArray
    n_repeated: AnyArray  # counts of several trials, which alone can show overdispersion


PairFunction: TypeAlias = Callable[[Array, Array, Array, Array, Array], Array]
"""From h, n, the logit, the log-precision and the slope to some statistics, along a new first axis."""

SumPairs: TypeAlias = Callable[[PairFunction, Array, Array, Array], Array]
"""Takes one and its last three arguments as (components, columns). Returns its sums over each of those."""


def _log_rates(logit: Array) -> tuple[Array, Array]:
    """ln μ and ln(1 − μ)."""
    shared = log(1 + jnp.exp(-jnp.abs(logit)))
    return jnp.minimum(logit, 0) - shared, jnp.minimum(-logit, 0) - shared


def log_precision(logit: Array, level: Array, slope: Array) -> Array:
    return jnp.clip(level + slope * extremity(logit), -_LARGEST_LOG_PRECISION, _LARGEST_LOG_PRECISION)


def extremity(logit: Array) -> Array:
    """−ln 4μ(1 − μ)."""
    return -jnp.add(*_log_rates(logit)) - jnp.log(4)


@functools.partial(jax.jit, static_argnums=4)  # here and below, so that a sweep traces it only once
def _rising_terms(h: Array, n: Array, logit: Array, log_size: Array, fields: int) -> tuple[Array, ...]:
    """The first `fields` of `rising`, for the successes, the failures and the trials along a first axis."""

    def arguments(h: Array, n: Array, logit: Array, log_size: Array) -> tuple[Array, Array]:
        h, n, logit, size = jnp.broadcast_arrays(h, n, logit, jnp.exp(log_size))
        shapes = size * jax.nn.sigmoid(logit), size * jax.nn.sigmoid(-logit), size
        return jnp.stack(shapes), jnp.stack([h, n - h, n])

    def evaluate() -> tuple[Array, ...]:
        shapes, counts = materialise(arguments, h, n, logit, log_size)
        return rising(prepare_shape(shapes), counts)[:fields]

    # All are 0 for a single trial, which is what most entries of shallow data have.
    return lax.cond((n > 1).any(), evaluate, lambda: (jnp.zeros((3, *logit.shape), logit.dtype),) * fields)


def _value(h: Array, n: Array, logit: Array, risings: Array) -> Array:
    log_rate, log_rest = _log_rates(logit)
    return h * log_rate + (n - h) * log_rest + risings[0] + risings[1] - risings[2]


@jax.jit
def pair_value(h: Array, n: Array, logit: Array, log_size: Array, _slope: Array) -> Array:
    """The `PairFunction` of an expansion's value alone."""
    return _value(h, n, logit, *_rising_terms(h, n, logit, log_size, 1))[None]


@jax.jit
def pair_expansion(h: Array, n: Array, logit: Array, log_size: Array, slope: Array) -> Array:
    """The `PairFunction` of a whole `Expansion`. The precision moves with the rate, as `slope` says."""
    value, first, second = _rising_terms(h, n, logit, log_size, 3)
    rate, rest, bend = jax.nn.sigmoid(logit), jax.nn.sigmoid(-logit), first - second
    in_alpha, in_beta, in_size = h - first[0], n - h - first[1], first[2] - first[0] - first[1]
    drift = slope * (rate - rest)  # of the log-precision with the logit
    gradient = in_alpha * rest - in_beta * rate + drift * in_size
    bends = bend[0] * (drift + rest) ** 2 + bend[1] * (drift - rate) ** 2 - bend[2] * drift**2
    trials = in_alpha + in_beta - 2 * slope * in_size - bends / (rate * rest)
    successes, failures = trials * rate + gradient, trials * rest - gradient
    curvature = bend[2] - bend[0] - bend[1]
    return jnp.stack([_value(h, n, logit, value), successes, failures, in_size, curvature, 1.0 * (n > 1)])


@jax.jit
def _log_beta(shapes: Array) -> Array:
    """ln B(α, β) − ½ ln 2π, for shapes along the first axis."""

    @jax.jit
    def log_gamma(x: Array) -> Array:
        _, shift, _, remainders = prepare_shape(x)
        return (x - 0.5) * log(x + shift) - (x + shift) + remainders.value

    parts = materialise(log_gamma, jnp.stack([*shapes, shapes[0] + shapes[1]]))
    return parts[0] + parts[1] - parts[2]


def _log_beta_density(logit: Array, shapes: Array, log_beta: Array | float) -> Array:
    """Of the logit. `log_beta` comes from `_log_beta`."""
    log_rate, log_rest = _log_rates(logit)
    return shapes[0] * log_rate + shapes[1] * log_rest - log_beta - 0.5 * jnp.log(2 * jnp.pi)


def _over_rates(values: Array, differs: Array) -> Array:
    """The sum over each column's distinct rates."""
    return jnp.where(differs, values.sum(0), values[0])


def _draw_logits(stream: RandomStream, shapes: Array) -> Array:
    gammas = stream.many_gammas(shapes)
    return log(gammas[0]) - log(gammas[1])


class _Proposal(NamedTuple):
    """A beta distribution for each component's rate, then one for a shared rate, and the odds of the two."""

    shapes: Array  # (2, components + 1, columns)
    log_beta: Array
    log_odds: Array

    def draw(self, stream: RandomStream) -> tuple[Array, Array]:
        differs = stream.uniform(self.log_odds.shape) < jax.nn.sigmoid(self.log_odds)
        logits = _draw_logits(stream, self.shapes)
        return jnp.where(differs, logits[:-1], logits[-1]), differs.astype(logits.dtype)

    def log_density(self, logit: Array, differs: Array) -> Array:
        parts = _log_beta_density(jnp.concatenate([logit, logit[:1]]), self.shapes, self.log_beta)
        unscaled = jnp.where(differs, parts[:-1].sum(0) + self.log_odds, parts[-1])
        return unscaled - jax.nn.softplus(self.log_odds)


@dataclasses.dataclass(frozen=True)
class BetaBinomial(Kernel):
    """Successes h_j in given trials n_j, for `columns` columns that are independent within a component.

    h_j | component k ~ BetaBinomial(n_j, s μ, s (1 − μ)),  with the rate μ = μ_kj
    ln s = level_j − slope_j ln 4μ(1 − μ)

    With the probability `share` ~ Uniform(0, 1), column j differs: each component draws its rate from
    Beta(κ / (1 − m_j), κ / m_j), whose mean is m_j. Otherwise all components share one draw from it. κ is
    `strength`. The logit of m_j, the level and the slope are normal, with the means and the standard
    deviations in `centre`, `level` and `slope`. At a slope of 0 all rates have one precision s, and at 1
    they have about one variance on the logit scale.

    The trials are the rows' given values. Whether a column differs is discrete, so use `Gibbs` and not NUTS.
    """

    columns: int
    strength: float = 0.5
    centre: tuple[float, float] = (0.0, 4.0)
    level: tuple[float, float] = (4.0, 2.5)
    slope: tuple[float, float] = (0.5, 0.5)

    @property
    def width(self) -> int:
        return self.columns

    @property
    def n_given(self) -> int:
        return self.columns

    def prior_shapes(self, centre: Array) -> Array:
        """Of the rates' beta prior, as (2, 1, columns)."""
        return self.strength * (1 + jnp.exp(jnp.stack([centre, -centre])))[:, None]

    def _as_atoms(self, logit: Array, columns: Columns) -> Arrays:
        """Every atom carries the columns' parameters, since those too are updated from the rows."""
        copies = {name: jnp.broadcast_to(x, logit.shape) for name, x in columns._asdict().items()}
        return {"logit": logit} | copies

    def _columns_of(self, atoms: Arrays) -> Columns:
        return Columns._make(atoms[name][0] for name in Columns._fields)

    def sample_prior(self, n_components: int) -> tuple[Arrays, Arrays]:
        def by_column(name: str, prior: dist.Distribution) -> Array:
            return numpyro.sample(f"column_{name}", prior.expand([self.columns]).to_event(1))

        share = numpyro.sample("share", dist.Uniform())
        differs = (by_column("score", dist.Uniform()) < share).astype(share.dtype)
        centre, level, slope = (
            by_column(name, dist.Normal(*getattr(self, name))) for name in ("centre", "level", "slope")
        )
        shapes = jnp.broadcast_to(self.prior_shapes(centre), (2, n_components, self.columns))
        gammas = jnp.log(numpyro.sample("rate_gammas", dist.Gamma(shapes).to_event()))
        logit = jnp.where(differs, gammas[0] - gammas[1], gammas[0, 0] - gammas[1, 0])
        return {"share": share}, self._as_atoms(logit, Columns(centre, differs, level, slope))

    def site_values(self, stream: RandomStream, hyper: Arrays, atoms: Arrays) -> Arrays:
        logit, share, columns = atoms["logit"], hyper["share"], self._columns_of(atoms)
        shapes = jnp.broadcast_to(self.prior_shapes(columns.centre), (2, *logit.shape))
        gammas = jnp.exp(stream.log_gamma(shapes))
        is_used = (columns.differs > 0) | (jnp.arange(len(logit)) == 0)[:, None]
        uniform = 1 - stream.uniform((self.columns,))
        return {
            "share": share,
            "column_score": jnp.where(columns.differs, share * uniform, share + (1 - share) * uniform),
            "rate_gammas": jnp.where(
                is_used, gammas.sum(0) * jax.nn.sigmoid(jnp.stack([logit, -logit])), gammas
            ),
        } | {f"column_{name}": getattr(columns, name) for name in ("centre", "level", "slope")}

    def initial_parameters(self, n_components: int) -> tuple[Arrays, Arrays]:
        columns = Columns(*jnp.array([self.centre[0], 1.0, 0.0, 0.0]))
        return {"share": jnp.array(0.5)}, self._as_atoms(jnp.zeros((n_components, self.columns)), columns)

    def _shapes(self, atoms: Arrays) -> tuple[Array, Array]:
        logit = atoms["logit"]
        size = jnp.exp(log_precision(logit, atoms["level"], atoms["slope"]))
        return size * jax.nn.sigmoid(logit), size * jax.nn.sigmoid(-logit)

    def log_density(self, atoms: Arrays, block: Block) -> Array:
        alpha, beta = self._shapes(atoms)
        logs = log_pmf(block.values, block.given, alpha[..., None], beta[..., None])
        return jnp.where(block.observed, logs, 0).sum(1)

    def simulate(self, key: Array, atoms: Arrays, given: Array | None) -> Array:
        rate_key, count_key = jax.random.split(key)
        rates = jax.random.beta(rate_key, *self._shapes(atoms))
        return jax.random.binomial(count_key, jnp.transpose(given), rates)  # type: ignore[arg-type]

    def update_share(self, stream: RandomStream, differs: Array) -> Array:
        return jnp.exp(stream.log_dirichlet(1 + jnp.stack([differs.sum(), (1 - differs).sum()]))[0])

    def update_hyper(self, stream: RandomStream, hyper: Arrays, atoms: Arrays, counted: Array) -> Arrays:
        return {"share": self.update_share(stream, atoms["differs"][0])}

    def update_atoms(
        self, stream: RandomStream, hyper: Arrays, atoms: Arrays, sum_by_component: SumByComponent
    ) -> Arrays:
        def sum_pairs(function: PairFunction, *parameters: Array) -> Array:
            def of_rows(block: Block, labels: Array) -> Array:
                h, n = (jnp.where(block.observed, x, 0) for x in (block.values, block.given))
                return function(h, n, *(x[labels].T for x in parameters)).reshape(-1, len(labels))

            sums = sum_by_component(of_rows)
            return sums.reshape(len(sums), -1, self.columns).swapaxes(0, 1)

        logit, columns = atoms["logit"], self._columns_of(atoms)
        return self._as_atoms(*self.step(stream, hyper["share"], logit, columns, sum_pairs))

    def step(
        self, stream: RandomStream, share: Array, logit: Array, columns: Columns, sum_pairs: SumPairs
    ) -> tuple[Array, Columns]:
        """Metropolis–Hastings steps for all rates and all columns' parameters, given the labels."""

        def sums(function: PairFunction, logit: Array, columns: Columns) -> Array:
            slope = jnp.broadcast_to(columns.slope, logit.shape)
            return sum_pairs(function, logit, log_precision(logit, columns.level, slope), slope)

        logit, columns, found = self._redraw_rates(stream, share, logit, columns, sums)
        logit, columns = self._walk(stream, logit, columns, found, sums)
        return logit, columns._replace(centre=self._next_centre(stream, logit, columns))

    def _redraw_rates(
        self, stream: RandomStream, share: Array, logit: Array, columns: Columns, sums: Callable[..., Array]
    ) -> tuple[Array, Columns, Expansion]:
        """Propose each column anew, as if its `Expansion` were exact. Without overdispersion it is."""
        prior = self.prior_shapes(columns.centre)
        prior_log_beta, prior_log_odds = _log_beta(prior), jnp.log(share) - jnp.log1p(-share)

        def assess(logit: Array, differs: Array) -> tuple[Expansion, _Proposal, Array]:
            found = Expansion(*sums(pair_expansion, logit, columns))
            counts = jnp.stack([found.successes, found.failures])
            shapes = jnp.maximum(
                prior + jnp.concatenate([counts, counts.sum(1, keepdims=True)], 1), prior / 2
            )
            log_beta = _log_beta(shapes)
            evidence = log_beta - prior_log_beta
            log_odds = prior_log_odds + evidence[:-1].sum(0) - evidence[-1]
            log_odds = jnp.clip(log_odds, -_LARGEST_PROPOSED_LOG_ODDS, _LARGEST_PROPOSED_LOG_ODDS)
            log_prior = _over_rates(_log_beta_density(logit, prior, prior_log_beta), differs)
            log_posterior = found.value.sum(0) + log_prior + differs * prior_log_odds
            return found, _Proposal(shapes, log_beta, log_odds), log_posterior

        old = logit, columns.differs
        found, forward, log_posterior = assess(*old)
        new = materialise(lambda x: x, forward.draw(stream))
        new_found, backward, new_log_posterior = assess(*new)
        log_ratio = new_log_posterior - log_posterior + backward.log_density(*old) - forward.log_density(*new)
        accept = materialise(jnp.less, jnp.log(stream.uniform(log_ratio.shape)), log_ratio)
        (logit, differs), found = select(accept, (new, new_found), (old, found))
        return logit, columns._replace(differs=differs), found

    def _log_dispersion_prior(self, columns: Columns) -> Array:
        level, slope = (columns.level - self.level[0]) / self.level[1], columns.slope - self.slope[0]
        return -(level**2 + (slope / self.slope[1]) ** 2) / 2

    def _walk(
        self,
        stream: RandomStream,
        logit: Array,
        columns: Columns,
        found: Expansion,
        sums: Callable[..., Array],
    ) -> tuple[Array, Columns]:
        """A random-walk step in each column: of its level, its slope or its rates.

        The last rescues a rate so far from its mode that its expansion misleads `_redraw_rates`.
        """
        prior, differs = self.prior_shapes(columns.centre), columns.differs > 0
        kind, width, threshold = stream.uniform((3, self.columns))
        steps, rate_thresholds = stream.uniform((2, *logit.shape))
        width, steps = jnp.exp(-2 * width), 2 * steps - 1
        is_shift, is_jump = kind <= 0.5, kind > 0.75
        information = found.n_repeated.sum(0) / 8 + self.level[1] ** -2
        shift = is_shift * steps[0] * 5 * width * lax.rsqrt(information)
        # A turn keeps the precision at the centre, which the data fix far better than the level.
        turn = (~is_shift & ~is_jump) * steps[0] * 5 * width**2 * self.slope[1]
        level = columns.level + shift - turn * extremity(columns.centre)
        jumped = logit + is_jump * jnp.where(differs, steps, steps[0]) * 4 * width**2
        jumped, moved = materialise(
            lambda *x: x, jumped, columns._replace(level=level, slope=columns.slope + turn)
        )

        gain = sums(pair_value, jumped, moved)[0] - found.value
        of_prior = _log_beta_density(jumped, prior, 0) - _log_beta_density(logit, prior, 0)
        of_column = gain.sum(0) + of_prior[0]
        of_column += self._log_dispersion_prior(moved) - self._log_dispersion_prior(columns)
        as_one, one_by_one = log(threshold) < of_column, log(rate_thresholds) < gain + of_prior
        accept = materialise(select, is_jump & differs, one_by_one, jnp.broadcast_to(as_one, logit.shape))
        return jnp.where(accept, jumped, logit), select(accept[0], moved, columns)

    def _next_centre(self, stream: RandomStream, logit: Array, columns: Columns) -> Array:
        old, count = columns.centre, jnp.where(columns.differs, len(logit), 1)
        log_rate, log_rest = (_over_rates(x, columns.differs) for x in _log_rates(logit))
        both = jnp.stack([old, old + 2.5 * stream.normal(old.shape) * lax.rsqrt(self.strength * count)])
        shapes = self.prior_shapes(both)[:, 0]
        logs = shapes[0] * log_rate + shapes[1] * log_rest - count * _log_beta(shapes)
        logs -= ((both - self.centre[0]) / self.centre[1]) ** 2 / 2
        return jnp.where(jnp.log(stream.uniform(old.shape)) < logs[1] - logs[0], both[1], old)
