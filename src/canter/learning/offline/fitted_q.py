"""Fitted Q evaluation (Le et al. 2019) of an undiscounted return, from steps that were held out.

Q has an output for each of several numbers h of steps to go:

    Q_h(s, a) = r + V_{h-1}(s'),    V_h(s) = Q_h(s, π(s)),

where V_{h-1} is interpolated between the outputs. Small errors add up along that chain, so the
level of V is not trusted. What is used is the policy's gain over the logs (Kakade and Langford
2002):

    J(π) - J(logs) = E_logs[Σ_t V(s_t) - Q(s_t, a_t)].

That is exactly 0 for a policy that does what the logs did.
"""

import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from canter.learning.algorithm import new_key
from canter.learning.optimization import Optimizer, Packed, Trainable, scheduled
from canter.native.matmul import MatmulBackend
from canter.policy.arrays import Array, Parameters, join
from canter.policy.blocks.dense import dense_layer, fan_in, init_dense, orthogonal
from canter.policy.blocks.stacks import Stack, side_by_side

LONGEST_HORIZON = 500  # Beyond this, an action is taken to matter no more than it does there.
_WIDTH, _BATCH, _RATE, _TAU = 64, 256, 2e-3, 0.05
_STEPS_AT_ONCE = 100
_OPTIMIZER = Optimizer("adam")


class ValidationSteps(NamedTuple):
    """Every array is [N, ...]. Observations and actions are features, as a network reads them."""

    observation: Array
    next_observation: Array
    action: Array
    own_action: Array  # The policy's.
    reward: Array
    goes_on: Array  # 0 after a real end.


class Horizons(NamedTuple):
    """Each array is [H]. An output of 0 is the logs' mean return over so many steps."""

    steps: np.ndarray
    mean: np.ndarray
    spread: np.ndarray
    effect: np.ndarray  # About how much one action can change it.

    @classmethod
    def of(
        cls, reward: np.ndarray, ended: np.ndarray, terminated: np.ndarray, longest: int
    ) -> "Horizons":
        steps = [1]
        while steps[-1] < min(longest, LONGEST_HORIZON):
            steps.append(min(math.ceil(1.3 * steps[-1]), longest, LONGEST_HORIZON))
        rows, sums = np.arange(len(reward)), np.append(0, np.cumsum(reward, dtype=np.float64))
        last = np.flatnonzero(ended)[np.searchsorted(np.flatnonzero(ended), rows)]
        rows, last = rows[:: 1 + len(rows) // 50_000], last[:: 1 + len(rows) // 50_000]
        reach = np.minimum(rows[:, None] + steps, last[:, None] + 1)
        # A cut episode would have gone on as others do.
        missing = (rows[:, None] + steps - reach) * ~terminated[last, None]
        returns = sums[reach] - sums[rows, None] + missing * reward.mean()
        spread = returns.std(axis=0) + 1e-6 * np.abs(returns).max() + 1e-30
        return cls(*map(np.float32, (steps, returns.mean(axis=0), spread, spread / np.sqrt(steps))))  # type: ignore[arg-type]


def gains(
    data: ValidationSteps,
    weights: np.ndarray,
    horizons: Horizons,
    steps: int,
    arithmetic: MatmulBackend,
    rng: np.random.Generator,
) -> np.ndarray:
    """[N, H]: V(s) - Q(s, a), after so many gradient steps on rows with these weights."""
    sizes = data.observation.shape[1], data.observation.shape[1] + data.action.shape[1]
    parameters: Parameters = {}
    for name, size in zip(("value", "advantage"), sizes, strict=True):
        parameters |= init_dense(rng, f"{name}.0", size, _WIDTH, fan_in)
        parameters |= init_dense(rng, f"{name}.1", _WIDTH, _WIDTH, fan_in)
        parameters |= init_dense(rng, f"{name}.2", _WIDTH, len(horizons.steps), orthogonal(0.0))
    network = _OPTIMIZER.init(parameters, arithmetic.instruction_set)
    state = network, network.parameters.copy(), new_key(rng)
    for done in range(0, steps, _STEPS_AT_ONCE):
        state = _descend(arithmetic, data, weights, horizons, *state, np.float32(done / steps))
    return -np.asarray(_advantages_of_all(arithmetic, state[0].parameters, data, horizons))


def _stack(arithmetic: MatmulBackend, parameters: Parameters, name: str, inputs: Array) -> Stack:
    activations = enumerate(("relu", "relu", None))
    return Stack(
        inputs,
        tuple(dense_layer(parameters, f"{name}.{at}", arithmetic, own) for at, own in activations),
    )


def _outputs(
    arithmetic: MatmulBackend, parameters: Parameters, batch: ValidationSteps, horizons: Horizons
) -> tuple[Array, Array]:
    """V(s), and Q(s, a) - V(s), which is 0 for the policy's own action."""
    stack = partial(_stack, arithmetic, parameters)
    pairs = jnp.concat([join([batch.observation, own]) for own in (batch.action, batch.own_action)])
    value, both = side_by_side(stack("value", batch.observation), stack("advantage", pairs))
    logged, own = jnp.split(both, 2)
    return horizons.mean + horizons.spread * value, horizons.effect * (logged - own)


@partial(jax.jit, static_argnums=0)
def _advantages_of_all(
    arithmetic: MatmulBackend, network: Packed, data: ValidationSteps, horizons: Horizons
) -> Array:
    return _outputs(arithmetic, network.unpack(), data, horizons)[1]


@partial(jax.jit, static_argnums=0)
def _descend(
    arithmetic: MatmulBackend,
    data: ValidationSteps,
    weights: Array,
    horizons: Horizons,
    network: Trainable,
    target: Packed,
    key: Array,
    progress: Array,
) -> tuple[Trainable, Packed, Array]:
    apart = jnp.diff(horizons.steps, prepend=0)
    least, most = (
        horizons.steps * bound(bound(data.reward), initial=0) for bound in (jnp.min, jnp.max)
    )

    def loss(parameters: Parameters, batch: ValidationSteps, wanted: Array, weight: Array) -> Array:
        errors = (sum(_outputs(arithmetic, parameters, batch, horizons)) - wanted) / horizons.effect
        return (weight * (errors**2).mean(axis=1)).mean()

    def step(carry: tuple[Trainable, Packed], rows: Array) -> tuple[tuple[Trainable, Packed], None]:
        (network, target), batch = carry, jax.tree.map(lambda array: array[rows], data)
        later = _stack(arithmetic, target.unpack(), "value", batch.next_observation).output()
        later = jnp.clip(horizons.mean + horizons.spread * later, least, most)
        one_less = later - jnp.diff(later, axis=1, prepend=0) / apart
        wanted = batch.reward[:, None] + batch.goes_on[:, None] * one_less
        gradient = jax.grad(loss)(network.parameters.unpack(), batch, wanted, weights[rows])
        network = _OPTIMIZER.step(network, gradient, scheduled(_RATE, "cosine", progress))
        return (network, target.towards(network.parameters, _TAU)), None

    key, own = jax.random.split(key)
    rows = jax.random.randint(own, (_STEPS_AT_ONCE, _BATCH), 0, len(weights))
    return *jax.lax.scan(step, (network, target), rows)[0], key
