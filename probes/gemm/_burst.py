"""How GEMMs are timed, and how the fastest of many is found."""

from collections.abc import Sequence

from gpuprobe.harness.spec import Gpu, Step, Timer

# Short bursts with longer rests keep the card's average power far below its cap.
BURST = Timer(batch=0.001, rest=0.004, deadline=0.2)
SUSTAINED = Timer(batch=0.02, hold=1.5, energy=True)  # long enough to meet the cap
_HEAT_SECONDS, _HEAT_TURNS, _FINAL_TURNS = 0.0003, 2, 5
_FINALISTS, _WITHIN_REACH = 6, 1.04
Contenders = Sequence[Sequence[Step]]


def heat(gpu: Gpu, contenders: Contenders) -> dict[int, float]:
    """A rough time for each index."""
    return dict(enumerate(gpu.race(contenders, _HEAT_TURNS, _HEAT_SECONDS)))


def finalists(times: dict[int, float]) -> list[int]:
    """The few that came close, the fastest first."""
    order = sorted(times, key=times.__getitem__)[:_FINALISTS]
    return [index for index in order if times[index] <= _WITHIN_REACH * times[order[0]]]


def winner(gpu: Gpu, contenders: Contenders) -> int:
    """In bursts as long as the timed ones, since the clock falls during a burst."""
    times = gpu.race(contenders, _FINAL_TURNS, BURST.batch) if len(contenders) > 1 else [0.0]
    return times.index(min(times))


def fastest(gpu: Gpu, contenders: Contenders) -> int:
    close = finalists(heat(gpu, contenders))
    return close[winner(gpu, [contenders[index] for index in close])]
