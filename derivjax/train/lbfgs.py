"""L-BFGS for any model, compiled whole, with no need to scale the features.

It differs from the textbook method in four ways.

- The first guess at the Hessian is diagonal. Over conjugate steps s, with changes y of the gradient, the sum of
  y yᵀ / (s·y) is the Hessian, so the diagonal of that sum measures each parameter in its own units. It takes the
  place of the identity only while it is clearly the better guess.
- The two-loop recursion is written as matrix products (the compact form of Byrd, Nocedal and Schnabel, 1994), which
  makes a long memory cheap, on an accelerator too.
- Under an L1 penalty a step stays within its orthant and stops at its edges, which gives exact zeros (after Andrew and
  Gao, 2007).
- Where it seems to have converged, it starts afresh with each parameter in units of its largest gradient, and goes on
  if that lowers the loss. A column of Unix times would otherwise hide all the others.

Where the loss may not be convex, `stationary` then tests that the point is a minimum.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from derivjax.fused.precise import power_of_two
from derivjax.models import Affine, Model, Network
from derivjax.models.linear import LinearModel
from derivjax.models.penalties import Penalty
from derivjax.pytree import flatten
from derivjax.train import stationary
from derivjax.train.devices import replicate
from derivjax.train.line_search import Trial, line_search
from derivjax.train.loop import Loop
from derivjax.train.objective import Objective
from derivjax.train.problem import Problem, Solution, Stop, no_progress
from derivjax.train.start import require_finite_start, starting_point
from derivjax.train.stopping import UNBOUNDED, gradient_vanishes, is_unbounded, loss_settles, out_of_sight

MAX_STEPS = 10_000
PATIENCE = 20  # steps without progress
SECOND_LOOK = 8  # steps in new units, to find out whether there is more to gain
_BLOCKED = (
    "L-BFGS stopped where the gradient points downhill but the loss does not fall. The minimum may lie on the edge of "
    "the loss's domain, or the loss is noisy, or the gradient is not that of the loss."
)


class Point(NamedTuple):
    x: Any  # the parameters, flat, times their `units`
    loss: Any
    grad: Any  # in x


class Memory(NamedTuple):
    """The last k steps and changes of the gradient, in rings. A row not yet written is zero."""

    S: Any  # (k, d)
    Y: Any  # (k, d)
    sy: Any  # (k,): S[i]·Y[i]
    inverse: Any  # (k, k): of R, where R[i, j] = S[i]·Y[j] if pair i is no newer than pair j, and 0 otherwise
    curvature: Any  # (d,): the estimate of the Hessian's diagonal
    evidence: Any  # how much better than the identity that estimate has foretold the last pairs, as a logarithm
    diagonal: Any  # (d,): the first guess at the inverse Hessian
    count: Any

    @classmethod
    def empty(cls, k: int, d: int, dtype: np.dtype) -> "Memory":
        shapes = (k, d), (k, d), (k,), (k, k), (d,), (), (d,)
        return cls(*(np.zeros(shape, dtype) for shape in shapes), count=np.int32(0))

    def times(self, g: jax.Array) -> jax.Array:
        """The estimate of the inverse Hessian, times g."""
        alpha = self.inverse @ (self.S @ g)
        r = self.diagonal * (g - alpha @ self.Y)
        return r + (self.sy * alpha - self.Y @ r) @ self.inverse @ self.S

    def add(self, s: jax.Array, y: jax.Array) -> "Memory":
        """With a new pair in place of the oldest. R is triangular, so its inverse only gains and loses a column."""
        k, sy = len(self.S), s @ y
        slot = jnp.arange(k) == self.count % k
        kept = jnp.where(slot[:, None] | slot[None, :], 0, self.inverse)
        inverse = jnp.where(slot[None, :], ((slot - kept @ (self.S @ y)) / sy)[:, None], kept)
        S, Y = self.S.at[self.count % k].set(s), self.Y.at[self.count % k].set(y)

        # For a diagonal B, (y·B⁻¹y)(s·Bs) is least when B s is parallel to y.
        B, u, v = _relative(self.curvature), s / jnp.abs(s).max(), y / jnp.abs(y).max()
        evidence = 0.9 * self.evidence + 0.1 * jnp.log((v @ v) * (u @ u) / ((v / B) @ v * ((u * B) @ u)))
        curvature = self.curvature + y * (y / sy)
        guess = jnp.where(evidence > 1, 1 / _relative(curvature), 1)
        diagonal = guess / ((y / sy) @ (guess * y))
        return Memory(S, Y, jnp.where(slot, sy, self.sy), inverse, curvature, evidence, diagonal, self.count + 1)


class State(NamedTuple):
    point: Point
    memory: Memory
    units: Any  # (d,): powers of two
    l1: Any  # (d,): the penalty's slope on each parameter; None without one
    largest: Any  # (d,): the largest size that each entry of the gradient has had
    mark: Any  # the loss when it last fell by a share `tol`
    stale: Any  # the steps since then
    first_loss: Any
    anchor: Any  # x when the loss last fell by a share √tol of its `scale`
    anchor_loss: Any
    tol: Any
    stop_on_small_gradient: Any
    running: Any
    converged: Any

    @property
    def loss(self) -> Any:
        return self.point.loss

    @property
    def scale(self) -> Any:
        """The size of the loss, or of its fall if that is larger."""
        return self.units.__array_namespace__().maximum(abs(self.loss), self.first_loss - self.loss)

    @property
    def unscaled(self) -> Point:
        """The point in the parameters' own units."""
        return Point(self.point.x / self.units, self.loss, self.point.grad * self.units)


class Step(NamedTuple):
    """One pass: a search along the quasi-Newton direction. The first has no direction, and only evaluates."""

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    def __call__(self, objective: Objective, state: State) -> State:
        here, memory, l1, tol = state.point, state.memory, state.l1, state.tol

        steepest = _steepest(here, l1)
        direction, orthant = -memory.times(steepest), None
        if l1 is not None:
            direction = jnp.where((l1 > 0) & (here.x == 0) & (direction * steepest >= 0), 0, direction)
            orthant = jnp.where(l1 > 0, jnp.sign(jnp.where(here.x == 0, direction, here.x)), 0)

        def evaluate(t: jax.Array) -> Trial:
            x, moving = here.x + t * direction, direction
            if orthant is not None:  # an entry stops at 0 where it would take the opposite sign
                x, moving = jnp.where(x * orthant < 0, 0, jnp.stack([x, direction]))
            loss, grad = objective.loss_and_grad(self.unravel(x / state.units))
            grad = ravel_pytree(grad)[0] / state.units
            return Trial(Point(x, loss, grad), loss, grad @ moving)

        rounding = 100 * jnp.finfo(tol.dtype).eps * jnp.abs(here.loss)
        there, _, found, blocked = line_search(evaluate, Trial(here, here.loss, steepest @ direction), rounding)

        s, y = there.x - here.x, there.grad - here.grad
        if l1 is not None:  # the curvature of the smooth part, among the parameters that are free to move
            y = jnp.where(s == 0, 0, y - l1 * (jnp.sign(there.x) - jnp.sign(here.x)))
        steepest = _steepest(there, l1)
        largest = jnp.maximum(state.largest, jnp.abs(steepest))

        def restart() -> Memory:
            diagonal = jnp.where(memory.count > 0, memory.diagonal, 1 / largest.max(initial=jnp.finfo(s.dtype).tiny))
            return memory._replace(inverse=jnp.zeros_like(memory.inverse), diagonal=diagonal)

        memory = jax.lax.cond(found & (s @ y > 0), lambda: memory.add(s, y), restart)

        fell = there.loss + tol * jnp.abs(there.loss) < state.mark
        stale = jnp.where(fell, 0, state.stale + jnp.where(found, 1, PATIENCE // 4)).astype(np.int32)
        settled = gradient_vanishes(steepest, largest, tol) & loss_settles(here.loss, there.loss, tol)
        done = state.stop_on_small_gradient & settled
        stalled = stale >= PATIENCE
        converged = done | stalled & (~blocked | gradient_vanishes(steepest, largest, jnp.sqrt(tol)))
        running = ~(done | stalled) & jnp.isfinite(there.loss) & (there.loss >= -out_of_sight(tol.dtype))
        state = state._replace(
            point=there,
            memory=memory,
            largest=largest,
            mark=jnp.where(fell, there.loss, state.mark),
            stale=stale,
            first_loss=jnp.where(jnp.isinf(state.first_loss), there.loss, state.first_loss),
            running=running,
            converged=converged,
        )
        fell_far = there.loss + jnp.sqrt(tol) * state.scale < state.anchor_loss
        return state._replace(
            anchor=jnp.where(fell_far, there.x, state.anchor),
            anchor_loss=jnp.where(fell_far, there.loss, state.anchor_loss),
        )

    def unravel(self, x: Any) -> Any:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self.shapes])
        return self.structure.unflatten([x[a:b].reshape(shape) for a, b, shape in zip([0, *ends], ends, self.shapes)])


def lbfgs(problem: Problem, standardised: bool = False) -> Solution:
    """Minimise until the gradient has shrunk by `tol`, or the loss stops falling by that share.

    A `standardised` problem has no parameter in odd units, and gets no second look.
    """
    return Minimiser(problem, standardised).solve()


def may_have_saddles(problem: Problem) -> bool:
    """Whether the loss may not be convex, and the start may be symmetric. A network's own start is random."""
    if isinstance(problem.model, Network):
        return problem.has_users_start and bool(problem.model.hidden)
    if isinstance(problem.model, LinearModel):
        return not problem.model.pointwise.convex
    return isinstance(problem.model, Model)


class Minimiser:
    """L-BFGS on one problem: the fit itself, and short runs from other points that share its compiled loop."""

    def __init__(self, problem: Problem, standardised: bool = False) -> None:
        self._seeks_saddles, self._standardised = may_have_saddles(problem), standardised
        self._problem, params = starting_point(problem)
        self._max_steps = MAX_STEPS if problem.max_steps is None else problem.max_steps
        self._objective = Objective.of(self._problem, self._max_steps)
        self._step, self._start = _prepare(self._problem, params)
        self._placed_start = self._placed(self._start)
        self._loop = Loop(self._step, self._objective, self._problem, self._max_steps)
        self._learnt = self._start.memory  # by the latest descent, in the parameters' own units
        self.start = self._start.point.x
        self.tol = max(float(self._start.tol), float(np.finfo(self._start.tol.dtype).eps))

    def solve(self) -> Solution:
        state = self._descend(self._placed_start)
        require_finite_start(self._loop.losses[0])
        if self._seeks_saddles:
            state = self._past_saddles(state)
        stop, reason = self._outcome(state)
        x = state.unscaled.x
        losses = np.array(self._loop.losses[1:], x.dtype)
        return Solution(self._step.unravel(x), losses, len(losses), stop, self._problem.model, reason=reason)

    def loss(self, params: Any) -> float:
        return float(self.evaluate(flatten(params)[0]).loss)

    def evaluate(self, x: np.ndarray) -> Point:
        """The loss and the gradient at the flat parameters x."""
        return jax.device_get(self._evaluated(x).point)

    def probe(self, x: np.ndarray, afresh: bool = False) -> Point:
        """Where a few steps from x lead, with the curvature that the fit has learnt or `afresh`. The fit omits them."""
        state = self._evaluated(x)
        if np.isfinite(jax.device_get(state.loss)):
            if not afresh and jax.device_get(self._learnt.count):
                state = state._replace(memory=self._learnt)
            state = state._replace(tol=self._placed(self._start.tol.dtype.type(self.tol**0.5)))
            silent = self._problem._replace(progress=no_progress)
            state = Loop(self._step, self._objective, silent, stationary.PROBE_STEPS).run(state)
        return jax.device_get(state.point)

    def _descend(self, start: State) -> State:
        state = self._loop.run(start)
        self._learnt, state = state.memory, _on_host(state)
        while not (self._standardised or state.running or _is_unbounded(state)) and state.point.grad.any():
            before = state
            state = _on_host(self._loop.run(self._placed(_in_new_units(state, self._placed_start.memory))))
            if not state.mark < before.loss:
                if _has_drifted(before.unscaled.x, state.unscaled.x):
                    return before
                return state._replace(running=state.running and not before.converged, converged=before.converged)
        return state

    def _past_saddles(self, state: State) -> State:
        rng = np.random.default_rng(self._problem.seed)
        while not (state.running or _is_unbounded(state)):
            lower = stationary.way_off_a_saddle(self, state.unscaled, state.scale, state.largest * state.units, rng)
            if lower is None:
                break
            if not self._loop.passes_left:
                return state._replace(running=True)
            state = self._descend(self._start_at(lower)._replace(first_loss=self._placed(state.first_loss)))
        return state

    def _outcome(self, state: State) -> tuple[Stop, str | None]:
        if _is_unbounded(state):
            return "no_minimum", UNBOUNDED
        if state.running:
            return "max_steps", None
        last_move = (state.point.x - state.anchor) / state.units
        is_own_model = isinstance(self._problem.model, Model)
        if is_own_model and stationary.levels_off(self, state.unscaled, last_move, state.scale):
            return "no_minimum", stationary.LEVELS_OFF
        return ("converged", None) if state.converged else ("stalled", _BLOCKED)

    def _evaluated(self, x: np.ndarray) -> State:
        return self._loop.chunk(self._start_at(x), None, 0, 1)[0]

    def _start_at(self, x: np.ndarray) -> State:
        start, x = self._placed_start, self._placed(x.astype(self._start.tol.dtype))
        return start._replace(point=start.point._replace(x=x), anchor=x)

    def _placed(self, tree: Any) -> Any:
        return replicate(tree, self._objective.sharding)


def _on_host(state: State) -> State:
    """All but the memory, which is large."""
    return jax.device_get(state._replace(memory=None))


def _has_drifted(before: np.ndarray, after: np.ndarray) -> bool:
    """Whether a parameter has moved far for no gain, as one does whose units come from a gradient of mere rounding."""
    return bool(np.abs(after - before).max() > np.abs(before).max())


def _is_unbounded(state: State) -> bool:
    return is_unbounded(state.loss, state.point.x / state.units)


def _in_new_units(state: State, empty: Memory) -> State:
    """A fresh start from the same point, in units in which each entry of the gradient has been about 1 at most."""
    (x, loss, grad), l1 = state.point, state.l1
    change = power_of_two(np.where(state.largest > 0, state.largest, state.largest.max())).astype(x.dtype)
    return state._replace(
        point=Point(x * change, loss, grad / change),
        memory=empty,
        units=state.units * change,
        l1=None if l1 is None else l1 / change,
        largest=state.largest / change,
        mark=loss,
        stale=np.int32(PATIENCE - SECOND_LOOK),
        anchor=state.anchor * change,
        stop_on_small_gradient=np.False_,
        running=np.True_,
    )


def _prepare(problem: Problem, params: Any) -> tuple[Step, State]:
    """The step for parameters of this layout, and the state before the first."""
    leaves, structure = jax.tree.flatten(params)
    x, dtype = flatten(params)[0], problem.dtype
    memory = Memory.empty(int(np.clip(2**17 // len(x), 10, 100)), len(x), dtype)
    l1 = flatten(_l1_strengths(problem.model, params))[0] / problem.m
    tol = dtype.type(problem.tol if problem.tol is not None else 1e-6 if dtype == np.float32 else 1e-10)
    infinity = dtype.type(np.inf)
    state = State(
        point=Point(x, infinity, 0 * x),
        memory=memory,
        units=np.ones_like(x),
        l1=l1 if l1.any() else None,
        largest=0 * x,
        mark=infinity,
        stale=np.int32(0),
        first_loss=infinity,
        anchor=x,
        anchor_loss=infinity,
        tol=tol,
        stop_on_small_gradient=np.True_,
        running=np.True_,
        converged=np.False_,
    )
    return Step(structure, tuple(leaf.shape for leaf in leaves)), state


def _steepest(point: Point, l1: Any) -> jax.Array:
    """The subgradient of least size. The models give |w| the slope 0 at 0, where it can absorb up to l1."""
    if l1 is None:
        return point.grad
    return jnp.where(point.x == 0, point.grad - jnp.clip(point.grad, -l1, l1), point.grad)


def _relative(curvature: jax.Array) -> jax.Array:
    """`curvature` over its largest entry, and nowhere 0."""
    kind = jnp.finfo(curvature.dtype)
    return curvature / jnp.maximum(curvature.max(), kind.tiny) + kind.eps**2


def _l1_strengths(model: Any, params: Any) -> Any:
    if isinstance(model, Network):
        return [Affine(penalty.l1, 0 * layer.bias) for layer, penalty in zip(params, model.penalties(params))]
    if isinstance(model, LinearModel):
        return Affine(Penalty.on(params.weights, 0.0, model.l1).l1, 0 * params.bias)
    return jax.tree.map(np.zeros_like, params)
