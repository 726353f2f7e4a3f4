"""What Python and the kernels for compressed rows agree on."""

from pqdb.kernels.abi import Float32s, Int8s, Int32s, Struct, UInt8s

GROUP = 16  # axes that have the same number of bits
RUN = 64  # axes that are decoded together
WINDOWS = 256  # a window is the last 8 bits of a stream


class Decoder(Struct):
    """A `Codec`, laid out for kernels."""

    width: int  # axes, in whole runs
    band: int  # so many dimensions are rotated together; a multiple of RUN
    axes: Int32s  # [runs][pairs of dimensions of its band][RUN]: two int16 in each, the first in the low half
    axis_steps: Float32s  # [width]: what 1 stands for, once an int16 is in the high half
    layers: int
    levels: Int8s  # [WINDOWS]
    anchor_count: int
    anchor_codes: Int8s  # [anchors][width]
    anchor_steps: Float32s
    anchor_reaches: Float32s  # no coordinate of the anchor is larger
    books: Int32s  # of each anchor
    centres: Float32s  # [books][width]
    steps: Float32s  # [books][layers][width]: what a level of 1 stands for, at a gain of 1
    # The windows of a run lie within 64 bytes of a row, and those of eight axes within a word of eight bytes.
    starts: Int32s  # [books][layers][runs]: where those 64 bytes start
    word_bytes: UInt8s  # [books][layers][width]: which of them make up each word
    shifts: UInt8s  # [books][layers][width]: the bit of its word at which an axis's window starts
    readable: int  # a bit for each of the 64 bytes that is within the row
