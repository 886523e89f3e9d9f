"""The lasso path, which `lasso` and `hal` share."""
