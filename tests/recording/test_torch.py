"""What is recorded of PyTorch's rules, and that the program does not notice."""

import gc
import inspect
import weakref

import pytest

from derivjax.recording import recorder as recorders
from derivjax.recording.recorder import Recorder
from tests.recording.helpers import record

torch = pytest.importorskip("torch")


class Square(torch.autograd.Function):
    generate_vmap_rule = True
    forward = staticmethod(lambda x: x**2)
    setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
    backward = staticmethod(lambda ctx, g: 2 * g * ctx.saved_tensors[0])


class Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, option=None):
        if option == "refuse":
            raise ValueError
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, g):
        return 2 * g, None


@torch.library.custom_op("recording::join", mutates_args=())
def join(parts: list[torch.Tensor]) -> torch.Tensor:
    return parts[0] + parts[1]


join.register_fake(lambda parts: torch.empty_like(parts[0]))
join.register_autograd(lambda ctx, g: [g, g])
apply = Square.apply  # bound before any recording


def calls_of(program):
    [sample] = record(program).samples.values()
    return sample.calls


def in_inference_mode(x):
    with torch.inference_mode():
        apply(x.clone())


PROGRAMS = {
    "apply": apply,
    "in place": lambda x: Doubled.apply(x.clone(), None),
    "inference mode": in_inference_mode,
    "func.grad": torch.func.grad(lambda x: apply(x).sum()),
    "func.vmap": lambda x: torch.func.vmap(apply, 1)(torch.stack([x, -x], 1)),
    "custom_op": lambda x: join([x, x]),
    "torch.ops": lambda x: torch.ops.recording.join([x, x]),
}


@pytest.mark.parametrize("how", PROGRAMS)
def test_the_operands_are_copied_before_the_call(how):
    x = torch.tensor([1.0, -2.0, 3.0])
    first, *_ = calls_of(lambda: PROGRAMS[how](x))
    x.zero_()
    assert first.values()[0].tolist() == [1, -2, 3]
    assert not first.values()[0].is_inference()


def test_the_program_sees_nothing():
    class Counting(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    def program():
        seen.clear()
        x = torch.ones(3, requires_grad=True)
        with Counting():
            apply(x)
        views.append((len(seen), Square.forward, weakref.ref(x), torch.get_rng_state().tolist()))

    seen, views = [], []
    program()
    recorder = record(program)
    gc.collect()
    plain, recorded = ((count, forward, alive(), state) for count, forward, alive, state in views)
    assert recorded == plain
    [sample] = recorder.samples.values()
    assert not torch.is_tensor(sample.calls[0].leaves[0])
    assert "__getattribute__" not in vars(type(Square))


@pytest.mark.filterwarnings("ignore")  # those of torch.compile itself
def test_what_is_compiled_stays_the_same():
    class Cube(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x**3

        @staticmethod
        def backward(ctx, g):
            return 3 * g * ctx.saved_tensors[0] ** 2

    class Dual(Square):  # whose jvp breaks the graph
        jvp = staticmethod(lambda ctx, t: t)

    def model(x):
        y = Cube.apply(join([x, x]))
        return Dual.apply(y).sum()

    def program():
        torch.compiler.reset()
        graphs.append([])
        compiled = torch.compile(model, backend=lambda graph, _: graphs[-1].append(len(graph.graph.nodes)) or graph)
        for _ in range(3):
            compiled(torch.ones(3, requires_grad=True))

    graphs = []
    program()
    samples = {rule.name: sample for rule, sample in record(program).samples.items()}
    assert graphs[0] == graphs[1]
    assert samples["Dual"].calls
    assert samples["Cube"].why_no_example == "it ran only inside torch.compile"


def test_a_call_that_raises_or_is_not_finite_is_no_example():
    def program():
        Doubled.apply(torch.tensor([torch.nan]), None)
        with pytest.raises(ValueError):
            Doubled.apply(torch.ones(2), "refuse")

    assert calls_of(program) == []


def test_the_calls_that_are_kept_differ():
    recorder = Recorder()
    with recorder.recording():
        for recorder.test in [*(f"test_many[{i}]" for i in range(50)), "test_other", "test_option", "test_many[last]"]:
            for _ in range(20):
                Doubled.apply(torch.ones(2), "option" in recorder.test)
    [sample] = recorder.samples.values()
    assert len(sample.calls) == 12
    assert {"test_many[0]", "test_many[3]", "test_other", "test_option"} <= {call.test for call in sample.calls}


def test_memory_is_bounded_and_every_rule_keeps_a_call(monkeypatch):
    monkeypatch.setattr(recorders, "_MOST_BYTES", 2**20)
    table, rows = torch.ones(4000, 64), torch.arange(4000).flip(0)
    methods = {"forward": staticmethod(lambda ctx, table, rows, count: table[rows]), "backward": Square.backward}
    rules = [type(f"Rule{i}", (torch.autograd.Function,), methods) for i in range(20)]
    samples = record(lambda: [rule.apply(table, rows, 4000) for rule in rules * 2]).samples.values()
    calls = [call for sample in samples for call in sample.calls]
    assert sum(leaf.untyped_storage().nbytes() for call in calls for leaf in call.values()[:2]) < 2**20
    assert [bool(sample.calls) for sample in samples] == [True] * 20
    assert all(
        len(table) == len(rows) == count > rows.max() for table, rows, count in (call.values() for call in calls)
    )


def test_a_call_that_would_keep_a_large_object_alive_is_dropped(monkeypatch):
    monkeypatch.setattr(recorders, "_MOST_BYTES", 2**20)
    assert calls_of(lambda: Doubled.apply(torch.ones(2), torch.nn.Linear(1000, 1000))) == []


def test_a_module_among_the_arguments_is_copied_and_not_kept():
    layer = torch.nn.Linear(2, 2)
    weight, alive = layer.weight.tolist(), weakref.ref(layer.weight)
    [call] = calls_of(lambda layer=layer: Doubled.apply(torch.ones(2), layer))
    del layer
    assert alive() is None
    assert call.values()[1].weight.tolist() == weight


class Inheriting(Square):
    jvp = staticmethod(lambda ctx, t: t)


def test_where_a_rule_is_defined():
    rules = {rule.name: rule for rule in record(lambda: apply(torch.ones(2))).rules_not_run()}
    assert "Square" not in rules
    assert rules["Doubled"].definition[1:] == (__file__, inspect.getsourcelines(Doubled)[1])
    assert rules["Inheriting"].definition.line == inspect.getsourcelines(Inheriting)[1]
    assert rules["recording::join"].definition.file == __file__
