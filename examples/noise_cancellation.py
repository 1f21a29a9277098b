"""Adaptive noise cancellation inside a compiled loop.

One microphone hears a voice, and a machine through the room. Another hears the machine alone.
RLS learns the room's response from the second to the first, and its error is the voice.
"""

import numba
import numpy as np

from fastreg import Status, embed

RATE, TAPS = 8000, 16


@numba.njit(nogil=True)
def cancel(primary, reference, state, cleaned):
    """Fill `cleaned` with the primary signal less what the last `TAPS` of the reference explain."""
    cleaned[:TAPS] = primary[:TAPS]
    for i in range(TAPS, len(primary)):
        status, error = embed.rls_update(state, reference[i - TAPS + 1 : i + 1], primary[i])
        cleaned[i] = error if status == Status.OK else 0.0


def main():
    """Return the gain in signal to noise, in decibels, over the last second."""
    rng = np.random.default_rng(0)
    seconds = np.arange(4 * RATE) / RATE
    voice = 0.3 * np.sin(2 * np.pi * 220 * seconds) * np.sin(2 * np.pi * 2 * seconds)
    machine = rng.standard_normal(len(voice))
    machine[RATE : 2 * RATE] = 0.0  # It is switched off for a second, which does no harm.
    room = rng.standard_normal(TAPS) * 0.7 ** np.arange(TAPS)
    primary = voice + np.convolve(machine, room)[: len(voice)]

    cleaned = np.empty_like(primary)
    cancel(primary, machine, embed.rls_state(TAPS, 0.9995, fit_intercept=False), cleaned)
    before, after = (np.var((signal - voice)[-RATE:]) for signal in (primary, cleaned))
    return 10 * np.log10(before / after)


if __name__ == "__main__":
    print(f"The noise fell by {main():.1f} dB.")
