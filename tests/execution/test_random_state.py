import random
from contextlib import suppress

import numpy as np
import torch

from fisherscope.execution.random_state import random_state_kept, random_state_saved


def drawn(own):
    numpy = np.random.random()  # noqa: NPY002
    return random.random(), numpy, torch.rand(1).item(), torch.rand(1, generator=own).item()


def test_every_stream_goes_on_as_if_a_failed_block_had_not_run():
    own = torch.Generator()
    rewind = random_state_saved([own])
    expected = drawn(own)
    rewind()
    with suppress(ZeroDivisionError), random_state_kept(7, [own]):
        assert drawn(own)[0] == random.Random(7).random()
        raise ZeroDivisionError
    assert drawn(own) == expected
    rewind()
