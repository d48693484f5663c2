# make probe NAME=smem-bank-conflict    measure, store and print
# make test | lint | bench              the project's own checks
# make test-exhaustive                  the slow rest of the tests: every kernel for every target
# make lock [PROBES=..] [REASON=..]     renew the record of what each probe does
# make gemm-table SEED=2027             the GEMM against cuBLAS, on shapes that it never saw
# make recorded [DB=FILE..]             renew the recorded runs, their findings and docs/measured
# make report | wiki WIKI=DIR           render stored results
# make compare BASE=label=before NEW=label=after
#
# ARGS passes further flags. PYTHON=python3 uses a ready interpreter and installs nothing.

NAME ?= smem-bank-conflict
OUT ?= report
SEED ?= 2027
BASE ?= label=before
NEW ?= label=after

ifdef PYTHON
needs =
else
PYTHON := .venv/bin/python
needs = $(addprefix .venv/has-,$(1))
endif
GPUPROBE = $(PYTHON) -m gpuprobe

# CUDA 13 needs driver 580. With no driver at all, it still compiles and audits.
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | grep -m1 -oE '^[0-9]+')
CUDA ?= $(shell [ "$(or $(DRIVER),580)" -ge 580 ] && echo cu13 || echo cu12)
# The rival libraries are large, so they come only with a GPU and a probe that uses them.
uses = $(and $(DRIVER),$(findstring $(1),$(NAME))$(filter --all,$(NAME)))
RIVALS = $(if $(call uses,gemm)$(call uses,fp64-emulation),cublas-$(CUDA)) $(if $(call uses,decompression),nvcomp-$(CUDA))
# For tests on a machine with no card, where nothing is timed. The compilers keep the memory that they free, in huge pages;
# the many short Python processes reuse bytecode; and idle BLAS threads do not spin.
QUICK = GLIBC_TUNABLES=glibc.malloc.hugetlb=1:glibc.malloc.top_pad=0x4000000:glibc.malloc.mmap_threshold=0x2000000:glibc.malloc.tcache_count=4000 \
	PYTHONDONTWRITEBYTECODE= OPENBLAS_NUM_THREADS=1
PYTEST = $(if $(DRIVER),,$(QUICK)) $(PYTHON) -m pytest -n auto --dist loadgroup --no-loadscope-reorder
TESTED = $(CUDA) dev $(if $(DRIVER),cublas-$(CUDA) nvcomp-$(CUDA))

.PHONY: probe test test-exhaustive lint lock bench gemm-table recorded report wiki compare

probe: $(call needs,$(CUDA) $(RIVALS)) results.db
	@$(GPUPROBE) run $(NAME) --or-recorded $(ARGS)

test: $(call needs,$(TESTED))
	$(PYTEST) -m 'not exhaustive' $(ARGS)

test-exhaustive: $(call needs,$(TESTED) cute)
	$(PYTEST) -m exhaustive $(ARGS)

lint: $(call needs,$(CUDA) dev)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy --strict gpuprobe tools
	$(PYTHON) -c 'from importlinter.cli import lint_imports_command; lint_imports_command()'

lock: $(call needs,$(CUDA) dev)
	@$(PYTHON) -m tools.lock $(PROBES) --reason "$$REASON"

bench: $(call needs,$(CUDA) dev)
	$(PYTHON) -m pytest tests/benchmarks -o python_files='bench_*.py' $(ARGS)

gemm-table: $(call needs,$(CUDA) dev cublas-$(CUDA))
	@$(PYTHON) -m tools.gemm table --seed $(SEED) $(ARGS)

report: $(call needs,base) results.db
	@$(GPUPROBE) report --out '$(OUT)' $(ARGS)

wiki: $(call needs,base) results.db
	$(if $(WIKI),,$(error name the wiki's folder: make wiki WIKI=DIR))
	@$(GPUPROBE) wiki sync '$(WIKI)' --write $(ARGS)

compare: $(call needs,base) results.db
	@$(GPUPROBE) compare '$(BASE)' '$(NEW)' $(ARGS)

recorded: $(call needs,base)
	@$(PYTHON) -m tools.recorded $(DB)
	@$(GPUPROBE) report --out docs/measured --db gpuprobe/recorded.db
	@$(PYTHON) -m tools.drivers
	@$(PYTHON) -m tools.gemm page

# Yours, and ignored by git. It starts as a copy of the recorded runs.
results.db:
	@[ -e $@ ] || cp gpuprobe/recorded.db $@

.venv/bin/pip:
	python3 -m venv .venv

# Only CuTe's headers are wanted, as a test oracle. The wheel's own dependencies clash with ours.
.venv/has-cute: | .venv/bin/pip
	@.venv/bin/pip install --quiet --disable-pip-version-check --no-deps nvidia-cutlass==4.2.0.0 "nvidia-cuda-crt==13.0.*" >&2
	@touch $@

.venv/has-%: pyproject.toml tools/lock/toolkit.txt | .venv/bin/pip
	@echo "Installing gpuprobe[$*] into .venv" >&2
	@.venv/bin/pip install --quiet --disable-pip-version-check --constraint tools/lock/toolkit.txt --editable '.$(if $(filter-out base,$*),[$*])' >&2
	@touch $@
