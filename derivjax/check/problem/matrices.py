"""A Jacobian or a Hessian that is a sparse matrix or a linear operator, as claims about its products."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from derivjax.check.problem import kinds
from derivjax.check.problem.problem import Claim

_SMALL = 100_000  # entries; a sparse matrix with no more is checked entry by entry


def _product(matrix: Callable[..., Any], *, transposed: bool) -> Callable[..., Any]:
    def product(first: Any, v: Any, *rest: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        A, v = matrix(first, *rest, **kwargs), np.asarray(v)
        if is_operator(A):
            return np.ravel(A.rmatvec(v.conj()).conj() if transposed else A.matvec(v))
        return np.ravel(A.T @ v if transposed else A @ v)

    return product


def is_operator(answer: Any) -> bool:
    return hasattr(answer, "matvec") and hasattr(answer, "shape")


def _has_transpose(operator: Any) -> bool:
    try:
        operator.rmatvec(np.ones(operator.shape[0]))
    except (NotImplementedError, AttributeError):
        return False
    except Exception:  # the check of that direction will raise it
        return True
    return True


def by_products(claim: Claim, answer: Any) -> list[Claim]:
    """The claims to check in place of one about a whole matrix, given its `answer` at the example."""
    leaves = claim.arguments.layout.leaves
    if not (is_operator(answer) or scipy.sparse.issparse(answer)) or len(leaves) > 1:
        return [claim]
    claim = dataclasses.replace(claim, matrix=claim.hand)
    if leaves[0].shape != answer.shape[1:] or not (is_operator(answer) or math.prod(answer.shape) > _SMALL):
        return [claim]
    forward, backward = (_product(claim.hand, transposed=way) for way in (False, True))
    is_hessian = claim.kind.order == 2
    claims = [dataclasses.replace(claim, hand=forward, kind=kinds.HessianProduct if is_hessian else kinds.Pushforward)]
    if is_operator(answer) and _has_transpose(answer):
        kind, name = kinds.HessianProduct if is_hessian else kinds.Pullback, f"the rmatvec of {claim.hand_name}"
        claims.append(dataclasses.replace(claim, hand=backward, hand_name=name, kind=kind, is_transposed=True))
    return claims
