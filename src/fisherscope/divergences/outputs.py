"""The law that an array of outputs describes, for each family."""

from torch import Tensor

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw
from fisherscope.families import Family, Gaussian
from fisherscope.families.glm import split_weights

FINITE_FORMS = {
    "probabilities": Form.MEASURE,
    "log_probabilities": Form.LOG_MEASURE,
    "categorical": Form.LOGITS,
    "bernoulli": Form.SUCCESS_LOGIT,
    "bernoulli_probabilities": Form.SUCCESS,
}
FAMILY_NAMES = (*FINITE_FORMS, "gaussian", "gaussian_logvar", "poisson", "poisson_rates")
# The others describe one distribution with each entry.
USES_LAST_AXIS = ("probabilities", "log_probabilities", "categorical", "gaussian_logvar")


def family_law(family: Family, outputs: Tensor) -> Law:
    """Return the law of one observation at each of a model's outputs (..., k), unchecked."""
    family, outputs, _ = split_weights(family, outputs)
    name, single = family.name, outputs.shape[-1] == 1
    if name == "Normal":
        return NormalLaw(*outputs.unbind(-1))
    if name == "categorical" and single:
        raise InputError('The model gives one logit. Use family="bernoulli" for that.')
    if name == "probabilities" and single:
        name = "bernoulli_probabilities"
    name = "poisson_rates" if name == "Poisson" else name
    if name not in FAMILY_NAMES:
        raise UnsupportedError(
            f"The family {name!r} gives a Fisher matrix, but no δ-estimate. Only classes, "
            "Gaussians and Poisson counts have one."
        )
    sd = outputs.new_tensor(family.sd) if isinstance(family, Gaussian) else None
    return output_law(outputs if name in USES_LAST_AXIS else outputs.squeeze(-1), name, sd)


def output_law(outputs: Tensor, family: str, sd: Tensor | None = None) -> Law:
    """Return the law of float64 outputs, unchecked. The family "gaussian" needs `sd`."""
    if family in FINITE_FORMS:
        values = outputs if family in USES_LAST_AXIS else outputs[..., None]
        return Finite(values, FINITE_FORMS[family])
    if family == "gaussian":
        assert sd is not None
        return NormalLaw(outputs, sd)
    if family != "gaussian_logvar":
        return PoissonLaw(outputs.exp() if family == "poisson" else outputs)
    if outputs.shape[-1] % 2:
        raise InputError(
            f'The family "gaussian_logvar" needs a log variance for each mean, and the last axis '
            f"has {outputs.shape[-1]} entries. Put the means first, then the log variances."
        )
    means, log_variances = (half.squeeze(-1) for half in outputs.chunk(2, dim=-1))
    return NormalLaw(means, (log_variances / 2).exp())
