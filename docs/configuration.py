"""Prints docs/configuration.md from the types in segre_dist/config/: python docs/configuration.py"""

import json

from segre_dist.config import Config

INTRODUCTION = """\
# Configuration

`RECIPE` is a YAML file or the name of a shipped recipe. `KEY=VALUE` after it overrides a setting, and `KEY=null`
restores the default. An unknown key is an error that suggests the nearest one.

```yaml
base: cnndm                          # start from another recipe: a name, or a file beside this one
output_dir: runs/mine
data:
  train: $RECIPE_DIR/train.jsonl     # other relative paths start at the working directory
train:
  steps: 2000
```

| Recipe | What it runs |
|---|---|
| `demo` | Every stage on bart-base, with 36 short model-written articles |
| `custom` | Your data: MLE first, length limits from the references, budgets in epochs, early stopping |
| `cnndm`, `xsum` | The hub data sets with the project's defaults, for 1 and 5 epochs |
| `paper_cnndm`, `paper_xsum` | The paper's equations and settings as printed |
| `cnndm_128` | The few-shot experiment of [results.md](results.md) |
| `pointer` | A pointer-generator Transformer from scratch, on CNN/DailyMail |

## Settings

`mle.*` is the budget of an MLE stage that runs before the candidates. It takes its other settings from `train.*`.
`model.scratch.*` is for `model.name=from_scratch`. The baselines change some defaults of `objective.*`, as
[baselines.md](baselines.md) lists. Changing `objective.name` drops the `objective.*` values of a recipe that names
another objective, and a key that the objective does not use brings a warning.
The table is generated from `segre_dist/config/` by `python docs/configuration.py > docs/configuration.md`.

| Key | Default | Meaning |
|---|---|---|"""

print(INTRODUCTION)
for key, field in Config.settings().items():
    default = "required" if field.is_required() else "" if field.default is None else json.dumps(field.default)
    print(f"| `{key}` | {default.strip(chr(34))} | {field.description} |")
