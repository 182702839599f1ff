"""Training updates beside the same objective on stock modules."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial

from benchmarks import cost, training
from benchmarks.floors import rates
from benchmarks.isolation import isolated
from benchmarks.line import Line
from segre_dist.model.folder import ModelFolder


def updates(options: Namespace, documents: Sequence[str], summaries: Sequence[str], name: str) -> Iterator[Line]:
    model, count, config = options.model, len(documents), ModelFolder.open(options.model).spec.backbone
    requests = isolated(training.make_requests, model, documents, summaries, name)
    for dtype in (dtype for dtype in options.dtype if dtype != "int8"):
        peer = isolated(partial(training.stock, name=name), model, requests, dtype)
        for freeze in ("nothing", "encoder"):
            ours = isolated(partial(training.ours, name=name, freeze=freeze), model, requests, dtype)
            floor = None
            notes = [
                f"peak memory {ours.peak_memory_gb:.1f} GB against {peer.peak_memory_gb:.1f}",
                f"activations {ours.activations_gb / count:.2f} GB against {peer.activations_gb / count:.2f}",
                f"{ours.negligible:.0%} of the scored tokens carry the last 1% of the loss's gradient",
            ]
            if name == "segre":
                needed = sum(cost.operations(config, one, frozen=freeze == "encoder") for one in requests) / count
                stock = sum(cost.operations(config, one, stock=True) for one in requests) / count
                floor = needed / rates(dtype).operations
                notes.append(f"{needed / 1e12:.2f} TFLOP against {stock / 1e12:.2f}")
            work = f"{name} update, {dtype}{', frozen encoder' * (freeze == 'encoder')}"
            yield Line(work, ours.seconds / count, peer.seconds / count, floor, "; ".join(notes))
