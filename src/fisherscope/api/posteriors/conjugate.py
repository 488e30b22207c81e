"""Priors that data update in closed form."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from fisherscope.core.errors import InputError
from fisherscope.generalization import conjugate
from fisherscope.generalization.posterior import Measure, Posterior
from fisherscope.numerics.real_arrays import Origin, common_shape, extremes, finite_tensor


class Conjugate(Posterior):
    """A prior or posterior. Its parameters may be arrays, which make a batch of them."""

    _signed: ClassVar[tuple[str, ...]] = ("mean",)

    def __init__(self, **given: Any) -> None:
        self._origin = Origin.of(*given.values())
        tensors = {
            name: finite_tensor(name, value, positive=name not in self._signed)
            for name, value in given.items()
        }
        shape = common_shape(**{name: tensor.shape for name, tensor in tensors.items()})
        if 0 in shape:
            raise InputError(f"The parameters have shape {shape}, which is empty. Pass values.")
        self._values = {
            name: tensor.to(self._origin.device).expand(shape).clone()
            for name, tensor in tensors.items()
        }

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_values", ()):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return self._origin.restore(self._values[name].clone())

    def __repr__(self) -> str:
        shown = (
            f"{name}={np.array2string(value.detach().cpu().numpy(), separator=', ', threshold=12)}"
            for name, value in self._values.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    @property
    @abstractmethod
    def effective_sample_size(self) -> Any:
        """The number of observations that the prior and the data together are worth."""

    def update(self, data: Any) -> Self:
        """Return the posterior after more data, along the last axis. Other axes make a batch."""
        observed = torch.atleast_1d(finite_tensor("The data", data))
        origin = Origin.of(self._origin, data)
        common_shape(data=observed.shape[:-1], parameters=self._batch)
        values = [value.to(origin.device) for value in self._values.values()]
        updated = self._updated(observed.to(origin.device), *values)
        posterior = type(self)(**dict(zip(self._values, updated, strict=True)))
        posterior._origin = origin
        return posterior

    @property
    def _batch(self) -> tuple[int, ...]:
        return tuple(next(iter(self._values.values())).shape)

    @abstractmethod
    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]: ...

    @abstractmethod
    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        """Return the data of n observations from one distribution drawn from this prior."""


class Dirichlet(Conjugate):
    """A Dirichlet distribution over the probabilities of categories (Example 1).

    The data are the counts of each category. With A = Σa, the δ-estimate is
    p̂ᵢ = ((aᵢ)_δ / (A)_δ)^(1/δ), where (a)_δ = Γ(a + δ)/Γ(a).

    Args:
        concentration: a, positive, with the categories on the last axis.

    Examples:
        >>> import fisherscope as fs
        >>> posterior = fs.posteriors.Dirichlet([1, 1, 1]).update([7, 2, 0])
        >>> posterior, float(posterior.effective_sample_size)
        (Dirichlet(concentration=[8., 3., 1.]), 12.0)
    """

    def __init__(self, concentration: Any) -> None:
        super().__init__(concentration=concentration)
        if self._values["concentration"].shape[-1:] < (2,):
            raise InputError("A Dirichlet needs two categories or more. Pass a number for each.")

    @property
    def effective_sample_size(self) -> Any:
        """A = Σa: the observations that the prior and the data together are worth."""
        return self._origin.restore(self._values["concentration"].sum(-1))

    @property
    def _batch(self) -> tuple[int, ...]:
        return super()._batch[:-1]

    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        categories = parameters[0].shape[-1]
        if data.shape[-1] != categories or extremes(data)[0] < 0:
            raise InputError(
                f"The data must be {categories} counts, none negative, one for each category. "
                f"Count labels with np.bincount(labels, minlength={categories})."
            )
        return (parameters[0] + data,)

    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        return random.multinomial(n, random.dirichlet(self.concentration.tolist()))

    def _average(self, delta: float) -> Measure:
        return conjugate.dirichlet_average(self._values["concentration"], delta)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return conjugate.dirichlet_spread(self._values["concentration"], delta)


class GaussianMean(Conjugate):
    """The mean μ ~ N(mean, sd²/count) of a Gaussian whose standard deviation is known (Example 2).

    The δ-estimate is Gaussian, with variance sd²·(1 + δ/count).

    Args:
        mean: The best guess of μ.
        count: How many observations that guess is worth.
        sd: The standard deviation of one observation.

    Examples:
        >>> import fisherscope as fs
        >>> fs.posteriors.GaussianMean(0, 1, sd=2).update([1.0, 2.0, 3.0])
        GaussianMean(mean=1.5, count=4., sd=2.)
    """

    def __init__(self, mean: Any, count: Any, sd: Any) -> None:
        super().__init__(mean=mean, count=count, sd=sd)

    @property
    def effective_sample_size(self) -> Any:
        """`count`: the observations that the prior and the data together are worth."""
        return self.count

    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        mean, count, sd = parameters
        count = count + data.shape[-1]
        return mean + (data - mean[..., None]).sum(-1) / count, count, sd

    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        mean, count, sd = map(float, self._values.values())
        return random.normal(random.normal(mean, sd / count**0.5), sd, n)

    def _prediction(self) -> Posterior:
        mean, count, sd = self._values.values()
        return conjugate.UncertainMean(mean, 1 / count, sd, self._origin)

    def _average(self, delta: float) -> Measure:
        return self._prediction()._average(delta)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return self._prediction()._spread(average, delta)


class NormalGamma(Conjugate):
    """A Gaussian's precision τ ~ Gamma(shape, rate) and mean μ ~ N(mean, 1/(count·τ)).

    For δ > 0 the estimate is Student's t with 2·shape/δ degrees of freedom and squared scale
    rate·(1 + δ/count)/shape. It is Gaussian at δ = 0, and has bounded support below.

    Examples:
        >>> import fisherscope as fs
        >>> fs.posteriors.NormalGamma(0, 1, 1, 1).update([1.0, 2.0, 3.0])
        NormalGamma(mean=1.5, count=4., shape=2.5, rate=3.5)
    """

    def __init__(self, mean: Any, count: Any, shape: Any, rate: Any) -> None:
        super().__init__(mean=mean, count=count, shape=shape, rate=rate)

    @property
    def effective_sample_size(self) -> Any:
        """`count`: the observations that the prior and the data together are worth."""
        return self.count

    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        mean, count, shape, rate = parameters
        n = data.shape[-1]
        shift = (data - mean[..., None]).sum(-1) / (count + n)
        squares = (data - (mean + shift)[..., None]).square().sum(-1) + count * shift**2
        return mean + shift, count + n, shape + n / 2, rate + squares / 2

    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        mean, count, shape, rate = map(float, self._values.values())
        precision = random.gamma(shape) / rate
        if precision < 1e-250:
            raise InputError("This prior draws variances beyond float64. Use a larger shape.")
        return random.normal(random.normal(mean, (count * precision) ** -0.5), precision**-0.5, n)

    def _average(self, delta: float) -> Measure:
        return conjugate.normal_gamma_average(**self._values, delta=delta)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return conjugate.normal_gamma_spread(self._values["count"], self._values["shape"], delta)


class GammaPoisson(Conjugate):
    """The rate λ ~ Gamma(shape, rate) of a Poisson distribution. The data are counts.

    The δ-estimate is Poisson at δ = 0 and negative binomial at δ = 1.

    Examples:
        >>> import fisherscope as fs
        >>> fs.posteriors.GammaPoisson(1, 1).update([4, 0, 2])
        GammaPoisson(shape=7., rate=4.)
    """

    def __init__(self, shape: Any, rate: Any) -> None:
        super().__init__(shape=shape, rate=rate)

    @property
    def effective_sample_size(self) -> Any:
        """`rate`: the observations that the prior and the data together are worth."""
        return self.rate

    def _updated(self, data: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        if ((data < 0) | (data % 1 != 0)).any():
            raise InputError("The data hold a negative or fractional value. Pass counts.")
        return parameters[0] + data.sum(-1), parameters[1] + data.shape[-1]

    def _simulated(self, n: int, random: np.random.Generator) -> np.ndarray:
        shape, rate = map(float, self._values.values())
        mean = random.gamma(shape) / rate
        if mean > 1e18:
            raise InputError("This prior draws counts beyond int64. Use a larger rate.")
        return random.poisson(mean, n)

    def _average(self, delta: float) -> Measure:
        return conjugate.gamma_poisson_average(**self._values, delta=delta)

    def _spread(self, average: Measure, delta: float) -> Tensor:
        return conjugate.gamma_poisson_spread(**self._values, average=average, delta=delta)
