"""Linear layers that hold given values."""

import numpy as np
import torch
from torch import nn


def linear_layer(weight: np.ndarray, bias: np.ndarray | None) -> nn.Linear:
    """Return a layer with float64 copies of `weight`, shape (out, in), and of `bias`."""
    # On the meta device nothing is initialised, so torch's generator is left as found.
    layer = nn.Linear(weight.shape[1], len(weight), bias=bias is not None, device="meta")
    for name, values in (("weight", weight), ("bias", bias)):
        if values is not None:
            with torch.inference_mode(False):
                copy = torch.from_numpy(np.array(values, np.float64, order="C"))
                setattr(layer, name, nn.Parameter(copy))
    return layer
