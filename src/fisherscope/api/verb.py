"""What every long public call does around its work."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING, Any

from fisherscope.core.errors import TooLargeError
from fisherscope.execution.devices import cpu_by_default
from fisherscope.execution.runner import Runner
from fisherscope.render.progress import showing_progress

if TYPE_CHECKING:
    from fisherscope.fisher.engine import Engine


@contextmanager
def verb() -> Iterator[None]:
    """Show progress, and turn a failed allocation that no check foresaw into a refusal."""
    try:
        with showing_progress(), cpu_by_default():
            yield
    except Exception as error:
        # It may have happened inside the user's model, and so be reported as bad input.
        if isinstance(error, TooLargeError) or not any(map(_exhausted, (error, error.__cause__))):
            raise
        raise TooLargeError(
            "The job ran out of memory. Pass fewer or smaller inputs, draws or parameters; a "
            "DataLoader is read a batch at a time."
        ) from error


@contextmanager
def running(
    checkpoint: Any, client: Any, engine: "Engine", domain: Any, layers: Any = False
) -> Iterator[Runner]:
    """Yield what runs a job's parts: this process or a cluster, with or without a checkpoint."""
    with ExitStack() as stack:
        runner = Runner()
        if client is not None:
            from fisherscope.execution.cluster import ClusterRunner

            runner = stack.enter_context(closing(ClusterRunner(client)))
        if checkpoint is not None:
            from fisherscope.io.checkpoint import CheckpointRunner, checkpoint_folder
            from fisherscope.io.job_identity import job_identity

            folder = checkpoint_folder(checkpoint)
            runner = CheckpointRunner(runner, folder, job_identity(engine, domain, layers), engine)
        yield runner


def _exhausted(error: BaseException | None) -> bool:
    # On a CPU, torch's allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError)
        and any(words in str(error) for words in ("DefaultCPUAllocator", "out of memory"))
    )
