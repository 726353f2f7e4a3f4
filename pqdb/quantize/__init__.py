"""Lloyd's algorithm, product quantization and rotation: arrays in, arrays out."""
