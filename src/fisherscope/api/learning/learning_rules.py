"""The two learning rules of Example 4, for a model known only by its energy."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fisherscope.api.result import Result
from fisherscope.core.arguments import whole_number
from fisherscope.core.errors import InputError
from fisherscope.core.phrases import number
from fisherscope.generalization.learning import energy_rules
from fisherscope.generalization.learning.projection import flat_gradient
from fisherscope.models.batch import Batch
from fisherscope.models.forward import as_module, evaluating, forward
from fisherscope.models.parameters import select_parameters
from fisherscope.numerics.real_arrays import finite_tensor
from fisherscope.render.summary import Summary


@dataclass(frozen=True, repr=False, eq=False)
class Step(Result):
    """A direction in which to move the parameters: add it to them, times a learning rate.

    Attributes:
        delta: The δ whose divergence from the target it lowers.
        direction: For each parameter's name, an unbiased estimate of minus the gradient.
        standard_error: Of each entry, from the scatter of consecutive runs of samples.
    """

    delta: float
    direction: dict[str, Tensor]
    standard_error: dict[str, Tensor]

    def _fields(self) -> dict[str, Any]:
        return vars(self)

    def _summary(self) -> Summary:
        rows = [
            [name, number(float(move.norm())), number(float(self.standard_error[name].norm()), 2)]
            for name, move in self.direction.items()
        ]
        columns = ["parameter", "norm", "norm of standard error"]
        return Summary(f"Descent direction, δ = {self.delta:g}", columns, rows)


def boltzmann_rule(
    model: Any, data: Any, samples: Any, *, params: Any = None, runs: int = 20
) -> Step:
    """Return the supervised rule (11), Δw = ⟨∂E/∂w⟩_q - ⟨∂E/∂w⟩_p, which lowers KL(p‖q).

    Args:
        model: A `torch.nn.Module` that gives one energy E for each row, with q ∝ exp(-E). With
            hidden units, give the free energy of the visible ones.
        data: Rows drawn from the target p.
        samples: Rows drawn from q.
        params: Which parameters to move; by default all that are trainable.
        runs: The parts whose scatter gives the standard error. 1 is fastest, and makes it inf.

    Examples:
        >>> import fisherscope as fs
        >>> coin = fs.FunctionModel(lambda theta, x: -theta * x, [0.0])
        >>> fs.boltzmann_rule(coin, data=[1, 1, 1, 0], samples=[0, 1, 0, 1]).direction
        {'theta': tensor([0.2500], dtype=torch.float64)}
    """
    energy = _Energy(model, params)
    with evaluating(model):
        clamped, free = (
            energy_rules.mean_gradient(energy.pull(batch), _runs(batch, runs))
            for batch in (_rows("data", data), _rows("samples", samples))
        )
    return energy.step(1.0, energy_rules.boltzmann_direction(clamped, free))


def reinforcement_rule(
    model: Any, log_target: Any, samples: Any, *, params: Any = None, runs: int = 20
) -> Step:
    """Return the reinforcement rule (12), Δw = Cov_q(-∂E/∂w, log p + E), which lowers KL(q‖p).

    Args:
        model: A `torch.nn.Module` that gives one energy E for each row, with q ∝ exp(-E).
        log_target: log p at each sample, up to a constant.
        samples: Two or more rows drawn from q. The rule is unbiased if they are independent.
        params: Which parameters to move; by default all that are trainable.
        runs: The parts whose scatter gives the standard error. 1 is fastest, and makes it inf.

    Examples:
        >>> import fisherscope as fs
        >>> coin = fs.FunctionModel(lambda theta, x: -theta * x, [0.0])
        >>> fs.reinforcement_rule(coin, log_target=[0, 2], samples=[0, 1]).direction
        {'theta': tensor([1.], dtype=torch.float64)}
    """
    energy, batch = _Energy(model, params), _rows("samples", samples)
    logs = finite_tensor("log_target", log_target).detach().cpu().numpy()
    if logs.shape not in ((len(batch),), (len(batch), 1)) or len(batch) < 2:
        raise InputError(
            f"log_target has shape {logs.shape} for {len(batch)} samples. Pass two samples or "
            "more, and one value for each."
        )
    parts = _runs(batch, runs)
    with evaluating(model):
        with torch.no_grad():
            energies = [energy.values(batch.take(run)) for run in parts]
        rewards = logs.ravel() + torch.cat(energies).cpu().numpy()
        direction = energy_rules.reinforcement_direction(energy.pull(batch), parts, rewards)
    return energy.step(0.0, direction)


def _runs(batch: Batch, runs: Any) -> list[slice]:
    return energy_rules.split_runs(len(batch), whole_number("runs", runs))


def _rows(name: str, rows: Any) -> Batch:
    if rows is None:
        raise InputError(f"{name} is None. Pass an array with one row a sample.")
    try:
        return Batch.of(rows)
    except InputError as error:
        raise InputError(str(error).replace("X", name, 1)) from error


class _Energy:
    def __init__(self, model: Any, params: Any) -> None:
        self.module = as_module("The model", model)
        self.parameters = {n: model.get_parameter(n) for n in select_parameters(model, params)}

    def values(self, batch: Batch) -> Tensor:
        energies = forward(self.module, batch)
        if not isinstance(energies, Tensor) or energies.numel() != len(batch):
            raise InputError("The model must return one energy for each row, as a tensor.")
        if not energies.is_floating_point() or not energies.isfinite().all():
            raise InputError("The model gives an energy that is not a finite real number. Fix it.")
        return energies.flatten().double()

    def pull(self, batch: Batch) -> energy_rules.Pull:
        def pulled(run: slice, coefficients: np.ndarray) -> np.ndarray:
            energies = self.values(batch.take(run))
            total = energies @ energies.new_tensor(coefficients)
            return flat_gradient(total, list(self.parameters.values()))

        return pulled

    def step(self, delta: float, mean: energy_rules.SampleMean) -> Step:
        def by_name(vector: np.ndarray) -> dict[str, Tensor]:
            pieces = torch.from_numpy(vector).split([p.numel() for p in self.parameters.values()])
            named = zip(self.parameters.items(), pieces, strict=True)
            return {name: piece.view(p.shape).to(p) for (name, p), piece in named}

        return Step(delta, by_name(mean.value), by_name(np.sqrt(mean.variance)))
