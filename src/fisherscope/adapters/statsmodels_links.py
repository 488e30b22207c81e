"""From a GLM's linear predictor to the scale that its family takes: a mean, its log or its logit.

The Fisher matrix in the coefficients is the same on any scale.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from statsmodels.genmod.families import links
from torch import Tensor

from fisherscope.core.errors import UnsupportedError

Map = Callable[[Tensor], Tensor]

INVERSE_SCALES: dict[str, Map] = {"mean": torch.clone, "log": torch.exp, "logit": torch.sigmoid}


def rescaling(link: Any, scale: str) -> Map | None:
    """Return the map from the linear predictor to `scale`, or None if it is already on it."""
    name = next((kind.__name__ for kind in _KNOWN if isinstance(link, kind)), None)
    # Every link of a probability derives from Logit, so an unknown one must not pass for it.
    if name is None or (name == "Logit" and type(link).__name__.lower() != "logit"):
        raise UnsupportedError(
            f"The link {type(link).__name__} is not supported. Write the model as an "
            "fs.FunctionModel."
        )
    if name == "CDFLink":
        return partial(_by_distribution, link.dbn, scale)
    identity = name == "Power" and link.power == 1
    if (name, scale) in (("Logit", "logit"), ("Log", "log")) or (identity and scale == "mean"):
        return None
    if name == "Power" and scale == "mean":
        return partial(torch.pow, exponent=1 / link.power)
    return partial(_rescaled, name, getattr(link, "power", getattr(link, "alpha", 0)), scale)


_KNOWN = (
    *(links.Probit, links.Cauchy, links.CLogLog, links.LogLog, links.CDFLink, links.Logit),
    *(links.Log, links.LogC, links.Power, links.NegativeBinomial),
)


def _by_distribution(distribution: Any, scale: str, eta: Tensor) -> Tensor:
    log_mean = _LogTail.apply(eta, distribution, False)[0]
    if scale != "logit":
        return log_mean if scale == "log" else log_mean.exp()
    return log_mean - _LogTail.apply(eta, distribution, True)[0]


class _LogTail(torch.autograd.Function):
    """The log of the lower or upper tail of any scipy distribution, and its derivative."""

    @staticmethod
    def forward(eta: Tensor, distribution: Any, upper: bool) -> tuple[Tensor, Tensor]:
        points = eta.detach().cpu().numpy()
        with np.errstate(all="ignore"):
            logs = distribution.logsf(points) if upper else distribution.logcdf(points)
            slopes = np.exp(distribution.logpdf(points) - logs) * (-1 if upper else 1)
        return eta.new_tensor(logs), eta.new_tensor(slopes)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
        ctx.mark_non_differentiable(output[1])
        ctx.save_for_backward(output[1])
        ctx.save_for_forward(output[1])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor, None, None]:
        return upstream[0] * ctx.saved_tensors[0], None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Tensor, None]:
        return tangents[0] * ctx.saved_tensors[0], None

    @staticmethod
    def vmap(info: Any, in_dims: Any, *arguments: Any) -> Any:
        return _LogTail.apply(*arguments), (in_dims[0], in_dims[0])


def _rescaled(link: str, constant: float, scale: str, eta: Tensor) -> Tensor:
    log_mean = _log_mean(link, constant, eta)
    if scale != "logit":
        return log_mean if scale == "log" else log_mean.exp()
    mirror = {"Probit": "Probit", "Cauchy": "Cauchy", "CLogLog": "LogLog", "LogLog": "CLogLog"}
    if link in mirror:
        # 1 - μ is the mirror image's mean at -η, which keeps the far tail's digits.
        return log_mean - _log_mean(mirror[link], constant, -eta)
    return log_mean - _log_complement(log_mean)


def _log_mean(link: str, constant: float, eta: Tensor) -> Tensor:
    match link:
        case "Logit":
            return torch.nn.functional.logsigmoid(eta)
        case "Probit":
            return torch.special.log_ndtr(eta)
        case "Cauchy":
            return (torch.atan2(torch.ones_like(eta), -eta) / math.pi).log()
        case "CLogLog":
            return _log_complement(-eta.exp())
        case "LogLog":
            return -(-eta).exp()
        case "Log":
            return eta
        case "LogC":
            return _log_complement(eta)
        case "NegativeBinomial":
            return -(constant * torch.expm1(-eta)).log()
    return eta.pow(1 / constant).log()


def _log_complement(log_p: Tensor) -> Tensor:
    return (-torch.expm1(log_p)).log()
