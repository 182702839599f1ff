"""The files that come with the package, for users to name or to edit."""

import re
import shutil
from pathlib import Path

FOLDERS = ("recipes", "ds_configs", "slurm")

_BASE = re.compile(r"^(base: )(\w+)$", re.MULTILINE)


def shipped(folder: str) -> Path:
    """Inside the package when it is installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).resolve().parent
    return package / folder if (package / folder).is_dir() else package.parent / folder


def own_or_shipped(folder: str, name: str) -> Path:
    """The user's copy in the working directory comes first."""
    return own.resolve() if (own := Path(folder, name)).is_file() else shipped(folder) / name


def copy_out(folder: Path) -> tuple[list[Path], list[Path]]:
    """The files that it wrote, and those that it left as they were."""
    copied, kept = [], []
    for name in FOLDERS:
        for source in sorted(path for path in shipped(name).rglob("*") if path.is_file()):
            target = folder / name / source.relative_to(shipped(name))
            if target.exists():
                kept.append(target)
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            if source.suffix == ".yaml":
                # A bare name would be the shipped base, and an edit of its copy would have no effect.
                up = "../" * (len(target.relative_to(folder).parts) - 2)
                target.write_text(_BASE.sub(rf"\g<1>{up}\g<2>.yaml", source.read_text()))
            else:
                shutil.copyfile(source, target)
            if source.suffix == ".sh":
                target.chmod(target.stat().st_mode | 0o100)
            copied.append(target)
    return copied, kept
