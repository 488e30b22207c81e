"""From a table to a model-selection report."""

import os
from collections.abc import Iterable
from typing import Any

from fisherscope.api.report_result import Report
from fisherscope.api.verb import verb
from fisherscope.core.errors import InputError
from fisherscope.io.tables.read import read_table
from fisherscope.selection.comparison.candidates import DEFAULT_MODELS, parse_candidates
from fisherscope.selection.preparation import Options, prepare, target_name


@verb()
def report(
    table: Any,
    target: str | None = None,
    *,
    models: Iterable[str] = DEFAULT_MODELS,
    family: str | None = None,
    group: str | None = None,
    time: str | None = None,
    folds: int = 5,
    delta: float = 0.5,
    half_width: float = 0.1,
    seed: int = 0,
    drop: Iterable[str] = (),
    use: Iterable[str] = (),
    categorical: Iterable[str] = (),
    missing: Iterable[str | float] = (),
    date_order: str | None = None,
    decimal: str | None = None,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
) -> Report:
    """Say which model a table supports, what it cannot pin down, and what more rows would buy.

    Cross-validated log loss decides: the recommendation is the simplest candidate within one
    paired standard error of the best, and close calls get further folds. The effective dimension
    and the δ-error explain. Where a message names a flag, such as `--date-order`, pass the keyword
    of that name.

    Args:
        table: A pandas data frame, which is left as found, or the path of a CSV, TSV, XLSX or
            Parquet file.
        target: The column to predict. By default, the one that a formula names.
        models: "linear", tanh networks by their hidden widths ("mlp:8", "mlp:32x16"), and
            formulas ("y ~ a * b + bs(c, df=4)"). By default, "linear" and "mlp:8". An
            intercept-only baseline is always added.
        family: "categorical", "gaussian" or "poisson". By default it is inferred, and stated.
        group: A column whose equal values stay in one fold.
        time: A column of dates or numbers. Each fold is then predicted from earlier rows alone.
        folds: The number of folds, from 3 to 20.
        delta: Of the δ-error and the excess error, from 0 to 10.
        half_width: The 95% half-width to which each coefficient should be pinned.
        seed: Of the folds, the networks' first weights and any draws.
        drop: Columns to leave out.
        use: Columns to use even if they look like identifiers, dates, text or copies.
        categorical: Columns to read as labels, even if they are numbers.
        missing: Further spellings of a missing value, such as -999.
        date_order: "dmy" or "mdy", for dates such as 01/02/2024.
        decimal: "." or ",", for numbers written as text such as 1,234.
        sheet: A workbook's sheet, by name or by position from 1.
        delimiter: Of a text file: one character, or comma, semicolon, tab, pipe or space.
        encoding: Of a text file, such as "windows-1252".
        header: The file's row that names the columns, from 1, or 0 if there is none.

    Examples:
        >>> import numpy as np, pandas as pd
        >>> import fisherscope as fs
        >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
        >>> frame = pd.DataFrame({"a": a, "b": b, "y": a + a * b + noise})
        >>> r = fs.report(frame, target="y", models=["linear", "y ~ a * b"])
        >>> r.recommended, r.family, r["linear"].parameters
        ('y ~ a * b', 'gaussian', 3)
    """
    candidates = parse_candidates(models)
    options = Options(family, group, time, folds, delta, half_width, seed)
    target = target_name(target, candidates)
    layout: dict[str, Any] = {
        "sheet": sheet,
        "delimiter": delimiter,
        "encoding": encoding,
        "header": header,
    }
    if isinstance(table, str | os.PathLike):
        table = read_table(table, target=target, decimal=decimal, **layout)
    elif given := [name for name, value in layout.items() if value is not None]:
        raise InputError(f"{given[0]}= applies only to a file. Pass a path, or leave it out.")
    prepared = prepare(
        table,
        target,
        candidates,
        options,
        drop=drop,
        use=use,
        categorical=categorical,
        missing=missing,
        date_order=date_order,
        decimal=decimal,
        layout=layout,
    )
    # Imported last, so that a bad option or table is refused before torch has loaded.
    from fisherscope.selection.study import study

    findings, predictors = study(prepared, options)
    return Report(**vars(findings), _predictors=predictors)
