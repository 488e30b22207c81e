"""Formulas, without ever evaluating a column's name or label.

formulaic runs a formula's expressions as Python. So every column is first renamed to a plain
alias, and every other word in the formula must be one of the listed functions or constants.
"""

import re
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.core.phrases import quoted
from fisherscope.io.tables.names import find_column
from fisherscope.selection.data.design import Coding, Term, coded, is_numeric, levels_of
from fisherscope.selection.data.formula_limits import check_expansion, check_terms

_NUMPY = ("abs", "cos", "exp", "log", "log10", "log1p", "log2", "sin", "sqrt", "tanh")
_NUMPY_CONTEXT = {name: getattr(np, name) for name in _NUMPY}
_TRANSFORMS = ("C", "I", "bs", "cc", "cr", "center", "poly", "scale", "standardize")
_CONTRASTS = ("contr.treatment", "contr.sum", "contr.helmert")
_CONSTANTS = frozenset(["True", "False", "None", "np.pi", *_CONTRASTS])
_FUNCTIONS = frozenset(
    [*_NUMPY, *(f"np.{name}" for name in _NUMPY), *_TRANSFORMS, *_CONTRASTS, "Treatment"]
)
_TOKEN = re.compile(
    r"""`(?P<ticked>[^`]*)` | \bQ\(\s*(?P<quote>["'])(?P<quoted>.*?)(?P=quote)\s*\)
    | "[^"\\]*" | '[^'\\]*' | %in% | \d[\w.]*
    | (?P<word>[^\W\d][\w.]*)(?=(?P<after>\s*(?:\(|=(?!=)))?)""",
    re.VERBOSE,
)
_ALIAS = re.compile(r"column(\d+)_")
# A second ~, or a | outside quotes, would make several models of one formula.
_PARTS = re.compile(r"""(?:[^"'~|]|"[^"]*"|'[^']*')*[~|]""")


@dataclass(frozen=True)
class Formula:
    """A formula's target, the columns that it names, and its right side in aliases."""

    text: str
    target: str
    columns: tuple[str, ...]
    aliased: str

    @property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(self.columns[int(i)] for i in _ALIAS.findall(self.aliased)))

    @property
    def uses_all(self) -> bool:
        """Whether it holds a dot, which stands for every predictor."""
        return re.search(r"(?<![\w.'\"])\.(?![\w.])", self.aliased) is not None


def parse_formula(text: str) -> Formula:
    """Find the columns in `text`. A name with spaces or signs goes between backticks."""
    columns: list[str] = []

    def alias(token: re.Match[str]) -> str:
        word, after = token["word"], (token["after"] or "").strip()
        if after == "(" and word not in _FUNCTIONS:
            raise InputError(
                f"The formula {text!r} calls {word}, which is not allowed. Use "
                f"{', '.join(_TRANSFORMS + _NUMPY)}; or put a column's name between backticks."
            )
        name = token["ticked"] or token["quoted"] or word
        if not name or after or word in _CONSTANTS:
            return token[0]
        if name not in columns:
            columns.append(name)
        return f"column{columns.index(name)}_"

    left, _, right = _TOKEN.sub(alias, text).partition("~")
    if "(" in left:
        raise InputError(
            f"The formula {text!r} transforms the target, and candidates can only be compared on "
            "the same one. Put the transformed target in a column of its own, and drop the old one."
        )
    if left.strip() not in ("", "column0_") or not right.strip() or _PARTS.match(right):
        raise InputError(
            f"Cannot read the formula {text!r}. Write the target's name alone, then ~, then the "
            "terms, as in 'y ~ a * b'. Put a name with spaces or signs between backticks."
        )
    formula = Formula(text, columns[0] if left.strip() else "", tuple(columns), right)
    if not (formula.predictors or formula.uses_all):
        raise InputError(
            f"The formula {text!r} is the baseline, which is always there. Add a term."
        )
    return formula


def formula_terms(formula: Formula, predictors: pd.DataFrame) -> tuple[list[Term], Coding]:
    """Return the formula's terms, lower orders first, and how to find them for new rows."""
    import formulaic

    names = list(predictors.columns)

    def in_table(alias: re.Match[str]) -> str:
        name = find_column(formula.columns[int(alias[1])], names, flag="Column")
        return f"column{names.index(name)}_"

    right = _ALIAS.sub(in_table, formula.aliased)
    known = levels_of(predictors)
    data = _aliased(predictors, {f"column{i}_": name for i, name in enumerate(names)}, known)

    def named(text: str) -> str:
        return _ALIAS.sub(lambda a: names[int(a[1])] if a[0] in data else a[0], text)

    def levels(expression: str) -> int | None:
        alias = _ALIAS.search(expression)
        is_factor = alias and (expression.startswith("C(") or not is_numeric(data[alias[0]]))
        return data[alias[0]].nunique() if alias and is_factor else None

    try:
        context = {"__formulaic_variables_available__": list(data)}
        tree = formulaic.parser.DefaultFormulaParser().get_ast(right, context=context)
        check_expansion(formula.text, tree, len(names))
        parsed: Any = formulaic.Formula(right, _context=context)
        if not any(str(term) == "1" for term in parsed):
            raise InputError(
                f"The formula {formula.text!r} has no intercept, and every candidate needs one. "
                "Remove the - 1 or 0 +."
            )
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            check_terms(formula.text, parsed, levels, len(data))
            matrix = parsed.get_model_matrix(
                data, context=_NUMPY_CONTEXT, output="numpy", na_action="ignore"
            )
            values = np.asarray(matrix, float)
    except FisherscopeError:
        raise
    except Exception as error:
        cause = named(str(error).partition("\n")[0]).rstrip(".")
        raise InputError(
            f"Cannot use the formula {formula.text!r}: {cause}. Check its syntax, and put a "
            "name with spaces or signs between backticks."
        ) from error

    terms, places = [], []
    labels = [named(label).replace("[T.", "[") for label in matrix.model_spec.column_names]
    for term, at in matrix.model_spec.term_indices.items():
        sources = frozenset(_ALIAS.findall(str(term)))
        if not (sources and at):
            continue
        if bad := int((~np.isfinite(values[:, at])).any(axis=1).sum()):
            raise InputError(
                f"{named(str(term))} in the formula {formula.text!r} is not a finite number in "
                f"{bad:,} rows. Use a transform that suits every row, such as log1p for zeros."
            )
        is_level = len(term.factors) == 1 and labels[at[0]].endswith("]")
        is_factor = is_level and bool(np.isin(values[:, at], (0, 1)).all())
        terms.append(Term(values[:, at], [labels[i] for i in at], sources, is_factor))
        places += at
    aliases = {f"column{index}_": names[int(index)] for term in terms for index in term.sources}
    used = {name: known[name] for name in names if name in aliases.values()}
    numbers = data.select_dtypes(float)
    factors = [factor.expr for term in parsed for factor in term.factors]
    ends = {
        alias: (numbers[alias].min(), numbers[alias].max())
        for factor in factors
        for alias in re.findall(r"\bbs\((column\d+_),(?!.*(?:_bound|extrapolation))", factor)
    }
    return terms, _FormulaCoding(used, aliases, matrix.model_spec, places, ends)


def _aliased(frame: pd.DataFrame, aliases: dict[str, str], levels: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        {
            alias: frame[name].to_numpy(float)
            if levels[name] is None
            else coded(frame[name], levels[name])
            for alias, name in aliases.items()
        }
    )


@dataclass(frozen=True)
class _FormulaCoding(Coding):
    """A formula's columns for new rows, with the table's own knots, centres and levels.

    Attributes:
        spec: formulaic's record of those.
        places: The terms' columns in its matrix.
        ends: The range of each column that a B-spline covers.
    """

    aliases: dict[str, str]
    spec: Any
    places: list[int]
    ends: dict[str, tuple[float, float]]

    def columns(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        from formulaic.errors import DataMismatchWarning

        data = _aliased(frame, self.aliases, self.levels)
        values, reasons = np.zeros((len(data), len(self.places))), np.full(len(data), "", object)
        for alias, (low, high) in self.ends.items():
            reason = f"outside the spline of {quoted(self.aliases[alias])}, {low:g} to {high:g}"
            reasons[~data[alias].between(low, high)] = reason
        # formulaic fails a whole table for one row, so such rows are found by halving.
        parts = [np.flatnonzero(reasons == "")]
        while parts:
            if not len(rows := parts.pop()):
                continue
            try:
                with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
                    warnings.simplefilter("error", DataMismatchWarning)
                    part = data.iloc[rows].reset_index(drop=True)
                    matrix = self.spec.get_model_matrix(part, context=_NUMPY_CONTEXT)
                values[rows] = np.asarray(matrix, float)[:, self.places]
            except Exception as error:
                if len(rows) > 1:
                    parts += np.array_split(rows, 2)
                elif isinstance(error, DataMismatchWarning):
                    reasons[rows] = "unseen level of a factor in the formula"
                else:
                    values[rows] = np.nan
        reasons[~np.isfinite(values).all(axis=1)] = "a term of the formula has no finite value"
        return values, reasons
