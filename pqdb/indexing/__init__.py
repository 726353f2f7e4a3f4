"""When and how to train, calibrate and swap an index."""
