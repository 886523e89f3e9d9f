"""The three version numbers."""

__version__ = "0.3.0"

# Part of every fingerprint. Raise it with any change that moves a stored number, so that old parts are not reused.
NUMERICAL_VERSION = 3

# The layout of results folders and archives. Raise it only together with a migration and a test of it.
FORMAT_VERSION = 1
