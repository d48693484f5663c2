"""How GEMMs are timed, and how the fastest of many is found."""

from collections.abc import Sequence
from dataclasses import replace

from gpuprobe.harness.spec import Gpu, Step, Timer

# Short bursts with longer rests keep the card's average power far below its cap.
BURST = Timer(batch=0.001, rest=0.004, deadline=0.2)
LIGHT_BURST, LIGHT_FLOP = replace(BURST, rest=0.001), 1e10  # a smaller product draws too little to need more
SUSTAINED = Timer(batch=0.02, hold=1.5, energy=True)  # long enough to meet the cap
LONG_FLOP = 1e11  # from here on, designs differ by about 1%, and by the clock that they hold through a whole burst
_HEAT_SECONDS, _HEAT_TURNS, _FINAL_TURNS, _FINAL_TURNS_IF_LONG = 0.0003, 2, 3, 6
_FINALISTS, _WITHIN_REACH = 5, 1.04
Contenders = Sequence[Sequence[Step]]


def heat(gpu: Gpu, contenders: Contenders, flop: float) -> dict[int, float]:
    """A rough time for each index."""
    return dict(enumerate(gpu.race(contenders, _HEAT_TURNS, _HEAT_SECONDS if flop < LONG_FLOP else BURST.batch)))


def finalists(times: dict[int, float]) -> list[int]:
    """The few that came close, the fastest first."""
    order = sorted(times, key=times.__getitem__)[:_FINALISTS]
    return [index for index in order if times[index] <= _WITHIN_REACH * times[order[0]]]


def winner(gpu: Gpu, contenders: Contenders, flop: float) -> int:
    """In bursts as long as the timed ones, since the clock falls during a burst."""
    turns = _FINAL_TURNS if flop < LONG_FLOP else _FINAL_TURNS_IF_LONG
    times = gpu.race(contenders, turns, BURST.batch) if len(contenders) > 1 else [0.0]
    return times.index(min(times))


def fastest(gpu: Gpu, contenders: Contenders, flop: float) -> int:
    close = finalists(heat(gpu, contenders, flop))
    return close[winner(gpu, [contenders[index] for index in close], flop)]
