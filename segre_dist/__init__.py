"""Train and run summarizers that draft a summary and then revise it."""

__lazy_modules__ = ["segre_dist.summarizer"]  # so that the command line starts without torch
__version__ = "0.3.0"
__all__ = ["Candidate", "Summarizer", "Summary", "UserError", "Version"]

from segre_dist.errors import UserError
from segre_dist.summarizer import Candidate, Summarizer, Summary, Version
