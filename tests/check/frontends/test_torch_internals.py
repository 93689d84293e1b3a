"""Pins what the checker assumes about PyTorch's private names."""

import pytest

torch = pytest.importorskip("torch")
internals = pytest.importorskip("derivjax.check.frontends.torch.internals")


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
