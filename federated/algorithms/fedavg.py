"""FedAvg: McMahan et al., "Communication-Efficient Learning of Deep Networks from
Decentralized Data", 2017."""

from federated.algorithms.base import Algorithm


class FedAvg(Algorithm):
    """Clients train, and the server takes the mean of their models, weighted by size.

    Args:
        unequal: the two forms coincide, since FedAvg's authors weight by size too.
    """

    @property
    def by_size(self) -> bool:
        return True
