"""A grid of runs over one recipe: on this machine or as SLURM arrays, ending in a table and a plot."""
