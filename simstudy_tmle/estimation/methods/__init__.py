"""The methods, one file each. Each registers itself."""
