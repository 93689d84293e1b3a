import json
import os
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal

import derivjax as dj
from derivjax import kernels, models
from tests.train.shared import LABELS, THREE, VALUES, X

SAVED = Path(__file__).with_name("format_1")
CENTRES = np.array([[0.0, 1], [2, 3], [-1, 0.5]])


def layer(*shape, dtype=np.float64):
    return dj.Affine((np.arange(np.prod(shape)).reshape(shape) / 7 - 0.3).astype(dtype), np.full(shape[1:], 0.1, dtype))


def result(model, params, **fields):
    return dj.Result(params, model, np.array([2.0, 1 / 3]), steps=2, converged=True, n_features=2, **fields)


# What the files in format_1/ hold. Users have such files, so never write these again: add files for a new format.
RESULTS = {
    "linear": result(models.LinearRegression(l2=[1, 2], l1=0.5, intercept=False), layer(2), columns=("größe", "b")),
    "logistic": result(models.LogisticRegression(), layer(2, dtype=np.float32), classes=np.array([False, True])),
    "softmax": result(models.SoftmaxRegression(l2=0.1), layer(2, 3), classes=np.array([1, 2, 7])),
    "network": result(
        models.Network(hidden=(3, 2), activation=("relu", "tanh"), output="softmax", l2=(np.ones((2, 3)), 0, 1)),
        (layer(2, 3), layer(3, 2), layer(2, 3)),
        classes=np.array(["cat", "dog", "猫"]),
    ),
    "svm": result(
        models.SVM(
            kernel=2 * kernels.Gaussian(sigma=0.7) + kernels.Linear() * kernels.Polynomial(degree=3, offset=0.5),
            C=3.0,
            centres=CENTRES,
        ),
        layer(3),
        classes=np.array([-1.0, 1.0]),
        duality_gap=1e-4,
    ),
    "kernel_ridge": result(models.KernelRidge(kernel=kernels.Linear(), l2=0.2, centres=CENTRES), layer(3)),
    "kernel_logistic": result(
        models.KernelLogisticRegression(kernel=kernels.Gaussian(), centres=CENTRES), layer(3), classes=np.array([0, 1])
    ),
}

# What format_2/poisson.npz holds: all that format 2 added.
POISSON = result(models.PoissonRegression(l1=0.5, l2=0.25), layer(2), stop="max_steps")._replace(converged=False)

# What format_3/offset.npz holds: all that format 3 added.
OFFSET = result(models.PoissonRegression(), layer(2), stop="converged", has_offset=True)


def assert_same(found, expected):
    assert found.model == expected.model and type(found.params) is type(expected.params)
    assert_equal(tuple(found._replace(model=None)), tuple(expected._replace(model=None)))


@pytest.fixture
def path(tmp_path):
    RESULTS["softmax"].save(tmp_path / "fit.npz")
    return tmp_path / "fit.npz"


def rewrite(path, **changes):
    with np.load(path) as file:
        arrays = {**file, **changes}
    np.savez(path, **{name: array for name, array in arrays.items() if array is not None})


@pytest.mark.parametrize("name", RESULTS)
def test_files_of_format_1_open_and_every_model_is_saved_whole(name, tmp_path):
    assert_same(dj.load(SAVED / f"{name}.npz"), RESULTS[name])
    RESULTS[name].save(tmp_path / "again.npz")
    assert_same(dj.load(tmp_path / "again.npz"), RESULTS[name])


def test_files_of_formats_2_and_3_open():
    assert_same(dj.load(SAVED.with_name("format_2") / "poisson.npz"), POISSON)
    assert_same(dj.load(SAVED.with_name("format_3") / "offset.npz"), OFFSET)


@pytest.mark.parametrize(
    ("model", "features", "y"),
    [
        (models.LinearRegression(), X.astype(np.float32), VALUES.astype(np.float32)),
        (models.LogisticRegression(l2=1.0), pd.DataFrame(X, columns=list("abc")), pd.Series(LABELS).map(str)),
        (models.SVM(), X, THREE + 1),
        (models.PoissonRegression(l1=0.5), X, THREE),
    ],
)
def test_a_fit_predicts_the_same_bits_after_loading(model, features, y, tmp_path):
    fitted = dj.fit(model, features, y)
    fitted.save(str(tmp_path / "no suffix"))
    assert os.listdir(tmp_path) == ["no suffix"]
    loaded = dj.load(str(tmp_path / "no suffix"))
    assert_same(loaded, fitted)
    assert loaded.stop == "converged"
    for method in ["predict"] + ["decision_function"] * (fitted.classes is not None):
        assert_array_equal(getattr(loaded, method)(features), getattr(fitted, method)(features), strict=True)


@pytest.mark.parametrize(
    "model",
    [
        dj.Model(np.sum, np.sum),
        models.Network(activation=(jnp.sin, jnp.cos)),
        models.SVM(kernel=np.inner),
        models.GLM(loss=dj.Loss(np.add, np.add, np.add)),
    ],
)
def test_code_is_not_saved(model, path):
    before = path.read_bytes()
    with pytest.raises(ValueError, match="holds no code"):
        RESULTS["linear"]._replace(model=model).save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("error", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch, error):
    def fail(file, **_):
        file.write(b"PK")
        raise error

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", fail)
    with pytest.raises(type(error)):
        RESULTS["linear"].save(path)
    assert path.read_bytes() == before and os.listdir(path.parent) == [path.name]


@pytest.mark.skipif(os.name != "posix", reason="needs links and modes")
def test_saving_again_keeps_links_and_permissions(path):
    link = path.with_name("latest.npz")
    link.symlink_to(path)
    path.chmod(0o600)
    RESULTS["linear"].save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert_same(dj.load(path), RESULTS["linear"])


@pytest.mark.skipif(os.name != "posix", reason="needs pipes and modes")
def test_only_a_plain_writable_file_is_replaced(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    path.chmod(0o444)
    for target, message in {path: "write-protected", pipe: "not a plain file", path.parent: "a folder"}.items():
        with pytest.raises(OSError, match=message):
            RESULTS["linear"].save(target)
    assert pipe.is_fifo() and len(os.listdir(path.parent)) == 2
    assert_same(dj.load(path), RESULTS["softmax"])


@pytest.mark.skipif(os.name != "posix", reason="needs links and owners")
def test_a_file_keeps_its_owner_and_its_other_names(path):
    group = 12345 if os.geteuid() == 0 else os.getgroups()[-1] if os.getgroups() else os.getegid()
    owner = (os.geteuid() or 12345, group)
    os.chown(path, *owner)
    RESULTS["linear"].save(path)
    assert (path.stat().st_uid, path.stat().st_gid) == owner
    os.link(path, other := path.with_name("other.npz"))
    RESULTS["svm"].save(path)
    assert_same(dj.load(other), RESULTS["svm"])
    assert len(os.listdir(path.parent)) == 2


def test_missing_files_and_folders_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        dj.load(tmp_path / "absent.npz")
    with pytest.raises(FileNotFoundError, match=r"absent.*folder does not exist"):
        RESULTS["linear"].save(tmp_path / "absent" / "fit.npz")


def test_a_newer_file_asks_for_an_upgrade(path):
    rewrite(path, format_version=4, contents=None)
    with pytest.raises(ValueError, match=r"format version 4.*Upgrade"):
        dj.load(path)


@pytest.mark.parametrize(
    "changes",
    [
        {"format_version": None},
        {"format_version": "one"},
        {"contents": "{"},
        {"contents": json.dumps({"model": {"class": "os.system", "fields": {}}})},
        {"params.weights": None},
        {"params.weights": np.ones((5, 3))},
        {"params.weights": np.full((2, 3), "a")},
        {"classes": np.arange(2)},
    ],
)
def test_a_file_whose_parts_disagree_is_refused(path, changes):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match="damaged, or is not a result"):
        dj.load(path)


def test_no_damage_to_the_bytes_goes_unnoticed(path):
    whole = path.read_bytes()
    flipped = [whole[:i] + bytes([whole[i] ^ 0x10]) + whole[i + 1 :] for i in range(0, len(whole), 29)]
    for damaged in [b"", b"x,y\n1,2\n", whole[:-30], whole.replace(b"\n", b"\r\n"), *flipped]:
        path.write_bytes(damaged)
        try:
            assert_same(dj.load(path), RESULTS["softmax"])  # a byte of the zip's timestamps, say
        except ValueError as error:
            assert "fit.npz' is damaged" in str(error)


def test_a_pickle_is_not_run(path):
    class Trap:
        def __reduce__(self):
            return Path.touch, (path.with_name("sprung"),)

    rewrite(path, classes=np.array([Trap()]))
    with pytest.raises(ValueError, match="damaged"):
        dj.load(path)
    path.write_bytes(pickle.dumps(Trap()))
    with pytest.raises(ValueError, match="damaged"):
        dj.load(path)
    assert not path.with_name("sprung").exists()
