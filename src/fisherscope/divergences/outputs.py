"""The law that an array of outputs describes, for each family."""

from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.divergences.finite import Finite, Form
from fisherscope.divergences.laws import Law, NormalLaw, PoissonLaw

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
