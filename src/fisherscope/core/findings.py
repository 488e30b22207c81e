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
    """A coefficient's 95% half-width today, and the rows that would reach the one asked for.

    Both are infinite if its column is a combination of others.
    """

    name: str
    half_width: float
    rows_needed: float


@dataclass(frozen=True)
class Identifiability:
    """What the data cannot tell about a linear or formula model.

    Attributes:
        unresolved_count: The number of independent combinations left unresolved.
        unresolved: The least resolved of them.
        coefficients: One for each named column.
    """

    unresolved_count: int
    unresolved: tuple[Combination, ...]
    coefficients: tuple[Coefficient, ...]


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
        reliability: Of `delta_error` and `forecast`: "reliable", "rough" or "unreliable".
        doubts: The reasons for "unreliable".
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
