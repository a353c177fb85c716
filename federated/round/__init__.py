"""What a round is: the work of clients and server, as one federated computation."""
