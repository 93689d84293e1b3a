"""Kernel functions with their hand gradients and exact feature maps, and a test of Mercer's condition."""

from derivjax.kernels.base import Custom, Kernel, KernelGradient, Product, Scaled, Sum
from derivjax.kernels.mercer import MercerReport, check_mercer
from derivjax.kernels.standard import Gaussian, Linear, Polynomial

__all__ = [
    "Custom",
    "Gaussian",
    "Kernel",
    "KernelGradient",
    "Linear",
    "MercerReport",
    "Polynomial",
    "Product",
    "Scaled",
    "Sum",
    "check_mercer",
]
