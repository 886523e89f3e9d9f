"""A YAML file or a dict to one frozen, validated `Study`."""
