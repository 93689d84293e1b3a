"""Blocked causal attention in PyTorch, whose backward pass has a slip that `gradcheck` passes and `check_op` finds."""

import math

import torch

import derivjax as dj

BLOCK = 8


def scores(q, k, start, causal):
    """Of every query against one block of keys."""
    s = q @ k[..., start : start + BLOCK, :].mT / math.sqrt(q.shape[-1])
    if causal:
        rows, columns = torch.arange(q.shape[-2]), start + torch.arange(s.shape[-1])
        s = s.masked_fill(rows[:, None] < columns, -math.inf)
    return s


def blocked_attention(count_blocks):
    class Attention(torch.autograd.Function):
        @staticmethod
        def forward(ctx, q, k, v, causal=True):
            dtype, (q, k, v), saved = q.dtype, (q.float(), k.float(), v.float()), (q, k, v)
            out, lse = q.new_zeros(*q.shape[:-1], v.shape[-1]), q.new_full((*q.shape[:-1], 1), -math.inf)
            for start in range(0, k.shape[-2], BLOCK):  # the softmax is renormalised as each block comes in
                s = scores(q, k, start, causal)
                total = torch.cat([lse, s], -1).logsumexp(-1, keepdim=True)
                out = out * (lse - total).exp() + (s - total).exp() @ v[..., start : start + BLOCK, :]
                lse = total
            ctx.save_for_backward(*saved, out, lse)
            ctx.causal = causal
            return out.to(dtype)

        @staticmethod
        def backward(ctx, grad):
            dtype = grad.dtype
            q, k, v, out, lse, grad = (t.float() for t in (*ctx.saved_tensors, grad))
            dq, dk, dv = map(torch.zeros_like, (q, k, v))
            delta = (grad * out).sum(-1, keepdim=True)
            for start in range(0, count_blocks(k.shape[-2]) * BLOCK, BLOCK):
                block = ..., slice(start, start + BLOCK), slice(None)
                p = (scores(q, k, start, ctx.causal) - lse).exp()
                ds = p * (grad @ v[block].mT - delta) / math.sqrt(q.shape[-1])
                dq += ds @ k[block]
                dk[block] = ds.mT @ q
                dv[block] = p.mT @ grad
            return dq.to(dtype), dk.to(dtype), dv.to(dtype), None

    return Attention.apply


right = blocked_attention(lambda keys: math.ceil(keys / BLOCK))
wrong = blocked_attention(lambda keys: max(keys // BLOCK, 1))

if __name__ == "__main__":
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 16, 4)
    # The kernel works in float32, so gradcheck needs a long step and wide tolerances. check_op widens the casts.
    doubles = [t.double().requires_grad_() for t in (q, k, v)]
    gradcheck_passes = torch.autograd.gradcheck(wrong, doubles, eps=1e-3, atol=1e-3)
    caught, mended = (dj.check_op(op, q, k, v, points=8, raise_exception=False) for op in (wrong, right))
    print(f"gradcheck passes the wrong one: {gradcheck_passes}", caught, mended, sep="\n\n")
