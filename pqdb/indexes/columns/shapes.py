"""What Python and the filter kernels agree on."""

from pqdb.kernels.shapes import Int32s, Struct, UInt8s


class Order(Struct):
    """A large filter column, arranged for ranges of its codes."""

    count: int
    rows: Int32s  # in the order of their codes
    starts: Int32s  # where each code's rows begin among those
    coarse: UInt8s  # each row's code, shifted down to a byte
    shift: int
