import pytest

from gpuprobe.reports import markdown
from gpuprobe.reports.findings import merged_findings
from gpuprobe.reports.terms import explaining, keys_of
from tests.builders import make_case, make_run


def merged(*findings):
    cards = ("H100", "H200", "B200")
    return merged_findings([make_run(device=card, findings=own) for card, own in zip(cards, findings, strict=False)])


@pytest.mark.parametrize(
    ("first", "second", "both"),
    [
        ("L2 gives 8,354 GB/s.", "L2 gives 9,221 GB/s.", "L2 gives 8,354 GB/s on the H100 and 9,221 on the H200."),
        ("It takes 23 cycles.", "It takes 23 cycles.", "It takes 23 cycles."),
        ("It is 1.80x as fast.", "It is 2.41x as fast.", "It is 1.80x / 2.41x as fast. (H100 / H200)"),
        ("From 1.1x to 1.6x.", "From 1.2x to 1.7x.", "From 1.1x to 1.6x / 1.2x to 1.7x. (H100 / H200)"),
        ("From 1.2x to 1.6x.", "From 1.2x to 1.7x.", "From 1.2x to 1.6x / 1.7x. (H100 / H200)"),
        ("It moves by -3%.", "It moves by +3%.", "It moves by -3% on the H100 and +3% on the H200."),
    ],
)
def test_one_sentence_serves_both_cards(first, second, both):
    assert merged([first], [second]) == [both]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("It is faster, at 3 us.", "It is slower, at 4 us."),
        ("It comes from L1.", "It comes from L2."),
        ("Use fp16.", "Use fp32."),
        ("A 16-way conflict.", "A 32-way conflict."),
        ("It holds 3 KiB.", "It holds 3 MiB."),
        ("Worst at 80 x 80.", "Worst at 32 x 80."),
    ],
)
def test_sentences_whose_words_differ_stay_apart(first, second):
    assert merged([first], [second]) == [f"H100: {first}", f"H200: {second}"]


def test_no_card_is_credited_with_a_finding_that_it_lacks():
    assert merged(["Size 1.", "Size 2.", "End."], ["Size 3.", "End."], ["Other.", "End."]) == [
        "H100, H200: Size 1 on the H100 and 3 on the H200.",
        "B200: Other.",
        "H100: Size 2.",
        "End.",
    ]


def test_findings_with_other_ids_are_never_merged():
    runs = [
        make_run(device=card, findings=[f"It takes {n} us."], finding_ids=[f"id{n}"]) for n, card in enumerate("AB")
    ]
    assert merged_findings(runs) == ["A: It takes 0 us.", "B: It takes 1 us."]


def test_a_column_axis_lends_its_meaning_to_its_values():
    cases = [make_case({"level": level, "n": 1}) for level in ("l2", "dram", "odd")]
    terms = {"level": "where the data is", "level=odd": "elsewhere", "n": "the size", "unused": "nothing"}
    assert markdown.terms(explaining(terms, keys_of(["n"], ["level"], cases))) == (
        "`l2, dram`: where the data is. `odd`: elsewhere. `n`: the size."
    )
