"""A vector times a small matrix, which is most of what the network does.

A compiled loop would keep its sums in memory. This keeps them in the CPU's vector registers, a block of columns at a
time. `benchmarks/kernels.py` shows it to be nearly three times as fast as a plain numba loop, which is why it is
written in LLVM's own terms. LLVM fits the vectors to whatever CPU it runs on.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from churn_core.arrays import Floats
from churn_core.compiled import vectorised

BLOCK = 16


def as_layer(weight: Floats, bias: Floats) -> Floats:
    """Pack a layer for `affine`: a row for each input and a last row for the bias, padded to whole blocks."""
    matrix = np.pad(np.vstack([weight.T, bias]), [(0, 0), (0, -len(bias) % BLOCK)])
    # Align the layer, because a block that straddles two cache lines takes twice as long to load.
    space = np.empty(matrix.size + BLOCK, np.float32)
    layer = space[-space.ctypes.data // 4 % BLOCK :][: matrix.size].reshape(matrix.shape)
    layer[:] = matrix
    return layer


def _block_of(width: int) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        x, layer, out = (context.make_array(signature.args[i])(context, builder, arguments[i]) for i in range(3))
        rows, columns = cgutils.unpack_tuple(builder, layer.shape)
        vector = ir.VectorType(ir.FloatType(), BLOCK)
        lane = ir.IntType(32)

        def block_at(array: Any, row: Any, offset: Any) -> Any:
            place = builder.add(builder.add(row, arguments[3]), offset)
            return builder.bitcast(builder.gep(array.data, [place]), vector.as_pointer())

        inputs = builder.sub(rows, rows.type(1))
        offsets = [rows.type(offset) for offset in range(0, width, BLOCK)]
        biases = builder.mul(inputs, columns)
        sums = [
            cgutils.alloca_once_value(builder, builder.load(block_at(layer, biases, at), align=4)) for at in offsets
        ]
        with cgutils.for_range(builder, inputs) as loop:
            one = builder.insert_element(vector(None), builder.load(builder.gep(x.data, [loop.index])), lane(0))
            spread = builder.shuffle_vector(one, one, ir.VectorType(lane, BLOCK)(None))
            row = builder.mul(loop.index, columns)
            for at, total in zip(offsets, sums, strict=True):
                product = builder.fmul(spread, builder.load(block_at(layer, row, at), align=4), flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for at, total in zip(offsets, sums, strict=True):
            builder.store(builder.load(total), block_at(out, rows.type(0), at), align=4)

    return intrinsic(lambda typing, x, layer, out, first: (types.none(x, layer, out, types.intp), generate))


_block_96, _block_64, _block_32, _block_16 = map(_block_of, (96, 64, 32, BLOCK))


@vectorised
def affine(x: Floats, layer: Floats, out: Floats) -> None:
    """Write `x @ weights + bias` to `out`. Both vectors must be contiguous, and at least as long as the layer needs."""
    first = 0
    columns = layer.shape[1]
    while columns - first >= 96:
        _block_96(x, layer, out, first)
        first += 96
    if columns - first >= 64:
        _block_64(x, layer, out, first)
        first += 64
    if columns - first >= 32:
        _block_32(x, layer, out, first)
        first += 32
    if columns > first:
        _block_16(x, layer, out, first)
