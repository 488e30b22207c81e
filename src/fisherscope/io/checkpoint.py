"""A folder that holds the finished parts of a job, so that a second run replays them.

A job is a fixed sequence of parts. Nothing else of its state is stored: a resumed run goes through
the same steps and finds their results on disk, which is why it ends exactly as an unbroken one.
"""

import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from fisherscope.core.errors import FileError
from fisherscope.core.seeds import GENERIC_POINTS, generator
from fisherscope.domains.box import Box, BoxRegion
from fisherscope.domains.draws import Draws
from fisherscope.execution.interrupts import uninterrupted
from fisherscope.execution.runner import Job, Notes, Runner, Sums, Totals
from fisherscope.fisher.engine import Engine
from fisherscope.io.sealed import as_path, read_sealed, write_sealed

_FORMAT, _VERSION = "fisherscope checkpoint", 1
_IDENTITY = "job.part"
# Running sums can be large, so they are written at most this share of the time.
_WRITING_SHARE = 0.1


def checkpoint_folder(path: Any) -> Path:
    """Return `path` if a checkpoint is, or could be, there. Call it before long work."""
    folder = as_path("checkpoint", path)
    try:
        if not folder.exists():
            return folder
        if not folder.is_dir():
            raise FileError(f"The checkpoint {folder} is a file. Pass a folder, or a new name.")
        visible = any(not entry.name.startswith(".") for entry in folder.iterdir())
    except OSError as error:
        raise FileError(f"Cannot use {folder}: {error.strerror}. Choose another path.") from error
    if visible and not (folder / _IDENTITY).exists():
        raise FileError(f"{folder} holds other files and no checkpoint. Pass a new name.")
    return folder


def job_identity(engine: Engine, domain: Any, layers: bool = False) -> dict[str, str]:
    """Return what a job's results depend on, by the name that a refusal should give it."""
    return {
        "model, parameters, data or family": engine.fingerprint(),
        "domain": hashlib.sha256(_domain_bytes(domain, engine.d)).hexdigest(),
        "seed": str(engine.seed),
        "max_rank": str(engine.max_rank),
        "layers": str(layers),
    }


def _domain_bytes(domain: Any, d: int) -> bytes:
    if isinstance(domain, Draws):
        return domain.thetas.tobytes()
    if not isinstance(domain, Box):
        return repr(domain and domain.radius).encode()
    # A function has no stable hash, so a constraint is known by its verdicts.
    region = BoxRegion(domain, d)
    probes = generator(GENERIC_POINTS).standard_normal((min(2**14, 2**24 // d + 1), d))
    verdicts = region.admits(probes).tobytes() if region.constrained else b""
    return region.low.tobytes() + region.high.tobytes() + verdicts


class CheckpointRunner(Runner):
    """Stores what another runner computes, and skips what is already stored.

    Args:
        runner: Does the work.
        folder: Created if it is missing.
        identity: That of `job_identity`.
    """

    def __init__(self, runner: Runner, folder: Path, identity: Mapping[str, str]) -> None:
        self._runner, self._folder = runner, folder
        self._visits: Counter[str] = Counter()
        if (folder / _IDENTITY).exists():
            stored = self._read(folder / _IDENTITY, "Delete the folder to start afresh.")[1]
            if differing := [name for name in identity if stored.get(name) != identity[name]]:
                raise FileError(
                    f"The checkpoint {folder} is from another job, which differs in its "
                    f"{' and '.join(differing)}. Pass a new path, or delete it to start afresh."
                )
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise FileError(f"Cannot create {folder}: {error.strerror}. Choose another.") from error
        self._write(folder / _IDENTITY, {}, dict(identity))

    def each(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Iterator[Sums]:
        stem, remaining = self._stem(stage), iter(parts)
        # Parts are drawn even when their results are stored, as making them may advance a stream.
        for first, part in enumerate(remaining):
            if (path := self._folder / f"{stem}-{first}.part").exists():
                yield self._read(path)[0]
                continue
            results = self._runner.each(stage, job, shared, itertools.chain([part], remaining))
            for index, sums in enumerate(results, first):
                with uninterrupted():
                    self._write(self._folder / f"{stem}-{index}.part", sums, {})
                yield sums

    def total(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Totals:
        path = self._folder / f"{self._stem(stage)}.part"
        sums, facts = self._read(path) if path.exists() else (Totals(), {"done": 0})
        done = stored = facts["done"]
        due = 0.0
        try:
            for more in self._runner.each(stage, job, shared, itertools.islice(parts, done, None)):
                with uninterrupted():
                    # If the addition fails half-way, the sums must not be stored.
                    unstored, stored = stored, None
                    sums.add(more)
                    done, stored = done + 1, unstored
                    if (start := time.monotonic()) >= due:
                        self._write(path, sums, {"done": done})
                        stored, due = done, start + (time.monotonic() - start) / _WRITING_SHARE
                del more
        finally:
            if stored not in (None, done):
                with uninterrupted():
                    self._write(path, sums, {"done": done})
        return sums

    def _stem(self, stage: str) -> str:
        self._visits[stage] += 1
        return hashlib.sha256(f"{stage} {self._visits[stage]}".encode()).hexdigest()[:24]

    @staticmethod
    def _write(path: Path, sums: Sums, facts: dict[str, Any]) -> None:
        if isinstance(sums, Totals) and sums.notes != Notes():
            sums = sums | _packed(sums.notes)
        arrays = {name: tensor.numpy(force=True) for name, tensor in sums.items()}
        devices = {name: str(tensor.device) for name, tensor in sums.items()}
        write_sealed(path, _FORMAT, _VERSION, arrays, {"devices": devices, "facts": facts})

    @staticmethod
    def _read(path: Path, remedy: str = "Delete that file to redo its part.") -> tuple[Totals, Any]:
        arrays, words = read_sealed(path, _FORMAT, _VERSION, remedy=remedy)
        places = words["devices"].items()
        sums = Totals({name: torch.from_numpy(arrays[name]).to(at) for name, at in places})
        if "used" in sums:
            sums.notes = _unpacked(sums)
        return sums, words["facts"]


def _packed(notes: Notes) -> Sums:
    """Return notes as the format stores them: among the arrays, with their words as names."""
    used = [index in notes.used for index in range(max(notes.used, default=0) + 1)]
    flags = [*(f"route:{r}" for r in notes.routes), *(f"warning:{w}" for w in notes.warnings)]
    numbers = {"noise": torch.tensor(notes.noise, dtype=torch.float64), "used": torch.tensor(used)}
    return numbers | {flag: torch.ones(()) for flag in sorted(flags)}


def _unpacked(sums: Sums) -> Notes:
    flags = [name for name in sums if name.startswith(("route:", "warning:"))]
    words: dict[str, set[str]] = {"route": set(), "warning": set()}
    for flag in flags:
        kind, _, text = flag.partition(":")
        words[kind].add(text)
        del sums[flag]
    used = frozenset(sums.pop("used").nonzero().flatten().tolist())
    return Notes(float(sums.pop("noise")), used, *map(frozenset, words.values()))
