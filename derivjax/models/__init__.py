"""Models as mathematics: each has a loss, a gradient derived by hand, and `jax.grad` of the loss as its reference."""

from derivjax.models import gates
from derivjax.models.activations import Activation
from derivjax.models.base import Affine
from derivjax.models.glm import GLM, Loss
from derivjax.models.linear import LinearRegression, LogisticRegression, SoftmaxRegression
from derivjax.models.machines import KernelLogisticRegression, KernelRidge
from derivjax.models.network import Network, from_bias_first, to_bias_first
from derivjax.models.poisson import PoissonRegression
from derivjax.models.svm import SVM
from derivjax.models.user import Model, with_grad
from derivjax.models.verify import check_model

__all__ = [
    "GLM",
    "SVM",
    "Activation",
    "Affine",
    "KernelLogisticRegression",
    "KernelRidge",
    "LinearRegression",
    "LogisticRegression",
    "Loss",
    "Model",
    "Network",
    "PoissonRegression",
    "SoftmaxRegression",
    "check_model",
    "from_bias_first",
    "gates",
    "to_bias_first",
    "with_grad",
]
