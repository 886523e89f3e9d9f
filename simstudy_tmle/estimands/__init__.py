"""What a study may ask for: the calls that an estimand is an expression of, and their functionals."""
