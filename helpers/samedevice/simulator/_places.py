"""A place is where a tensor is simulated to be: a GPU's index, or one of these."""

CPU = -1

# For what C++ code makes without seeing places, as backward formulas do. Such a tensor takes the
# place of whatever it meets.
NOWHERE = -2
