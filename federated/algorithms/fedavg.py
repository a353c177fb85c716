"""FedAvg: McMahan et al., "Communication-Efficient Learning of Deep Networks from
Decentralized Data", 2017."""

from federated.algorithms.base import Algorithm


class FedAvg(Algorithm):
    """Clients train, and the server takes the mean of their models, weighted by size.

    Args:
        unequal: "plain" counts all clients alike. "rescale" is "weight" here, as for the authors.
    """

    @property
    def by_size(self) -> bool:
        return self.unequal != "plain"
