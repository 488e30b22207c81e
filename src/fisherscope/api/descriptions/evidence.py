"""The evidence for a fitted model under a Gaussian prior."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import DataLoader

from fisherscope.adapters.adapted import Adapted, adapt
from fisherscope.adapters.fitted import Fitted
from fisherscope.api.descriptions.arguments import precise_engine
from fisherscope.api.result import Result
from fisherscope.api.verb import verb
from fisherscope.core.arguments import real_number
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.core.phrases import counted, number
from fisherscope.description.data_fit import LogLikelihood
from fisherscope.description.evidence import MarginalLikelihood, marginal_likelihood
from fisherscope.description.occam import curvature_of
from fisherscope.dimension.effort import Effort
from fisherscope.families import Gaussian
from fisherscope.fisher.engine import MAX_RANK
from fisherscope.models.batch import as_tensor
from fisherscope.models.inputs import replayed
from fisherscope.render.dimension_text import CLAIMS, outward
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False, eq=False)
class Evidence(Result, MarginalLikelihood):
    """What `evidence` returns, in nats. Higher is better.

    Attributes:
        value: `log_likelihood` less `penalty` and `occam`.
        lower: The lower end. The ends cover the computation, and not Laplace's approximation.
        upper: The upper end.
        kind: "exact"; "bounds", which are guaranteed; "interval", at 95%; or "estimate", where
            the derivatives' own error matters.
        prior_precision: α.
        chosen: Whether α was searched for.
        log_likelihood: log p(y | θ).
        penalty: α|θ|²/2.
        occam: ½ log det(I + nF/α).
        n: The number of observations.
        d: The number of selected parameters.
        engine: How the log-determinant was computed.
        seed: Of every random choice.
        warnings: What to know before relying on the numbers.
    """

    def plot(self) -> "Figure":
        """Draw the evidence against the prior precision, with θ held where it is."""
        from fisherscope.render.dimension_plots import evidence_by_precision

        ends = self.value, self.lower, self.upper
        return evidence_by_precision(self._curve, self.prior_precision, ends)

    def _summary(self) -> Summary:
        columns = ["evidence", "lower", "upper", "log likelihood", "prior", "Occam factor"]
        terms = (self.log_likelihood, -self.penalty, -self.occam)
        row = [*outward(self.value, self.lower, self.upper), *(f"{term:,.3f}" for term in terms)]
        row[-1] = f"{'≥ ' * (self.kind == 'bounds')}{row[-1]}"
        if self.kind == "exact":
            del columns[1:3], row[1:3]
        prior = f"{number(self.prior_precision)}{', the best for these parameters' * self.chosen}"
        return Summary(
            f"Log evidence of {counted(self.d, 'parameter')}, in nats ({CLAIMS[self.kind]})",
            columns,
            [row],
            [f"Prior precision {prior}; n = {number(self.n)}. Engine: {self.engine}."],
            self.warnings,
            text_columns=0,
        )

    def _fields(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_curve"}


@verb()
def evidence(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    family: Any = None,
    prior_precision: float | None = None,
    params: Any = None,
    max_rank: int = MAX_RANK,
    device: Any = None,
    seed: int = 0,
    tolerance: float | None = None,
    seconds: float | None = None,
) -> Evidence:
    """Return the log probability of y under the prior θ ~ N(0, I/α), by Laplace's method.

        log p(y | θ) - α|θ|²/2 - ½ log det(I + nF/α)

    θ is the model's current parameters, which should be the posterior's mode; a warning says when
    they are not. F is the full Fisher matrix, so the log-determinant is exact or has two ends. For
    a linear model with Gaussian noise, the formula is the evidence itself.

    Args:
        model: Any model that `effective_dimension` takes, fitted to X and y.
        X: The inputs. A `DataLoader` of pairs, or a dict with "labels", brings its own y.
        y: The outcomes, one row an input. A fit that holds its own, and a language model, need
            none.
        family: What the outputs mean. For Gaussian noise, pass `fs.families.Gaussian(sd=...)`.
        prior_precision: α. None chooses the one that maximises the evidence at this θ.
        params: Selects the parameters that have the prior. The others count as known.
        max_rank: The largest matrix side to decompose.
        device: Where to compute. By default, where the model is.
        seed: Of every random choice.
        tolerance: Beyond `max_rank`, the relative half-width to aim for in the log-determinant.
            By default 0.05; a smaller `max_rank` alone gives guaranteed bounds.
        seconds: The most time to spend on narrowing it.

    Returns:
        `value`, `lower`, `upper` and `kind`; `prior_precision`; the three terms; `warnings`.

    Examples:
        One observation y = 2 of a mean whose prior is N(0, 1), so that y ~ N(0, 2):

        >>> import fisherscope as fs
        >>> mean = fs.FunctionModel(lambda theta: theta, [1.0])
        >>> noise = fs.families.Gaussian(sd=1)
        >>> result = fs.evidence(mean, y=[2.0], family=noise, prior_precision=1)
        >>> result.kind, round(result.value, 4)
        ('exact', -2.2655)
    """
    effort = Effort(tolerance, seconds=seconds)
    if prior_precision is not None:
        prior_precision = real_number("prior_precision", prior_precision, above=0)
        if not 1e-100 <= prior_precision <= 1e100:
            raise InputError("prior_precision is out of range. Pass one from 1e-100 to 1e100.")
    labels: list[Any] = []
    inputs = _noting_labels(X, y, labels)
    adapted = adapt(model, inputs, family)
    options = {"family": family, "params": params, "device": device, "seed": seed}
    engine = precise_engine(adapted, None, max_rank=max_rank, **options)
    precisions = adapted.precisions if isinstance(adapted, Fitted) else None
    likelihood = LogLikelihood(engine.source, _outcomes(adapted, X, y, labels), precisions)
    if not isinstance(family, Gaussian) and not adapted.knows_noise:
        engine.source.warnings += _unstated_noise(engine.source.family, likelihood)
    curvature = curvature_of(engine, likelihood.repeats.numpy(), effort.tolerance, effort.seconds)
    return Evidence(**vars(marginal_likelihood(engine, likelihood, curvature, prior_precision)))


def _noting_labels(X: Any, y: Any, labels: list[Any]) -> Any:
    """Return X. A loader is read once, so that a shuffle cannot part its inputs from its labels."""
    if not isinstance(X, DataLoader | Iterator):
        labels += [X["labels"]] if isinstance(X, Mapping) and "labels" in X else []
        return X
    if y is not None:
        raise InputError(
            "X is a loader, whose rows need not line up with y. Let it yield pairs (x, y) and "
            "leave y out, or pass arrays."
        )

    def items(loader: Iterable[Any]) -> Iterator[Any]:
        for item in replayed(loader):
            pair = isinstance(item, list | tuple) and len(item) > 1
            label = item.get("labels") if isinstance(item, Mapping) else item[1] if pair else None
            labels.extend([] if label is None else [as_tensor(label, "y").clone()])
            yield item

    return items(X)


def _outcomes(adapted: Adapted, X: Any, y: Any, labels: list[Any]) -> Any:
    """Return y in the order of the engine's inputs, or None where it has its own or none."""
    if adapted.readout is not None:
        if adapted.readout.predicts_inputs:
            return y
        mask = X.get("attention_mask") if isinstance(X, Mapping) else None
        padded_left = mask is not None and not all(row[0] for row in mask)
        if isinstance(adapted.X, Iterator) or (padded_left and adapted.readout.counts_positions):
            raise UnsupportedError(
                "These texts are rearranged to take their padding out, so y would not line up. "
                "Pass the tokenizer's output for all of them at once, padded on the right, or "
                "texts of one length."
            )
    if y is None and labels:
        if len(labels) > 1 and len({label.shape[1:] for label in labels}) > 1:
            raise InputError("The loader's labels change shape between batches. Pad them alike.")
        y = labels[0] if len(labels) == 1 else torch.cat(labels)
    return adapted.y if y is None else adapted.arranged(y, "y")


def _unstated_noise(family: Any, likelihood: LogLikelihood) -> list[str]:
    """Return a warning if the residuals contradict a standard deviation that nobody chose."""
    if not isinstance(family, Gaussian):
        return []
    constant = math.log(2 * math.pi * family.sd**2)
    ratio = math.sqrt(max(-2 * likelihood.value / likelihood.size - constant, 1e-30))
    if abs(math.log(ratio)) <= 0.1 + 2 / math.sqrt(likelihood.size):
        return []
    return [
        f"The standard deviation of the noise is taken to be {family.sd:.3g}, and that of the "
        f"residuals is {ratio * family.sd:.3g}. Pass it as family=fs.families.Gaussian(sd=...)."
    ]
