# Each target makes the environment that it needs, in .venv.
PYTHON ?= python3
BIN := .venv/bin
CONDA ?= micromamba
WORKERS ?= auto
NATIVE := $(shell find pyws -name "*.pyx" -o -name "*.pxd" -o -name "*.h") setup.py

.PHONY: demo test slow properties fuse-mount lint docs wheel bench bench-all gates gpu gpu-simulated suites suites-slice soak
.PHONY: sanitize sanitize-threads oldest newest free-threaded darwin-layer compile-for-macos aarch64 aarch64-slice clean
.PHONY: installed environments

demo: .venv/built
	$(BIN)/pyws run --compare --fuse examples/demo.py

test: .venv/with-test
	$(BIN)/python -m pytest -q --numprocesses $(WORKERS) --maxprocesses 4 -m "not slow"

slow: .venv/with-test
	$(BIN)/python -m pytest -q --numprocesses $(WORKERS) --maxprocesses 4 -m slow

# The property tests, long and on a fresh seed. SEED=... repeats a run.
SEED ?= $(shell date +%s)
properties: .venv/with-test
	PYWS_TEST_SEED=$(SEED) $(BIN)/python -m pytest -q --hypothesis-seed=$(SEED) tests/test_arena.py tests/alloc \
		tests/workspace tests/store tests/fusion/test_arguments.py tests/fusion/test_programs.py

fuse-mount: .venv/with-test
	checks/on_fuse_mount.sh $(BIN)/python

docs: .venv/with-docs
	$(BIN)/mkdocs build --strict --quiet --site-dir build/site

wheel: .venv/with-wheel
	rm -rf build/dist dist
	$(BIN)/python -m build --outdir build/dist > /dev/null
	PATH="$(CURDIR)/$(BIN):$$PATH" auditwheel repair --strip --wheel-dir dist build/dist/*.whl
	cp build/dist/*.tar.gz dist

installed: wheel
	checks/try_wheel.sh $(PYTHON)

lint: .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint pyws checks
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin

ROUNDS ?= 3
bench: .venv/with-bench
	$(BIN)/python bench/fused_steps.py --rounds $(ROUNDS) --figures build/figures
	$(BIN)/python bench/fused.py --rounds $(ROUNDS) --figures build/figures
	$(BIN)/python bench/chart.py build/figures docs/speed.svg

bench-all: bench build/simulated-gpu/sitecustomize.py
	for name in fused_scripts allocators allocations memory scratch store checkpoints; do \
		$(BIN)/python bench/$$name.py --rounds $(ROUNDS) || exit; done
	for name in tracing dask_cluster; do $(BIN)/python bench/$$name.py || exit; done
	$(SIMULATED) $(BIN)/python bench/cuda.py --no-kernels

# GATES=--benchmark-compare compares with the last run. GATES=--no-reuse shows the gates failing.
gates: .venv/with-test
	$(BIN)/python -m pytest -q bench --benchmark-autosave --benchmark-columns=median,iqr,ops $(GATES)

# CUDA=12 or CUDA=13, to match the driver.
CUDA ?= 12
gpu: .venv/with-test .venv/with-cuda$(CUDA)
	$(BIN)/python -m pytest -q tests/devices
	$(BIN)/python bench/cuda.py

# The same on real CuPy, with only the driver replaced. Its library takes the driver's name.
SIMULATED := PYTHONPATH=$(CURDIR)/build/simulated-gpu
gpu-simulated: .venv/with-test build/simulated-gpu/sitecustomize.py
	$(SIMULATED) $(BIN)/python -c "import cupy, simulated_gpu"
	$(SIMULATED) $(BIN)/python -m pytest -q tests/devices

build/simulated-gpu/sitecustomize.py: $(wildcard checks/simulated_gpu/*.p*) | .venv/with-test
	$(PIP) --no-deps --upgrade --target $(@D) \
		"cupy-cuda12x>=14.1" "cuda-bindings==12.*" cuda-pathfinder Cython
	cp checks/simulated_gpu/simulated_gpu.* $(@D)
	cd $(@D) && CFLAGS='-O2 -w' LDFLAGS=-Wl,-soname,libcuda.so.1 \
		$(CURDIR)/$(BIN)/python -m Cython.Build.Cythonize -3 -q -i simulated_gpu.pyx
	cp checks/simulated_gpu/sitecustomize.py $@

suites: .venv/with-suites
	$(BIN)/python checks/other_suites.py

suites-slice: .venv/with-suites
	$(BIN)/python checks/other_suites.py --slice

soak: .venv/built
	$(BIN)/python checks/soak.py

sanitize: .venv/built
	checks/test_elsewhere.sh --sanitize $(PYTHON)

sanitize-threads: .venv/built
	checks/test_elsewhere.sh --threads $(PYTHON)

darwin-layer: .venv/built
	checks/test_elsewhere.sh --darwin $(PYTHON)

compile-for-macos: .venv/built
	CONDA=$(CONDA) checks/compile_for_macos.sh $(PYTHON)

aarch64: .venv/built
	CONDA=$(CONDA) PYTHON=$(PYTHON) checks/test_on_aarch64.sh

aarch64-slice: .venv/built
	CONDA=$(CONDA) PYTHON=$(PYTHON) checks/test_on_aarch64.sh --slice

oldest: build/python-3.11 .venv/built
	checks/test_elsewhere.sh $(CURDIR)/$</bin/python 'numpy==1.26.*' scipy

newest: build/python-3.15
	checks/test_elsewhere.sh --fresh $(CURDIR)/$</bin/python

# The compiler takes longer to optimise than the tests would gain.
free-threaded: build/python-free-threaded .venv/built
	CFLAGS='-O0 -fwrapv -DNDEBUG' checks/test_elsewhere.sh $(CURDIR)/$</bin/python

# What the checks share. Installers cannot work side by side in one place, so this comes before `make --jobs`.
environments: $(addprefix .venv/with-,test lint docs wheel suites) $(addprefix build/python-,3.11 3.15 free-threaded)

clean:
	rm -rf .venv build dist *.egg-info
	find pyws -name '*.so' -delete

# Python compiles the few modules that get imported sooner than pip compiles them all.
unexport PYTHONDONTWRITEBYTECODE
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile
requirements = $(BIN)/python -c 'import sys, tomllib; print(*tomllib.load(sys.stdin.buffer)$(1), sep="\n")' < pyproject.toml

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(call requirements,["build-system"]["requires"]) > $@.txt
	$(PIP) --requirement $@.txt
	$(PIP) --no-build-isolation --editable .
	touch $@

.venv/built: .venv/installed $(NATIVE)
	$(BIN)/python setup.py --quiet build_ext --inplace
	touch $@

# The extra's requirements alone, so that the package is not installed again.
.venv/with-%: .venv/installed | .venv/built
	$(call requirements,["project"]["optional-dependencies"]["$*"]) > $@.txt
	$(PIP) --requirement $@.txt
	touch $@

build/python-free-threaded:
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge python-freethreading

build/python-3.%:
	$(CONDA) create --yes --quiet --prefix $(CURDIR)/$@ --channel conda-forge python=3.$*
