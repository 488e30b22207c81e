"""A Euclidean ball around the current parameters."""

import math

import torch
from torch import Tensor

from fisherscope.core.arguments import real_number
from fisherscope.core.errors import InputError
from fisherscope.domains.base import Region


class Ball:
    """All θ within `radius` of the model's current parameters, uniformly weighted.

    With `scale="abbas"` this gives the local effective dimension of Abbas et al. (2021).

    Examples:
        >>> import fisherscope as fs
        >>> fs.Ball(0.01)
        Ball(0.01)
    """

    def __init__(self, radius: float) -> None:
        self.radius = real_number("radius", radius, above=0)
        if math.isinf(2 * self.radius):
            raise InputError("The ball is wider than a float can hold. Pass a smaller radius.")

    def __repr__(self) -> str:
        return f"Ball({self.radius:g})"


class BallRegion(Region):
    """z keeps its direction, and its χ² quantile becomes the share of the volume inside it."""

    def __init__(self, ball: Ball, centre: Tensor) -> None:
        self.d = len(centre)
        self._radius, self._centre = ball.radius, centre.detach().cpu()
        self.low, self.high = self._centre.numpy() - ball.radius, self._centre.numpy() + ball.radius
        unit_ball = self.d / 2 * math.log(math.pi) - math.lgamma(self.d / 2 + 1)
        self.log_volume, self.fills_box = unit_ball + self.d * math.log(ball.radius), self.d == 1

    def place(self, normals: Tensor) -> Tensor:
        tiny = torch.finfo(normals.dtype).tiny
        squares = normals.square().sum(dim=-1, keepdim=True).clamp_min(tiny)
        inside = torch.special.gammainc(squares.new_tensor(self.d / 2), squares / 2)
        reach = self._radius * inside.clamp_min(tiny) ** (1 / self.d)
        return self._centre + reach * (normals / squares.sqrt())
