"""torch's fused recurrent operations, written out so that their linear maps can be tapped."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

State = tuple[Tensor, ...]
Step = Callable[[Tensor, Tensor, State], State]


def _simple(activation: Callable[[Tensor], Tensor], new: Tensor, old: Tensor, _: State) -> State:
    return (activation(new + old),)


def _gru(new: Tensor, old: Tensor, state: State) -> State:
    reset, update, candidate = new.chunk(3, -1)
    old_reset, old_update, old_candidate = old.chunk(3, -1)
    update = (update + old_update).sigmoid()
    candidate = (candidate + (reset + old_reset).sigmoid() * old_candidate).tanh()
    return (candidate + update * (state[0] - candidate),)


def _lstm(new: Tensor, old: Tensor, state: State) -> State:
    input_gate, forget_gate, candidate, output_gate = (new + old).chunk(4, -1)
    cell = forget_gate.sigmoid() * state[1] + input_gate.sigmoid() * candidate.tanh()
    return output_gate.sigmoid() * cell.tanh(), cell


def _cell(
    step: Step,
    input: Tensor,
    hidden: Any,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Any = None,
    b_hh: Any = None,
) -> Any:
    state = tuple(hidden) if step is _lstm else (hidden,)
    state = step(linear(input, w_ih, b_ih), linear(state[0], w_hh, b_hh), state)
    return state if step is _lstm else state[0]


def _layers(
    step: Step,
    input: Tensor,
    hidden: Any,
    weights: Sequence[Tensor],
    has_biases: bool,
    layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> Any:
    # A packed sequence shifts the arguments by one; it is left to torch, as is dropout.
    if isinstance(has_biases, list | tuple) or (train and dropout):
        return NotImplemented
    initial = tuple(hidden) if step is _lstm else (hidden,)
    directions = 1 + bidirectional
    each = len(weights) // (layers * directions)
    sequence, finals = input if batch_first else input.transpose(0, 1), []
    for layer in range(layers):
        halves = []
        for backwards in range(directions):
            unit = layer * directions + backwards
            w_ih, w_hh, *rest = weights[unit * each : (unit + 1) * each]
            b_ih, b_hh = rest[:2] if has_biases else (None, None)
            projection = rest[2 * has_biases :]
            state, outputs = tuple(part[unit] for part in initial), []
            order = -1 if backwards else 1
            for new in linear(sequence, w_ih, b_ih).unbind(1)[::order]:
                state = step(new, linear(state[0], w_hh, b_hh), state)
                for matrix in projection:
                    state = (linear(state[0], matrix), state[1])
                outputs.append(state[0])
            halves.append(torch.stack(outputs[::order], dim=1))
            finals.append(state)
        sequence = torch.cat(halves, dim=-1)
    last = [torch.stack(parts) for parts in zip(*finals, strict=True)]
    return sequence if batch_first else sequence.transpose(0, 1).contiguous(), *last


_STEPS: dict[str, Step] = {
    "lstm": _lstm,
    "gru": _gru,
    "rnn_tanh": partial(_simple, torch.tanh),
    "rnn_relu": partial(_simple, torch.relu),
}
UNROLLED: dict[Any, Callable[..., Any]] = {
    **{getattr(torch, name): partial(_layers, step) for name, step in _STEPS.items()},
    **{getattr(torch, f"{name}_cell"): partial(_cell, step) for name, step in _STEPS.items()},
}
