"""Evaluation of the formulas of spectral indices."""

import ast
import math
import operator
from collections.abc import Callable, Mapping

import numpy as np

from ..errors import UsageError
from ..namespace import Array, get_array_namespace
from ..plan.indices import ComputeIndices

MIN_REFLECTANCE = 1e-4  # atmospheric correction gives negative values over water, whose ratios are meaningless
BINARY_OPERATORS: dict[type, Callable[[Array, Array], Array]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}


def compute_indices(pixels: Array, step: ComputeIndices) -> Array:
    """Return one band for each index of `step`, from `pixels` of reflectance. Values that are not finite become NaN."""
    xp = get_array_namespace(pixels)
    reflectance = dict(zip(step.bands, xp.clip(pixels, MIN_REFLECTANCE, None), strict=True))
    planes = []
    for index in step.indices:
        formula = ast.parse(index.formula, mode="eval").body
        symbol_values = {symbol: reflectance[band] for symbol, band in index.bands.items()} | index.constants
        with np.errstate(all="ignore"):
            plane = _evaluate_expression(formula, symbol_values)
        planes.append(xp.clip(plane, -1, 1) if _is_normalized_difference(formula) else plane)
    return xp.nan_to_num(xp.stack(planes), nan=math.nan, posinf=math.nan, neginf=math.nan)


def _evaluate_expression(node: ast.expr, symbol_values: Mapping[str, Array]) -> Array:
    """Evaluate arithmetic only, so that the catalogue's text is never executed. Raises UsageError for other syntax."""
    match node:
        case ast.Name(symbol):
            return symbol_values[symbol]
        case ast.Constant(int() | float() as number):
            return number
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate_expression(operand, symbol_values)
        case ast.BinOp(left, operation, right) if type(operation) in BINARY_OPERATORS:
            apply_operator = BINARY_OPERATORS[type(operation)]
            return apply_operator(_evaluate_expression(left, symbol_values), _evaluate_expression(right, symbol_values))
    raise UsageError(f"The catalogue's formula contains {ast.unparse(node)}, which is not arithmetic.")


def _is_normalized_difference(formula: ast.expr) -> bool:
    """Return True if `formula` has the form (a - b) / (a + b)."""
    match formula:
        case ast.BinOp(ast.BinOp(a, ast.Sub(), b), ast.Div(), ast.BinOp(c, ast.Add(), d)):
            return {ast.dump(a), ast.dump(b)} == {ast.dump(c), ast.dump(d)}
    return False
