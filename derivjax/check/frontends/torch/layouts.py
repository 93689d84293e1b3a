"""The same values, laid out in memory in other ways."""

from collections.abc import Iterator

import torch

from derivjax.check.tensors import empty, with_spare_room


def _permuted(tensor: torch.Tensor, order: list[int]) -> torch.Tensor:
    return empty(tensor.shape, order, tensor.dtype, tensor.device).copy_(tensor)


def _within(tensor: torch.Tensor, part: slice) -> torch.Tensor:
    """A part of a tensor whose rows are twice as long. The rest holds its other entries, which are valid anywhere."""
    wider = with_spare_room(torch.cat([tensor.flip(-1), tensor.flip(0)], -1).contiguous())
    return wider[..., part].copy_(tensor)


def _expanded(tensor: torch.Tensor) -> torch.Tensor:
    """It has as much memory as a contiguous one, for a kernel that ignores strides."""
    return _permuted(tensor, list(range(tensor.ndim))).as_strided(tensor.shape, [0] * tensor.ndim)


@torch.inference_mode(False)
def layouts(tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """Each with its description. An expanded tensor cannot hold the same values, so it repeats some of them."""
    if tensor.layout != torch.strided or tensor.numel() < 2:
        return
    axes = list(range(tensor.ndim))
    if not tensor.is_contiguous():
        yield "contiguous", _permuted(tensor, axes)
    if tensor.ndim > 1:
        yield "transposed in memory", _permuted(tensor, [*axes[:-2], axes[-1], axes[-2]])
    if tensor.ndim > 2:
        yield "transposed in memory before its last axis", _permuted(tensor, [*axes[:-3], *axes[-2:-4:-1], axes[-1]])
    if tensor.ndim in (4, 5):
        yield "channels-last", _permuted(tensor, [0, *axes[2:], 1])
    yield "every other entry of a wider tensor", _within(tensor, slice(None, None, 2))
    yield "the second half of each row of a wider tensor", _within(tensor, slice(tensor.shape[-1], None))
    if tensor.is_floating_point() and torch.finfo(tensor.dtype).bits > 16:  # equal entries cancel badly in fewer bits
        yield "expanded from one number", _expanded(tensor)


@torch.inference_mode(False)
def cotangent_layouts(tensor: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    """In any type, `y.sum()` sends back an expanded cotangent."""
    found = dict(layouts(tensor))
    if tensor.numel() > 1:
        found["expanded from one number"] = _expanded(tensor)
    yield from found.items()
