"""A candidate's predictions: δ-optimal ones for new rows, and the held-out ones."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from fisherscope.execution.blas import one_thread
from fisherscope.generalization.laplace.poisson_lognormal import count_means
from fisherscope.io.tables.records import RawTable
from fisherscope.selection.comparison.trial import LARGEST_LOG_RATE, Trial
from fisherscope.selection.data.design import Coding
from fisherscope.selection.fitting.likelihoods import CategoricalLikelihood
from fisherscope.selection.measures import predictive, sampling
from fisherscope.selection.measures.explanation import Explanation
from fisherscope.selection.preparation import Prepared

_TAILS = np.array([[0.025], [0.975]])
_TILE_VALUES = 2**22
# In the table's standard deviations. Squares of more would leave float32.
_FARTHEST = 1e12
_TOO_FAR = "too far outside the table's rows to predict"

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class CandidatePredictor:
    """What one candidate needs in order to predict."""

    prepared: Prepared
    trial: Trial
    explanation: Explanation
    delta: float
    seed: int

    @property
    def coding(self) -> Coding:
        return self.prepared.codings[self.trial.candidate]

    @one_thread()
    def predict(self, rows: Any) -> pd.DataFrame:
        reader, names = self.prepared.reader, self.coding.levels
        table = reader.open(rows, names)
        # A data frame has nowhere to show that the file may have been misread.
        for warning in table.warnings if isinstance(table, RawTable) else ():
            logging.getLogger("fisherscope").warning("New rows: %s", warning)
        frame, reasons = reader.clean(table, names)
        usable = np.flatnonzero(reasons == "")
        network = self.trial.problem.architecture
        width = max(len(self.trial.design.names), 1_000 * (network.outputs + 1), network.d)
        parts = []
        for tile in np.array_split(usable, 1 + len(usable) * width // _TILE_VALUES):
            values, reasons[tile] = self.coding.columns(frame.iloc[tile])
            with np.errstate(over="ignore", invalid="ignore"):
                features, outside = self.trial.design.transform(values)
                is_far = ~(np.vecdot(features, features) + outside < _FARTHEST**2)
            reasons[tile[is_far & (reasons[tile] == "")]] = _TOO_FAR
            if (kept := reasons[tile] == "").any():
                parts.append(pd.DataFrame(self._columns(features[kept], outside[kept]), tile[kept]))
        found = self._frame(parts, reasons)
        found.index = (
            table.frame.rename_axis("row") if isinstance(table, RawTable) else table
        ).index
        found.attrs = {
            "model": self.trial.candidate.name,
            "notes": table.notes if isinstance(table, RawTable) else (),
        }
        return found

    def held_out(self) -> pd.DataFrame:
        prepared, trial, target = self.prepared, self.trial, self.prepared.target
        positions = prepared.intake.table.positions[prepared.order]
        if isinstance(target.likelihood, CategoricalLikelihood):
            columns = self._classes(target.likelihood.log_probabilities(trial.outputs))
        elif target.likelihood.name == "gaussian":
            columns = self._numbers(trial.outputs[0], special.ndtri(_TAILS) * np.sqrt(trial.noises))
        else:
            rates = np.exp(trial.outputs[0])
            columns = _counts(rates, rates, self.explanation.dispersion * rates)
        reasons = np.full(len(prepared.index), "left out of the report", object)
        reasons[positions] = "too early to be predicted from earlier rows"
        scored = positions[-len(trial.y) :]
        reasons[scored] = ""
        found = self._frame([pd.DataFrame(columns, scored)], reasons)
        found.insert(len(found.columns) - 1, "observed", prepared.observed)
        found.index, found.attrs = prepared.index, {"model": trial.candidate.name}
        return found

    def _columns(self, features: np.ndarray, outside: np.ndarray) -> Columns:
        explanation, likelihood = self.explanation, self.prepared.target.likelihood
        posterior, network = explanation.posterior, self.trial.problem.architecture
        if explanation.draws is None:
            outputs = network.predict(posterior.theta, features)
            covariances = posterior.covariances_at(features, outside)
            if isinstance(likelihood, CategoricalLikelihood):
                return self._classes(
                    predictive.class_log_estimate(
                        likelihood, outputs, covariances, self.delta, self.seed
                    )
                )
        else:
            draws = sampling.outputs_of(network, explanation.draws, features)
            if isinstance(likelihood, CategoricalLikelihood):
                logs = predictive.log_probabilities(likelihood, draws)
                return self._classes(predictive.log_estimate(logs, self.delta))
            outputs, covariances = sampling.moments(likelihood, draws)
        means, variances = outputs[0], covariances[:, 0, 0].clip(0)
        if likelihood.name == "gaussian":
            freedom = max(len(self.trial.problem.y) - explanation.capacity.gamma, 1)
            spread = np.sqrt(explanation.predictive_noise + variances)
            return self._numbers(means, special.stdtrit(freedom, _TAILS) * spread)
        near = np.flatnonzero(means + 2 * variances < LARGEST_LOG_RATE)
        means, variances = means[near].clip(-100), variances[near]
        rates = np.exp(means + variances / 2)
        spread = explanation.dispersion * rates + rates**2 * np.expm1(variances)
        found = pd.DataFrame(
            _counts(count_means(means, variances, self.delta), rates, spread), near
        )
        return {str(name): c.to_numpy() for name, c in found.reindex(range(len(features))).items()}

    def _classes(self, logs: np.ndarray) -> Columns:
        target = self.prepared.target
        chances = {f"probability_{target.classes[i]}": np.exp(logs[:, i]) for i in target.ranking}
        return {"prediction": logs.argmax(axis=1)} | chances

    def _numbers(self, means: np.ndarray, offsets: np.ndarray) -> Columns:
        target = self.prepared.target
        values = target.centre + target.spread * np.vstack([means, means + offsets])
        return dict(zip(("prediction", "lower", "upper"), values, strict=True))

    def _frame(self, parts: list[pd.DataFrame], reasons: np.ndarray) -> pd.DataFrame:
        """Return a row for each reason, with gaps where there is no prediction."""
        target = self.prepared.target
        if not parts:
            nothing = np.zeros((0, len(target.classes)))
            parts = [
                pd.DataFrame(
                    self._classes(nothing)
                    if target.classes
                    else self._numbers(np.zeros(0), np.zeros((2, 0)))
                )
            ]
        frame = pd.concat(parts).reindex(range(len(reasons)))
        reasons[frame["prediction"].isna().to_numpy() & (reasons == "")] = _TOO_FAR
        if target.classes:
            codes = frame["prediction"].fillna(-1).to_numpy(int)
            frame["prediction"] = self.prepared.labels.reindex(codes).array
        return frame.assign(reason=reasons)


def _counts(predictions: np.ndarray, means: np.ndarray, variances: np.ndarray) -> Columns:
    """Add the central 95% of a negative binomial count with these moments."""
    means = means.clip(1e-50)
    excess = np.maximum(variances / means - 1, 1e-6)
    # Among millions, a count is as good as continuous, and its quantiles take long to search for.
    small = means * (1 + excess) < 1e7
    ends = np.round(stats.gamma.ppf(_TAILS, means / (1 + excess), scale=1 + excess))
    ends[:, small] = stats.nbinom.ppf(_TAILS, (means / excess)[small], 1 / (1 + excess[small]))
    return {"prediction": predictions, "lower": ends[0], "upper": ends[1]}
