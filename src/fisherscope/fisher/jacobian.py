"""Derivatives of a module's outputs themselves, as a linearised posterior needs them."""

from collections.abc import Iterator

import torch
from torch import Tensor

from fisherscope.core.errors import UnsupportedError
from fisherscope.families import Family, Gaussian
from fisherscope.fisher.blocks import TILE_ENTRIES
from fisherscope.fisher.engine import Engine
from fisherscope.fisher.sources.autograd.inspection import plain_outputs
from fisherscope.fisher.sources.autograd.linearize import Linearization
from fisherscope.fisher.sources.autograd.measurement import OutputMap
from fisherscope.fisher.sources.base import Piece
from fisherscope.fisher.sources.module import ModuleSource


def _module_source(engine: Engine) -> ModuleSource:
    if not isinstance(engine.source, ModuleSource):
        raise UnsupportedError("A circuit cannot be linearised in its outputs. Pass a torch model.")
    return engine.source


def family_of(engine: Engine) -> Family:
    return _module_source(engine).measurement.family


def output_jacobians(engine: Engine) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield, batch by batch, float64 outputs (inputs, k) and their derivatives (inputs, k, d).

    Any further axes of the outputs are flattened into k.
    """
    source = _module_source(engine)
    model, measurement = source.model, source.measurement
    identity = OutputMap(measurement.readout, measurement.family, whitening=Gaussian())
    routes = ["layer-wise"] * len(source.parameters)
    for whole in source.batches():
        width = plain_outputs(model, measurement, [whole.take(slice(1))])[0].numel()
        size = 1 if source.one_at_a_time else max(1, min(4096, TILE_ENTRIES // (width * source.d)))
        for members in torch.arange(len(whole)).split(size):
            piece = Piece(whole, members, torch.arange(width).expand(len(members), -1))
            with model.session() as session:
                linearization = Linearization(session, identity, routes, piece)
                blocks = linearization.jacobian(at_current=True).blocks
            outputs = linearization.outputs.detach().flatten(1).double()
            derivatives = outputs.new_zeros(outputs.numel(), source.d)
            for index, block in blocks.items():
                derivatives[:, source.parameters[index].columns] = block.dense()
            yield outputs, derivatives.unflatten(0, outputs.shape)
