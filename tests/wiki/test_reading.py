"""`claims --wiki DIR`: the figure that is judged is the one on the page."""

import json
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from gpuprobe.cli.claims import known_probes
from gpuprobe.harness.store.locate import RECORDED
from gpuprobe.reports.claims import file
from gpuprobe.reports.claims.quantities import look_up
from tests.wiki.samples import HEAD, RATE, RATIO, WRONG, files_of, text_of

CASES = Path(__file__).with_name("data") / "cases"
READS = HEAD + RATE + 'at = "it reads {}"\n'


@pytest.fixture
def judged(claims):
    return lambda text: json.loads(claims("--format", "json", text=text).out)


@pytest.fixture
def shipped(cli, wiki):
    """With the shipped claims and the recorded runs."""
    return lambda *flags: cli("claims", "--wiki", wiki, "--db", RECORDED, *flags)


@pytest.mark.parametrize(
    ("typed", "verdict"),
    [
        *((one, "confirmed") for one in ("4400 GB/s", "**4,400** GB/s", "~4.4\nTB/s", "4,4 TB/s", "4.4e3", "4-5 TB/s")),
        *(
            (one, "contradicted")
            for one in ("4.4 GB/s", "4400 Gb/s", "44,000 GB/s", "-4400 GB/s", "5-6 TB/s", "5-4 TB/s")
        ),
        *((one, "confirmed") for one in ("4 to 5 TB/s", "4 \N{EN DASH} 5 TB/s", "4~5 TB/s")),
        *((one, "confirmed") for one in ("4.4&nbsp;TB/s", "<b>4.4</b> TB/s", "$4.4$ TB/s", "~~9 TB/s~~ 4.4 TB/s")),
        *((one, "contradicted") for one in ("4400&nbsp;MB/s", "<b>4400</b> MB/s", "~~4.4 TB/s~~ 9 TB/s", "5+ TB/s")),
        *((one, "missing") for one in ("4400 (MB/s)", "4400 ± 5 MB/s", "slowly <!-- it reads 4.4 TB/s -->")),
        ("4+ TB/s", "untested"),
        ("1-9999 GB/s", "untested"),
        ("1-999 GB/s", "contradicted"),
        *((one, "missing") for one in ("4400 GB/min", "4400 parsecs", "4400 million")),
        *((one, "missing") for one in ("quickly", "4400 cycles", "4 GB/s, or it reads 4400 GB/s")),
    ],
)
def test_how_a_figure_may_be_typed(page, judged, typed, verdict):
    page(f"\ufeffIt  *reads* {typed}.\n".replace("\n", "\r\n"))
    assert judged(READS)[0]["verdict"] == verdict


@pytest.mark.parametrize(
    ("claim", "text", "value"),
    [
        (RATE + 'at = "takes {} GB/s"', "takes 7 GB/s", 7),
        (RATE + 'at = "带宽是{}"', "H200的带宽是7 TB/s左右", 7000),
        (RATE + 'at = "it\'s {}"', "it\N{RIGHT SINGLE QUOTATION MARK}s 7 GB/s", 7),
        (RATE + 'at = "{} from DRAM"', "1 GB/s from L2, 7 GB/s from DRAM", 7),
        (RATE + 'at = "from ... to {}"', "from 1 GB/s to 7 GB/s", 7),
        (RATE + 'at = { text = "takes {}", under = "cold" }', "# Warm\ntakes 1\n# When cold\ntakes 7", 7),
        (RATE + 'at = { row = "L2", column = "B (TB/s)" }', "|x|A|B (TB/s)|\n|-|-|-|\n|L2 hit|1|2|\n|`L2`|3|7|", 7000),
        (RATE + 'at = { row = "L2" }', "> x | A\n> -|-\n> L2 | 7 GB/s (of 9)", 7),
        (RATE + 'at = { row = "L2", text = "{} (of" }', "x | A\n-|-\nL2 | 7 (of 9)", 7),
        (RATE + 'at = "L2 {}"', "<table><tr><td>L2</td><td>7 GB/s</td></tr></table>", 7),
        (RATIO + 'at = "{less} slower"', "12% slower", 0.88),
        (RATIO + 'at = "gains {more}"', "gains 16%", 1.16),
        (RATIO + 'at = "runs at {}"', "runs at 44%", 0.44),
        (RATIO + 'at = "runs at {}"', "runs at 1/2", 0.5),
    ],
)
def test_places(page, judged, claim, text, value):
    page(text)
    assert judged(HEAD + claim)[0]["claimed"]["value"] == pytest.approx(value)


def test_a_count_takes_no_unit(page, judged):
    claim = HEAD + 'at = "has {}"\nfigure.queried = "sm_count"'
    for typed, verdict in [("9 SMs", "contradicted"), ("9 in all", "contradicted"), ("9 W", "missing")]:
        page(f"It has {typed}.")
        assert judged(claim)[0]["verdict"] == verdict


def test_a_bound_is_the_pages_too(page, judged):
    page("It reads 5 TB/s at least.")
    assert judged(READS + "at_least = 1")[0]["verdict"] == "contradicted"


def test_few_digits_excuse_only_their_rounding(page, judged):
    exact = HEAD + RATE.replace(" }", ", scale = 1.001 }") + 'at = "it reads {}"\ntolerance = 0'
    for typed, verdict in [("4.40e3", "confirmed"), ("4400", "contradicted"), ("4e3", "contradicted")]:
        page(f"It reads {typed}")
        assert judged(exact)[0]["verdict"] == verdict


@pytest.mark.parametrize("gone", [READS, WRONG, HEAD + RATIO + "value = 2\n", READS.replace("page.md", "gone.md")])
def test_a_claim_that_is_not_on_its_page_says_so_and_fails(page, claims, judged, gone):
    page("It gains 2x.\n")
    text = gone + HEAD + RATIO + 'at = "gains {}"\n'
    assert [one["verdict"] for one in judged(text)] == ["missing", "confirmed"]
    outcome = claims("--check", text=text)
    assert (outcome.code, "1 confirmed" in outcome.err, "1 not found" in outcome.err) == (1, True, True)


def test_one_lost_place_of_two_fails(page, claims):
    page("It gains 2x.\n")
    assert claims("--check", text=HEAD + RATIO + 'at = ["gains {}", "wins {}"]').code == 1


def test_a_check_that_found_no_claim_does_not_pass(page, shipped):
    page("# hi\n")
    page("# hi\n", "h200-specs.md")
    outcome = shipped("--check")
    assert (outcome.code, "confirmed" in outcome.out.lower()) == (3, False)


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_released_spellings_are_still_found(page, judged, line_end):
    lines = [
        "\ufeffnotes: 1.16x",
        "It is **1.16\N{MULTIPLICATION SIGN}**, yes.",
        "Not 11.16x, 0.1.16x, 1.165x, 1.16xyz or 16044 GB/s, nor 1.16x as wide.",
        "About 6,044",
        "GB/s.",
    ]
    page(line_end.join(lines), "deep/page.md")
    page("1.16x", "b.md")
    page("1.16x", "c.md")
    wrong = WRONG.replace('"]', '", "6044 GB/s"]') + 'only_in = ["page.md", "b.md"]\n'
    standing = judged(wrong + HEAD + RATIO + 'value = 2\nwritten = ["1.16x as wide"]')[0]["standing"]
    places = [("b.md", 1), ("deep/page.md", 1), ("deep/page.md", 2), ("deep/page.md", 4)]
    assert sorted((one["file"], one["line"]) for one in standing) == places


def test_a_figure_that_only_looks_alike_is_listed_and_never_marked(page, claims, annotate):
    page("Packing: 1.16x\n")
    others = [page("Packing: 1.16x\n", "b.md"), page("Sorting: 1.16x\n", "c.md")]
    text = 'page."page.md".near = ["packing"]\n' + WRONG
    annotate(text=text)
    assert not any("†" in text_of(path) for path in others)
    listed = json.loads(claims("--unclaimed", "--format", "json", text=text).out)
    assert [(one["file"], bool(one["looks_like"])) for one in listed] == [("b.md", True), ("c.md", False)]


@pytest.mark.parametrize(
    ("top", "noted"),
    [
        ("---\narchitectures: [sm100]\n---", False),
        ("---\narchitectures: [sm90a]\n---", True),
        ("---\nmeasured_on: H100-SXM | cuda 12.9\n---", False),
        ("---\nmeasured_on: our cluster\n---", True),
        ("# On the A100", False),
        ("# On the A100\n## The H200", True),
    ],
)
def test_where_a_path_fits_two_pages_that_of_another_card_is_passed_over(page, annotate, top, noted):
    paths = [page("1.16x\n", "a/page.md"), page(f"{top}\n1.16x\n", "b/page.md")]
    annotate()
    assert ["†" in text_of(path) for path in paths] == [True, noted]


def test_pages_about_other_hardware_get_no_note(page, wiki, shipped):
    for name in ("barriers.md", "metal.md"):
        shutil.copy(CASES / name, wiki)
    page("# Banks on the A100\n\nA load takes approximately 30 cycles.\n", "bank-conflict.md")
    before = files_of(wiki)
    assert (shipped("--annotate", "--write").code, files_of(wiki)) == (0, before)
    assert "barriers.md: 20-30 cycles (line 3)" in shipped().out


def test_a_reference_style_figure_does_not_stay_stale(cli, wiki):
    shutil.copyfile(CASES / "reference-link.md", wiki / "page.md")
    (wiki / "gpuprobe.toml").write_text("records = false")
    codes = [
        cli("wiki", *command, wiki, "--db", RECORDED).code for command in (["check"], ["sync", "--write"], ["check"])
    ]
    assert (codes, "999" in text_of(wiki / "page.md")) == ([1, 0, 0], False)


def test_what_counts_as_a_hardware_figure(page, claims):
    text = (
        "In 2026, 3 of 128x128 tiles on sm_90 lose 5% at 4 B, v1.2: 30 cycles/load, 2.5x, 132 SMs. It reads 4 TB/s.\n\n"
    )
    page(text + "See h100-80gb.json.\n\n| | L2 (MB) | n |\n|-|-|-|\n| a | 50 | 7 |\n\n```\n99 cycles\n```\n")
    listed = json.loads(claims("--unclaimed", "--format", "json", text=READS).out)
    assert [one["spelling"] for one in listed] == ["30 cycles", "2.5x", "132 SMs", "50 MB"]


def test_html_is_not_code_wherever_it_stands_and_code_may_look_like_html(page, claims):
    page("> <div>30 cycles</div>\n\nAn example:\n\n    <div>99 cycles</div>\n")
    listed = json.loads(claims("--unclaimed", "--format", "json", text=READS).out)
    assert [one["spelling"] for one in listed] == ["30 cycles"]


def test_a_broken_page_that_no_claim_is_about_is_only_named(page, claims):
    page("It reads 4.4 TB/s")
    page("---\na: [\n---\n", "broken.md")
    outcome = claims("--check", text=READS)
    assert (outcome.code, "broken.md:3: not read" in outcome.err) == (0, True)


NEW_PAGE = """\
# Hiding latency on the H200

An L1 hit returns after about 33 cycles, one from L2 after **200 cycles**, and a trip to HBM
takes 660 cycles. Packed fp16 FMA peaks at 134 TFLOPS. Our fp16 GEMM reaches 600 TFLOPS.

| | H100 | H200 |
|---|---|---|
| SMs | 132 | 132 |
| L2 cache | 50 MB | 60 MB |
"""


@pytest.fixture
def accepted(page, shipped):
    path = page(NEW_PAGE, "notes/new.md")
    said = shipped("--draft", "notes/new.md", "--write").err
    assert re.search(r"notes/new.md:3: draft for 200 cycles: L2 latency, H200; ours is 2[78]\d\.\d cycles", said)
    assert "no draft for 600 TFLOPS" in said
    assert (shipped("--check").code, shipped("--annotate").out, shipped("--draft", path).out) == (3, "", "")
    assert shipped("--accept", path).code == 0
    return path


def test_a_new_page_is_drafted_accepted_and_checked(accepted, shipped):
    outcome = shipped("--check", "--format", "json")
    assert outcome.code == 1
    assert [(one["says"], one["card"], one["verdict"]) for one in json.loads(outcome.out)] == [
        ("L1 latency", "H200", "confirmed"),
        ("L2 latency", "H200", "contradicted"),
        ("DRAM latency", "H200", "confirmed"),
        ("FP16 FMA rate", "H200", "confirmed"),
        *((says, card, "confirmed") for says in ("SM count", "L2 size") for card in ("H100", "H200")),
    ]


def test_changing_any_one_judged_figure_fails_the_check(accepted, shipped, wiki):
    (wiki / "gpuprobe.toml").write_text("records = false\nshipped_claims = false")
    assert (shipped("--annotate", "--write").code, shipped("--check").code) == (0, 0)
    text = text_of(accepted)
    figures = list(re.finditer(r"\b(33|200|660|134|132|50|60)\b", text.partition("## Corrections")[0]))
    assert len(figures) == 8
    for figure in figures:
        accepted.write_text(f"{text[: figure.start()]}999{text[figure.end() :]}")
        assert shipped("--check").code == 1, figure


@pytest.mark.parametrize(
    ("text", "drafted"),
    [
        ("L1 latency is about 33 clock cycles.", [("L1 latency", "H200")]),
        ("Unlike the A100, the L2 is 60 megabytes.", [("L2 size", "H200")]),
        ("HBM bandwidth is 4.8 TB/s on paper, as we measured.", [("DRAM pin bandwidth", "H200")]),
        ("FP8 tensor cores sustain 1,700 TFLOPS.", [("FP8 tensor rate, as measured", "H200")]),
        ("在H100上 L2 latency 是280 cycles", [("L2 latency", "H100")]),
        ("> L2 latency:: 273 cycles\n> DRAM latency:: 340 ns", [("L2 latency", "H200"), ("DRAM latency", "H200")]),
        ("L2 latency is not 600 cycles. The PCIe version has 114 SMs. <!-- L2 latency is 100 cycles -->", []),
        ("With 132 SMs to fill, launch many blocks.", [("SM count", "H200")]),
        ("An SM has 128 cores. An SM holds 2K threads. An SM has 64K registers.", [("Registers per SM", "H200")]),
        ("On Hopper, L2 latency is 280 cycles.", [("L2 latency", "H200")]),
        ("| | H100 PCIe | A6000 |\n|-|-|-|\n| SMs | 114 | 84 |", [("SM count", "H100 PCIe"), ("SM count", "A6000")]),
        ("On the A100, L2 latency is 200 cycles, but less on the H200.", []),
        ("## Blackwell\nL2 latency is 350 cycles.", []),
        ("The base clock is 1,590 MHz; the memory clock is 3201 MHz. Idle power is 75 W.", []),
        ("Each L2 partition is 30 MB. L2 bandwidth per SM is 110 GB/s. Host memory bandwidth is 400 GB/s.", []),
        ("A shared memory atomic takes 60 cycles. A grid sync costs 2000 cycles. An L2 TLB miss costs 900 cycles.", []),
        ("FP16 peak is 989 TFLOPS. FP8 with sparsity is 3958 TFLOPS. An L2 hit takes at least 200 cycles.", []),
    ],
)
def test_a_draft_names_the_right_quantity_and_card_or_is_not_made(page, shipped, text, drafted):
    page(f"# H200\n\n{text}\n")
    claims = tomllib.loads(shipped("--draft", "page.md", "--device", "H200").out).get("claim", [])
    assert [(one["says"], one["card"]) for one in claims] == drafted


@pytest.mark.parametrize(("card", "verdict"), [("H200-SXM", "confirmed"), ("H200 NVL", "untested")])
def test_a_cards_form_factor(page, judged, card, verdict):
    page("It reads 4.4 TB/s")
    assert judged(READS.replace("H200", card))[0]["verdict"] == verdict


@pytest.fixture
def ships(monkeypatch):
    def ship(text):
        Path("shipped.toml").write_text(text)
        monkeypatch.setattr(file, "SHIPPED", Path("shipped.toml"))

    return ship


@pytest.mark.parametrize(
    ("text", "code"),
    [("It reads 4.4 TB/s.", 0), ("", 0), ("It reads 4.4 ms.", 1), ("It reads 4.4 TB/s, it reads 9 TB/s.", 1)],
)
def test_a_shipped_claim_may_be_gone_but_not_unreadable(cli, page, wiki, db, ships, text, code):
    ships(READS + HEAD + RATIO + 'at = "gains {}"')
    page(f"It gains 2x. {text}")
    assert cli("claims", "--wiki", wiki, "--db", db, "--check").code == code


@pytest.mark.parametrize(("card", "noted"), [("H200", True), ("A100", False)])
def test_a_shipped_claim_leaves_a_copy_about_another_card_alone(cli, page, wiki, db, ships, card, noted):
    ships(READS)
    path = page(f"# The {card}\n\nIt reads 2 TB/s.\n")
    cli("claims", "--wiki", wiki, "--db", db, "--annotate", "--write")
    assert ("†" in text_of(path)) == noted


def test_a_draft_needs_a_card(page, shipped):
    page("An L2 hit takes 280 cycles.\n")
    assert "give --device" in shipped("--draft", "page.md").err
    assert 'card = "H100"' in shipped("--draft", "page.md", "--device", "H100").out


@pytest.mark.parametrize(
    ("words", "metric"),
    [
        ("L2 latency", "memory-latency cycles"),
        ("peak fp32 TFLOPS", "half2-throughput tflops"),
        ("fp16 FMA", "half2-throughput tflops"),
        ("shared atomics latency", "atomics"),
        ("TMA latency", "tma-ptx cycles device=H200 measure=latency direction=load source=l2 method=tensor"),
    ],
)
def test_what_a_look_up_prints_can_be_pasted(cli, page, wiki, shipped, words, metric):
    first = cli("claims", "--find", words, "--db", RECORDED).out.split("\n\n")[0]
    assert f"gpuprobe figure {metric}" in first
    page(f"the words before 1\n\n{first.partition('on the page: ')[2]}\n", "PAGE.md")
    (wiki / "gpuprobe-claims.toml").write_text(first)
    (wiki / "gpuprobe.toml").write_text("records = false")
    assert (shipped("--check").code, cli("wiki", "sync", wiki, "--write", "--db", RECORDED).code) == (1, 0)
    assert re.search(r"\[\d[\d.]* \S+\]\(#run-", text_of(wiki / "PAGE.md"))


def test_a_look_up_takes_the_words_that_people_use():
    known = known_probes()
    for words, first in {
        "L2 cache hit latency": "L2 latency",
        "global load latency": "DRAM latency",
        "number of SMs": "SM count",
        "PCIe bandwidth": "Host-to-device bandwidth",
        "shuffle latency": "Shuffle latency",
        "wgmma latency": "wgmma-ptx",
    }.items():
        assert look_up(words, known)[0].says.startswith(first), words


def test_a_wrong_figures_line_is_never_folded(page, claims):
    name = "a-long-folder/" * 9 + "page.md"
    page("It reads 9 TB/s.\n", name)
    assert f"\n{name}:1: Gain: 9 TB/s on the page; ours: 4,400 GB/s\n" in claims(text=READS).out
