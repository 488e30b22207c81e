"""The effective dimension in the course of training."""

import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fisherscope.api.dimensions.dimension import OPTIONS, effective_dimension
from fisherscope.api.dimensions.dimension_result import EffectiveDimension, side_by_side
from fisherscope.api.dimensions.layers import Layers
from fisherscope.api.result import Result
from fisherscope.core.arguments import one_of, switch, whole_number
from fisherscope.core.errors import FisherscopeError, InputError
from fisherscope.execution.random_state import random_state_kept
from fisherscope.models.private_inputs import PrivateInputs
from fisherscope.render.dimension_text import marked_ends
from fisherscope.render.summary import Summary

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PER_RECORD = ("d", "kind", "value", "lower", "upper", "resolved", "resolved_is_bound", "engine")
_SHARED = ("n", "scale", "gamma", "domain", "inputs", "max_rank", "seed")
_STEPS_SHOWN = 7
# A number that stands alone, and not one inside a parameter's name.
_FIGURE = re.compile(r"(?<= )\d[\d,]*(\.\d+)?(e[+-]\d+)?(?![\d.]*[a-z_])")


class Tracker(Result):
    """Records a model's effective dimension every so many steps of a training loop.

    Training ends with exactly the weights that it would have had without the tracker: modes,
    buffers, gradients, random generators and the loader are all left as found.

    The first measurement raises any error. A later one that fails, as when the weights diverge,
    is skipped and named in `warnings`, so that it cannot end a long run.

    Args:
        model: The model being trained.
        X: The inputs, the same at every record. It may be the loop's own `DataLoader`.
        every: The number of steps between records.
        initial: Whether to measure now, as step 0.
        **options: Those of `effective_dimension`, but for `checkpoint`. With `layers=`, every
            record also holds each layer or group, at one n.

    Examples:
        >>> import torch, fisherscope as fs
        >>> net, X = torch.nn.Linear(3, 1, bias=False), torch.eye(3)
        >>> optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        >>> tracker = fs.Tracker(net, X, every=2, n=1000, family="gaussian")
        >>> for _ in range(5):
        ...     optimizer.zero_grad()
        ...     net(X).square().mean().backward()
        ...     optimizer.step()
        ...     _ = tracker.step()
        >>> tracker.steps, round(tracker.results[-1].value, 3)
        ((0, 2, 4), 3.004)
    """

    def __init__(
        self, model: Any, X: Any = None, *, every: int = 100, initial: bool = True, **options: Any
    ) -> None:
        for option in options:
            one_of("option", option, [name for name in OPTIONS if name != "checkpoint"])
        self._every, initial = whole_number("every", every), switch("initial", initial)
        options["params"], groups = _rereadable(options.get("params")), options.get("layers")
        if isinstance(groups, Mapping):
            options["layers"] = {name: _rereadable(choice) for name, choice in groups.items()}
        self._model, self._options = model, options
        self._step = 0
        self._records: dict[int, EffectiveDimension] = {}
        self._layers: dict[int, Layers] = {}
        self._failures: dict[int, str] = {}
        with random_state_kept():
            self._inputs = PrivateInputs(X, model)
        if initial:
            self.record()

    @property
    def steps(self) -> tuple[int, ...]:
        """The number of steps taken before each record."""
        return tuple(self._records)

    @property
    def results(self) -> tuple[EffectiveDimension, ...]:
        """What `effective_dimension` returned at each of `steps`."""
        return tuple(self._records.values())

    @property
    def layers(self) -> tuple[Layers, ...]:
        """The table of layers at each of `steps`. Empty without `layers=`."""
        return tuple(self._layers.values())

    @property
    def warnings(self) -> tuple[str, ...]:
        """Each kind of warning or failure once, with its steps and its latest figures."""
        said = [(step, text) for step, result in self._records.items() for text in result.warnings]
        said += [(step, f"Not measured. {text}") for step, text in self._failures.items()]
        kinds: dict[str, list[tuple[int, str]]] = {}
        for step, text in said:
            kinds.setdefault(_FIGURE.sub("", text), []).append((step, text))
        return (*self._inputs.warnings, *(_once(kind, self.steps) for kind in kinds.values()))

    def step(self) -> EffectiveDimension | None:
        """Count one step, after the optimiser's. Return the result if one was recorded."""
        self._step += 1
        return None if self._step % self._every else self.record()

    def record(self) -> EffectiveDimension | None:
        """Measure now, as at the end of training. It replaces any record of this step."""
        try:
            with random_state_kept():
                result = effective_dimension(self._model, self._inputs.fresh(), **self._options)
            if self._options.get("layers"):
                self._layers[self._step] = result.layers()
        except FisherscopeError as error:
            if not self._records:
                raise
            self._failures[self._step] = str(error)
            return None
        self._failures.pop(self._step, None)
        self._records[self._step] = result
        return result

    def plot(self) -> "Figure":
        """Draw the dimension, with its ends, and the resolved count against the step."""
        from fisherscope.render.dimension_plots import dimension_by_step

        if not self._records:
            raise InputError("The tracker has no records yet. Call step() or record() first.")
        fields = ("value", "lower", "upper", "resolved")
        table = np.array([[np.ravel(getattr(r, name)) for r in self.results] for name in fields])
        bounded = any(result.resolved_is_bound for result in self.results)
        sizes = np.ravel(self.results[0].n)
        return dimension_by_step(self.steps, sizes, table, bounded, self._by_layer())

    def _by_layer(self) -> dict[str, np.ndarray]:
        """Return each layer's common dimension and its ends, shape (3, steps); NaN while frozen."""
        found: dict[str, np.ndarray] = {}
        for place, table in enumerate(self.layers):
            for x in table.layers:
                series = found.setdefault(x.name, np.full((3, len(self.layers)), np.nan))
                series[:, place] = x.common, x.common_lower, x.common_upper
        return found

    def __repr__(self) -> str:
        return "\n\n".join(summary.text() for summary in self._summaries())

    def _repr_html_(self) -> str:
        return "".join(summary.html() for summary in self._summaries())

    def _summaries(self) -> list[Summary]:
        if not self._layers:
            return [self._summary()]
        shown = np.unique(np.linspace(0, len(self.steps) - 1, _STEPS_SHOWN).round().astype(int))
        rows = [
            [
                name,
                *("" if np.isnan(each[0]) else marked_ends(*each)[0] for each in series.T[shown]),
            ]
            for name, series in self._by_layer().items()
        ]
        columns = ["layer", *(f"step {self.steps[place]:,}" for place in shown)]
        return [self._summary(), Summary("Layers, on the whole model's scale", columns, rows)]

    def _summary(self) -> Summary:
        title = "Effective dimension during training"
        if not self._records:
            return Summary(title, notes=["No records yet."], warnings=self.warnings)
        named = [(f"{step:,}", result) for step, result in self._records.items()]
        return side_by_side(title, "step", named, warnings=self.warnings, text_columns=0)

    def _fields(self) -> dict[str, Any]:
        shared = {name: getattr(r, name) for r in self.results[-1:] for name in _SHARED}
        records = [
            {"step": step} | {name: getattr(result, name) for name in _PER_RECORD}
            for step, result in self._records.items()
        ]
        for record, table in zip(records, self.layers, strict=False):
            record["layers"] = table.layers
        return shared | {"every": self._every, "records": records, "warnings": self.warnings}


def _rereadable(choice: Any) -> Any:
    """Return a list for what can be read only once, such as `layer.parameters()`."""
    return list(choice) if isinstance(choice, Iterator) else choice


def _once(said: list[tuple[int, str]], recorded: tuple[int, ...]) -> str:
    steps, texts = zip(*said, strict=True)
    alike = len(set(texts)) == 1
    if alike and steps == recorded:
        return texts[0]
    if len(steps) > 3:
        span = f"At {len(steps):,} steps from {steps[0]} to {steps[-1]}"
    else:
        span = f"At step{'s' * (len(steps) > 1)} {', '.join(map(str, steps))}"
    return f"{span}{'' if alike else ', with the figures of the last'}: {texts[-1]}"
