"""The sections that say what is estimated, and how."""
