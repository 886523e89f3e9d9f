"""Users' estimators and learners in R. `functions` registers them, and `session` talks to `server.R`."""
