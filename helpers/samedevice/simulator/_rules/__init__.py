"""What CUDA does when an operator's tensors are not all in one place.

To add a rule, write a function in `operators.py` or name the operator in one of its tables.
"""

from .operators import HOST_RESULTS, has_rule, judge

__all__ = ["HOST_RESULTS", "has_rule", "judge"]
