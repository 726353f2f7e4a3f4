"""When and how to train, calibrate and swap the index."""
