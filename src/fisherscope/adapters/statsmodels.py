"""The results of statsmodels' OLS, WLS, GLM, Logit, Probit, Poisson and MNLogit."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch
from statsmodels.discrete import discrete_model as discrete
from statsmodels.genmod import families
from statsmodels.genmod.generalized_linear_model import GLM
from statsmodels.regression.linear_model import OLS, WLS
from torch import Tensor

from fisherscope.adapters.fitted import (
    NO_WEIGHTS,
    UNIT_DISPERSION,
    Fitted,
    Predictor,
    check_predictions,
    dense_design,
    distinct,
    rejections_explained,
    zeroed,
)
from fisherscope.adapters.statsmodels_links import INVERSE_SCALES, rescaling
from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.core.phrases import quoted
from fisherscope.families import Bernoulli, Categorical, Family, Gaussian, Poisson
from fisherscope.families.glm import NegativeBinomial, PowerVariance, Weighted, unit_family

# By exact class: subclasses such as GEE and GLMGam have other likelihoods.
_MODELS = (OLS, WLS, GLM, discrete.Logit, discrete.Probit, discrete.Poisson, discrete.MNLogit)
_FIXED_SCALE = ("fixed scale", "fixed_scale")


def adapt(results: Any, X: Any) -> Fitted:
    """Rebuild the linear predictor in torch. With X=None, use the rows that it was fitted to."""
    model = _checked_model(results)
    name, params = type(model).__name__, np.asarray(results.params)
    with rejections_explained("statsmodels"):
        design = dense_design(model.exog if X is None else _exog(results, X))
    if design.ndim != 2 or design.shape[1] != len(params):
        raise InputError(
            f"X has shape {tuple(design.shape)}, and the {name} was fitted to {len(params)} "
            "columns. Pass the same columns, with the constant if it had one, or X=None for the "
            "fitted rows."
        )
    own_rows = X is None or np.array_equal(design.numpy(), model.exog)
    warnings = _warnings(results, own_rows)
    if isinstance(model, discrete.MNLogit):
        family: Family = Categorical()
        predictor = Predictor(
            [params.T], [None], final=partial(torch.nn.functional.pad, pad=(1, 0))
        )
        inverse_link: Any = partial(torch.softmax, dim=-1)
    else:
        family, scale, link = _family_scale_and_link(results)
        predictor = Predictor([params[None]], [None], final=rescaling(link, scale))
        inverse_link = INVERSE_SCALES[scale]

    offset = _offset(model) if own_rows else None
    inputs: tuple[Tensor, ...]
    inputs = (design,) if offset is None else (design, torch.from_numpy(offset))
    with torch.no_grad():
        outputs = predictor(*inputs)
    if not outputs.isfinite().all():
        row = int((~outputs.isfinite()).any(-1).nonzero()[0])
        raise InputError(f"At row {row} the {name}'s mean is outside its family's range. Drop it.")
    with rejections_explained("statsmodels"):
        expected = model.predict(params) if own_rows else results.predict(_copied(X))
    check_predictions(inverse_link(outputs), expected, name=f"the {name}", tolerance=1e-7)

    if isinstance(family, PowerVariance) and _dispersion(results) is None:
        warnings += (UNIT_DISPERSION,)
    weights = _weights(results, family, own_rows) * np.ones(len(design))
    knows_noise = not isinstance(family, Gaussian) or _dispersion(results) is not None
    if (weights != 1).any():
        family = Weighted(family)
        offsets = np.zeros(len(design)) if offset is None else offset
        inputs = (design, torch.from_numpy(offsets), torch.from_numpy(weights))
    penalty = None if _is_regularized(results) else np.zeros(params.size)
    return Fitted(
        *(predictor, inputs, family, warnings),
        y=model.endog if own_rows else None,
        knows_noise=knows_noise,
        freedom=results.df_resid if _estimates_dispersion(results) else np.inf,
        penalty=penalty,
        columns=distinct(model.exog_names),
        outputs=list(getattr(model, "_ynames_map", {}).values())[1:],
        **_noise_model(results, unit_family(family), own_rows),
    )


def _noise_model(results: Any, family: Family, own_rows: bool) -> dict[str, Any]:
    """Return the fields of `Fitted` that say how the fit's noise differs from its family's."""
    model, fields = results.model, dict[str, Any]()
    if (name := getattr(results, "cov_type", "nonrobust")) not in ("nonrobust", *_FIXED_SCALE):
        fields |= {"covariance": np.array(results.cov_params()), "covariance_name": quoted(name)}
        if results.use_t:
            fields["covariance_freedom"] = getattr(results, "df_resid_inference", results.df_resid)
    weights = getattr(model, "var_weights" if isinstance(model, GLM) else "weights", 1.0)
    weights = np.broadcast_to(weights if own_rows else 1.0, len(model.exog))
    if isinstance(family, Gaussian):
        return fields | ({"precisions": np.where(weights > 0, weights, 1.0)} if own_rows else {})
    single = "one trial" if isinstance(family, Bernoulli) else "a plain Poisson count"
    left_out = {
        f"dispersion of {_dispersion(results) or 1:.3g}": _dispersion(results) not in (1, None),
        "variance weights": (weights != 1).any(),
        "numbers of trials": own_rows and np.any(getattr(model, "n_trials", 1) != 1),
    }
    if names := [name for name, present in left_out.items() if present]:
        fields["prediction_warnings"] = (
            f"The parameters' covariance allows for the fit's {' and '.join(names)}, but each "
            f"prediction is of {single}.",
        )
    return fields


def _estimates_dispersion(results: Any) -> bool:
    given = isinstance(getattr(results.model, "scaletype", None), float)
    fixed = given or getattr(results, "cov_type", "") in _FIXED_SCALE
    return not fixed and _dispersion(results) not in (1, None) and results.df_resid > 0


def _checked_model(results: Any) -> Any:
    if hasattr(results, "fit") and not hasattr(results, "model"):
        raise InputError(f"The {type(results).__name__} is not fitted. Pass what its fit returns.")
    model = getattr(results, "model", results)
    if type(model) not in _MODELS:
        raise UnsupportedError(
            f"statsmodels' {type(model).__name__} is not supported. Pass the results of "
            f"{', '.join(kind.__name__ for kind in _MODELS)}, or write the model as an "
            "fs.FunctionModel."
        )
    if hasattr(results, "constraints"):
        raise UnsupportedError(
            "The fit has linear constraints, so its parameters are not free. Fit the model in "
            "terms of those that are."
        )
    if model.exog is None:
        raise InputError("The results' data were removed. Pass results that still hold them.")
    return model


def _copied(X: Any) -> Any:
    return X.detach().cpu().double().numpy() if isinstance(X, Tensor) else copy.copy(X)


def _exog(results: Any, X: Any) -> np.ndarray:
    """Return the design matrix that `results.predict` builds, through the formula if any."""
    return results._transform_predict_exog(_copied(X), transform=True)[0]


def _is_regularized(results: Any) -> bool:
    # A refit on the selected columns has the class of an ordinary fit.
    refitted = getattr(results, "regularized", False)
    return refitted or type(results).__name__.startswith(("L1", "Regularized"))


def _dispersion(results: Any) -> float | None:
    with np.errstate(all="ignore"):
        scale = float(getattr(results, "scale", np.nan))
    if getattr(results, "cov_type", "") in _FIXED_SCALE:
        # Before statsmodels 0.15, `scale` is still the one that the residuals give.
        scale = float(results.cov_kwds["scale"])
    return scale if 0 < scale < np.inf else None


def _family_scale_and_link(results: Any) -> tuple[Family, str, Any]:
    """Return the family, the scale of the mean that it takes as output, and the model's link."""
    model, links, dispersion = results.model, families.links, _dispersion(results) or 1.0
    if isinstance(model, WLS):
        return Gaussian(sd=dispersion**0.5), "mean", links.Identity()
    if isinstance(model, discrete.Poisson):
        return Poisson(), "log", links.Log()
    if not isinstance(model, GLM):
        is_logit = isinstance(model, discrete.Logit)
        return Bernoulli(), "logit", links.Logit() if is_logit else links.Probit()
    own = model.family
    _require_own_variance(own)
    powers = {families.Gamma: 2, families.InverseGaussian: 3}
    if type(own) is families.Gaussian:
        return Gaussian(sd=dispersion**0.5), "mean", own.link
    if type(own) is families.Binomial:
        return Bernoulli(), "logit", own.link
    if type(own) is families.Poisson:
        return Poisson(), "log", own.link
    if type(own) is families.NegativeBinomial:
        return NegativeBinomial(own.alpha, dispersion), "log", own.link
    if type(own) is families.Tweedie or type(own) in powers:
        return PowerVariance(powers.get(type(own)) or own.var_power, dispersion), "log", own.link
    raise UnsupportedError(
        f"The GLM family {type(own).__name__} is not one of statsmodels' own. Write the model as "
        "an fs.FunctionModel, with an fs.families.Family."
    )


def _require_own_variance(family: Any) -> None:
    """Refuse a quasi-likelihood that was made by assigning to a family's `variance`."""
    means = np.array([0.2, 0.7])
    powers = {families.Gaussian: 0, families.Poisson: 1, families.Gamma: 2}
    usual = {kind: means**power for kind, power in powers.items()} | {
        families.InverseGaussian: means**3,
        families.Tweedie: means ** getattr(family, "var_power", 0),
        families.Binomial: means * (1 - means),
        families.NegativeBinomial: means + getattr(family, "alpha", 0) * means**2,
    }
    if type(family) in usual and not np.allclose(family.variance(means), usual[type(family)]):
        raise UnsupportedError(
            f"The {type(family).__name__} family has been given another variance function. Write "
            "the model as an fs.FunctionModel, with an fs.families.Family."
        )


def _offset(model: Any) -> np.ndarray | None:
    # statsmodels has already taken the logarithm of an exposure.
    parts = [getattr(model, name, None) for name in ("offset", "exposure")]
    given = [np.asarray(part, np.float64) for part in parts if part is not None]
    return sum(given, start=np.zeros(len(model.exog))) if given else None


def _row_weights(model: Any) -> np.ndarray:
    names = ("freq_weights", "var_weights", "n_trials") if isinstance(model, GLM) else ("weights",)
    weights = np.ones(len(model.exog))
    for name in names:
        weights = weights * np.asarray(getattr(model, name, 1.0))
    return weights


def _weights(results: Any, family: Family, own_rows: bool) -> np.ndarray | float:
    """Return how many observations each row is worth. A quasi-likelihood's scale divides it."""
    weights = _row_weights(results.model) if own_rows else 1.0
    has_no_dispersion = isinstance(family, Bernoulli | Poisson)
    return weights / (_dispersion(results) or 1.0) if has_no_dispersion else weights


def _warnings(results: Any, own_rows: bool) -> tuple[str, ...]:
    model, warnings = results.model, []
    if not own_rows:
        offsets = (
            "The fit's offsets or exposures belong to its own rows, so each row of X has offset 0. "
            "Pass X=None to use the fitted rows."
        )
        warnings += [offsets] * (_offset(model) is not None)
        warnings += [NO_WEIGHTS] * bool((_row_weights(model) != 1).any())
    elif isinstance(model, GLM):
        total = float(np.sum(model.freq_weights * model.n_trials))
        if total != len(model.exog):
            warnings.append(
                f"The {len(model.exog):,} rows stand for {total:,.0f} observations, and n counts "
                "rows unless it is given."
            )
    report = getattr(results, "mle_retvals", None) or {}
    if not report.get("converged", getattr(results, "converged", True)):
        warnings.append("statsmodels reports that the fit did not converge.")
    if _is_regularized(results):
        warnings += zeroed(np.asarray(results.params))
    elif _lost_rank(model):
        warnings.append(
            "The columns differ so much in scale that statsmodels took them to be collinear, so "
            "its coefficients and their errors may be far off. Centre and scale the columns, and "
            "fit again."
        )
    return tuple(warnings)


def _lost_rank(model: Any) -> bool:
    """Return whether statsmodels, which does not scale the columns, found too low a rank."""
    if not isinstance(model, WLS | GLM):
        return False
    rank = model.df_model + (1 if isinstance(model, GLM) else model.k_constant)
    if rank >= model.exog.shape[1]:
        return False
    rows = model.exog[_row_weights(model) > 0]
    lengths = np.linalg.norm(rows, axis=0)
    return bool(np.linalg.matrix_rank(rows / np.where(lengths > 0, lengths, 1)) > rank)
