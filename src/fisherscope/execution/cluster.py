"""Parts of a job on the workers of a `dask.distributed` client, which does all the scheduling."""

import functools
import pickle
import threading
import uuid
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from fisherscope.core.errors import InputError, UnsupportedError
from fisherscope.core.extras import import_extra
from fisherscope.execution.runner import Job, Runner, Sums

# One part running and one waiting for each thread: no idling, and few results held at once.
_PARTS_PER_THREAD = 2
_CLOSED = "Pass an open, synchronous dask.distributed.Client."


class ClusterRunner(Runner):
    """Submits each part as a task, and takes the results in the order of the parts.

    What the parts share travels once, as a worker plugin. The scheduler hands that to every
    worker, even one that joins later, so no task depends on data that a dying worker could lose.
    """

    def __init__(self, client: Any) -> None:
        self._distributed = import_extra("distributed", extra="cluster")
        if not isinstance(client, self._distributed.Client):
            raise InputError(f"client is a {type(client).__name__}. {_CLOSED}")
        if client.asynchronous or client.status != "running":
            raise InputError(f"The client is closed or asynchronous. {_CLOSED}")
        self._client = client
        # Holding each object keeps its id from being reused.
        self._sent: dict[int, tuple[str, Any]] = {}

    def each(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Iterator[Sums]:
        pending: deque[Any] = deque()
        window = 0
        try:
            for index, part in enumerate(parts):
                if index % 64 == 0:
                    window = _PARTS_PER_THREAD * max(1, sum(self._client.nthreads().values()))
                # As bytes, since dask would search lists and tuples for tasks of its own.
                work = _pickled((job, part))
                pending.append(self._client.submit(_run, self._send(shared), work, pure=False))
                while len(pending) >= window:
                    yield self._result(pending)
            while pending:
                yield self._result(pending)
        finally:
            for future in pending:
                future.release()

    def close(self) -> None:
        """Take the model and data off the workers."""
        if self._client.status == "running":
            for name, _ in self._sent.values():
                self._client.unregister_worker_plugin(name)
        self._sent.clear()

    def _send(self, shared: Any) -> str:
        if id(shared) not in self._sent:
            name = f"fisherscope-{uuid.uuid4().hex}"
            self._client.register_plugin(_parcel_class()(_pickled(shared)), name=name)
            self._sent[id(shared)] = name, shared
        return self._sent[id(shared)][0]

    def _result(self, pending: deque[Any]) -> Sums:
        try:
            return pickle.loads(pending.popleft().result())
        except self._distributed.KilledWorker as error:
            raise UnsupportedError(
                "One part of the job ended several workers in a row, most likely by exhausting "
                "their memory. Give workers more memory or fewer threads, or lower max_rank."
            ) from error


@functools.cache
def _parcel_class() -> type:
    """Define the plugin only once dask is known to be installed."""
    plugin: Any = import_extra("distributed", extra="cluster").WorkerPlugin

    class Parcel(plugin):
        def __init__(self, payload: bytes) -> None:
            self.payload = payload
            self.opened: dict[int, Any] = {}

    return Parcel


def _pickled(value: Any) -> bytes:
    try:
        return import_extra("cloudpickle", extra="cluster").dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
        raise UnsupportedError(
            f"The model, its inputs or its domain cannot be sent to workers: {error}. Remove "
            "what cannot be pickled, such as a lock or an open file, or omit client=."
        ) from error


def _run(name: str, work: bytes) -> bytes:
    parcel = import_extra("distributed", extra="cluster").get_worker().plugins[name]
    # Engines swap a module's parameters while they run, so each thread needs its own copy.
    thread = threading.get_ident()
    if thread not in parcel.opened:
        parcel.opened[thread] = pickle.loads(parcel.payload)
    job, part = pickle.loads(work)
    return pickle.dumps(job(parcel.opened[thread], part), protocol=pickle.HIGHEST_PROTOCOL)
