"""Reads data that comes with its own clients: tables, folders, and LEAF's and TFF's formats."""

from federated.data.generating import synthetic
from federated.data.loading import FederatedData, load
from federated.data.tff_sqlite import read_sqlite

__all__ = ["FederatedData", "load", "read_sqlite", "synthetic"]
