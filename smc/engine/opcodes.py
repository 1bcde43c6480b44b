"""The instruction set of a tape.

An instruction is a row of `WIDTH` integers: the code, the output register, then operands a, b, c, d, e. A
register holds one value for each particle of a block. A scalar operand is one value for all of them: an index
into the tape's constants if it is not negative, and the complement of an index into the row's values if it is.
"""

import numpy as np

from smc.kernels.weights import BLOCK

WIDTH = 7
STRIDE = BLOCK + 8  # The extra cache line keeps registers from competing for the same cache sets.

STOP = 0
CHECK = 1  # stop unless scalar b <= a <= scalar c throughout

# Registers a, b and c
COPY, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, ABSOLUTE, SQRT, FLOOR, RINT = range(2, 12)
ACCUMULATE = 12  # adds a to the output
MAXIMUM, MINIMUM, LESS, LESS_EQUAL, EQUAL, WHERE = range(13, 19)

# Register a, with scalars b and c
FILL = 19  # b
UNIT_STEP = 20  # a * b + c, rounded twice as NumPy does
SCALE_AND_ADD = 21  # a * b + register c
OVER_SCALAR = 22  # a / b
SCALAR_OVER = 23  # b / a

# Register a, with scalars b, c, d and e. Each does the work of several instructions, and rounds as they would.
TWO_STEPS = 24  # (a * b + c) * d + e
STEP_OF_SQUARE = 25  # (a * b + c)**2 * d + e, as in a normal log-density

EXP, EXPM1, LOG, LOG1P, SIN, COS, ARCTAN2, HYPOT = range(26, 34)
LOOKUP = 34  # item a of the table of d constants that starts at c
SEARCH = 35  # how many items of that table are at most a
UFUNC = 36  # NumPy's inner loop at address d, with data e, on a, b, c and the output

# Draws, with parameters in registers a and b, and the draw's ordinal in d
UNIFORM, NORMAL = 37, 38
SAMPLE = 39  # by the sampler at address e

# Rough nanoseconds for one particle, to judge how many threads are worth having and how often to listen for Ctrl-C.
COSTS = np.repeat([0.15, 1.3, 3.0, 20.0, 1.2, 15.0], np.diff([STOP, EXP, LOOKUP, UFUNC, UNIFORM, SAMPLE, SAMPLE + 1]))
