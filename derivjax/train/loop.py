"""Repeat a step in a compiled loop, in chunks, so that Ctrl-C is seen and progress can be shown."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from derivjax.train.objective import Objective, platform_of
from derivjax.train.precision import full_products
from derivjax.train.problem import Problem
from derivjax.train.programs import Program

LONGEST_CHUNK = 4096
CHUNK_SECONDS = 0.2
KEPT_PROGRAMS = 16  # of users' own models. A sweep over a number that a loss closes over makes one for each value
SHARED_CHUNK = 32  # processes must make the same calls, so their chunks cannot follow each one's clock

# step(objective, state) -> state, hashable. A state has a `loss`, and `running`, which is false once it should stop.
Step = Callable[[Objective, Any], Any]


def run_chunk(step: Step, objective: Objective, state: Any, batches: Any, first: Any, last: Any) -> tuple[Any, ...]:
    """Take steps `first` to `last`, step i on the rows `batches[i]`. Gives the state, the next i, and the losses."""

    def take_step(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        state, i, losses = carry
        state = step(objective if batches is None else objective.batch(batches[i]), state)
        return state, i + 1, losses.at[i - first].set(state.loss)

    start = state, first, jnp.zeros(LONGEST_CHUNK, state.loss.dtype)
    return jax.lax.while_loop(lambda carry: (carry[1] < last) & carry[0].running, take_step, start)


def _compile(platform: str) -> Callable[..., Any]:
    """`run_chunk` with a cache of its own, which is freed with it."""

    def chunk(*args: Any) -> tuple[Any, ...]:
        with full_products(platform):
            return run_chunk(*args)

    return jax.jit(chunk, static_argnums=0, compiler_options=_compiler_options(platform))


_compile_once = functools.cache(_compile)


@functools.lru_cache(KEPT_PROGRAMS)
def _compile_for(platform: str, program_hash: int) -> Callable[..., Any]:
    """Only JAX's own cache holds the program itself, so that `jax.clear_caches` frees it."""
    return _compile(platform)


def _compiler_options(platform: str) -> dict[str, Any] | None:
    """On the CPU, leave only matrix products to the YNNPACK library. It wakes threads even for a small sum, which
    takes longer than the rest of a small step, and in JAX 0.10 it miscomputes some sums over products.

    The option is experimental, so it is given only to releases known to have it.
    """
    known = platform == "cpu" and jax.__version_info__ < (0, 13)
    return {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"} if known else None


class Loop:
    """Runs `step` and keeps the losses. The first pass only evaluates the start, so n steps take n + 1 passes."""

    def __init__(self, step: Step, objective: Objective, problem: Problem, max_steps: int) -> None:
        platform = platform_of(objective.sharding)
        if isinstance(objective.model, Program):
            self._chunk = _compile_for(platform, hash(objective.model))
        else:
            self._chunk = _compile_once(platform)
        self.step, self.objective = step, objective
        self.losses: list[float] = []
        self._progress, self._max_steps = problem.progress, max_steps
        self._timed = objective.sharding.is_fully_addressable
        self._size = 2 if self._timed else SHARED_CHUNK

    @property
    def passes_left(self) -> int:
        return self._max_steps + 1 - len(self.losses)

    def chunk(self, state: Any, batches: Any, first: int, last: int) -> tuple[Any, ...]:
        """`run_chunk`, compiled."""
        return self._chunk(self.step, self.objective, state, batches, np.int32(first), np.int32(last))

    def run(self, state: Any, batches: Any = None) -> Any:
        """Go on until the state stops, or the steps or the batches run out."""
        passes = self.passes_left if batches is None else min(self.passes_left, len(batches))
        done, running = 0, True
        while done < passes and running:
            first, size, started = 0 if batches is None else done, min(self._size, passes - done), time.perf_counter()
            state, last, losses = self.chunk(state, batches, first, first + size)
            running, last, losses = jax.device_get((state.running, last, losses))
            self.losses += losses[: last - first].tolist()
            done += int(last) - first
            if self._timed:
                fitting = size * CHUNK_SECONDS / (time.perf_counter() - started)
                self._size = int(np.clip(fitting, 1, min(16 * self._size, LONGEST_CHUNK)))
            self._progress(len(self.losses) - 1, self._max_steps, self.losses[-1])
        return state
