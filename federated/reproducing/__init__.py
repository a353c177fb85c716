"""`federated.reproduce`: the preset experiments."""
