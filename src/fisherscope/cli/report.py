"""`fisherscope report`, and `fisherscope demo`, which runs it on a table of its own."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Group, Parameter

from fisherscope.cli.output import (
    Repeated,
    Switch,
    announce,
    check_outputs,
    check_suffix,
    write_files,
)
from fisherscope.cli.predictions import receipt, spreadsheet
from fisherscope.core.arguments import one_of
from fisherscope.core.errors import FileError, InputError
from fisherscope.core.phrases import quoted

if TYPE_CHECKING:
    import pandas as pd

    from fisherscope.api.report_result import Report

_COLUMNS, _FILE, _OUTPUT, _PREDICTIONS = map(
    Group.create_ordered, ("Columns", "File", "Output", "Predictions")
)

Columns = Annotated[Repeated, Parameter(group=_COLUMNS)]
FileOption = Annotated[str | None, Parameter(group=_FILE)]
_DEMO_MODELS = ("linear", "mlp:16", "mlp:32x16")


def report(
    table: Path,
    /,
    *,
    target: str | None = None,
    models: Repeated = None,
    formula: Repeated = None,
    family: str | None = None,
    group: str | None = None,
    time: str | None = None,
    folds: int = 5,
    delta: float = 0.5,
    half_width: float = 0.1,
    seed: int = 0,
    drop: Columns = None,
    use: Columns = None,
    categorical: Columns = None,
    missing: Annotated[Columns, Parameter(allow_leading_hyphen=True)] = None,
    date_order: Annotated[str | None, Parameter(group=_COLUMNS)] = None,
    sheet: FileOption = None,
    delimiter: FileOption = None,
    decimal: FileOption = None,
    encoding: FileOption = None,
    header: Annotated[int | None, Parameter(group=_FILE)] = None,
    html: Annotated[Path | None, Parameter(group=_OUTPUT)] = None,
    plot: Annotated[Path | None, Parameter(group=_OUTPUT)] = None,
    json: Annotated[Switch, Parameter(group=_OUTPUT)] = False,
    details: Annotated[Switch, Parameter(group=_OUTPUT)] = False,
    predict: Annotated[Path | None, Parameter(group=_PREDICTIONS)] = None,
    output: Annotated[Path | None, Parameter(group=_PREDICTIONS)] = None,
    held_out: Annotated[Path | None, Parameter(group=_PREDICTIONS)] = None,
    candidate: Annotated[str | None, Parameter(group=_PREDICTIONS)] = None,
) -> None:
    """Say which model a table supports, what it cannot pin down, and what more rows would buy.

    Args:
        table: A CSV, TSV, XLSX or Parquet file.
        target: The column to predict. By default, the one that a formula names.
        models: With commas between: linear, and networks by their hidden widths, such as
            mlp:32x16. By default linear,mlp:8, or only linear beside a formula.
        formula: A further candidate, such as "y ~ a * b + bs(c, df=4)". Can be repeated.
        family: categorical, gaussian or poisson. By default it is inferred from the target.
        group: A column whose equal values stay in one fold, such as a patient.
        time: A column of dates or numbers. Each fold is predicted from earlier rows alone.
        folds: The number of cross-validation folds.
        delta: The δ of the generalisation errors. 1 is the Kullback-Leibler divergence.
        half_width: The 95% half-width to which each coefficient should be pinned.
        seed: Of the folds and the networks' first weights.
        drop: Columns to leave out.
        use: Columns to use even if they look like identifiers, dates, text or copies.
        categorical: Columns to read as labels, even if they are numbers.
        missing: Further codes for a missing value, such as -999.
        date_order: dmy or mdy, for dates such as 01/02/2024.
        sheet: A workbook's sheet, by name or by position from 1.
        delimiter: One character, or comma, semicolon, tab, pipe or space.
        decimal: The decimal mark: point or comma.
        encoding: Of a text file, such as windows-1252.
        header: The row that names the columns, from 1, or 0 if there is none.
        html: Write a self-contained page with plots to this file.
        plot: Write the main plots to this PNG, SVG or PDF file.
        json: Print JSON alone.
        details: Print every table and note, and not only the first screen.
        predict: A table of new rows to predict, which are cleaned as the table was.
        output: Write their predictions to this CSV or TSV file.
        held_out: Write the table's own held-out predictions to this CSV or TSV file.
        candidate: The model that predicts. By default, the recommended one.
    """
    if (predict is None) != (output is None):
        raise InputError("--predict names the new rows, and --output their predictions. Pass both.")
    if candidate is not None and not (predict or held_out):
        raise InputError("--candidate is for --predict or --held-out. Pass one, or use --models.")
    if predict is not None and not os.path.exists(predict):
        raise FileError(f"Cannot read {quoted(predict)}: there is no such file. Check the path.")
    for path in (output, held_out):
        check_suffix(path, ".csv", ".tsv")
    check_outputs([table, predict], html=html, plot=plot, output=output, **{"held-out": held_out})

    from fisherscope.api.report import report as make_report
    from fisherscope.selection.comparison.candidates import (
        candidate_names,
        parse_candidate,
        parse_candidates,
    )

    names = candidate_names(models, formula or [])
    if candidate is not None:
        candidate = parse_candidate(candidate).name
        one_of("--candidate", candidate, [each.name for each in parse_candidates(names)])
    result = make_report(
        table,
        target,
        models=names,
        family=family,
        group=group,
        time=time,
        folds=folds,
        delta=delta,
        half_width=half_width,
        seed=seed,
        drop=drop or (),
        use=use or (),
        categorical=categorical or (),
        missing=missing or (),
        date_order=date_order,
        decimal=decimal,
        sheet=sheet,
        delimiter=delimiter,
        encoding=encoding,
        header=header,
    )
    tables = {output: result.predict(predict, candidate)} if output else {}
    tables |= {held_out: result.held_out(candidate)} if held_out else {}
    _deliver(result, tables, html=html, plot=plot, json=json, details=details)


def demo(
    *,
    plot: Path = Path("fisherscope-demo.png"),
    html: Path | None = None,
    seed: int = 0,
    json: Switch = False,
    details: Switch = False,
) -> None:
    """Run the report on scikit-learn's handwritten digits: a linear model and two networks.

    Args:
        plot: Write the main plots to this PNG, SVG or PDF file.
        html: Write a self-contained page with plots to this file.
        seed: Of the folds and the networks' first weights.
        json: Print JSON alone.
        details: Print every table and note, and not only the first screen.
    """
    check_outputs([], html=html, plot=plot)

    from sklearn.datasets import load_digits

    from fisherscope.api.report import report

    digits = load_digits(as_frame=True).frame.rename(columns={"target": "digit"})
    result = report(digits, "digit", models=_DEMO_MODELS, seed=seed)
    _deliver(result, {}, html=html, plot=plot, json=json, details=details)


def _deliver(
    report: "Report",
    tables: "dict[Path, pd.DataFrame]",
    *,
    html: Path | None,
    plot: Path | None,
    json: bool,
    details: bool,
) -> None:
    contents = {html: report.to_html().encode(errors="replace")} if html else {}
    if plot is not None:
        from fisherscope.render.figures import image
        from fisherscope.render.report_plots import overview

        contents[plot] = image(overview(report, managed=False), plot.suffix[1:].lower())
    write_files(contents | {path: spreadsheet(table, path) for path, table in tables.items()})
    print(report.to_json() if json else report.details() if details else report)
    announce(*contents, json=json)
    for path, table in tables.items():
        print(receipt(table, path), file=sys.stderr if json else sys.stdout)
