"""Small Triton kernels, each with a right backward pass and with mistakes that people make."""

import torch
import triton
import triton.language as tl

BLOCK = 32


@triton.jit
def _softplus(x_pointer, y_pointer, count, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_pointer + places, places < count, other=0.0)
    tl.store(y_pointer + places, tl.maximum(x, 0.0) + tl.log(1 + tl.exp(-tl.abs(x))), places < count)


@triton.jit
def _softplus_backward(g_pointer, x_pointer, dx_pointer, count, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    g = tl.load(g_pointer + places, places < count, other=0.0)
    x = tl.load(x_pointer + places, places < count, other=0.0)
    tl.store(dx_pointer + places, FACTOR * g / (1 + tl.exp(-x)), places < count)


def softplus(*, factor=1.0, drops_last_block=False, ignores_strides=False):
    class Softplus(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            assert x.dtype == torch.float32
            x = x.contiguous()
            y = torch.empty_like(x)
            _softplus[(triton.cdiv(x.numel(), BLOCK),)](x, y, x.numel(), BLOCK)
            ctx.save_for_backward(x)
            return y

        @staticmethod
        def backward(ctx, g):
            (x,) = ctx.saved_tensors
            dx = torch.zeros_like(x)
            blocks = max(x.numel() // BLOCK, 1) if drops_last_block else triton.cdiv(x.numel(), BLOCK)
            _softplus_backward[(blocks,)](g if ignores_strides else g.contiguous(), x, dx, x.numel(), factor, BLOCK)
            return dx

    return Softplus


@triton.jit
def _product(a_pointer, b_pointer, c_pointer, SIDE: tl.constexpr):
    places = tl.arange(0, SIDE)[:, None] * SIDE + tl.arange(0, SIDE)[None, :]
    tl.store(c_pointer + places, tl.dot(tl.load(a_pointer + places), tl.load(b_pointer + places)))


def _dot(a, b):
    """In TF32, on a GPU that has it."""
    assert a.shape == b.shape == (16, 16) and a.dtype == torch.float32
    c = torch.empty((16, 16), dtype=a.dtype, device=a.device)
    _product[(1,)](a.contiguous(), b.contiguous(), c, 16)
    return c


def product(*, factor=1.0):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return _dot(x, w)

        @staticmethod
        def backward(ctx, g):
            x, w = ctx.saved_tensors
            return _dot(g, w.T), factor * _dot(x.T, g)

    return Product
