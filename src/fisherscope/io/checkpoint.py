"""A folder that holds the finished parts of a job, so that a second run replays them.

A job is a fixed sequence of parts. Nothing else of its state is stored: a resumed run goes through
the same steps and finds their results on disk, which is why it ends exactly as an unbroken one.
"""

import hashlib
import itertools
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fisherscope.core.errors import FileError
from fisherscope.dimension.blocks import operations
from fisherscope.execution.interrupts import uninterrupted
from fisherscope.execution.runner import Job, Notes, Runner, Sums, Totals
from fisherscope.fisher.engine import Engine
from fisherscope.io.job_identity import MODEL, OUTPUTS, differences, same_part
from fisherscope.io.sealed import as_path, read_sealed, write_sealed

_FORMAT, _VERSION = "fisherscope checkpoint", 1
_IDENTITY, _UNCHECKED = "job.part", "unchecked parts"
# Some ten seconds on one core.
_CHECKING_OPERATIONS = 2e11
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


class CheckpointRunner(Runner):
    """Stores what another runner computes, and skips what is already stored.

    A folder whose identity holds no outputs is checked by computing one of its parts again.

    Args:
        runner: Does the work.
        folder: Created if it is missing.
        identity: That of `job_identity`.
        engine: The one that the identity is of.
    """

    def __init__(
        self, runner: Runner, folder: Path, identity: dict[str, Any], engine: Engine | None = None
    ) -> None:
        self._runner, self._folder, self._engine = runner, folder, engine
        self._rounding = 0.0 if engine is None else engine.source.rounding
        self._visits: Counter[str] = Counter()
        self._identity, self._stored = identity, identity
        self._unchecked: set[str] = set()
        if not (folder / _IDENTITY).exists():
            try:
                folder.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                reason = error.strerror
                raise FileError(f"Cannot create {folder}: {reason}. Choose another.") from error
            _write(folder / _IDENTITY, {}, identity)
            return
        self._stored = _read(folder / _IDENTITY, "Delete the folder to start afresh.")[1]
        if differing := differences(self._stored, identity, self._rounding):
            raise self._refusal(differing)
        self._unchecked = set(self._stored.get(_UNCHECKED, ()))
        if OUTPUTS in identity and OUTPUTS not in self._stored:
            self._unchecked = {path.name for path in folder.glob("*.part")} - {_IDENTITY}

    def each(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Iterator[Sums]:
        stem, remaining = self._stem(stage), iter(parts)
        # Parts are drawn even when their results are stored, as making them may advance a stream.
        for first, part in enumerate(remaining):
            if (path := self._folder / f"{stem}-{first}.part").exists():
                stored = _read(path)[0]
                if path.name in self._unchecked:
                    self._check(stored, partial(job, shared, part))
                yield stored
                continue
            results = self._runner.each(stage, job, shared, itertools.chain([part], remaining))
            for index, sums in enumerate(results, first):
                with uninterrupted():
                    self._store(self._folder / f"{stem}-{index}.part", sums, {})
                yield sums

    def total(self, stage: str, job: Job, shared: Any, parts: Iterable[Any]) -> Totals:
        path = self._folder / f"{self._stem(stage)}.part"
        sums, facts = _read(path) if path.exists() else (Totals(), {"done": 0})
        done = stored = facts["done"]
        if path.name in self._unchecked:
            parts, again = itertools.tee(parts)
            redo = partial(self._runner.total, stage, job, shared, itertools.islice(again, done))
            self._check(sums, None if self._trusts_hash() else redo)
            del again, redo
        due = 0.0
        try:
            for more in self._runner.each(stage, job, shared, itertools.islice(parts, done, None)):
                with uninterrupted():
                    # If the addition fails half-way, the sums must not be stored.
                    unstored, stored = stored, None
                    sums.add(more)
                    done, stored = done + 1, unstored
                    if (start := time.monotonic()) >= due:
                        self._store(path, sums, {"done": done})
                        stored, due = done, start + (time.monotonic() - start) / _WRITING_SHARE
                del more
        finally:
            if stored not in (None, done):
                with uninterrupted():
                    self._store(path, sums, {"done": done})
        return sums

    def _stem(self, stage: str) -> str:
        self._visits[stage] += 1
        return hashlib.sha256(f"{stage} {self._visits[stage]}".encode()).hexdigest()[:24]

    def _check(self, stored: Sums, redo: Callable[[], Sums] | None) -> None:
        """Vouch for the unchecked parts by the first that is met, or by the model's hash alone."""
        if redo is not None and not same_part(stored, redo(), self._rounding):
            raise self._refusal([f"{MODEL}: a stored part now comes out differently"])
        self._unchecked = set()
        with suppress(FileError):  # A folder that is read-only is checked again next time.
            self._store_identity()

    def _trusts_hash(self) -> bool:
        """Return whether to skip the check of a running sum, which would redo all of its work."""
        engine, same_hash = self._engine, self._stored.get(MODEL) == self._identity.get(MODEL)
        if engine is None or not same_hash:
            return False
        if costly := operations(engine) > _CHECKING_OPERATIONS:
            engine.source.warnings.append(
                "The checkpoint is from an earlier version. Its weights, data and outputs match, "
                "but an edit of the model's code that keeps those would go unseen. If there was "
                "one, delete the checkpoint."
            )
        return costly

    def _store(self, path: Path, sums: Sums, facts: dict[str, Any]) -> None:
        if OUTPUTS in self._identity and OUTPUTS not in self._stored:
            self._store_identity()
        _write(path, sums, facts)

    def _store_identity(self) -> None:
        self._stored = self._identity | {_UNCHECKED: sorted(self._unchecked)}
        _write(self._folder / _IDENTITY, {}, self._stored)

    def _refusal(self, differing: list[str]) -> FileError:
        return FileError(
            f"The checkpoint {self._folder} is from another job, which differs in its "
            f"{' and '.join(differing)}. Pass a new path, or delete it to start afresh."
        )


def _write(path: Path, sums: Sums, facts: dict[str, Any]) -> None:
    if isinstance(sums, Totals) and sums.notes != Notes():
        sums = sums | _packed(sums.notes)
    arrays = {name: tensor.numpy(force=True) for name, tensor in sums.items()}
    devices = {name: str(tensor.device) for name, tensor in sums.items()}
    write_sealed(path, _FORMAT, _VERSION, arrays, {"devices": devices, "facts": facts})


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
