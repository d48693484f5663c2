"""A probe's findings on made-up figures, and its trial on a model of its kernels."""

from gpuprobe.harness.measuring.case import verify
from gpuprobe.harness.records import Case, Figure
from gpuprobe.harness.running.catalog import load_probe
from gpuprobe.harness.spec.axes import params_of


def findings_of(name, figures, cases=(), notes=None):
    """By id. `figures` gets each case, the default ones unless given, and answers its figures by metric."""
    probe = load_probe(name)
    stored = [
        Case(params_of(case), figures={key: Figure(value) for key, value in figures(case).items()}, notes=notes or {})
        for case in cases or probe.spec.cases
    ]
    found = probe.findings_by_id(stored)
    assert not [sentence for sentence in found.values() if "is broken" in sentence]
    return found


def checked_trial(name, gpu, model, **axes):
    """`model` stands for each launch, and gets the kernel, the grid, the block and the kernel's arguments."""
    probe = load_probe(name)
    gpu.launch = lambda *args, **attributes: lambda: model(*args)
    trial = probe.trial(probe.axes(**axes), gpu)
    verify(trial, gpu)
    return trial
