"""How many replicates a precision needs, and how many rows a power needs."""
