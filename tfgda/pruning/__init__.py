"""Lottery tickets: sparse networks within a dense one, found before, during or after training."""

from tfgda.pruning.early_bird import EarlyBird
from tfgda.pruning.masks import Mask, get_masks, set_masks, sparsity
from tfgda.pruning.ranking import prune
from tfgda.pruning.tickets import Instability, find_ticket, instability

__all__ = [
    "EarlyBird",
    "Instability",
    "Mask",
    "find_ticket",
    "get_masks",
    "instability",
    "prune",
    "set_masks",
    "sparsity",
]
