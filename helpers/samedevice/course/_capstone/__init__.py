"""The capstone lesson's project: loading it, and counting the faults that are left in it."""

from ._progress import check_project
from ._project import load_project

__all__ = ["check_project", "load_project"]
