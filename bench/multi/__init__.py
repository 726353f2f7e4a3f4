"""Many vectors a row: late interaction beside NumPy, LanceDB and WARP."""
