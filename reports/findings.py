"""Several cards' findings, with one sentence for all the cards that say the same in other numbers."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence

from gpuprobe.harness.records import Run
from gpuprobe.reports.tables import card_names

# A number that stands alone. The digits of fp16, L2, 32-way, 2:4 or 128 x 64 belong to the words.
_NUMBER = re.compile(
    r"(?<![\w.:/-])(?<!\d x )((?>[+-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[+-]?\d+)?[x%]?))(?!\w|-\w|[:./]\w| x \d)"
)
# After a number: its unit, and then the end of a clause, where a card's name can stand.
_UNIT_THEN_PAUSE = re.compile(r"( (?:[KMGT]i?B(?:/s)?|TFLOP/s|B/clock/SM|cycles|[mun]?s|W|MHz|ulp))?(?=[.,;:](?: |$))")
_IN_A_LIST = re.compile(r"[\dx%] (to|and|or|of|against) $|[\dx%], $")
_MOST_SPELLED_OUT = 2


def merged_findings(runs: Sequence[Run], ids: Collection[str] = ()) -> list[str]:
    """For runs of one probe, one for each card. `ids` picks findings; a run that stored no ids gives all of its own."""
    names = card_names([run.info.device for run in runs])
    versions: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)  # by the words, then by the card
    order: list[tuple[str, ...]] = []
    all_have_ids = all(run.finding_ids or not run.findings for run in runs)
    for name, run in zip(names, runs, strict=True):
        keys: list[tuple[str, ...]] = []
        own_ids = dict(zip(run.findings, run.finding_ids, strict=True)) if all_have_ids else {}
        for finding in findings_of(run, ids):
            words = (own_ids.get(finding, ""), *_NUMBER.split(finding)[::2])
            # Two findings of one card may differ in numbers alone.
            key = (*words, str(sum(other[:-1] == words for other in keys)))
            versions[key][name] = finding
            keys.append(key)
        order = _interleaved(order, keys)
    return [_for_all(versions[key], everywhere=len(versions[key]) == len(runs)) for key in order]


def findings_of(run: Run, ids: Collection[str] = ()) -> list[str]:
    if not ids or not run.finding_ids:
        return list(run.findings)
    return [finding for name, finding in zip(run.finding_ids, run.findings, strict=True) if name in ids]


def _interleaved(order: Sequence[tuple[str, ...]], keys: Sequence[tuple[str, ...]]) -> list[tuple[str, ...]]:
    """A card's own version of a finding goes after the other cards' versions."""
    merged, place = list(order), 0
    for key in keys:
        if key in merged:
            place = merged.index(key) + 1
        else:
            place += place < len(merged) and merged[place] not in keys
            merged.insert(place, key)
            place += 1
    return merged


def _for_all(by_card: dict[str, str], *, everywhere: bool) -> str:
    cards, pieces = list(by_card), [_NUMBER.split(finding) for finding in by_card.values()]
    parts = list(pieces[0])
    differing = {place: numbers for place, numbers in enumerate(zip(*pieces, strict=True)) if len(set(numbers)) > 1}
    lead = "" if everywhere else f"{', '.join(cards)}: "
    spelled_out = len(differing) <= _MOST_SPELLED_OUT and all(
        _UNIT_THEN_PAUSE.match(parts[place + 1]) and not _IN_A_LIST.search("".join(parts[:place]))
        for place in differing
    )
    for place, numbers in differing.items():
        if spelled_out and (unit := _UNIT_THEN_PAUSE.match(parts[place + 1])):
            each = [
                f"{one}{'' if position else unit[0]} on the {card}"
                for position, (card, one) in enumerate(zip(cards, numbers, strict=True))
            ]
            parts[place : place + 2] = f"{', '.join(each[:-1])} and {each[-1]}", parts[place + 1][unit.end() :]
        elif parts[place + 1] == " to " and place + 2 in differing:  # each card's range stays whole
            ranges = map(" to ".join, zip(numbers, differing[place + 2], strict=True))
            parts[place : place + 3] = " / ".join(ranges), "", ""
        elif parts[place]:
            parts[place] = " / ".join(numbers)
    return lead + "".join(parts) + ("" if spelled_out else f" ({' / '.join(cards)})")
