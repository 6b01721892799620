"""Formulas as design matrices.

formulaic evaluates the parts of a formula as Python. Formulas also come from command lines and saved
models, so each part is first checked to hold nothing but columns, constants, arithmetic and listed functions.
"""

import ast
import difflib
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import formulaic
import numpy as np
import pandas as pd
from formulaic.errors import DataMismatchWarning, FormulaicError
from formulaic.parser.types import Factor, Term
from formulaic.utils.code import sanitize_variable_names
from numpy.typing import NDArray
from scipy.special import logit

from bmmjax._tables.encoding import as_numbers, holds_numbers
from bmmjax._tables.row_labels import Place, find_labels

_ELEMENTWISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")
_BASES = ("poly", "bs", "cr", "cc")
_CONTRASTS = ("Treatment", "Sum", "contr.treatment", "contr.sum")
_FUNCTIONS = (*_ELEMENTWISE, "logit", "I", "C", "center", "scale", *_BASES, *_CONTRASTS)
_CONTEXT = {name: getattr(np, name) for name in _ELEMENTWISE} | {"logit": logit}
_SYNTAX = ast.BinOp, ast.UnaryOp, ast.Compare, ast.List, ast.operator, ast.unaryop, ast.cmpop, ast.Load
_MOST_BASIS_COLUMNS = 50
_COLLINEAR = 1e-9


def _check_call(call: ast.Call) -> None:
    name = ast.unparse(call.func)
    if name not in _FUNCTIONS and name.removeprefix("np.") not in _ELEMENTWISE:
        raise ValueError(f"{name} is not one of the functions {', '.join(_FUNCTIONS)} and offset")
    if any(keyword.arg is None or keyword.arg.startswith("_") for keyword in call.keywords):
        raise ValueError(f"{name} has no such argument")
    sizes = [
        *call.args[1:2],
        *(keyword.value for keyword in call.keywords if keyword.arg in ("df", "degree")),
    ]
    if name in _BASES and not all(
        ast.unparse(size) in map(str, range(_MOST_BASIS_COLUMNS + 1)) for size in sizes
    ):
        raise ValueError(f"the size of {name} must be a whole number of at most {_MOST_BASIS_COLUMNS}")


def _names_in(node: ast.AST) -> Iterator[tuple[str, bool]]:
    """Check an expression, and yield each column that it reads, with whether C() marks it as a category."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.Name):
        yield node.id, False
    elif isinstance(node, ast.Call):
        _check_call(node)
        children = [*node.args, *(keyword.value for keyword in node.keywords)]
        if ast.unparse(node.func) == "C" and node.args and isinstance(node.args[0], ast.Name):
            yield node.args[0].id, True
            del children[0]
    elif isinstance(node, ast.Constant):
        # formulaic pastes the text of some calls between quotes, from which a quote would escape.
        if re.search(r"[\"\\]", ast.unparse(node)):
            raise ValueError("text in a formula cannot hold quotes or backslashes")
    elif isinstance(node, ast.BinOp):
        is_growing = isinstance(node.op, ast.LShift) or (
            isinstance(node.op, ast.Pow) and ast.Pow in map(type, ast.walk(node.right))
        )
        if is_growing or any(
            isinstance(side, ast.List) or isinstance(getattr(side, "value", 0), str | bytes)
            for side in (node.left, node.right)
        ):
            raise ValueError(f"{ast.unparse(node)} is not plain arithmetic")
    elif not isinstance(node, _SYNTAX):
        raise ValueError(
            f"{ast.unparse(node)} is not a column, a number or arithmetic. Put odd names in `backticks`"
        )
    for child in children:
        yield from _names_in(child)


class Formula(NamedTuple):
    """A formula that is safe to evaluate."""

    text: str
    predictors: Any  # formulaic's terms
    offsets: Any
    columns: dict[str, bool]  # whether each is used only as a category


def _columns_of(term: Any) -> Iterator[tuple[str, bool]]:
    for factor in term.factors:
        if factor.eval_method.value == "lookup":
            yield factor.expr, False
        elif factor.eval_method.value == "python":
            aliases: dict[str, str] = {}
            code = ast.parse(sanitize_variable_names(factor.expr, {}, aliases), mode="eval")
            yield from ((aliases.get(name, name), is_category) for name, is_category in _names_in(code.body))


def parse(text: Any, name: str = "formula") -> Formula:
    """`name` is what the user calls this formula."""
    if not isinstance(text, str):
        raise ValueError(f"{name} is {text!r}, but must be text such as 'dose + sex', or '1' for a constant.")
    try:
        if re.search(r"(\*\*|\^)[\s(]*\d\d", text):
            raise ValueError("powers go up to 9")
        parsed = formulaic.Formula(text)
        if not isinstance(parsed, formulaic.SimpleFormula):
            raise ValueError("it has a left side or a '|'. Give only the terms to the right of '~'")
        is_offset = [
            len(term.factors) == 1 and str(term.factors[0].expr).startswith("offset(") for term in parsed
        ]
        predictors = formulaic.SimpleFormula(
            [term for term, chosen in zip(parsed, is_offset, strict=True) if not chosen]
        )
        inner = [
            term.factors[0].expr.removeprefix("offset")
            for term, chosen in zip(parsed, is_offset, strict=True)
            if chosen
        ]
        offsets = formulaic.SimpleFormula(
            [Term([Factor(f"I{part}", eval_method="python")]) for part in inner]
        )
        columns: dict[str, bool] = {}
        for term in [*predictors, *offsets]:
            for column, is_category in _columns_of(term):
                columns[column] = columns.get(column, True) and is_category
    except (FormulaicError, SyntaxError, ValueError, RecursionError) as error:
        cause = str(error).splitlines()[0].rstrip(".")
        raise ValueError(f"{name} is {text!r}, which cannot be used: {cause}.") from error
    return Formula(text, predictors, offsets, columns)


def as_table(frame: Any, name: str) -> pd.DataFrame:
    if not isinstance(frame, pd.DataFrame | dict):
        raise ValueError(
            f"{name} is a {type(frame).__name__}, but must be a data frame or a dictionary of columns."
        )
    return frame if isinstance(frame, pd.DataFrame) else pd.DataFrame(frame)


def column_named(frame: pd.DataFrame, name: str, wanted_by: str) -> pd.Series:
    if (count := list(frame.columns).count(name)) == 1:
        return frame[name]
    if count:
        raise ValueError(f"{wanted_by} names the column {name!r}, and there are {count} of them. Rename one.")
    names = list(map(str, frame.columns))
    close = difflib.get_close_matches(name, names, 1)
    remedy = f"Did you mean {close[0]!r}?" if close else f"The columns are {', '.join(names[:20]) or 'none'}."
    raise ValueError(f"{wanted_by} names the column {name!r}, which is not in the table. {remedy}")


def read_covariates(
    frame: pd.DataFrame, formulas: Sequence[Formula], place: Place, like: pd.DataFrame | None = None
) -> pd.DataFrame:
    """The columns that `formulas` read, as floats or categories. New rows are read as `like` was."""
    columns = {}
    for name in dict.fromkeys(name for formula in formulas for name in formula.columns):
        column = column_named(frame, name, "The formula")
        if like is not None:
            is_category = isinstance(like[name].dtype, pd.CategoricalDtype)
        else:
            is_marked = all(formula.columns.get(name, True) for formula in formulas)
            is_category = is_marked or not (column.dtype.kind == "b" or holds_numbers(column))
        values = column if is_category else as_numbers(column)
        if (is_missing := np.asarray(pd.isna(values))).any():
            more = f" So are {is_missing.sum() - 1:,} more." if is_missing.sum() > 1 else ""
            raise ValueError(
                f"{place(int(is_missing.argmax()))}, {name} is missing. Fill it in, or drop the row.{more}"
            )
        if is_category and like is None:
            values = pd.Categorical(column).remove_unused_categories()
        elif is_category and like is not None:
            levels = like[name].cat.categories
            if ((codes := find_labels(levels, column)) < 0).any():
                row = int(codes.argmin())
                raise ValueError(
                    f"{place(row)}, {name} is {column.tolist()[row]!r}, which no fitted row has. "
                    f"Give one of {', '.join(map(str, levels[:10]))}, or drop the row."
                )
            values = pd.Categorical.from_codes(codes, dtype=like[name].dtype)
        columns[name] = values
    return pd.DataFrame(columns, pd.RangeIndex(len(frame)))


def _evaluate(terms: Any, text: str, covariates: pd.DataFrame, place: Place) -> Any:
    """The model matrix of formulaic's terms, or of the specification that an earlier one left."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            options = (
                {} if isinstance(terms, formulaic.ModelSpec) else {"output": "numpy", "na_action": "ignore"}
            )
            matrix = terms.get_model_matrix(covariates, context=_CONTEXT, **options)
            is_bad = ~np.isfinite(np.asarray(matrix, float))
    except (FormulaicError, DataMismatchWarning, TypeError, ValueError) as error:
        raise ValueError(f"The formula {text!r} cannot be computed on these rows: {error}") from error
    if is_bad.any():
        row, column = np.argwhere(is_bad)[0]
        raise ValueError(
            f"{place(int(row))}, {matrix.model_spec.column_names[column]} is {matrix[row, column]}. "
            "Change the formula, or drop the row."
        )
    return matrix


def _check_independent(matrix: NDArray, names: Sequence[str], text: str) -> None:
    scaled = matrix / np.maximum(np.linalg.norm(matrix, axis=0), 1e-300)
    triangle = np.asarray(np.linalg.qr(np.vstack([scaled, np.zeros((1, len(names)))]), mode="r"))
    if (is_dependent := np.abs(np.diag(triangle)) < _COLLINEAR).any():
        last = int(is_dependent.argmax())
        shares = np.linalg.solve(triangle[:last, :last], triangle[:last, last])
        others = [name for name, share in zip(names, shares, strict=False) if abs(share) > 1e-6]
        cause = f"is collinear with {', '.join(others[:8])}" if others else "is 0 in every row"
        raise ValueError(
            f"In the formula {text!r}, {names[last]} {cause}, so its effect cannot be estimated. "
            "Drop a term, or add rows that tell them apart."
        )


class Design:
    """A formula with what it learned from the fitted rows, such as their levels and the knots of splines."""

    def __init__(self, formula: Formula, covariates: pd.DataFrame, place: Place) -> None:
        self.formula = formula
        for name in formula.columns:
            if len(getattr(covariates[name].dtype, "categories", ())) == 1:
                raise ValueError(f"{name} is {covariates[name][0]!r} in every row. Drop it from the formula.")
        predictors, offsets = (_evaluate(terms, formula.text, covariates, place) for terms in formula[1:3])
        self._specifications = predictors.model_spec, offsets.model_spec
        self.names = list(predictors.model_spec.column_names)
        self.matrix, self.offset = np.asarray(predictors, float), np.asarray(offsets, float).sum(axis=1)
        _check_independent(self.matrix, self.names, formula.text)

    def of(self, covariates: pd.DataFrame, place: Place) -> tuple[NDArray, NDArray]:
        """The matrix and the offset of other rows."""
        matrix, offsets = (_evaluate(x, self.formula.text, covariates, place) for x in self._specifications)
        return np.asarray(matrix, float), np.asarray(offsets, float).sum(axis=1)

    def columns_of(self, term: Any) -> list[int]:
        """The columns of a coefficient's name, of a term, or of several terms joined by +."""
        if term in self.names:
            return [self.names.index(term)]
        known = {
            frozenset(map(str, key.factors)): columns
            for key, columns in self._specifications[0].term_indices.items()
        }
        wanted = [
            frozenset(map(str, key.factors)) for key in parse(term, "The term").predictors if key.degree
        ]
        if not wanted or not set(wanted) <= set(known):
            terms = [str(key) for key in self.formula.predictors if key.degree]
            remedy = f"Its terms are {', '.join(terms)}." if terms else "Add it to the formula."
            raise ValueError(f"{term!r} is not a term of the formula {self.formula.text!r}. {remedy}")
        return [column for key in wanted for column in known[key]]
