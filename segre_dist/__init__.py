"""Train and run summarizers that draft a summary and then revise it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from segre_dist.errors import UserError

if TYPE_CHECKING:
    from segre_dist.summarizer import Summarizer, Summary, Version

__version__ = "0.3.0"
__all__ = ["Summarizer", "Summary", "UserError", "Version"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line starts without torch.
    if name in __all__:
        return getattr(import_module("segre_dist.summarizer"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
