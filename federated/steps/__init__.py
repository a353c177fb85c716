"""The steps of one round, which `federated.process` places at the server and at the clients."""
