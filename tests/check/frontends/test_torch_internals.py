"""Pins what the checker assumes about PyTorch's private names."""

import pathlib
import re
import types

import pytest

torch = pytest.importorskip("torch")
internals = pytest.importorskip("derivjax.recording.torch.internals")
version = pytest.importorskip("derivjax.recording.torch.version")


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
    assert torch.autograd.grad(internals.run_kernel(operator, (x,), {}), x) == (12,)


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


def test_a_mode_sees_inside_a_backward_pass_and_a_library_operator():
    seen = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            if func is torch.autograd.grad:
                return internals.backward_under(self, lambda: func(*args, **kwargs))
            if internals.library_operator(func):
                return internals.operator_under(self, func, args, kwargs or {})
            return func(*args, **kwargs or {})

    def sine(x: torch.Tensor) -> torch.Tensor:
        return torch.sin(x)

    op = torch.library.custom_op("derivjax_tests::pinned_sine", sine, mutates_args=())
    op.register_autograd(lambda ctx, g: torch.cos(g))
    x = torch.tensor(2.0, requires_grad=True)
    with Watch():
        torch.autograd.grad(torch.ops.derivjax_tests.pinned_sine(x), x)
    assert seen.count(torch.sin) == seen.count(torch.cos) == 1


def test_a_dispatch_mode_sees_the_operators_of_a_composite_function():
    seen = []

    class Watch(internals.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    with Watch():
        torch.nn.functional.cross_entropy(torch.ones(1, 2), torch.tensor([0]))
    assert torch.ops.aten.nll_loss_forward.default in seen
    assert all(map(internals.is_aten, seen))


def test_a_modules_tables_and_a_tensors_version():
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(2))
    assert internals.parameters_of(module[0])["weight"] is module[0].weight
    assert internals.buffers_of(module[0])["running_mean"] is module[0].running_mean
    assert internals.has_child(module, "0") and not internals.has_child(module, "1")
    x = torch.ones(2)
    assert internals.version_of(x) < internals.version_of(x.add_(1))


def test_no_other_file_uses_a_private_name():
    private = re.compile(
        r"torch\._(?!_|dynamo\" in)|torch\.utils\._|(?<!self)\._(parameters|buffers|modules|version)\b"
    )
    here = pathlib.Path(internals.__file__)
    users = [
        file for file in here.parents[2].rglob("*.py") if private.search(file.read_text().replace('"torch._C"', ""))
    ]
    assert users == [here]


def test_a_pytorch_that_is_too_old_or_lacks_a_name_is_refused(monkeypatch):
    monkeypatch.delattr(torch._C, "_dispatch_keys")
    with pytest.raises(ImportError, match=r"does not support PyTorch .* no torch\._C\._dispatch_keys"):
        version.require_support(internals.PRIVATE_NAMES)
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.4.1"))
    with pytest.raises(ImportError, match=r"needs PyTorch \S+ or later; this is 2\.4\.1"):
        version.require_support([])
