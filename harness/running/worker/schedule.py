"""Which worker measures which run, and when."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from gpuprobe.harness.running.plan import Request, subject_of


class Visit(NamedTuple):
    """One process's part of a run."""

    place: int  # of the run's request
    processes: int  # that measure the run
    keeps_worker: bool


def schedule(requests: Sequence[Request], *, with_counters: bool) -> list[Visit]:
    """Only repeats, which are for comparing, are worth the time of several processes.

    Those of one run are spread over its round, since the host has slow spells of up to a minute. Each comes between
    two workers, and so is alone on the card: beside other contexts, making one has taken a third longer.
    """
    groups = sharing_groups(requests, with_counters=with_counters)
    times = Counter(request.probe.reference for request in requests)
    visits: list[tuple[int, bool, Visit]] = []
    for place, probe in enumerate(request.probe for request in requests):
        repeats = times[probe.reference]
        count, round_length = probe.spec.processes if repeats > 1 else 1, len(requests) / repeats
        starts = [one for one in sorted(set(groups)) if place - round_length < one <= place] or [groups[place]]
        for earlier in range(1, count):
            start = min(starts, key=lambda one: abs(place - one - round_length * earlier / count))
            visits.append((start, False, Visit(place, count, keeps_worker=False)))
        visits.append((place, True, Visit(place, count, groups[place] in groups[place + 1 : place + 2])))
    return [visit for *_, visit in sorted(visits)]


def sharing_groups(requests: Sequence[Request], *, with_counters: bool) -> list[int]:
    """For each request, the place of the first that shares its worker. Sharing saves making a CUDA context.

    A repeat never joins its earlier run, since the spread between processes is what repeats are for. Nor do the
    GEMMs join another subject, after which half of the runs of some have been 4% slower.
    """
    groups: list[int] = []
    together: dict[str, str] = {}  # the subject of each probe
    for probe in (request.probe for request in requests):
        alone = with_counters or probe.reference.endswith(".py") or probe.spec.interleaved or probe.spec.changes_context
        joins = bool(together) and not alone and probe.name not in together
        joins &= subject_of(probe) != "gemm" or "gemm" in together.values()
        groups.append(groups[-1] if joins else len(groups))
        together = {} if alone else {probe.name: subject_of(probe)} | (together if joins else {})
    return groups
