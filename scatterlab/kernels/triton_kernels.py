"""ScatterElements and ScatterND for a GPU, in Triton.

Each lane makes one write, and lanes run in no set order. Atomics see to it that no update is lost, but not that
updates arrive in the same order twice, so a floating-point sum can round differently on each run.
"""

# Triton reads annotations, and takes `tl.constexpr` to mean a value that is fixed when the kernel is compiled.
# mypy: disable-error-code="no-untyped-def"

import triton
import triton.language as tl


@triton.jit
def scatter_elements_kernel(
    cells,
    indices,
    updates,
    count,
    index_shape,
    cell_strides,
    axis_size,
    AXIS: tl.constexpr,
    REDUCTION: tl.constexpr,
    OFFSET: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """The index entry gives the coordinate along AXIS. The others come from the entry's own position."""
    number = tl.program_id(0).to(OFFSET) * BLOCK + tl.arange(0, BLOCK)
    active = number < count
    entry, valid = read_entry(indices + number, axis_size, active)
    offset = entry.to(OFFSET) * cell_strides[AXIS]
    rest = number
    for axis in tl.static_range(len(index_shape) - 1, -1, -1):
        if axis != AXIS:
            offset += rest % index_shape[axis] * cell_strides[axis]
        rest //= index_shape[axis]
    write(cells, offset, tl.load(updates + number, active), active & valid, REDUCTION)


@triton.jit
def scatter_nd_kernel(
    cells,
    indices,
    updates,
    count,
    sizes,
    width,
    REDUCTION: tl.constexpr,
    OFFSET: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Each index tuple names a row of `width` cells, by its coordinates along the leading axes, which have `sizes`."""
    number = tl.program_id(0).to(OFFSET) * BLOCK + tl.arange(0, BLOCK)
    active = number < count
    value = tl.load(updates + number, active)
    row = tl.zeros([BLOCK], OFFSET)
    for axis in tl.static_range(len(sizes)):
        entry, valid = read_entry(indices + number // width * len(sizes) + axis, sizes[axis], active)
        row = row * sizes[axis] + entry.to(OFFSET)
        active &= valid
    write(cells, row * width + number % width, value, active, REDUCTION)


@triton.jit
def read_entry(pointer, size, active):
    """An index entry, wrapped if it is negative, and whether it is in bounds. A write that is not gets dropped."""
    entry = tl.load(pointer, active, other=0).to(tl.int64)
    entry = tl.where(entry < 0, entry + size, entry)
    return entry, (entry >= 0) & (entry < size)


@triton.jit
def write(cells, offset, value, active, REDUCTION: tl.constexpr):
    """Use the hardware's own atomic where it has one, and compare-and-swap where it has none."""
    dtype: tl.constexpr = cells.dtype.element_ty
    value = value.to(dtype)
    if REDUCTION == "none":
        tl.store(cells + offset, value, active)
    elif REDUCTION == "add" and (dtype.is_floating() or dtype.primitive_bitwidth >= 32):
        tl.atomic_add(cells + offset, value, active, sem="relaxed")
    elif REDUCTION == "mul" or dtype.primitive_bitwidth < 32:
        compare_and_swap(cells, offset, value, active, REDUCTION)
    elif dtype.is_floating():
        float_extreme(cells + offset, value, active, REDUCTION)
    elif REDUCTION == "max":
        tl.atomic_max(cells + offset, value, active, sem="relaxed")
    else:
        tl.atomic_min(cells + offset, value, active, sem="relaxed")


@triton.jit
def float_extreme(pointer, value, active, REDUCTION: tl.constexpr):
    """Max or min through integer atomics. Positive floats sort as their bits do, and negative ones in reverse."""
    width: tl.constexpr = value.dtype.primitive_bitwidth
    signed: tl.constexpr = tl.int64 if width == 64 else tl.int32
    unsigned: tl.constexpr = tl.uint64 if width == 64 else tl.uint32
    as_signed, as_unsigned = pointer.to(tl.pointer_type(signed)), pointer.to(tl.pointer_type(unsigned))
    # A NaN in the data stays, whatever its sign. A NaN that is written gets the bits that beat every number.
    cell = tl.load(pointer, active, other=0)
    active &= cell == cell
    bits = value.to(signed, bitcast=True)
    if REDUCTION == "max":
        bits = tl.where(value != value, (1 << (width - 1)) - 1, bits)
        tl.atomic_max(as_signed, bits, active & (bits >= 0), sem="relaxed")
        tl.atomic_min(as_unsigned, bits.to(unsigned), active & (bits < 0), sem="relaxed")
    else:
        bits = tl.where(value != value, -1, bits)
        tl.atomic_min(as_signed, bits, active & (bits >= 0), sem="relaxed")
        tl.atomic_max(as_unsigned, bits.to(unsigned), active & (bits < 0), sem="relaxed")


@triton.jit
def compare_and_swap(cells, offset, value, active, REDUCTION: tl.constexpr):
    """Read, combine, and store only if nobody else has written meanwhile. Otherwise try again with what they wrote.

    A narrow cell is swapped as part of the 32-bit word around it, so `cells` must start and end on such a word.
    """
    width: tl.constexpr = value.dtype.primitive_bitwidth
    word: tl.constexpr = tl.uint64 if width == 64 else tl.uint32
    field: tl.constexpr = tl.uint8 if width == 8 else tl.uint16 if width == 16 else word
    per_word: tl.constexpr = word.primitive_bitwidth // width
    # The swap takes no mask. An idle lane needs a real address, where it swaps some bits for the same bits.
    offset = tl.where(active, offset, 0)
    pointer = cells.to(tl.pointer_type(word)) + offset // per_word
    shift = (offset % per_word * width).to(word)
    seen = tl.load(pointer)
    while tl.max(active.to(tl.int32)) > 0:
        old = (seen >> shift).to(field)
        new = combine(old.to(value.dtype, bitcast=True), value, REDUCTION).to(field, bitcast=True)
        wanted = tl.where(active, seen ^ ((old ^ new).to(word) << shift), seen)
        found = tl.atomic_cas(pointer, seen, wanted, sem="relaxed")
        # Bits are compared, not numbers, or a NaN would never equal itself and the loop would never end.
        active &= (found != seen) & (wanted != seen)
        seen = found


@triton.jit
def combine(cell, value, REDUCTION: tl.constexpr):
    if REDUCTION == "add":
        result = cell + value
    elif REDUCTION == "mul":
        result = cell * value
    elif REDUCTION == "max":
        result = tl.where((value > cell) | (value != value), value, cell)
    else:
        result = tl.where((value < cell) | (value != value), value, cell)
    return result
