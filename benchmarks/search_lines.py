"""Searches beside their peers. The sides take turns, each in a new process."""

import json
import os
import subprocess
import sys
import time
from argparse import Namespace
from collections.abc import Iterator, Sequence
from itertools import product
from statistics import fmean
from typing import Any

import numpy as np
import torch

from benchmarks import decoding, peer_search
from benchmarks.floors import rates
from benchmarks.isolation import isolated
from benchmarks.line import Line
from benchmarks.peer_search import Decoded
from segre_dist.readers.jsonl import write_rows

_CANDIDATES = 16


def _process(*command: Any, given: str = "") -> tuple[str, float]:
    started = time.perf_counter()
    output = subprocess.check_output(
        list(map(str, command)), input=given, text=True, env=os.environ | {"TQDM_DISABLE": "1"}
    )
    return output, time.perf_counter() - started


def _peer(python: str, **task: Any) -> tuple[Decoded, float]:
    """Also the seconds of its whole process, less the warm-up."""
    output, seconds = _process(python, "-P", peer_search.__file__, given=json.dumps(task))
    decoded = Decoded(*json.loads(output))
    return decoded, seconds - decoded.warm_up_seconds


def _best_peer(options: Namespace, documents: Sequence[str], dtype: str, beams: int) -> tuple[Decoded, float]:
    task = {"documents": documents, "beams": beams}
    sizes = options.peer_batch if len(documents) > 1 else [1]
    if options.peer == "transformers":
        return min(
            _peer(sys.executable, tool="stock", model=options.model, dtype=dtype, batch_size=x, **task) for x in sizes
        )
    own = "float32" if dtype == "float32" else "int8"
    if not (folder := options.scratch / f"ctranslate2-{own}").exists():
        _peer(options.peer_python, tool="convert", model=options.model, folder=str(folder), dtype=own)
    threads = torch.get_num_threads()
    task |= {"tool": "ctranslate", "model": str(folder), "threads": threads}
    return min(
        _peer(options.peer_python, batch_size=size, workers=min(threads, -(-len(documents) // size)), **task)
        for size in sizes
    )


def _trained(options: Namespace) -> str:
    if not (folder := options.scratch / "trained").exists():
        isolated(decoding.save_as_if_trained, options.model, folder)
    return str(folder)


def _command_seconds(options: Namespace, documents: Sequence[str], dtype: str, beams: int) -> float:
    with (path := options.scratch / "documents.jsonl").open("w") as stream:
        write_rows(stream, ({"document": document} for document in documents))
    arguments = ["summarize", options.model, path, "--dtype", dtype, "--beams", beams, "--revisions", 0]
    return _process(sys.executable, "-m", "segre_dist", *arguments)[1]


def _agreement(ours: Sequence[str], theirs: Sequence[str]) -> str:
    same = sum(a.strip() == b.strip() for a, b in zip(ours, theirs, strict=True))
    words = (fmean(len(text.split()) for text in side) for side in (ours, theirs))
    return "{} of {} texts equal, {:.0f} words against {:.0f}".format(same, len(ours), *words)


def _compared(options: Namespace, rounds: Sequence[Sequence[str]], dtype: str, beams: int) -> Iterator[Line]:
    """The command, and weights as training leaves them, are timed at the first width alone."""
    is_first, ours, theirs = beams == options.beams[0], [], []
    seconds: dict[str, Any] = {}
    for documents in rounds:
        decoded, floor = isolated(decoding.ours, options.model, documents, dtype, beams, rates(dtype))
        peer, peer_process = _best_peer(options, documents, dtype, beams)
        found = {"": [decoded.seconds, peer.seconds, floor]}
        if is_first:
            found[", the command"] = [_command_seconds(options, documents, dtype, beams), peer_process, floor]
        if is_first and dtype == "float32":
            trained, floor = isolated(decoding.ours, _trained(options), documents, dtype, beams, rates(dtype))
            found[", trained weights"] = [trained.seconds, peer.seconds, floor]
        seconds = {name: seconds.get(name, 0) + np.array(values) for name, values in found.items()}
        ours += decoded.texts
        theirs += peer.texts
    for name, values in seconds.items():
        line = Line(f"beam {beams}, {dtype}, {len(rounds[0])} at a time{name}", *values / len(ours))
        yield line if name else line._replace(note=_agreement(ours, theirs))


def searches(options: Namespace, documents: Sequence[str]) -> Iterator[Line]:
    for dtype, beams in product(options.dtype, options.beams):
        yield from _compared(options, [[document] for document in documents[: options.rounds]], dtype, beams)
        yield from _compared(options, [documents], dtype, beams)


def candidates(options: Namespace, documents: Sequence[str]) -> Iterator[Line]:
    """The peer takes one document at a time, which on a CPU is its fastest."""
    task = {"tool": "stock", "model": options.model, "beams": _CANDIDATES, "groups": _CANDIDATES, "batch_size": 1}
    few = documents[: options.few]
    for dtype in (dtype for dtype in options.dtype if dtype != "int8"):
        decoded, floor = isolated(decoding.ours, options.model, few, dtype, _CANDIDATES, rates(dtype), True)
        peer, _ = _peer(options.peer_python, documents=few, dtype=dtype, **task)
        ours, theirs, floor = (x / len(few) for x in (decoded.seconds, peer.seconds, floor))
        yield Line(
            f"{_CANDIDATES} diverse candidates, {dtype}", ours, theirs, floor, _agreement(decoded.texts, peer.texts)
        )


def revisions(options: Namespace, documents: Sequence[str]) -> Iterator[Line]:
    """The peer is our own draft, less its encoder."""
    dtype = options.dtype[0]
    alone, together = isolated(decoding.revisions, _trained(options), documents[: 2 * options.few], dtype)
    for size, (count, draft, revision) in ((1, alone), (together.documents, together)):
        note = f"{count} documents changed, and it takes {revision / draft:.2f} times as long as their draft"
        yield Line(f"a revision, {dtype}, {size} at a time", revision / count, draft / count, note=note)


def edits(options: Namespace, documents: Sequence[str]) -> Iterator[Line]:
    """The peer is our own draft."""
    for dtype, some in product(options.dtype, (documents[:1], documents)):
        edited, draft = (x / len(some) for x in isolated(decoding.edits, options.model, some, dtype))
        note = f"it takes {edited / draft:.2f} times as long as the draft alone"
        yield Line(f"3 edits, {dtype}, {len(some)} at a time", edited, draft, note=note)
