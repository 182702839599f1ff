"""What a run tells its user at the end."""

import shlex
from collections.abc import Sequence
from typing import Any

from segre_dist import console
from segre_dist.data.overlap import overlap_warnings
from segre_dist.metrics.output import score_rows, show_scores, warn_of_wordless
from segre_dist.metrics.predictions import read_predictions
from segre_dist.metrics.scores import version_name
from segre_dist.store.run_folder import TrainState
from segre_dist.train.stage import Stage
from segre_dist.train.validation import chooses_revisions


def tell_outcome(stage: Stage) -> None:
    state, kept = TrainState(**stage.folder.training.read()), stage.folder.selection.read()["step"]
    if state.step < stage.steps:
        console.say(f"{stage.name}: stopped early at step {state.step}, because validation no longer improved")
    if state.start is None or state.last_score is None:
        console.say(f"{stage.name}: there is no validation data, so {stage.folder.model} holds the last step")
        return
    if state.last_score < state.start["score"]:
        console.warn(
            f"{stage.name} ended below its start: the mean validation ROUGE is {state.last_score:.2f} at step "
            f"{state.step}, against {state.start['score']:.2f} at step 0."
        )
    untrained = ", which is the model before this stage" if kept == 0 else ""
    report = stage.folder.selection.read()["validation"] or {}
    revisions = report.get("chosen_revisions", stage.search.revisions)
    chosen = f", and validation chose {revisions} as its number of revisions" * chooses_revisions(stage)
    way = f", with reviser={report['reviser']}" if revisions and len(report.get("tried", ())) > 1 else ""
    console.say(f"{stage.name}: {stage.folder.model} holds step {kept}{untrained}{chosen}{way}")


def show_results(stages: Sequence[Stage], test_scores: dict[str, Any] | None) -> None:
    folder, rows = stages[-1].folder, []
    if start := stages[0].folder.training.read()["start"]:
        rows.append(("validation, before training", start["revisions"][0]))
    for stage in stages:
        if (kept := stage.folder.selection.read())["validation"]:
            rows.append((f"validation, after {stage.name} (step {kept['step']})", kept["validation"]))
    if test_scores:
        example = next(read_predictions(folder.predictions))
        console.show("\nThe first test document")
        texts = [(version_name(index), text) for index, text in enumerate(example.versions)]
        for label, text in [("reference", example.references[0]), *texts]:
            console.show(f"  {label + ':':<12}{' '.join(text.split())}")
        rows += [(f"test, {label}", means) for label, means in score_rows(test_scores)]
        warn_of_wordless(test_scores)
    for warning in overlap_warnings(stages[-1].data.overlap()):
        console.warn(warning)
    console.show()
    if rows:
        show_scores(rows)
        console.show()
    console.show(f"Model:        {folder.model}")
    if test_scores:
        console.show(f"Predictions:  {folder.predictions}")
    if folder.page.exists():
        console.show(f"Report:       {folder.page}")
    console.show(f"Logs:         {folder.metrics}, or tensorboard --logdir {shlex.quote(str(folder.path))}")
