"""Where the data lives: on the host, on one device, or with its rows shared among many."""

import numbers
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from derivjax.devices import default_device, supports
from derivjax.models import Model
from derivjax.models.machines import KernelMachine
from derivjax.train.problem import Problem


def place(problem: Problem, devices: Any) -> Problem:
    """`problem` with its data on `devices`: by default those that hold X, or else JAX's default device.

    NumPy data bound for the default CPU stays as it is, since a copy into JAX can take as long as a whole fit.
    """
    X, parts = problem.X, jax.tree.leaves(problem.X)
    on_devices = [part for part in parts if isinstance(part, jax.Array)]
    chosen = _as_devices(devices) if devices is not None else _holders(on_devices)
    if scipy.sparse.issparse(X):
        if chosen != [default_device()]:
            raise ValueError("A sparse X cannot be given devices. Leave that option out, or pass X.toarray().")
        return problem
    if not supports(chosen[0], problem.dtype):
        warnings.warn(
            f"A {chosen[0].platform.upper()} has no float64, so this fit runs on the CPU. "
            "Pass dtype=np.float32, or float32 data, to use the accelerator.",
            stacklevel=3,
        )
        return problem._replace(X=jax.tree.map(to_host, X), y=jax.tree.map(to_host, problem.y))
    if len(chosen) > 1:
        return _shard(problem, NamedSharding(Mesh(np.array(chosen), "rows"), PartitionSpec("rows")))
    if not on_devices and chosen == [default_device()] and chosen[0].platform == "cpu":
        return problem
    X, y, sample_weight = jax.device_put((X, problem.y, problem.sample_weight), chosen[0])
    return problem._replace(X=X, y=y, sample_weight=sample_weight)


def replicate(tree: Any, sharding: jax.sharding.Sharding) -> Any:
    """`tree`, whole on each of the devices of `sharding`."""
    return jax.device_put(
        tree, sharding.update(spec=PartitionSpec()) if isinstance(sharding, NamedSharding) else sharding
    )


def to_host(array: Any) -> np.ndarray:
    """`array` as NumPy. If it spans processes, each of them must make this call, and gets all of it."""
    if isinstance(array, jax.Array) and not array.is_fully_addressable:
        array = replicate(array, array.sharding)
    return np.asarray(array)


def with_automatic_axes(array: jax.Array) -> jax.Array:
    """`array` where it is, on a mesh whose axes XLA manages. On `jax.make_mesh`'s explicit axes, `X.T @ r` raises."""
    if not isinstance(sharding := array.sharding, NamedSharding) or not isinstance(sharding.mesh, Mesh):
        return array
    return jax.device_put(array, NamedSharding(Mesh(sharding.mesh.devices, sharding.mesh.axis_names), sharding.spec))


def _shard(problem: Problem, sharding: NamedSharding) -> Problem:
    """Give each device an equal share of the rows, padded with copies of the last row that weigh nothing."""
    if isinstance(problem.model, KernelMachine):
        raise ValueError(f"{type(problem.model).__name__} trains on one device, but was given {sharding.num_devices}.")
    rows, weights = problem.rows, problem.sample_weight
    padding = -rows % sharding.num_devices
    if padding and weights is None and not isinstance(problem.model, Model):  # which is given its own rows only
        weights = np.ones(rows, problem.X.dtype)
    if weights is not None:
        weights = np.pad(weights, (0, padding))

    def spread(array: Any) -> jax.Array:
        missing = rows + padding - len(array)
        if isinstance(array, jax.Array):
            return jax.device_put(jnp.concatenate([array] + [array[-1:]] * missing) if missing else array, sharding)
        source = np.minimum(np.arange(rows + padding), len(array) - 1)

        def share(index: Any) -> np.ndarray:
            return array[source[index[0]]]

        return jax.make_array_from_callback((len(source), *array.shape[1:]), sharding, share)

    X, y, weights = jax.tree.map(spread, (problem.X, problem.y, weights))
    return problem._replace(X=X, y=y, sample_weight=weights, padding=padding)


def _holders(arrays: list[jax.Array]) -> list[Any]:
    if not arrays:
        return [default_device()]
    X = arrays[0]
    if isinstance(X.sharding, NamedSharding):
        return _as_devices(X.sharding.mesh)
    return sorted(X.devices(), key=lambda device: device.id)


def _as_devices(devices: Any) -> list[Any]:
    if isinstance(devices, numbers.Integral):
        if not 0 < int(devices) <= jax.device_count():
            raise ValueError(f"devices={devices} cannot be met: JAX has {jax.device_count()}.")
        return jax.devices()[: int(devices)]
    chosen = list(np.ravel(np.array(devices.devices if isinstance(devices, Mesh) else devices, object)))
    if not chosen or not all(isinstance(device, jax.Device) for device in chosen) or len(set(chosen)) < len(chosen):
        raise ValueError(
            f"devices must be distinct JAX devices, such as jax.devices(), a Mesh or a count, not {devices!r}."
        )
    return chosen
