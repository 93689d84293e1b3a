"""Pins what the checker assumes about PyTorch's private names."""

import pathlib
import types

import pytest

torch = pytest.importorskip("torch")
internals = pytest.importorskip("derivjax.recording.torch.internals")


def test_a_library_operator_gives_its_functions_and_its_kernel():
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x**3

    def backward(ctx, g):
        return 0 * g

    op = torch.library.custom_op("derivjax_tests::pinned_cube", cube, mutates_args=())
    op.register_autograd(backward)
    operator = internals.operator_of(op)
    assert operator is internals.library_operator(torch.ops.derivjax_tests.pinned_cube)
    assert internals.library_operator(torch.ops.aten.sin) is None
    assert (internals.registered_forward(operator), internals.registered_backward(operator)) == (cube, backward)
    x = torch.tensor(2.0, requires_grad=True)
    assert torch.autograd.grad(internals.kernel_of(operator, x.device)(x), x) == (12,)


def test_a_view_shares_its_memory_and_a_copy_does_not():
    x = torch.ones(3, 2)
    assert internals.memory_of(x) == internals.memory_of(x.T[1]) != internals.memory_of(x.clone())


def test_a_mode_sees_no_grad_and_nothing_that_is_unwatched():
    seen, x = [], torch.ones(2)

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    with Watch(), torch.no_grad(), internals.unwatched():
        torch.sin(x)
    assert set(seen) == {internals.SET_GRAD_ENABLED}


def test_a_hook_on_an_accumulated_gradient_is_seen():
    x = torch.ones(2, requires_grad=True)
    assert not internals.has_accumulation_hooks(x)
    x.register_post_accumulate_grad_hook(lambda _: None)
    assert internals.has_accumulation_hooks(x)


def test_a_function_in_cpp_is_known_by_the_name_of_its_node():
    header = pathlib.Path(torch.__file__).parent / "include/torch/csrc/autograd/custom_function.h"
    assert "struct CppNode : public Node" in header.read_text()  # a node's name is that of its class
    node = types.SimpleNamespace(name=lambda: "torch::autograd::CppNode<ops::Roi>")
    assert internals.compiled_rule_name(node) == "ops::Roi"
    assert internals.compiled_rule_name(torch.ones(1, requires_grad=True).sin().grad_fn) is None
