"""From samples to causes. The machine code and most counters are real, and the samples are made up."""

import pytest
from msgspec.structs import replace

from gpuprobe.harness.build import lines
from gpuprobe.harness.build.lines import code_of, lines_of
from gpuprobe.harness.measuring.counters import witness_counters
from gpuprobe.harness.measuring.explanation import explanation
from gpuprobe.harness.records import Explanation, Operation, SampledInstruction, SampledKernel
from gpuprobe.harness.running.catalog import probe_names
from gpuprobe.harness.store.database import Store
from gpuprobe.harness.store.locate import RECORDED
from gpuprobe.reports.run.causes import causes
from gpuprobe.reports.run.cures import _CURES, Cures
from gpuprobe.reports.run.explanation import sentences
from tests.explain.made_up import ARCH, HERE, call_of, cubin, explained, marked, samples

pytestmark = pytest.mark.exhaustive  # nvdisasm starts once for each kernel
LONG, SHORT = "long_scoreboard", "short_scoreboard"
CURES = dict.fromkeys(Cures(""), "Cure.")
# By kind: the H200's workload, the kernel and its samples, the line at fault, and counters that the H200 lacks.
SLOW = {
    "uncoalesced": ("strides", ("gather", ("FADD", LONG, 900)), "far", {}),
    "bank-conflicts": (
        "transpose_tiled",
        ("columns", ("STS", "mio_throttle", 500), ("FADD", SHORT, 400)),
        "column",
        {},
    ),
    "spills": ("spills", ("table", ("STL", "lg_throttle", 800), ("STG", LONG, 100)), "table", {}),
    "atomics": ("one_address", ("total", ("EXIT+", "drain", 840), ("RED", LONG, 160)), "atomic", {"atomic_unit": 90}),
    "fp64": ("fp64", ("doubles", ("DFMA", "math_pipe_throttle", 900)), "double", {}),
    "special-functions": ("sines", ("sines", ("MUFU+", SHORT, 900)), "sine", {}),
    "divergence": ("softmax", ("forks", ("FFMA", "not_selected", 900)), "fork", {"active_lanes": 16.5}),
    "barrier": ("chase", ("straggler", ("STG", "barrier", 900)), "barrier", {}),
    "latency": ("chase", ("chase", ("IMAD$", LONG, 900, marked("use"))), "chase", {}),
}
SOUND = """flash_attention cudnn_attention cublas_bf16 cublas_tf32 cublas_fp32 gemv matmul_then_sine good strides_mended
conflicts_mended spills_mended transpose_padded softmax softmax_bf16 gelu layer_norm cumsum sum embedding triton_matmul
triton_small_tiles"""


def found(case):
    return [(one.kind, one.line) for one in causes(case, CURES)]


def slow(kind, **figures):
    workload, sampled, _, made_up = SLOW[kind]
    return explained(workload, samples(*sampled), **made_up | figures)


@pytest.mark.parametrize("kind", SLOW)
def test_each_kind_is_named_alone_at_the_line_that_causes_it(kind):
    assert found(slow(kind)) == [(kind, marked(SLOW[kind][2]))]


@pytest.mark.parametrize("kind", SLOW)
def test_the_same_samples_are_no_cause_beside_the_counters_of_a_plain_copy(kind):
    case = explained("good", samples(*SLOW[kind][1]))
    assert found(case) == []
    assert sentences(case, [])[0].startswith("Sound: ")


@pytest.mark.parametrize("workload", SOUND.split())
def test_no_samples_at_all_can_give_a_sound_kernel_a_fault_that_only_counters_can_show(workload):
    counted, by_samples = explained(workload), {"atomics", "barrier", "latency"}
    if workload == "softmax_bf16":  # it leaves DRAM a quarter busy, so its exponentials could be to blame
        by_samples.add("special-functions")
    for operation in Operation.__args__:
        for reason in (LONG, "barrier", "mio_throttle"):
            instructions = (SampledInstruction("", "", 0, operation, {reason: 1}),)
            kernel = SampledKernel("k", 1, 4096, 132, 1e-4, instructions, ("", 0), counted.figures)
            kinds = dict(found(replace(counted, explanation=Explanation((kernel,)))))
            assert kinds.keys() <= by_samples, (operation, reason)


def test_warps_that_are_passed_over_are_charged_to_the_instructions_that_issue():
    sampled = samples("sines", ("", "not_selected", 800), ("MUFU", "selected", 200))
    (kernel,) = explanation(call_of("sines"), [sampled], ARCH, 132).kernels
    assert [(one.line, one.stalls) for one in kernel.instructions if one.stalls] == [(marked("sine"), {"selected": 1})]


@pytest.mark.parametrize(("name", "word"), [("seldom", "seldom"), ("leaves", "leave"), ("first_lane", "first")])
def test_lanes_part_at_the_test_that_differs_among_them_and_not_at_a_loop_or_a_check_of_bounds(name, word, monkeypatch):
    monkeypatch.setattr(lines, "_text", lambda path: (HERE / path.name).read_text())  # the cubin names another folder
    sampled = samples(name, ("LDG", LONG, 500), ("FFMA", "selected", 500))
    assert found(explained("softmax", sampled, active_lanes=5)) == [("divergence", marked(word))]


def test_idle_lanes_are_a_cause_even_if_no_branch_is_seen_to_part_them():
    assert found(explained("softmax", samples("sines", ("MUFU", "selected", 900)), active_lanes=1)) == [
        ("divergence", marked("sine"))
    ]


def test_a_load_that_queues_behind_scattered_stores_is_not_blamed():
    stalls = ("FADD", LONG, 700), ("EXIT+", "drain", 50), ("IMAD", "selected", 250)
    (cause,) = causes(explained("transpose_naive", samples("scatter", *stalls)), CURES)
    assert (cause.kind, cause.line) == ("uncoalesced", marked("scatter"))


def test_too_few_blocks_need_idle_sms_and_hide_the_latency_that_comes_of_them():
    sampled, call = samples(*SLOW["latency"][1]), call_of("chase", blocks=4)
    (cause,) = causes(explained("chase", sampled, call=call, idle_sms=97), CURES)
    assert (cause.kind, cause.share) == ("too-few-blocks", pytest.approx(128 / 132))
    assert "too-few-blocks" not in dict(found(explained("gelu", sampled, call=call, idle_sms=3)))
    assert found(explained("chase", sampled, call=call_of("chase", blocks=4, micros=2), idle_sms=97)) == []


def test_a_precise_root_that_fills_issue_slots_is_a_cause_unless_memory_or_idle_lanes_set_the_pace():
    sampled = samples("roots", ("MUFU", "selected", 50), ("BSYNC", "selected", 850))
    pipes = {"special_busy": 36, "issue_busy": 90}
    assert found(explained("sines", sampled, **pipes)) == [("special-functions", marked("root"))]
    assert found(explained("sines", sampled, **pipes, l2_busy=65)) == []
    assert "special-functions" not in dict(found(explained("sines", sampled, **pipes, active_lanes=4)))


def test_shared_atomics_are_weighed_against_the_time_and_not_against_other_shared_accesses():
    _, share = witness_counters("sm_90")["shared_atomics"]
    of_span, span = share.needs
    assert share.derive({of_span: 4, span: 2000, "timed cycles": 1000}) == 8


def test_a_wait_for_asynchronous_copies_is_charged_to_them():
    assert found(explained("strides", samples("staged", ("DEPBAR", LONG, 900)))) == [("uncoalesced", marked("async"))]


def test_lines_that_samples_cannot_tell_apart_are_all_named():
    case = explained("strides", samples("gather", ("FADD", LONG, 900)))
    (kernel,) = case.explanation.kernels
    unsure = replace(kernel, instructions=tuple(replace(one, orderly=False) for one in kernel.instructions))
    (cause,) = causes(replace(case, explanation=Explanation((unsure,))), CURES)
    assert (cause.line, cause.in_doubt) == (marked("near"), True)
    assert f"Also suspect kernels.cu:{marked('far')}." in cause.advice


def test_samples_of_the_set_up_are_left_out():
    sampled = samples("gather", ("FADD", LONG, 9000)), samples("copy", ("STG", LONG, 900))
    assert [one.name for one in explanation(call_of("copy"), sampled, ARCH, 132).kernels] == ["copy"]


def test_a_subroutine_of_the_compilers_is_charged_to_its_caller():
    (kernel,) = explanation(call_of("divides"), [samples("divides", ("RET", "selected", 900))], ARCH, 132).kernels
    assert {one.line for one in kernel.instructions if one.operation == "fp64" or one.stalls} == {marked("divide")}


def test_a_kernel_without_lines_gets_its_cause():
    case = explained("strides", samples("gather", ("FADD", LONG, 900), code=cubin(lines=False)))
    (cause,) = causes(case, CURES)
    assert (cause.kind, cause.kernel, cause.file, cause.line) == ("uncoalesced", "gather", None, None)
    assert "-lineinfo" in sentences(case, [cause])[1]


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"cubin": b""}, "CUPTI did not show its machine code"), ({"stalls": {0: {LONG: 9}}}, "it got only 9 samples")],
)
def test_a_kernel_that_could_not_be_examined_is_not_called_sound(change, reason):
    said = sentences(explained("good", samples("copy", ("STG", LONG, 900))._replace(**change)), [])
    assert "which take 0% of the time" in said[0]
    assert said[1:] == [f"copy is not explained: {reason}."]


@pytest.mark.parametrize("release", ["3.6.0", "3.9.0"])
def test_tritons_loads_and_reductions_are_charged_to_the_users_lines(release, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(HERE / "triton"))
    code = (HERE / "triton" / release / "rows.cubin").read_bytes()
    case = explained("strides", samples("rows", ("FADD", LONG, 900), code=code))
    (cause,), (kernel,) = causes(case, CURES), case.explanation.kernels
    assert (cause.file, cause.line) == ("/project/rows.py", marked("far", "triton/rows.py"))
    shuffles = {(one.file, one.line) for one in kernel.instructions if "SHFL" in one.text}
    assert shuffles == {("/project/rows.py", marked("reduce", "triton/rows.py"))}


def test_a_cubin_that_lacks_the_function_or_is_none_gives_nothing():
    assert code_of(cubin(), "gath") is code_of(b"not a cubin", "gather") is None
    assert lines_of(cubin(), "other", ()) == ({}, {})


@pytest.mark.parametrize("device", ["NVIDIA H200", "NVIDIA H100 80GB HBM3"])
def test_advice_quotes_the_probes_that_ran_on_this_card_model(device):
    unquoted = {kind for kind, cure in Cures(device).items() if "On this card model, the probe `" not in cure}
    recorded = {one.probe for one in Store(RECORDED).runs() if one.device == device}
    assert unquoted == {kind for kind, (_, *quotes) in _CURES.items() if not recorded & {one.probe for one in quotes}}
    assert (
        "`smem-bank-conflict` measured 128 B/clock/SM without conflicts, and 4 with" in Cures(device)["bank-conflicts"]
    )


def test_advice_names_only_probes_that_a_user_can_run():
    assert {quote.probe for _, *quotes in _CURES.values() for quote in quotes} <= set(probe_names())


def test_advice_on_another_card_model_quotes_no_figure():
    assert Cures("NVIDIA A100")["uncoalesced"].endswith(
        "`gpuprobe run coalescing` measures what it costs on this card."
    )
