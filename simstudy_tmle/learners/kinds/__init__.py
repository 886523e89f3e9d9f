"""One file for each learner, which registers it with its parameters and with what it can do."""
