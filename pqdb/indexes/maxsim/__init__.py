"""Many vectors a row: the matrices, their codes, and search by MaxSim. See docs/internals/maxsim.md."""
