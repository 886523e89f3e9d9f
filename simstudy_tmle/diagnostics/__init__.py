"""What needs both an estimate and the truth: the error decomposition and empirical influence."""
