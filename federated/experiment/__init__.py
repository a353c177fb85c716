"""`federated.federate`: from settings to a filled run folder."""
