"""What is recorded of JAX's rules, and that the program does not notice."""

import functools
import inspect

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import derivjax as dj
from derivjax.check.rules.replay import Replay
from tests.recording.helpers import record

x = jnp.array([0.5, -1.0, 2.0])


def sine(factor=1):
    @jax.custom_vjp
    def wave(x):
        return jnp.sin(x)

    wave.defvjp(lambda x: (wave(x), x), lambda x, g: (factor * g * jnp.cos(x),))
    return wave


def calls_of(program):
    recorder = record(program)
    [sample] = recorder.samples.values()
    return Replay(recorder).calls(sample)


def total(f):
    return lambda x: f(2 * x).sum()


def scanned(f):
    return lambda x: lax.scan(lambda h, _: (f(h), None), 2 * x, length=2)[0].sum()


def sharded(f):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), "i")
    return jax.shard_map(lambda x: f(2 * x), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))


PROGRAMS = {  # each with whether it asks for a gradient
    "eager": (lambda f: total(f)(x), False),
    "grad": (lambda f: jax.grad(total(f))(x), True),
    "jit": (lambda f: jax.jit(total(f))(x), False),
    "jit of grad": (lambda f: jax.jit(jax.grad(total(f)))(x), True),
    "grad of jit": (lambda f: jax.grad(jax.jit(total(f)))(x), True),
    "vmap": (lambda f: jax.vmap(total(f), 1)(jnp.stack([x, -x], 1)), False),
    "vmap of jit": (lambda f: jax.vmap(jax.jit(total(f)))(jnp.stack([x, -x])), False),
    "jit of vmap of grad": (lambda f: jax.jit(jax.vmap(jax.grad(total(f))))(jnp.stack([x, -x])), True),
    "scan": (lambda f: scanned(f)(x), False),
    "jit of grad of scan": (lambda f: jax.jit(jax.grad(scanned(jax.jit(f))))(x), True),
    "remat": (lambda f: jax.grad(jax.checkpoint(total(f)))(x), True),
    "cond": (lambda f: jax.jit(jax.grad(lambda x: lax.cond(x[0] > 0, total(f), jnp.sum, x)))(x), True),
    "while": (lambda f: lax.while_loop(lambda h: h[2] > 1, f, 2 * x), False),
    "donated": (lambda f: jax.jit(lambda x: f(2 * x), donate_argnums=0)(x + 0), False),
    "shard_map": (lambda f: sharded(f)(x), False),
    "jit of shard_map": (lambda f: jax.jit(sharded(f))(x), False),
}


@pytest.mark.parametrize("how", PROGRAMS)
def test_the_real_operands_are_found(how):
    program, needs_gradient = PROGRAMS[how]
    first, *_ = calls_of(lambda: program(sine()))
    np.testing.assert_array_equal(first.leaves[0], 2 * x)
    assert (bool(first.marked), first.is_guessed) == (needs_gradient, False)


def test_operands_from_two_depths_and_a_key():
    noisy = jax.custom_jvp(lambda h, gain, key: h * gain * jax.random.uniform(key))
    noisy.defjvps(lambda t, _, h, gain, key: noisy(t, gain, key), None, None)

    def network(x, key):
        gain = 3 * x
        return lax.scan(lambda h, _: (noisy(h, gain, key), None), x, length=1)[0].sum()

    call, *_ = calls_of(lambda: jax.jit(jax.grad(network))(x, jax.random.key(7)))
    np.testing.assert_array_equal(call.leaves[:2], [x, 3 * x])
    assert call.leaves[2] == jax.random.key(7)


@pytest.mark.parametrize("program", [lambda f: jax.eval_shape(f, x), lambda f: lax.cond(x[0] > 9, f, jnp.sin, x)])
def test_a_call_that_never_gets_values_is_guessed(program):
    [call] = calls_of(lambda: program(sine()))
    assert call.is_guessed
    assert call.leaves[0].shape == x.shape


def test_what_is_compiled_stays_the_same():
    wave, traces, callbacks = sine(), [], []

    def loss(x):
        traces.append(None)
        jax.debug.callback(callbacks.append, x)
        return wave(x).sum()

    lowered = lambda: jax.jit(jax.grad(total(wave))).lower(x).as_text()
    step, plain = jax.jit(jax.grad(loss)), lowered()
    call, *_ = calls_of(lambda: (step(x), step(x)))
    step(x)
    jax.effects_barrier()
    assert (len(traces), len(callbacks), call.is_guessed) == (1, 3, False)
    with dj.record():
        assert lowered() == plain
    assert "bind" not in vars(lax.scan_p)


def test_a_function_that_was_compiled_before_the_recording():
    wrong, traces, compilations = sine(-1), [], []
    step = jax.jit(jax.grad(lambda x: traces.append(None) or wrong(x).sum()))
    listener = lambda event, *_, **__: compilations.append(event) if "backend_compile" in event else None
    step(x)
    jax.monitoring.register_event_duration_secs_listener(listener)
    with dj.record() as recorded:
        step(x)
    jax.monitoring.unregister_event_duration_listener(listener)
    assert (len(traces), compilations) == (1, [])
    assert recorded.check(points=4, raise_exception=False).mistake[:3] == ("sign", -1, "wave")


def test_no_tracer_is_kept_while_jax_looks_for_leaks():
    def scaled(x, gain):
        op = jax.custom_vjp(lambda x: gain * x)
        op.defvjp(lambda x: (gain * x, None), lambda _, g: (gain * g,))
        return op(sine()(x))

    with jax.checking_leaks():
        recorder = record(lambda: jax.jit(jax.grad(scaled))(1.0, 2.0))
    assert [len(sample.calls) for sample in recorder.samples.values()] == [1, 0]


def test_a_call_that_raises_or_is_not_finite_is_no_example():
    def program():
        wave = sine()
        wave(jnp.array([jnp.inf]))
        with pytest.raises(TypeError):
            wave("text")

    assert calls_of(program) == []


@eqx.filter_custom_vjp
def filtered(x):
    return x


filtered.def_fwd(lambda perturbed, x: (x, None))
filtered.def_bwd(lambda residuals, g, perturbed, x: g)


@jax.custom_gradient
def closed(x):
    return x, lambda g: g


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def never_called(x, order):
    return x


never_called.defjvp(lambda order, primals, tangents: (primals[0], tangents[0]))


def test_a_rule_belongs_to_whoever_wrote_its_derivative():
    def slope(t, y, x):
        return t * (1 - y**2)

    tanh = jax.custom_jvp(jnp.tanh)
    tanh.defjvps(slope)
    recorder = record(lambda: [f(x) for f in (jax.nn.relu, jax.nn.softplus, filtered, closed, tanh)])
    found = {rule.name: rule.derivative.file for rule in recorder.samples if rule.derivative.package != "equinox"}
    assert found == dict.fromkeys(["filtered", "closed", "tanh"], __file__)
    [idle] = [rule for rule in recorder.rules_not_run() if rule.name == "never_called"]
    assert idle.definition.line == inspect.getsourcelines(never_called.fun)[1] + 1


def test_a_large_call_is_cropped():
    [call] = calls_of(lambda: sine()(np.zeros((3000, 2000), np.float32)))
    assert call.leaves[0].shape == (1500, 2000)
