"""The result of `report`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fisherscope.api.result import Result
from fisherscope.api.verb import verb
from fisherscope.core.arguments import one_of
from fisherscope.core.errors import InputError
from fisherscope.core.findings import Findings, ModelFindings
from fisherscope.io.atomic import replacing
from fisherscope.render import report_text
from fisherscope.render.report_screen import screen
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from fisherscope.selection.prediction import CandidatePredictor


@dataclass(frozen=True, repr=False, eq=False)
class Report(Findings, Result):
    """A model-selection report. `report["linear"]` is one candidate's findings.

    Attributes:
        recommendation: The decision, in one sentence.
        best: The candidate with the lowest cross-validated log loss.
        decided: Whether it clearly beats every other. If not, these rows cannot tell the
            candidates in `indistinguishable` apart.
        recommended: The simplest within one paired standard error and 0.1 nats a row of the
            best, or tied with it and within 0.015.
        indistinguishable: That one, and then all others that the best does not clearly beat,
            simplest first.
        models: Each candidate's findings.
        target: The column that is predicted.
        family: "categorical", "gaussian" or "poisson".
        family_reason: Why it was chosen.
        classes: Each class's number of rows; empty unless the family is categorical.
        rows_used: The number of rows that were fitted.
        rows_dropped: The number that were not.
        dropped: The number of rows dropped for each reason.
        predictors: The columns that predict.
        left_out: The other columns, with the reasons.
        folds: How the rows were split, in words.
        delta: Of the δ-errors and excess errors.
        half_width: The 95% half-width that each coefficient's `rows_needed` aims for.
        seed: Of every random choice.
        notes: How the table was read and prepared.
        warnings: What to know before relying on the numbers.
    """

    _predictors: "dict[str, CandidatePredictor]"

    def __getitem__(self, name: str) -> ModelFindings:
        models = {model.name: model for model in self.models}
        return models[one_of("model", name, models)]

    @verb()
    def predict(self, rows: Any, model: str | None = None) -> "pd.DataFrame":
        """Return the δ-optimal predictions for new rows, which are cleaned as the table was.

        Args:
            rows: A data frame, or the path of a table file, with the columns that the model uses.
            model: A candidate's name. By default, the recommended one.

        Returns:
            A row for each new row, under its index or its number in the file. After "prediction"
            come "lower" and "upper", a 95% interval for the new value, or a "probability_LABEL"
            for each class. A row that cannot be predicted has gaps there, and a "reason".

        Examples:
            >>> import pandas as pd
            >>> import fisherscope as fs
            >>> table = pd.DataFrame({"x": [1, 5, 2, 7] * 9, "y": [3.1, 11, 4.9, 15] * 9})
            >>> new = fs.report(table, "y", models=["y ~ x"]).predict({"x": [3, None]})
            >>> new["prediction"].round(1).tolist(), new["reason"].tolist()
            ([7.0, nan], ['', "missing value in 'x'"])
        """
        return self._predictor(model).predict(rows)

    def held_out(self, model: str | None = None) -> "pd.DataFrame":
        """Return each row's prediction by the fit that had not seen it, in the first round.

        The columns are those of `predict`, and "observed". These are the plain fits' predictions,
        which the log loss scores.
        """
        return self._predictor(model).held_out()

    def details(self) -> str:
        """Return every table and note as text. Printing the report gives only its first screen."""
        return "\n\n".join(section.text() for section in report_text.sections(self))

    def _predictor(self, model: str | None) -> "CandidatePredictor":
        return self._predictors[self[self.recommended if model is None else model].name]

    def plot(self) -> "Figure":
        """Draw the decision, what the table resolves of each model, and the curves over n."""
        from fisherscope.render.report_plots import overview

        return overview(self, managed=True)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """Return one self-contained page with plots, and write it to `path` if that is given."""
        from fisherscope.render.report_page import page

        if not (path is None or isinstance(path, str | os.PathLike)):
            raise InputError(f"path={path!r} is not a path. Pass a file name, or nothing.")
        html = page(self)
        if path is not None:
            with replacing(path) as draft:
                draft.write_text(html, encoding="utf-8", errors="replace")
        return html

    def _summary(self) -> Summary:
        return report_text.decision(self)

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __repr__(self) -> str:
        return "\n\n".join(section.text() for section in screen(self))

    def _repr_html_(self) -> str:
        return "".join(section.html() for section in report_text.sections(self))
