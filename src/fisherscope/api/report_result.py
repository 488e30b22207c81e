"""The result of `report`."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from fisherscope.api.result import Result
from fisherscope.core.arguments import one_of
from fisherscope.core.errors import InputError
from fisherscope.core.findings import Findings, ModelFindings
from fisherscope.io.atomic import replacing
from fisherscope.render import report_text
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Report(Findings, Result):
    """A model-selection report. `report["linear"]` is one candidate's findings.

    Attributes:
        recommendation: The decision, in one sentence.
        best: The candidate with the lowest cross-validated log loss.
        indistinguishable: All within one paired standard error of the best, or one nat over all
            rows, simplest first.
        recommended: The simplest of those.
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

    def __getitem__(self, name: str) -> ModelFindings:
        models = {model.name: model for model in self.models}
        return models[one_of("model", name, models)]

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
        return vars(self)

    def __repr__(self) -> str:
        return "\n\n".join(section.text() for section in report_text.sections(self))

    def _repr_html_(self) -> str:
        return "".join(section.html() for section in report_text.sections(self))
