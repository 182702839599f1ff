"""Makes many runs under one start of the launcher: many_runs.py RECIPE JSON, with a list of overrides for each."""

import json
import sys

from segre_dist.parallel.join import join_world
from segre_dist.pipeline.run import run_in
from segre_dist.recipe import load_config

with join_world() as world:
    for overrides in json.loads(sys.argv[2]):
        run_in(world, load_config(sys.argv[1], overrides), "train")
