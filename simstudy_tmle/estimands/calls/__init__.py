"""The calls, one file for each family. Each registers itself."""
