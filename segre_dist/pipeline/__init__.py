"""The stages of a run, in order: MLE (if asked for), candidates, training, test. A finished stage is skipped."""
