"""Finds a misspelt file or engine before torch is imported, which takes seconds."""

from typing import get_args

from segre_dist.config import Config, Split
from segre_dist.data.sources import is_hub_name
from segre_dist.data.splits import open_split
from segre_dist.parallel.zero_settings import zero_file


def check_locations(config: Config) -> None:
    if config.engine:
        zero_file(config.engine)
    for split in get_args(Split):
        if (location := getattr(config.data, split)) and not is_hub_name(location):
            open_split(config.data, split)
