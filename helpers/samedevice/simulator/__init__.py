"""A simulated GPU: plain CPU tensors whose storage says which GPU they are on."""

from ._lifecycle import ensure_gpus, simulate

__all__ = ["ensure_gpus", "simulate"]
