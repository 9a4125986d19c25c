"""The accuracy benchmark: plants GPU faults, and scores the reader's verdicts against the truth."""
