"""What Python and the kernels for compressed rows agree on."""

from pqdb.kernels.abi import Float32s, Int8s, Int32s, Struct

GROUP = 16  # axes that have the same number of bits, and are decoded together
WINDOWS = 256  # a window is the last 8 bits of a stream


class Decoder(Struct):
    """A `Codec`, laid out for kernels."""

    width: int  # axes, in whole groups
    band: int  # so many dimensions are rotated together; a multiple of 64
    axes: Float32s  # [width / 64][the dimensions of its band, padded to 2][64]
    layers: int
    levels: Int8s  # [bits][WINDOWS]
    anchor_count: int
    anchors: Float32s  # [anchors][width]
    books: Int32s  # of each anchor
    steps: Float32s  # [books][layers][width]: what a level of 1 stands for, at a gain of 1
    spans: Int32s  # [books][layers][groups]: where in a row the group's bits end << 4 | bits an axis
