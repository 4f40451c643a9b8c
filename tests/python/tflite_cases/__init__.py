"""A maker of random one-operator models for each TFLite operator, for tests and benchmarks."""

from . import (
    control,
    custom,
    elementwise,
    indexing,
    movement,
    products,
    reduction,
    sequence,
    stablehlo,
)
from .draw import MAKERS, Case, Draw

__all__ = [
    "MAKERS",
    "Case",
    "Draw",
    "control",
    "custom",
    "elementwise",
    "indexing",
    "movement",
    "products",
    "reduction",
    "sequence",
    "stablehlo",
]
