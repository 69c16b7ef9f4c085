"""Arithmetic and comparisons over an experiment's keys, as in `2 * diva.zx_dim <= diva.zy_dim`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from ssel.errors import InputError

LONGEST = 500
OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
FUNCTIONS: dict[str, Callable[..., Any]] = {
    own.__name__: own for own in (min, max, abs, math.sqrt, math.floor, math.ceil, math.log10)
} | {"round": lambda value, digits=0: round(value, int(digits))}
WORDS = {"true": True, "false": False, "null": None}

Evaluate = Callable[[Mapping[str, Any]], Any]


class Expression:
    """Only the listed operators and functions exist in it. Nothing is passed to Python to run."""

    def __init__(self, text: object) -> None:
        self.text, self.names = str(text).strip(), set[str]()
        if len(self.text) > LONGEST:
            raise InputError(
                f"An expression may have {LONGEST} characters, but {self.text[:30]}... has more."
            )
        try:
            self._evaluate = self._build(ast.parse(self.text, mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError) as error:
            raise InputError(f"Cannot read the expression {self.text!r}: {error}.") from None

    def __call__(self, values: Mapping[str, Any]) -> Any:
        try:
            return self._evaluate(values)
        except (ArithmeticError, TypeError, ValueError) as error:
            given = ", ".join(f"{name} = {values[name]}" for name in sorted(self.names))
            raise InputError(f"Cannot work out {self.text!r} with {given}: {error}.") from None

    def _build(self, node: ast.expr) -> Evaluate:
        match node:
            case ast.Constant(value):
                return lambda values: value
            case ast.Name(word) if word in WORDS:
                return lambda values: WORDS[word]
            case ast.Name() | ast.Attribute():
                self.names.add(name := ast.unparse(node).lower())
                return lambda values: values[name]
            case ast.BoolOp(joint, parts):
                tests, join = [*map(self._build, parts)], all if isinstance(joint, ast.And) else any
                return lambda values: join(test(values) for test in tests)
            case ast.Compare(left, signs, rest) if all(type(sign) in OPERATORS for sign in signs):
                steps = [*zip(signs, pairwise(map(self._build, [left, *rest])), strict=True)]
                return lambda values: all(OPERATORS[type(own)](a(values), b(values)) for own, (a, b) in steps)
            case ast.BinOp(left, sign, right) if type(sign) in OPERATORS:
                return self._on_numbers(OPERATORS[type(sign)], [left, right])
            case ast.UnaryOp(unary, operand) if type(unary) in OPERATORS:
                return self._on_numbers(OPERATORS[type(unary)], [operand])
            case ast.Call(ast.Name(function), arguments, []) if function in FUNCTIONS:
                return self._on_numbers(FUNCTIONS[function], arguments)
        allowed = f"keys, numbers, + - * / // % **, comparisons, and, or, not, {', '.join(FUNCTIONS)}"
        raise InputError(f"{self.text!r} holds {ast.unparse(node)}. An expression may use only {allowed}.")

    def _on_numbers(self, function: Callable[..., Any], nodes: list[ast.expr]) -> Evaluate:
        parts = [*map(self._build, nodes)]
        # As floats, so that no result can fill the memory.
        return lambda values: function(*(float(part(values)) for part in parts))
