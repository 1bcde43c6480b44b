import signal

import numpy as np
import pytest

from smc.hmm.recursions import Moves, forward


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="Windows has no timer that sends a signal")
def test_a_kernel_stops_part_way_at_ctrl_c():
    n, n_rows = 1000, 3000
    calls = np.tile([0, 0, n], (n_rows, 1))
    moves = Moves(np.arange(n_rows + 1), calls, np.tile(np.arange(n), n), np.full(n * n, 1 / n))
    arguments = np.zeros((n, n_rows)), np.empty((n_rows, n)), np.full(n_rows, np.nan)
    kernel, before = forward.compiled, signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            kernel(moves, *arguments)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert np.isnan(arguments[-1][-1])
