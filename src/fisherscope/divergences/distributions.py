"""`torch.distributions` and `scipy.stats` objects as laws, and back."""

from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch import distributions as td

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.divergences import laws
from fisherscope.divergences.finite import Finite, Form
from fisherscope.execution.random_state import random_state_kept
from fisherscope.numerics.real_arrays import (
    Origin,
    as_float64,
    check_measure,
    common_shape,
    extremes,
    finite_tensor,
    real_array,
)

CLOSED_FORMS = (
    "categorical, Bernoulli, normal, multivariate normal, Poisson, gamma, beta and Dirichlet"
)
_PREDICTIONS = "Pass a frozen categorical, Bernoulli, normal or Poisson distribution."
_EXPORTED: dict[type, tuple[Any, str]] = {
    laws.NormalLaw: (td.Normal, "norm"),
    laws.StudentTLaw: (td.StudentT, "t"),
    laws.PoissonLaw: (td.Poisson, "poisson"),
}


@dataclass(frozen=True)
class Converted:
    """A law, with the shift, scale or labels that move it off its usual support, by name."""

    law: laws.Law
    origin: Origin
    placement: dict[str, np.ndarray] = field(default_factory=dict)


def is_distribution(value: Any) -> bool:
    return isinstance(value, td.Distribution) or any(
        base.__module__.startswith("scipy.stats") for base in type(value).__mro__
    )


def converted(name: str, distribution: Any, remedy: str = _PREDICTIONS) -> Converted:
    """Return a distribution object as a law, with its parameters checked."""
    placement: dict[str, np.ndarray]
    if isinstance(distribution, td.Distribution):
        law, placement = _from_torch(distribution), {}
        law = law if law and _is_as_its_base(distribution) else None
        given = [t for t, _ in law.tensors()] if law else []
        # A covariance is derived in float64, so only the mean has the user's type.
        origin = Origin.of(*(given[:1] if isinstance(law, laws.MultivariateNormalLaw) else given))
    else:
        (law, placement), origin = _from_scipy(name, distribution), Origin()
    if law is None:
        raise UnsupportedError(
            f"{name} is a {title(distribution)}, which has no closed form here. {remedy}"
        )
    return Converted(checked(name, law.mapped(lambda t, _: as_float64(t))), origin, placement)


def same_placement(first: Converted, second: Converted) -> bool:
    pairs = [(value, second.placement.get(key)) for key, value in first.placement.items()]
    return first.placement.keys() == second.placement.keys() and all(
        np.all(own == other) for own, other in pairs
    )


def title(value: Any) -> str:
    """Return a short name for a distribution object, or for anything else."""
    return str(getattr(getattr(value, "dist", None), "name", type(value).__name__))


def exported(law: laws.Law, origin: Origin) -> Any:
    """Return a normal, Student t or Poisson law as a torch or scipy object, and others as None."""
    if type(law) not in _EXPORTED:
        return None
    values = [origin.restore(tensor) for tensor, _ in law.expanded(law.shape).tensors()]
    in_torch, in_scipy = _EXPORTED[type(law)]
    if origin.dtype is not None:
        return in_torch(*values, validate_args=False)
    return getattr(import_module("scipy.stats"), in_scipy)(*values)


def checked(name: str, law: Any) -> Any:
    """Return `law`, or refuse parameters that no distribution has."""
    if isinstance(law, Finite):
        check_form(name, law.values, law.form)
        return law
    common_shape(**{k: t.shape[: t.ndim - law.event_axes.get(k, 0)] for k, t in vars(law).items()})
    for key, tensor in vars(law).items():
        signed = key in ("location", "covariance") or isinstance(law, laws.PoissonLaw)
        finite_tensor(f"The {key} of {name}", tensor, positive=not signed)
    if isinstance(law, laws.PoissonLaw):
        check_measure(f"The rate of {name}", law.rate)
    if (
        isinstance(law, laws.MultivariateNormalLaw)
        and torch.linalg.cholesky_ex(law.covariance)[1].any()
    ):
        raise InputError(
            f"The covariance of {name} is not positive definite, so it has no density. Drop the "
            "directions in which it does not vary."
        )
    return law


def check_form(name: str, values: Any, form: Form) -> None:
    """Refuse an array or tensor whose entries cannot be of this form."""
    if form is Form.SUCCESS_LOGIT:
        if np.isnan(extremes(values)[0]):
            raise InputError(f"{name} contains NaN. Remove or replace those entries.")
        return
    check_measure(name, values, log=form in (Form.LOG_MEASURE, Form.LOGITS))
    least, greatest = extremes(values)
    if form is Form.SUCCESS and greatest > 1:
        raise InputError(
            f"{name} contains {greatest:g}, but a success probability is at most 1. Name the "
            "family that these values belong to."
        )
    if form is Form.LOGITS and least == -np.inf:
        tops = values.amax(-1) if isinstance(values, Tensor) else values.max(-1)
        if extremes(tops)[0] == -np.inf:
            raise InputError(f"{name} has a row of logits that are all -inf. Allow some outcome.")


def _from_torch(d: td.Distribution) -> laws.Law | None:
    if isinstance(d, td.OneHotCategorical):
        d = d._categorical
    if isinstance(d, td.Categorical | td.Bernoulli):
        # torch clamps whichever of probs and logits it derives, so only the given one is exact.
        logits = d._param is vars(d).get("logits")
        if isinstance(d, td.Bernoulli):
            return Finite(d._param[..., None], Form.SUCCESS_LOGIT if logits else Form.SUCCESS)
        return Finite(d._param, Form.LOGITS if logits else Form.MEASURE)
    if isinstance(d, td.Normal):
        return laws.NormalLaw(d.loc, d.scale)
    if isinstance(d, td.StudentT):
        return laws.StudentTLaw(d.df, d.loc, d.scale)
    if isinstance(d, td.MultivariateNormal | td.LowRankMultivariateNormal):
        return laws.MultivariateNormalLaw(d.loc, _covariance(d))
    if isinstance(d, td.Poisson):
        return laws.PoissonLaw(d.rate)
    if isinstance(d, td.Gamma):
        return laws.GammaLaw(d.concentration, d.rate)
    if isinstance(d, td.Beta):
        return laws.DirichletLaw(torch.stack([d.concentration1, d.concentration0], -1))
    return laws.DirichletLaw(d.concentration) if isinstance(d, td.Dirichlet) else None


def _covariance(d: Any) -> Tensor:
    """Derive it in float64 from the matrix that was given, which torch stores first."""
    if isinstance(d, td.LowRankMultivariateNormal):
        factor = d.cov_factor.double()
        return factor @ factor.mT + torch.diag_embed(d.cov_diag.double())
    given = next(key for key in vars(d) if key == "scale_tril" or key.endswith("_matrix"))
    matrix = getattr(d, given).double()
    if given == "scale_tril":
        return matrix.tril() @ matrix.tril().mT
    return matrix if given == "covariance_matrix" else torch.linalg.inv_ex(matrix).inverse


def _is_as_its_base(d: td.Distribution) -> bool:
    """Whether a subclass keeps the density of torch's class, as a truncated one does not."""
    own: Any = next(k for k in type(d).__mro__ if k.__module__.startswith("torch.distributions"))
    if type(d).log_prob is own.log_prob:
        return True
    with random_state_kept(), torch.no_grad():
        torch.default_generator.manual_seed(0)
        points = own.sample(d, (4,))
        try:
            return torch.allclose(d.log_prob(points), own.log_prob(d, points), atol=1e-5)
        except (ValueError, RuntimeError):
            return False


def _from_scipy(name: str, d: Any) -> tuple[laws.Law | None, dict[str, np.ndarray]]:
    def tensor(value: Any) -> Tensor:
        return as_float64(real_array(f"A parameter of {name}", value))

    kind = type(d).__name__
    if kind in ("Normal", "StandardNormal"):
        return laws.NormalLaw(tensor(d.mean()), tensor(d.standard_deviation())), {}
    if kind == "multivariate_normal_frozen":
        return laws.MultivariateNormalLaw(tensor(d.mean), tensor(d.cov)), {}
    if kind == "dirichlet_frozen":
        return laws.DirichletLaw(tensor(d.alpha)), {}
    if kind == "multinomial_frozen" and np.all(d.n == 1):
        return Finite(tensor(d.p)), {}
    if kind == "rv_sample":
        usual = np.array_equal(d.xk, np.arange(len(d.xk)))
        return Finite(tensor(d.pk)), {} if usual else {"outcomes": d.xk}
    if not kind.endswith("_frozen") or not hasattr(d, "dist"):
        return None, {}

    names = [*(d.dist.shapes or "").replace(",", " ").split(), "loc", "scale"]
    given = {"loc": 0, "scale": 1, **dict(zip(names, d.args, strict=False)), **d.kwds}
    v = {key: tensor(value) for key, value in given.items()}
    common_shape(**{key: value.shape for key, value in v.items()})
    v = dict(zip(v, torch.broadcast_tensors(*v.values()), strict=True))
    moved = {"loc": v["loc"].numpy()} if v["loc"].any() else {}
    match d.dist.name:
        case "norm":
            return laws.NormalLaw(v["loc"], v["scale"]), {}
        case "t":
            return laws.StudentTLaw(v["df"], v["loc"], v["scale"]), {}
        case "bernoulli":
            return Finite(v["p"][..., None], Form.SUCCESS), moved
        case "poisson":
            return laws.PoissonLaw(v["mu"]), moved
        case "gamma":
            return laws.GammaLaw(v["a"], 1 / v["scale"]), moved
        case "beta":
            stretched = {"scale": v["scale"].numpy()} if (v["scale"] != 1).any() else {}
            return laws.DirichletLaw(torch.stack([v["a"], v["b"]], -1)), moved | stretched
    return None, {}
