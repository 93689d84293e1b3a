"""Scores derivjax and other gradient checkers on random programs.

    python -m benchmarks.checkers [--programs 2000] [--first 0] [--jobs 2] [--checkers derivjax jax torch scipy]
                                  [--no-edits]

Each peer gets float64, the same example, and its own default tolerances. SciPy returns a number rather than a verdict,
so it is scored at several thresholds. Exits 1 if derivjax misses a mistake, does not pass a right gradient, or gives an
edit that does not make the gradient right.
"""

import argparse
import collections
import functools
import importlib.metadata
import importlib.util
import multiprocessing
import sys
import warnings

import jax
import jax.test_util
import numpy as np
import scipy.optimize

import derivjax as dj
from benchmarks.programs import generate
from derivjax.check.explain import claims

SCIPY_THRESHOLDS = (1e-4, 1e-5, 1e-6)


def on_vectors(program, grad):
    """The example, f and the gradient in terms of one float64 vector. A gradient of the wrong shape raises."""
    example, X = jax.tree.map(lambda a: a.astype(float), program.args)
    ends = np.cumsum([a.size for a in example.values()])
    tree = lambda x: {name: x[end - a.size : end].reshape(a.shape) for (name, a), end in zip(example.items(), ends)}
    flat = lambda p: np.concatenate([np.ravel(p[name]) for name in example])
    f = program.f if program.black_box else dj.check.interpreted(program.f)  # the same values, without compiling

    def gradient(x):
        g = grad(tree(np.array(x)), X)
        assert all(np.shape(g[name]) == a.shape for name, a in example.items())
        return flat(g)

    return flat(example), lambda x: np.float64(f(tree(np.array(x)), X)), gradient


def by_jax(x, f, gradient):
    ruled = jax.custom_vjp(f)
    ruled.defvjp(lambda x: (f(x), x), lambda x, cotangent: (cotangent * gradient(x),))
    jax.test_util.check_grads(ruled, (x,), order=1, modes=["rev"])
    return {"jax.test_util.check_grads": True}


def by_torch(x, f, gradient):
    import torch

    class Ruled(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return torch.tensor(f(x.detach().numpy()))

        @staticmethod
        def backward(context, cotangent):
            return cotangent * torch.from_numpy(gradient(context.saved_tensors[0].detach().numpy()))

    start = torch.tensor(x, requires_grad=True)
    return {"torch.autograd.gradcheck": torch.autograd.gradcheck(Ruled.apply, start, raise_exception=False)}


def by_scipy(x, f, gradient):
    error = scipy.optimize.check_grad(f, gradient, x) / max(1, np.linalg.norm(gradient(x)))
    return {f"scipy.optimize.check_grad, error below {t:g}": error < t for t in SCIPY_THRESHOLDS}


PEERS = {"jax": by_jax, "torch": by_torch, "scipy": by_scipy}


def is_right(report, program, seed):
    """Whether the edited gradient is the program's right one, at points that the check has not seen."""
    rng, (example, X) = np.random.default_rng([seed, 1]), program.args
    for scale in [1] * 8 + [5] * 4:
        p = {name: scale * rng.normal(size=a.shape) for name, a in example.items()}
        mended, right = (grad(p, X.astype(float)) for grad in (report.fix.function, program.right))
        floor = 1e-7 * max(abs(a).max() for a in right.values())
        if not all(np.shape(mended[k]) == a.shape and np.allclose(mended[k], a, 1e-5, floor) for k, a in right.items()):
            return False
    return True


def score(checkers, seed, edits=True):
    """What each checker made of one program, as counts by (checker, outcome)."""
    warnings.simplefilter("ignore")
    if not edits:
        claims.find_fix = lambda *_: None
    program, counts = generate(seed), collections.Counter()
    if "derivjax" in checkers:
        right, wrong = (
            dj.check_grad(program.f, grad, *program.args, seed=seed, raise_exception=False)
            for grad in (program.right, program.wrong)
        )
        kind = wrong.mistake.kind if wrong.mistake else "other"
        naming = "unnamed" if kind == "other" else "named" if kind in program.kinds else "misnamed"
        counts.update({("derivjax", "right " + right.verdict): 1, ("derivjax", "wrong " + wrong.verdict): 1})
        counts.update([("black box" if program.black_box else "traceable", naming)])
        mending = "unmended" if wrong.fix is None else "mended" if is_right(wrong, program, seed) else "falsely mended"
        counts.update([("black box" if program.black_box else "traceable", mending)])
        if right.verdict != "pass" or wrong.verdict != "fail" or naming == "misnamed" or mending == "falsely mended":
            print(
                f"program {seed} ({program.planted}): {right.verdict}, {wrong.verdict}, {kind}, {mending}", flush=True
            )
    for peer in (PEERS[name] for name in checkers if name in PEERS):
        for side in ("right", "wrong"):
            try:
                with jax.enable_x64(True):
                    verdicts = peer(*on_vectors(program, getattr(program, side)))
            except AssertionError:
                continue
            counts.update((name, f"{side} pass") for name, passed in verdicts.items() if passed)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--programs", type=int, default=2000)
    parser.add_argument("--first", type=int, default=0, help="the first program's seed")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--no-edits", action="store_true", help="skip the search for an edit, which changes no verdict")
    installed = ["derivjax", *filter(importlib.util.find_spec, PEERS)]
    parser.add_argument("--checkers", nargs="+", choices=installed, default=installed)
    options = parser.parse_args()
    total, seeds = options.programs, range(options.first, options.first + options.programs)
    # JAX keeps every trace that it has seen, so each worker is replaced now and then.
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=25) as pool:
        score_one = functools.partial(score, options.checkers, edits=not options.no_edits)
        counts = sum(pool.imap_unordered(score_one, seeds, 10), collections.Counter())
    print(", ".join(f"{name} {importlib.metadata.version(name)}" for name in dict.fromkeys([*options.checkers, "jax"])))
    print(
        f"\n| Checker, on {total} programs | Wrong gradients passed | Right gradients not passed |\n| --- | --- | --- |"
    )
    for name in dict.fromkeys(name for name, outcome in counts if outcome == "right pass"):
        print(f"| {name} | {counts[name, 'wrong pass']} | {total - counts[name, 'right pass']} |")
    if "derivjax" not in options.checkers:
        return 0
    print(f"\nderivjax was inconclusive {sum(n for (_, o), n in counts.items() if 'inconclusive' in o)} times.")
    print("\n| Programs | Named | Left as `other` | Named wrongly | Mended | Mended falsely |\n" + "| --- " * 6 + "|")
    for group in ("traceable", "black box"):
        row = np.array(
            [counts[group, naming] for naming in ("named", "unnamed", "misnamed", "mended", "falsely mended")]
        )
        print(f"| {row[:3].sum()} {group} |", *(f"{n} ({n / max(row[:3].sum(), 1):.1%}) |" for n in row))
    is_false = any(outcome == "falsely mended" for _, outcome in counts)
    return int(is_false or counts["derivjax", "right pass"] + counts["derivjax", "wrong fail"] < 2 * total)


if __name__ == "__main__":
    sys.exit(main())
