"""What a model-selection report finds. The fields of these records are the keys of its JSON."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dimension:
    """The effective dimension of one fit, at the table's number of rows."""

    kind: str
    value: float
    lower: float
    upper: float


@dataclass(frozen=True)
class Curve:
    """The same fit's measures at other numbers of rows."""

    n: tuple[int, ...]
    effective_dimension: tuple[float, ...]
    resolved: tuple[int, ...]
    mackay_gamma: tuple[float, ...]


@dataclass(frozen=True)
class Mean:
    """A mean over the table's rows. Its standard error is that of any sampling behind it."""

    value: float
    standard_error: float


@dataclass(frozen=True)
class Forecast:
    """The log loss above the truth expected with `rows` rows, and its fall from today's."""

    times: int
    rows: int
    error: float
    gain: float


@dataclass(frozen=True)
class Combination:
    """Standardised columns whose weighted effect is known only to ± `half_width`, at 95%."""

    weights: dict[str, float]
    half_width: float


@dataclass(frozen=True)
class Coefficient:
    """One column's effect, from the fit with no penalty, with its 95% interval.

    Attributes:
        estimate: The effect of one standard deviation of the column, or of a level against the
            commonest. It is in standard deviations of the target, log odds, or log rate. If the
            half-width is infinite, it is only the value that the penalised fit chose.
        half_width: In the same units. Infinite if the column is a combination of others, or its
            effect is `one_sided`.
        rows_needed: To bring the half-width to the one asked for.
        unit_estimate: The effect of one of the column's own units, in the target's own units, log
            odds or log rate.
        unit_half_width: In those units.
        is_level: Whether the column marks a level of a factor.
        one_sided: Whether separation leaves the effect unbounded on at least one side.
        classes: The log odds are of the first of these against the second. Among more than two
            classes, they are the least known pair.
        by_class: Each class's `unit_estimate` against the first in sorted order. All are known
            to `unit_half_width` or better.
    """

    name: str
    half_width: float
    rows_needed: float
    estimate: float
    unit_estimate: float
    unit_half_width: float
    is_level: bool
    one_sided: bool
    classes: tuple[str, ...]
    by_class: dict[str, float]


@dataclass(frozen=True)
class Identifiability:
    """A linear or formula model's effects, and what the data cannot tell about them.

    Attributes:
        unresolved_count: The number of independent combinations left unresolved.
        unresolved: The least resolved of them.
        coefficients: One for each named column.
        covariance: Behind the half-widths: "model", or the sandwich "robust", "clustered" or
            "serial".
        covariance_reason: The same in words.
        nested: Whether some term, such as a:b after a, is measured apart from earlier ones. The
            effect of a is then an average over the table, and not that at b = 0.
        doubts: Reasons to take the half-widths as rough.
    """

    unresolved_count: int
    unresolved: tuple[Combination, ...]
    coefficients: tuple[Coefficient, ...]
    covariance: str
    covariance_reason: str
    nested: bool
    doubts: tuple[str, ...]


@dataclass(frozen=True)
class Sampling:
    """How a posterior was sampled. With no chains, Laplace's was used.

    Attributes:
        draws: Over all the chains.
        r_hat: Of the predictions. It is near 1 if the chains agree.
        divergences: The share of trajectories that blew up.
    """

    chains: int = 0
    draws: int = 0
    r_hat: float = 1.0
    divergences: float = 0.0


@dataclass(frozen=True)
class ModelFindings:
    """One candidate. Losses and errors are in nats a row.

    Attributes:
        type: "baseline", "linear", "formula" or "network".
        log_loss: Cross-validated. This alone decides.
        difference: From the best candidate's log loss.
        standard_error: Of that difference, paired by row.
        accuracy: Cross-validated, for classes.
        rmse: Cross-validated, in the target's units, for numbers.
        resolved: The eigenvalues of the normalised Fisher matrix at or above 1/κ.
        mackay_gamma: MacKay's number of well-determined parameters.
        delta_error: The uncertainty if this model is right. Not for ranking.
        excess_error: Against the stacked mixture of the candidates.
        mixture_weight: Its weight in that mixture.
        penalty: λ in loss + λ‖weights‖²/2, where the loss is summed over rows.
        noise_variance: RSS/(n - γ), in the target's units squared, for the Gaussian family.
        laplace_loss_increase: How much worse the Laplace predictive cross-validates than the fit.
        forecast: At 1, 2, 5 and 10 times the rows.
        reliability: Of `delta_error`: "reliable", "rough" or "unreliable".
        doubts: The reasons for "unreliable".
        forecast_reliability: The same for `forecast`.
        forecast_doubts: The reasons for that.
        posterior: Behind `delta_error` and the predictions: "laplace" or "sampled".
        sampling: The sampler's diagnostics.
        rounds: How many times it was cross-validated. Close calls get more than one.
    """

    name: str
    type: str
    parameters: int
    log_loss: float
    difference: float
    standard_error: float
    accuracy: float | None
    rmse: float | None
    effective_dimension: Dimension
    resolved: int
    mackay_gamma: float
    curve: Curve
    delta_error: Mean
    excess_error: Mean
    mixture_weight: float
    penalty: float
    noise_variance: float | None
    converged: bool
    laplace_loss_increase: Mean
    forecast: tuple[Forecast, ...]
    reliability: str
    doubts: tuple[str, ...]
    identifiability: Identifiability | None
    forecast_reliability: str
    forecast_doubts: tuple[str, ...]
    posterior: str
    sampling: Sampling
    rounds: int


@dataclass(frozen=True, repr=False, eq=False)
class Findings:
    """A whole report. The public `Report` describes its fields."""

    target: str
    family: str
    family_reason: str
    classes: dict[str, int]
    rows_used: int
    rows_dropped: int
    dropped: dict[str, int]
    predictors: tuple[str, ...]
    left_out: dict[str, str]
    folds: str
    best: str
    recommended: str
    indistinguishable: tuple[str, ...]
    recommendation: str
    models: tuple[ModelFindings, ...]
    delta: float
    half_width: float
    seed: int
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    decided: bool
    _reading_notes: tuple[str, ...]
