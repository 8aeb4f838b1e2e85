PYTHON ?= python3
BIN := .venv/bin
SOAK_PROGRAMS ?= 20000

.PHONY: demo docs lint soak bench
.PHONY: test test-quick test-lowest test-install test-openmpi test-network test-ptxas
.PHONY: bench-gpu check-gpu fit-gpu sanitize-gpu has-gpu

demo: .venv/.plot
	$(BIN)/python examples/kelvin_helmholtz.py

docs: .venv/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning docs docs/_site

PARALLEL := -n auto --maxprocesses 8 --dist worksteal

test: .venv/.dev
	$(BIN)/pytest $(PARALLEL)

test-quick: .venv/.dev
	$(BIN)/pytest $(PARALLEL) -m quick

# The tests that lean most on other packages, with the lowest versions that pyproject.toml allows.
LOWEST := .venv/lowest
LOWEST_TESTS := runtime/files/test_files.py runtime/files/test_zarr.py cli/test_cli.py knowledge plotting \
	mathematics/test_mathematics.py analysis/dependence golden docs/test_reference.py \
	runtime/mpi/test_jobs.py::test_on_several_ranks \
	cli/test_arrays.py::test_each_zarr_array_is_decoded_by_its_own_metadata

test-lowest: .venv/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct --editable '.[all,mpi]'
	$(BIN)/uv pip install --python $(LOWEST) --quiet mpich pytest pytest-randomly pytest-xdist
	$(LOWEST)/bin/pytest $(PARALLEL) --disable-warnings $(LOWEST_TESTS:%=tests/%)

NEWEST_PYTHON ?= $(PYTHON)

test-install: .venv/.dev
	$(BIN)/python tests/install.py $(NEWEST_PYTHON)

# Debian's name for the launcher. Open MPI refuses root, and more ranks than cores, unless told.
OPENMPI ?= mpiexec.openmpi
UNDER_OPENMPI := MPI4PY_MPIABI=openmpi MPIEXEC="$(OPENMPI) --oversubscribe --allow-run-as-root"

test-openmpi: .venv/.dev
	$(UNDER_OPENMPI) $(BIN)/pytest -n 2 tests/runtime/mpi

test-network: .venv/.dev
	$(UNDER_OPENMPI) tests/network.sh $(BIN)/pytest tests/runtime/mpi/test_jobs.py

test-ptxas: .venv/.dev
	$(BIN)/python tests/ptxas.py

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# There may be more ranks than cores, so one that waits must yield.
RANKS := MPIR_CVAR_ENABLE_HEAVY_YIELD=1 $(BIN)/mpiexec -n 8 $(BIN)/python tests/ranks.py

soak: .venv/.dev
	SOAK=1 $(MAKE) test
	$(BIN)/python tests/soak.py --count $(SOAK_PROGRAMS)
	$(BIN)/python tests/leaks.py 10000 1000000
	$(RANKS) random_programs numpy 1000 300 1 2 3 4 6 8
	$(RANKS) random_programs cpp 2000 100 2 3 4 6 8
	$(RANKS) derivatives numpy 0 200
	$(BIN)/mpiexec -n 2 $(BIN)/python tests/ranks.py huge_share

bench: .venv/.bench
	$(BIN)/python benchmarks/run.py

bench-gpu: has-gpu .venv/.bench-gpu
	$(BIN)/python benchmarks/run.py --gpu

# It uses $(PYTHON) if that has CuPy and pytest-xdist, and else installs what it needs.
REPORT ?= gpu-report.json
check-gpu: has-gpu
	@if $(PYTHON) -c "import cupy, xdist" 2>/dev/null; then python=$(PYTHON); \
	else $(MAKE) .venv/.dev .venv/.cuda13 && python=$(BIN)/python || exit; fi; \
	$$python benchmarks/check_gpu.py $(REPORT)

fit-gpu: .venv/.dev
	$(BIN)/python benchmarks/fit_gpu.py $(REPORT)

# The soak runs its kernels in child processes. CuPy probes the device with calls that may fail.
SANITIZE := compute-sanitizer --error-exitcode 1 --target-processes all --report-api-errors no \
	--launch-timeout 600

sanitize-gpu: has-gpu .venv/.dev .venv/.cuda13
	@command -v compute-sanitizer >/dev/null || \
		{ echo "compute-sanitizer is not on PATH. It comes with the CUDA toolkit." >&2; exit 1; }
	@# If CuPy could not use the GPU, the tests would pass on the stand-in.
	$(BIN)/python -c "from orthotope.runtime.toolchain.device import import_cupy; import_cupy()"
	set -e; for tool in memcheck racecheck; do \
		$(SANITIZE) --tool $$tool $(BIN)/python -m pytest tests/emit/gpu/test_schedules.py; \
		$(SANITIZE) --tool $$tool $(BIN)/python tests/soak.py --backend cuda \
			--count 100 --batch 10 --jobs 4; \
	done

# Stops before gigabytes are installed for nothing.
has-gpu:
	@nvidia-smi -L 2>/dev/null || \
		{ echo "This needs an NVIDIA GPU and its driver, and nvidia-smi finds none." >&2; exit 1; }

# Installs the project with the extra of that name.
.venv/.%: pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
