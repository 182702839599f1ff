"""A DeepSpeed JSON file, shipped or the user's own, brought into line with the recipe.

The file decides how ZeRO shards and communicates. The recipe decides what is computed, and fills in every "auto".
"""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from segre_dist import console
from segre_dist.config import Precision, TrainConfig
from segre_dist.errors import UserError, suggestion
from segre_dist.shipped import own_or_shipped, shipped

_TORCH_ENGINES = ("single", "ddp", "fsdp")
_BATCH_KEYS = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
_RECIPES_OWN = (
    "train_batch_size",
    *_BATCH_KEYS,
    "optimizer",
    "scheduler",
    "bf16",
    "bfloat16",
    "fp16",
    "torch_autocast",
)
_MODES: dict[str, Precision] = {"bf16": "bfloat16", "bfloat16": "bfloat16", "fp16": "float16"}


def shipped_files() -> dict[str, Path]:
    return {path.stem: own_or_shipped("ds_configs", path.name) for path in sorted(shipped("ds_configs").glob("*.json"))}


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        yield from _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else [(prefix + key, value)]


def _given(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _given(x) if isinstance(x, dict) else x for key, x in settings.items() if x != "auto"}


class ZeroFile:
    def __init__(self, path: Path) -> None:
        try:
            stored = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path} is not valid JSON: {error}.") from None
        self.path, self._settings = path, _given(stored) if isinstance(stored, dict) else {}
        self._values = dict(_flat(self._settings))
        self.stage = self._values.get("zero_optimization.stage")
        if self.stage not in (1, 2, 3):
            raise UserError(f"{path}: zero_optimization.stage must be 1, 2 or 3, not {json.dumps(self.stage)}.")

    @property
    def offloads_optimizer(self) -> bool:
        return self._values.get("zero_optimization.offload_optimizer.device", "none") != "none"

    def precision(self, recipe: Precision) -> Precision:
        """Where the recipe says `auto`, the file may choose."""
        switches = {key: (mode, self._values.get(f"{key}.enabled")) for key, mode in _MODES.items()}
        if self._values.get("torch_autocast.enabled"):
            dtype = self._values.get("torch_autocast.dtype", "")
            switches = {"torch_autocast": ("bfloat16" if "bf" in dtype else "float16", True)}
        if recipe == "auto":
            no_bfloat16 = ("bfloat16", False) in switches.values()
            recipe = next((mode for mode, on in switches.values() if on), "float32" if no_bfloat16 else "auto")
        for key, (mode, on) in switches.items():
            if on is not None and on != (recipe == mode):
                raise self._contradiction(f"{key}.enabled", f"train.precision={recipe}")
        return recipe

    def settings(self, train: TrainConfig, ranks: int) -> dict[str, Any]:
        """For `deepspeed.initialize`."""
        self._check(train, ranks)
        zero = json.loads(shipped_files()[f"zero{self.stage}"].read_text())["zero_optimization"]
        own = self._settings["zero_optimization"]
        # DeepSpeed knows some keys by two names, with and without this prefix, and refuses both at once.
        zero = {key: value for key, value in zero.items() if key.removeprefix("stage3_") not in own} | own
        if self.stage == 1:  # which reduces once, at the step, and so has nothing to overlap
            zero["overlap_comm"] = False
        if replaced := [key for key in _RECIPES_OWN if self._settings.get(key)]:
            console.say(f"{self.path}: the recipe takes the place of {', '.join(replaced)}")
        return {key: value for key, value in self._settings.items() if key not in _RECIPES_OWN} | {
            "zero_optimization": zero | {"compute_grad_norm": True},
            # The loop owns accumulation, so DeepSpeed's batch size is a placeholder.
            "managed_gradient_accumulation": False,
            "train_micro_batch_size_per_gpu": 1,
            "gradient_clipping": train.max_grad_norm,
            "zero_force_ds_cpu_optimizer": False,
            "timers": {"throughput": {"enabled": False}},  # which waits for the device twice in each micro-batch
        }

    def _check(self, train: TrainConfig, ranks: int) -> None:
        values = self._values
        twins = {
            "train_batch_size": "batch_size",
            "gradient_clipping": "max_grad_norm",
            "optimizer.params.lr": "lr",
            "optimizer.params.weight_decay": "weight_decay",
            "scheduler.params.warmup_num_steps": "warmup",
            "scheduler.params.total_num_steps": "steps",
        }
        for key, name in twins.items():
            if key in values and values[key] != (wanted := getattr(train, name)):
                raise self._contradiction(key, f"train.{name}={'null' if wanted is None else wanted}")
        adamw = {"betas": [0.9, 0.999], "eps": 1e-8, "adam_w_mode": True}
        for name, wanted in adamw.items():
            if values.get(f"optimizer.params.{name}", wanted) != wanted:
                raise self._contradiction(f"optimizer.params.{name}", f"AdamW with {name}={json.dumps(wanted)}")
        if str(values.get("optimizer.type", "adamw")).lower() not in ("adam", "adamw"):
            raise self._contradiction("optimizer.type", "AdamW")
        for key in values:
            if key.startswith("scheduler.params.") and key not in twins:
                raise self._contradiction(key, "the noam schedule of train.lr and train.warmup")
        if all(isinstance(values.get(key), int) for key in _BATCH_KEYS):
            factors = [*(values[key] for key in _BATCH_KEYS), ranks]
            if math.prod(factors) != train.batch_size:
                raise UserError(
                    f"{self.path}: {' x '.join(_BATCH_KEYS)} x ranks is {' x '.join(map(str, factors))} = "
                    f'{math.prod(factors)}, and the recipe has train.batch_size={train.batch_size}. Set them to "auto".'
                )

    def _contradiction(self, key: str, recipe: str) -> UserError:
        return UserError(
            f"{self.path} has {key}={json.dumps(self._values[key])}, and the recipe has {recipe}. "
            'Set it to "auto" in that file, or make the two agree.'
        )


def zero_file(name: str) -> ZeroFile | None:
    if name in _TORCH_ENGINES:
        return None
    path = shipped_files().get(name, Path(name).expanduser())
    if not path.is_file():
        names = [*_TORCH_ENGINES, *shipped_files()]
        raise UserError(f"engine={name} is neither an engine nor a DeepSpeed JSON file. {suggestion(name, names)}")
    return ZeroFile(path)
