"""A study once it has been read: frozen, validated, and with every index and parameter filled in."""
