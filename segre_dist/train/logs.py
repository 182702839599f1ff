"""metrics.jsonl and TensorBoard. Only rank 0 writes."""

import os
from collections.abc import Mapping
from itertools import islice
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from segre_dist.metrics.scores import version_name
from segre_dist.parallel.world import World
from segre_dist.readers.jsonl import read_rows, write_rows
from segre_dist.store.run_folder import RunFolder


def unvalidated_row(folder: RunFolder, step: int) -> dict[str, float] | None:
    """The values that were logged for `step`, unless they came with a validation."""
    row = next(islice(read_rows(folder.metrics), step - 1, None)).fields
    return (
        None
        if "validation" in row
        else {key: x for key, x in row.items() if key not in ("step", "validation_at_start")}
    )


class Logs:
    def __init__(self, folder: RunFolder, first_step: int, world: World) -> None:
        """Forgets what a run that was cut short logged from `first_step` on."""
        self._active = world.is_main
        if self._active:
            (path := folder.metrics).parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab+") as rows:
                rows.seek(0)
                rows.truncate(sum(map(len, islice(rows, max(first_step - 1, 0)))))
            self._rows = path.open("a")
            self._board = SummaryWriter(str(folder.tensorboard), purge_step=first_step)

    def write(self, step: int, values: Mapping[str, float], **validations: Mapping[str, Any] | None) -> None:
        """Step 0 is no update and so has no row. Its validation comes again with step 1, as `validation_at_start`."""
        if not self._active:
            return
        for name, value in values.items():
            self._board.add_scalar(f"train/{name}", value, step)
        if validation := validations.get("validation"):
            self._chart(step, validation)
        if step:
            write_rows(self._rows, [{"step": step, **values, **{key: x for key, x in validations.items() if x}}])

    def _chart(self, step: int, validation: Mapping[str, Any]) -> None:
        for name in ("score", "share_degenerate", "share_at_max_length"):
            self._board.add_scalar(f"validation/{name}", validation[name], step)
        for index, means in enumerate(validation["revisions"]):
            for name, value in means.items():
                self._board.add_scalar(f"validation_{name}/{version_name(index).replace(' ', '_')}", value, step)
        for number, sample in enumerate(validation["samples"], 1):
            lines = [f"id: {sample['id']}", f"reference: {sample['reference']}"]
            lines += [f"{version_name(index)}: {text}" for index, text in enumerate(sample["versions"])]
            # TensorBoard renders Markdown, and shows an indented block as it is.
            self._board.add_text(
                f"samples/{number}", "\n".join(f"    {' '.join(line.split())}" for line in lines), step
            )

    def sync(self) -> None:
        """Called before a checkpoint, so that no step which it covers can lack its row."""
        if self._active:
            os.fsync(self._rows.fileno())
            self._board.flush()

    def close(self) -> None:
        if self._active:
            self._rows.close()
            self._board.close()
