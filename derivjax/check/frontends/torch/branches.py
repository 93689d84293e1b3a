"""What the calls of some PyTorch code have shown of its branches."""

import collections
import contextlib
import functools
from typing import Any

import torch

from derivjax.check.frontends.operation import Source
from derivjax.check.frontends.torch.lines import users_line
from derivjax.recording.torch.operands import is_floating

_TURNS_OF_A_SOLVER = 4
_ORDERINGS = frozenset(("lt", "le", "gt", "ge", "less", "less_equal", "greater", "greater_equal"))
# The operations that have no threshold. Any other may have one, as `softplus` has at 20.
_SMOOTH = frozenset(
    """
    add iadd radd sub isub rsub mul imul rmul div idiv rdiv truediv itruediv rtruediv neg pos pow ipow rpow square
    reciprocal sqrt rsqrt addcmul addcdiv lerp exp expm1 log log1p log2 sin cos tan sinh cosh tanh atan erf erfc lgamma
    sigmoid silu gelu softmax log_softmax logsumexp sum mean var std prod cumsum cumprod layer_norm rms_norm group_norm
    matmul rmatmul mm bmm mv dot outer addmm baddbmm einsum linear conv1d conv2d conv3d
    get getitem setitem len iter size dim numel stride is_contiguous is_floating_point is_complex
    view view_as reshape flatten unflatten squeeze unsqueeze expand expand_as repeat t transpose permute movedim flip
    roll cat stack split chunk unbind narrow gather index_select diag diagonal tril triu
    clone detach contiguous to type_as float double half bfloat16 copy requires_grad grad
    zeros_like ones_like empty_like new_zeros new_ones new_empty
    """.split()
)


@functools.lru_cache(4096)
def _name_of(function: Any) -> str:
    """The same for `add`, `add_` and `__add__`."""
    return getattr(function, "__name__", "").strip("_")


def _has_floats(args: Any) -> bool:
    return any(is_floating(a) or (type(a) in (tuple, list) and _has_floats(a)) for a in args)


def _is_an_entry(number: Any) -> bool:
    """As in a loop over the entries of an array, which is no solver."""
    return isinstance(number, torch.Tensor) and number.storage_offset() > 0


class SeenBranches:
    def __init__(self) -> None:
        self.may_branch = False  # whether any operation may have a threshold
        self._outcomes: dict[Source, set[bool]] = collections.defaultdict(set)
        self._tests: collections.Counter[Source] = collections.Counter()  # of one number, in the present call
        self.has_iterated = False  # whether one line has made such a test again and again

    def start_call(self) -> None:
        self._tests.clear()

    def note(self, function: Any, args: Any, result: Any) -> None:
        name = _name_of(function)
        if name in _SMOOTH or not _has_floats(args):
            return
        self.may_branch = True
        is_comparison = name in _ORDERINGS and isinstance(result, torch.Tensor)
        line = users_line() if is_comparison or name == "item" else None
        if line is None:
            return
        is_one_number = not is_comparison or result.numel() == 1
        if is_one_number and not _is_an_entry(args[0]):
            self._tests[line] += 1
        if is_comparison and len(self._outcomes[line]) < 2:
            with contextlib.suppress(RuntimeError):  # under vmap, a tensor has no value of its own
                self._outcomes[line] |= {bool(result.any()), bool(result.all())}
        is_assertion = is_comparison and len(self._outcomes[line]) < 2  # a solver's test ends its loop at last
        self.has_iterated |= self._tests[line] >= _TURNS_OF_A_SOLVER and not is_assertion

    @property
    def turns(self) -> int:
        return self._tests.total()

    @property
    def one_sided(self) -> list[Source]:
        """The lines whose comparisons have always had the same outcome."""
        return [line for line, outcomes in self._outcomes.items() if len(outcomes) == 1]
