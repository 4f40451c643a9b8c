"""A maker of random one-operator models for each TFLite operator, for tests and benchmarks."""

from . import elementwise, indexing, movement, products, reduction, stablehlo
from .draw import MAKERS, Case, Draw

__all__ = [
    "MAKERS",
    "Case",
    "Draw",
    "elementwise",
    "indexing",
    "movement",
    "products",
    "reduction",
    "stablehlo",
]
