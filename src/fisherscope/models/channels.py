"""Which axis of a model's outputs holds its classes, as far as its graph shows."""

from typing import Any

from torch import Size, Tensor

from fisherscope.families import Family

CHANNELS = "channels"
CHANNELS_MOVED = (
    "The outputs have the last layer's channels or features on axis 1, so that axis was read as "
    "the one that describes a distribution. Return outputs.movedim(1, -1) to say so."
)
UNSURE_AXIS = (
    "The last axis of the outputs was read as the one that describes a distribution, such as its "
    "classes, and may not be. If they are on axis 1, as cross_entropy has them, return "
    "outputs.movedim(1, -1); otherwise return shape (inputs, positions, classes)."
)
_READ_ALONG_AN_AXIS = ("categorical", "probabilities", "gaussian_logvar")
_CHANNELS_FIRST = ("Convolution", "Upsample", "Pool", "BatchNorm", "GroupNorm", "PixelShuffle")
_LINEAR = ("Addmm", "Mm")
_VIEWS = ("View", "UnsafeView", "Reshape", "ReshapeAlias")


def read_along_an_axis(outputs: Tensor, family: Family) -> bool:
    """Return whether it matters which of several axes describes one distribution."""
    if family.name == "gaussian_logvar" and outputs.shape[-1:] == (2,):
        return False
    return outputs.ndim > 2 and outputs.shape[1] > 1 and family.name in _READ_ALONG_AN_AXIS


def misplaced_features(outputs: Tensor, family: Family) -> str | None:
    """Return `CHANNELS` if the last layer's features lie on axis 1, and None if all seems well."""
    if not read_along_an_axis(outputs, family):
        return None
    # For each axis of the node's output, the axis of `outputs` that it becomes.
    axes, last = list(range(outputs.ndim)), outputs.ndim - 1
    node: Any = outputs.grad_fn

    def verdict(axis: int) -> str | None:
        return None if axis == last else CHANNELS if axis == 1 else "unknown"

    while node is not None and len(_shape(node)) == len(axes):
        name = node.name().partition("Backward")[0]
        inputs = [after for after, _ in node.next_functions if after is not None]
        if name.endswith("Softmax"):
            return verdict(axes[_signed(node._saved_dim)])
        if name == "Stack" and axes[_signed(node._saved_dim)] == last:
            return None
        if any(word in name for word in _CHANNELS_FIRST):
            return verdict(axes[1])
        # Of an elementwise operation's arguments, follow the one that is not broadcast.
        source: Any = max(inputs, key=lambda after: _shape(after).numel(), default=None)
        shape = Size() if source is None else _shape(source)
        if name in _VIEWS and source.name().startswith(_LINEAR):
            return verdict(axes[-1])
        if len(shape) > len(axes) and shape[:2] == _shape(node)[:2]:
            # Later axes were flattened, squeezed or pooled.
            axes += axes[-1:] * (len(shape) - len(axes))
        elif name in _VIEWS:
            break
        elif name == "Permute":
            moved = dict(zip((_signed(d) % len(axes) for d in node._saved_dims), axes, strict=True))
            axes = [moved[axis] for axis in range(len(axes))]
        elif name == "Transpose":
            one, other = _signed(node._saved_dim0), _signed(node._saved_dim1)
            axes[one], axes[other] = axes[other], axes[one]
        node = source
    return "unknown" if outputs.ndim > 3 and axes[-1] == last else None


def _shape(node: Any) -> Size:
    return Size(node._input_metadata[0].shape)


def _signed(axis: int) -> int:
    """The graph keeps a negative axis as an unsigned number."""
    return axis - 2**64 if axis >= 2**63 else axis
