import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import derivjax as dj
from tests.check.helpers import A, X, failure, w

pytestmark = pytest.mark.usefixtures("without_edits")  # which have their own tests


def swish_with(term):
    @jax.custom_vjp
    def swish(x):
        return x * jax.nn.sigmoid(x)

    def backward(x, g):
        s = jax.nn.sigmoid(x)
        return (g * (s + term * x * s * (1 - s)),)

    swish.defvjp(lambda x: (swish(x), x), backward)
    return swish


@jax.custom_jvp
def scaled(x, gain):
    return x * gain


scaled.defjvps(lambda t, _, x, gain: t * gain, None)  # right only while the gain is not differentiated

PLACES = {
    "jit": lambda g: jax.jit(lambda x: jnp.tanh(g(A @ scaled(x, 2.0)))),
    "scan": lambda g: lambda x: lax.scan(lambda h, row: (g(h + row), None), x, X)[0],
    "vmap": lambda g: lambda x: jax.vmap(g)(X * x[None]),
    "remat": jax.checkpoint,
    "branch not taken": lambda g: lambda x: lax.cond(x[0] > 100, g, jnp.sin, x),
    "while": lambda g: lambda x: lax.while_loop(lambda s: s[0] < 3, lambda s: (s[0] + 1, g(s[1])), (0, x))[1],
}


@pytest.mark.parametrize("place", PLACES)
def test_a_rule_is_found_wherever_it_is(place):
    assert dj.check_rules(PLACES[place](swish_with(1)), w)
    mistake = failure(PLACES[place](swish_with(0)), w, check=dj.check_rules).mistake
    assert mistake[:3] == ("term", 0, "swish")
    assert mistake.source.startswith("test_rules.py:")


def rule(function, backward):
    op = jax.custom_vjp(function)
    op.defvjp(lambda *args: (function(*args), args), lambda args, g: backward(g, *args))
    return op


def test_an_operand_with_no_derivative_fails_only_if_it_is_differentiated():
    assert dj.check_rules(scaled, w, 2.0).unchecked == ["the gradient of gain, which the check took for constant."]
    assert failure(scaled, w, 2.0, argnums=(0, 1), check=dj.check_rules).mistake.path == "scaled"


def test_a_forward_rule_with_another_value():
    cube = jax.custom_vjp(lambda x: x**3)
    cube.defvjp(lambda x: (x**2, x), lambda x, g: (3 * g * x**2,))
    assert "changes when a gradient is asked for" in str(failure(cube, w, check=dj.check_rules))


def test_a_rule_in_numpy_in_a_float32_model():
    def sine(sign):
        rule = jax.custom_vjp(jnp.sin)
        rule.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (sign * np.asarray(g) * np.cos(np.asarray(x)),))
        return lambda x: rule(x.astype(jnp.float32))

    assert dj.check_rules(sine(1), np.float32(w))
    assert failure(sine(-1), np.float32(w), check=dj.check_rules).mistake.kind == "sign"


def test_a_rule_need_only_hold_on_the_domain():
    logdet = jax.custom_vjp(lambda S: jnp.linalg.slogdet(S)[1])
    logdet.defvjp(lambda S: (logdet(S), S), lambda S, g: (g * jnp.linalg.inv(S),))
    assert failure(logdet, A @ A.T, points=12, check=dj.check_rules).mistake.kind == "transpose"
    assert "domain" in dj.check_rules(logdet, A @ A.T, domain=dj.domains.spd).findings[0]
    through = rule(jnp.sin, lambda g, x: (g,))
    assert dj.check_rules(lambda S: through(logdet(S)), A @ A.T, domain=dj.domains.spd, skip=[through], points=4)


def test_a_rule_around_code_that_jax_cannot_trace():
    def sine(factor):
        rule = jax.custom_vjp(lambda x: np.sin(np.asarray(x)))
        rule.defvjp(lambda x: (rule(x), x), lambda x, g: (factor * g * np.cos(x),))
        return rule

    assert dj.check_rules(sine(1), w, points=5)
    assert failure(sine(2), w, check=dj.check_rules).mistake.factor == 2


@pytest.mark.parametrize("f", [jax.nn.relu, lambda x: np.sin(np.asarray(x))])
def test_no_rule_is_no_pass(f):
    assert dj.check_rules(f, w, raise_exception=False).verdict == "inconclusive"


@pytest.mark.parametrize("domain", [None, dj.domains.near(1.0)])
def test_every_operand_with_a_derivative_counts(domain):
    scores = lambda factor: rule(lambda q, k: q @ k.T, lambda g, q, k: (g @ k, factor * g.T @ q))
    assert dj.check_rules(scores(1), X[:2], X[2:5], domain=domain).unchecked == []
    assert "is off by a factor of 2" in str(failure(scores(2), X[:2], X[2:5], domain=domain, check=dj.check_rules))


def test_every_turn_of_a_loop_counts():
    def net(slip):
        decay = rule(lambda x, turn: x / (1 + turn), lambda g, x, turn: (g / (1 + turn + slip * (turn == 7)), None))
        return lambda x: lax.scan(lambda h, turn: (jnp.sin(decay(h, turn)), None), x, jnp.arange(9))[0]

    assert dj.check_rules(net(0), w)
    assert failure(net(1), w, check=dj.check_rules).mistake.factor == pytest.approx(8 / 9)


def test_every_wrong_rule_is_reported_unless_it_is_skipped():
    def quantise(x):
        return jnp.round(x)

    through = rule(quantise, lambda g, x: (g,))
    net = lambda term: lambda x: through(swish_with(term)(x))
    assert "2 custom rules in f are wrong: swish, quantise" in str(failure(net(0), w, check=dj.check_rules))
    assert failure(net(0), w, skip=[through], check=dj.check_rules).mistake.path == "swish"
    assert dj.check_rules(net(1), w, skip=["quantise"]).unchecked == ["the rule of quantise, which is in skip."]
    with pytest.raises(ValueError, match="skip takes"):
        dj.check_rules(net(1), w, skip=[quantise])


def test_a_rule_inside_a_shard_map():
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), "i")
    sharded = lambda f: jax.shard_map(f, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"))
    assert dj.check_rules(sharded(swish_with(1)), w, points=5)
    assert failure(sharded(swish_with(0)), w, points=5, check=dj.check_rules).mistake.path == "swish"

    mixed = lambda factor: rule(lambda x: x * lax.psum(x, "i"), lambda g, x: (factor * g * lax.psum(x, "i"),))
    assert "runs only inside" in dj.check_rules(sharded(mixed(2)), w, points=5).unchecked[0]
    assert failure(sharded(mixed(3)), w, points=5, check=dj.check_rules).mistake.factor == 1.5


def test_a_rule_that_is_wrong_only_in_the_type_of_the_example():
    sine = lambda slip: rule(jnp.sin, lambda g, x: (g * jnp.cos(x) * (slip if x.dtype == np.float16 else 1),))
    assert dj.check_rules(sine(1), np.float16(w)).resolution > 1e-3
    failure(sine(2), np.float16(w), check=dj.check_rules)


def test_a_masked_operand_and_a_module_with_settings():
    total = rule(lambda z: jax.nn.logsumexp(z), lambda g, z: (g * jax.nn.softmax(z),))
    f = lambda m: total(jnp.where(np.arange(4) == 2, -jnp.inf, m["weights"] if m["dropout"] == 0 else 0))
    assert dj.check_rules(f, {"weights": w, "dropout": 0.0})


def test_a_pallas_kernel_is_compiled_only_a_few_times():
    from jax.experimental import pallas

    def call(formula, *args):
        def body(*refs):
            refs[-1][...] = formula(*(ref[...] for ref in refs[:-1]))

        return pallas.pallas_call(body, jax.ShapeDtypeStruct(args[0].shape, args[0].dtype), interpret=True)(*args)

    events = []
    listener = lambda event, *_, **__: events.append(event)
    cube = rule(lambda x: call(lambda x: x**3, x), lambda g, x: (call(lambda g, x: 3 * g * x**2, g, x),))
    jax.monitoring.register_event_duration_secs_listener(listener)
    try:
        assert dj.check_rules(cube, w)
    finally:
        jax.monitoring.unregister_event_duration_listener(listener)
    assert 0 < sum("backend_compile" in event for event in events) < 25


def test_a_backward_pass_that_clips_large_cotangents():
    failure(rule(lambda x: 1 * x, lambda g, x: (jnp.clip(g, -9, 9),)), w, check=dj.check_rules)


def test_skip_tells_apart_the_rules_that_one_line_makes():
    first, second = (rule(lambda x: x**2, lambda g, x, c=c: (c * g * x,)) for c in (3, 4))
    assert failure(lambda x: first(second(x)), w, skip=[first], check=dj.check_rules).mistake.factor == 2


def test_a_rule_that_closes_over_a_value_made_inside():
    def f(factor):
        def scaled_sine(x):
            gains = jnp.arange(4.0)
            return rule(lambda x: gains * jnp.sin(x), lambda g, x: (factor * g * gains * jnp.cos(x),))(x)

        return scaled_sine

    assert "every custom rule" in dj.check_rules(f(1), w, points=4).headline
    failure(f(2), w, points=4, check=dj.check_rules)


def test_a_rule_that_is_right_for_all_that_f_gives_it_has_a_domain():
    logdet = rule(lambda S: jnp.linalg.slogdet(S)[1], lambda g, S: (g * jnp.linalg.inv(S),))
    f = lambda B: logdet(B @ B.T + jnp.eye(4))
    assert dj.check_rules(f, A, points=6, domain=failure(f, A, points=6, check=dj.check_rules).holds_on)
    assert failure(lambda x: swish_with(0)(0 * x), w, check=dj.check_rules).holds_on is None
