"""The commands that judge finished text."""

import json
from pathlib import Path
from typing import Annotated

import typer

from segre_dist.errors import UserError, suggestion

app = typer.Typer()


@app.command()
def evaluate(
    predictions: Annotated[
        Path,
        typer.Argument(
            exists=True, dir_okay=False, help='JSON Lines with a "prediction" and a "reference" in each row.'
        ),
    ],
    metrics: Annotated[str, typer.Option(help="Metrics, separated by commas.")] = "rouge",
    split: Annotated[bool, typer.Option(help="Split a text that has no line break into sentences.")] = True,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Score predictions with ROUGE, as ROUGE-1.5.5 does."""
    from segre_dist import console
    from segre_dist.metrics import evaluation

    for name in metrics.lower().split(","):
        if name.strip() != "rouge":
            raise UserError(f"Unknown metric {name}. {suggestion(name, ['rouge'])}")
    scores = evaluation.evaluate(evaluation.read_predictions(predictions), split)
    evaluation.warn_of_wordless(scores)
    if as_json:
        print(json.dumps(scores))
    else:
        evaluation.show_scores(evaluation.score_rows(scores))
        console.show(f"\n{scores['documents']:,} documents; {scores['signature']}")
