"""What a run tells its user at the end."""

import shlex
from collections.abc import Sequence
from typing import Any

from segre_dist import console
from segre_dist.metrics.output import score_rows, show_scores, warn_of_wordless
from segre_dist.metrics.predictions import read_predictions
from segre_dist.metrics.scores import version_name
from segre_dist.model.folder import ModelFolder
from segre_dist.report.page import PAGE_FILE
from segre_dist.store.records import read_record
from segre_dist.train.logs import METRICS_FILE
from segre_dist.train.selection import selected
from segre_dist.train.stage import RECORD_VERSION, Stage, State


def _final_state(stage: Stage) -> State:
    return State(**read_record(stage.record, RECORD_VERSION))


def tell_outcome(stage: Stage) -> None:
    state, kept = _final_state(stage), selected(stage)["step"]
    if state.step < stage.steps:
        console.say(f"{stage.name}: stopped early at step {state.step}, because validation no longer improved")
    if state.start is None or state.last_score is None:
        console.say(f"{stage.name}: there is no validation data, so {stage.model_folder} holds the last step")
        return
    if state.last_score < state.start["score"]:
        console.warn(
            f"{stage.name} ended below its start: the mean validation ROUGE is {state.last_score:.2f} at step "
            f"{state.step}, against {state.start['score']:.2f} at step 0."
        )
    untrained = ", which is the model before this stage" if kept == 0 else ""
    revisions = ModelFolder.open(stage.model_folder).extras.revisions
    chosen = f", and validation chose {revisions} as its number of revisions"
    console.say(
        f"{stage.name}: {stage.model_folder} holds step {kept}{untrained}"
        + chosen * (stage.objective.revises and stage.chooses_revisions)
    )


def show_results(stages: Sequence[Stage], test_scores: dict[str, Any] | None) -> None:
    folder, rows = stages[-1].folder, []
    if start := _final_state(stages[0]).start:
        rows.append(("validation, before training", start["revisions"][0]))
    for stage in stages:
        if (kept := selected(stage))["validation"]:
            rows.append((f"validation, after {stage.name} (step {kept['step']})", kept["validation"]))
    if test_scores:
        example = next(read_predictions(folder / "predictions.jsonl"))
        console.show("\nThe first test document")
        texts = [(version_name(index), text) for index, text in enumerate(example.versions)]
        for label, text in [("reference", example.references[0]), *texts]:
            console.show(f"  {label + ':':<12}{' '.join(text.split())}")
        rows += [(f"test, {label}", means) for label, means in score_rows(test_scores)]
        warn_of_wordless(test_scores)
    console.show()
    if rows:
        show_scores(rows)
        console.show()
    console.show(f"Model:        {stages[-1].model_folder}")
    if test_scores:
        console.show(f"Predictions:  {folder / 'predictions.jsonl'}")
    if (folder / PAGE_FILE).exists():
        console.show(f"Report:       {folder / PAGE_FILE}")
    console.show(f"Logs:         {folder / METRICS_FILE}, or tensorboard --logdir {shlex.quote(str(folder))}")
