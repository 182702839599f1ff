"""What a sweep consists of, and the disk that it needs."""

from functools import cache

from segre_dist import console
from segre_dist.config import FROM_SCRATCH, Config, DataConfig
from segre_dist.data.pool import pool_bytes
from segre_dist.data.splits import open_split
from segre_dist.decode.search import DEFAULT_MAX_LENGTH
from segre_dist.errors import UserError
from segre_dist.model.backbones import architecture_of
from segre_dist.model.folder import ModelFolder
from segre_dist.model.scratch import scratch_shape
from segre_dist.model.spec import ModelSpec
from segre_dist.sweep.grid import Point, Sweep
from segre_dist.sweep.results import read_outcome
from segre_dist.sweep.sharing import untrained
from segre_dist.train.disk import Footprint, size_in_words

_open_model = cache(ModelFolder.open)


def list_points(sweep: Sweep) -> None:
    """One line for each point goes to standard output, and the totals to standard error."""
    kept, passing, unknown = 0, [], set()
    shared: dict[str, int] = {}
    for index, point in enumerate(sweep.points):
        config, disk = point.config, "disk unknown"
        try:
            size = Footprint.of(config, _shape(config))
            kept, disk = kept + size.model, f"{size_in_words(size.model + 2 * size.checkpoint)} while it trains"
            passing.append(2 * size.checkpoint)
            disk += f", {size_in_words(size.model)} after"
            shared |= _shared_bytes(point)
        except UserError as error:
            unknown.add(str(error))
        console.show(f"{index}  {point.label}  {read_outcome(point).status}  {disk}")
    for reason in unknown:
        console.warn(f"The totals leave out what cannot be opened here. {reason}")
    kept += sum(shared.values())
    console.say(
        f"Disk in {sweep.folder.path}: {size_in_words(kept + sum(passing))} if all points train at once, "
        f"{size_in_words(kept + max(passing, default=0))} one after another, and {size_in_words(kept)} at the end."
    )


def _shape(config: Config) -> ModelSpec:
    model = config.model
    return (
        ModelSpec(architecture_of(scratch_shape(model.scratch)))
        if model.name == FROM_SCRATCH
        else _open_model(model.name).spec
    )


def _shared_bytes(point: Point) -> dict[str, int]:
    config = point.config
    plain = Footprint.of(untrained(config), _shape(config))
    sizes = {point.shared["untrained"]: plain.model}
    if mle := point.shared.get("mle"):
        sizes[mle] = plain.model + plain.checkpoint
    if pool := point.shared.get("candidates"):
        documents = config.data.limit.train or _count_rows(config.data)
        stored = {} if config.model.name == FROM_SCRATCH else _open_model(config.model.name).generation
        length = config.decode.max_length or stored.get("max_length") or DEFAULT_MAX_LENGTH
        sizes[pool] = pool_bytes(documents * config.candidates.count, length)
    return sizes


@cache
def _count_rows(data: DataConfig) -> int:
    return sum(1 for _ in open_split(data, "train").rows())
