"""The sections that say how data arise: dgp and grid."""
