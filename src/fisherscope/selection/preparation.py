"""From a file or a frame to folds and designs, refusing what is too large before any fit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fisherscope.core.arguments import one_of, real_number, whole_number
from fisherscope.core.errors import InputError
from fisherscope.io.tables.clean import clean_table
from fisherscope.io.tables.names import find_column, matching_columns
from fisherscope.io.tables.records import CleanTable, RawTable
from fisherscope.selection.comparison.candidates import Candidate
from fisherscope.selection.data.design import (
    Coding,
    DesignMatrix,
    Term,
    build_design,
    is_numeric,
    levels_of,
    width,
)
from fisherscope.selection.data.folds import LEAST_FOLDS, Folds, split
from fisherscope.selection.data.formulas import Formula, formula_terms, parse_formula
from fisherscope.selection.data.intake import Intake, leave_out, take_in
from fisherscope.selection.data.limits import MAX_DELTA, MAX_FOLDS, check_design, check_parameters
from fisherscope.selection.data.new_rows import RowReader, named_columns
from fisherscope.selection.data.targets import FAMILIES, Target
from fisherscope.selection.fitting.architecture import Architecture


@dataclass
class Options:
    """What the user asked of a report, checked before any file is read."""

    family: str | None
    group: str | None
    time: str | None
    folds: int
    delta: float
    half_width: float
    seed: int

    def __post_init__(self) -> None:
        self.folds = whole_number("folds", self.folds, least=LEAST_FOLDS)
        self.delta = real_number("delta", self.delta)
        self.half_width = real_number("half_width", self.half_width, above=0)
        self.seed = whole_number("seed", self.seed, least=0)
        if self.family is not None:
            one_of("family", self.family, FAMILIES)
        if self.folds > MAX_FOLDS:
            raise InputError(f"folds={self.folds} is too many. Pass {MAX_FOLDS} or fewer.")
        if not 0 <= self.delta <= MAX_DELTA:
            raise InputError(
                f"delta={self.delta:g} is out of range. Pass one from 0 to {MAX_DELTA}; "
                "0, 0.5 and 1 are usual."
            )
        if self.group is not None and self.time is not None:
            raise InputError("The folds can follow a group or a time, not both. Pass one of them.")


@dataclass(frozen=True, eq=False)
class Prepared:
    """The rows of `target`, `folds` and each candidate's design are the table's in `order`.

    Attributes:
        reader: Cleans new rows in the same way.
        index: Of the table as it was given, or a file's row numbers.
        observed: The target in each of those rows that is used.
        labels: Each class number's label, in the table's own type.
    """

    intake: Intake
    target: Target
    folds: Folds
    folds_in_words: str
    designs: dict[Candidate, DesignMatrix]
    codings: dict[Candidate, Coding]
    order: np.ndarray
    reader: RowReader
    index: pd.Index
    observed: Any
    labels: pd.Series


def parse_formulas(candidates: Sequence[Candidate]) -> dict[Candidate, Formula]:
    return {c: parse_formula(c.name) for c in candidates if c.kind == "formula"}


def target_name(target: Any, candidates: Sequence[Candidate]) -> Any:
    """Return the target as given, or else as the first formula names it."""
    named = [formula.target for formula in parse_formulas(candidates).values() if formula.target]
    if target is None and not named:
        raise InputError("No target was named. Pass the column to predict as --target.")
    return named[0] if target is None else target


def prepare(
    source: RawTable | pd.DataFrame,
    target: Any,
    candidates: Sequence[Candidate],
    options: Options,
    *,
    use: Any,
    drop: Any,
    layout: dict[str, Any] | None = None,
    categorical: Any = (),
    missing: Any = (),
    date_order: str | None = None,
    decimal: str | None = None,
) -> Prepared:
    """Clean and split the table. The keywords but `layout` are those of `clean_table`."""
    formulas = parse_formulas(candidates)
    splitter = options.time if options.group is None else options.group
    named = [name for formula in formulas.values() for name in formula.predictors]
    use, drop = [*_as_list(use), *named], _as_list(drop)
    keep = [*_as_list(splitter), *named]
    categorical = _as_list(categorical)
    cleaning: dict[str, Any] = {
        "missing": _as_list(missing),
        "date_order": date_order,
        "decimal": decimal,
    }
    clean = partial(
        clean_table, source, target=target, keep=keep, use=use, categorical=categorical, **cleaning
    )
    table = clean(drop=drop)

    columns = list(table.frame.columns)
    insisted = _meant(use, columns)
    for formula in formulas.values():
        _check_target(formula, table)
    if splitter is not None:
        splitter = find_column(splitter, columns, flag="Column")
        if splitter == table.target:
            raise InputError(f"The folds cannot follow the target {splitter!r}. Choose another.")
    if len(formulas) == len(candidates) - 1 and not any(f.uses_all for f in formulas.values()):
        # A gap in a column that no candidate uses must not cost its row.
        idle = [name for name in table.predictors if name not in {*insisted, splitter}]
        table = clean(drop=[*drop, *idle])
        for name in idle:
            table = leave_out(table, name, "in no formula")

    intake = take_in(table, family=options.family, splitter=splitter, insisted=insisted)
    folds, folds_in_words = split(
        intake,
        group=None if options.group is None else splitter,
        time=None if options.time is None else splitter,
        count=options.folds,
        seed=options.seed,
    )
    order = np.argsort(folds.blocks, kind="stable")
    designs, codings = _designs(intake, candidates, formulas, order)
    reader = RowReader.of(source, intake.table, cleaning, _meant(categorical, columns))
    index = source.frame.index.rename("row") if isinstance(source, RawTable) else source.index
    observed, positions = _observed(source, intake), intake.table.positions
    first = np.unique(intake.target.y, return_index=True)[1][: len(intake.target.classes)]
    return Prepared(
        intake=intake,
        target=replace(intake.target, y=intake.target.y[order]),
        folds=folds.at(order),
        folds_in_words=folds_in_words,
        designs=designs,
        codings=codings,
        order=order,
        reader=replace(reader, layout=layout or {}),
        index=index,
        observed=observed.set_axis(positions).reindex(range(len(index))).array,
        labels=observed.iloc[first].reset_index(drop=True),
    )


def _designs(
    intake: Intake,
    candidates: Sequence[Candidate],
    formulas: dict[Candidate, Formula],
    order: np.ndarray,
) -> tuple[dict[Candidate, DesignMatrix], dict[Candidate, Coding]]:
    table, rows = intake.table, len(order)
    predictors = table.frame[list(table.predictors)]
    terms: dict[Candidate, list[Term]] = {}
    codings = dict.fromkeys(candidates, coding := Coding(levels_of(predictors)))
    for candidate in candidates:
        if candidate.kind == "baseline":
            terms[candidate], codings[candidate] = [], Coding({})
        elif candidate in formulas:
            named = (find_column(n, table.frame.columns) for n in formulas[candidate].predictors)
            columns = table.frame[list(dict.fromkeys([*predictors, *named]))]
            terms[candidate], codings[candidate] = formula_terms(formulas[candidate], columns)

    # Whitening many columns takes minutes, so every candidate's size is checked before any of it.
    plain_width = sum(width(column) for _, column in predictors.items())
    for candidate in candidates:
        count = sum(len(t.names) for t in terms[candidate]) if candidate in terms else plain_width
        check_design(candidate.name, rows, count)
        widths = (min(count, rows - 1), *candidate.hidden, intake.target.likelihood.outputs)
        check_parameters(candidate.name, Architecture(widths), rows)

    is_plain = len(terms) < len(candidates)
    plain = build_design(coding.terms(predictors) if is_plain else [], order)
    return {c: build_design(terms[c], order) if c in terms else plain for c in candidates}, codings


def _meant(words: list[Any], columns: list[str]) -> set[str]:
    parts = [part for item in words for part in (item, *str(item).split(","))]
    return {name for part in parts for name in matching_columns(part, columns)}


def _observed(source: RawTable | pd.DataFrame, intake: Intake) -> pd.Series:
    """Return the target. Classes keep a data frame's own type, so that they compare as equal."""
    table = intake.table
    column = table.frame[table.target]
    if not intake.target.classes:
        return column
    given = named_columns(source)[table.target].iloc[table.positions]
    if isinstance(given.dtype, pd.CategoricalDtype):
        given = given.astype(given.dtype.categories.dtype)
    if is_numeric(column) or given.infer_objects().dtype.kind in "biuf":
        return (column if is_numeric(column) else given.infer_objects()).convert_dtypes()
    return column.astype(str)


def _as_list(names: Any) -> list[Any]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        return list(names)
    return [] if names is None else [names]


def _check_target(formula: Formula, table: CleanTable) -> None:
    def is_target(name: str) -> bool:
        return table.target in matching_columns(name, list(table.frame.columns))

    if formula.target and not is_target(formula.target):
        raise InputError(
            f"The formula {formula.text!r} predicts {formula.target!r}, but the target is "
            f"{table.target!r}. Give every candidate the same target."
        )
    if any(map(is_target, formula.predictors)):
        raise InputError(
            f"The formula {formula.text!r} predicts the target from itself. Remove "
            f"{table.target!r} from its right side."
        )
