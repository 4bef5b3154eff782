PYTHON ?= python3
EXTRAS ?= test
PYTEST_ARGS ?=
BIN := .venv/bin
NATIVE := $(shell find csrc -type f) CMakeLists.txt setup.py pyproject.toml
INSTALLED := .venv/installed-$(EXTRAS)
SANITIZED := build/sanitized

.PHONY: demo test lint sanitize gpu-check bundled

demo: $(INSTALLED)
	$(BIN)/reformer demo -o demo --overwrite

test: $(INSTALLED)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile $(PYTEST_ARGS)

$(INSTALLED): $(NATIVE)
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q --upgrade pip
	$(BIN)/pip install -e ".[$(EXTRAS)]"
	touch "$@"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	git ls-files '*.h' '*.cpp' '*.cu' '*.cuh' | xargs $(BIN)/clang-format --dry-run --Werror

# The CPU engine's tests under the address and undefined-behaviour sanitizers, on a build of its own.
sanitize: $(INSTALLED)
	rm -rf $(SANITIZED) && mkdir -p $(SANITIZED)
	cp -r kernels/reformer_kernels $(SANITIZED) && rm -f $(SANITIZED)/reformer_kernels/*.so
	PATH="$(CURDIR)/$(BIN):$$PATH" CMAKE_ARGS="-DREFORMER_SANITIZE=ON -DREFORMER_CUDA=OFF" \
		$(BIN)/python setup.py -q build_ext --build-lib $(SANITIZED) --build-temp $(SANITIZED)/cmake
	LD_PRELOAD="$$($(CXX) -print-file-name=libasan.so) $$($(CXX) -print-file-name=libstdc++.so)" \
		OMP_NUM_THREADS=1 ASAN_OPTIONS=detect_leaks=0 PYTHONPATH=$(SANITIZED) \
		$(BIN)/pytest -q --capture=sys tests/kernels/test_native.py

# In the Python environment that it finds, with no network.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check

# Remakes the model that ships in the package, and the README's picture of it.
bundled: $(INSTALLED)
	mkdir -p runs
	$(BIN)/reformer dataset -o runs/paper.npz --seed 0 --overwrite
	$(BIN)/reformer train runs/paper.npz -o reformer/bundled.safetensors --device cpu --overwrite
	$(BIN)/python -c "import reformer as r; from reformer.evaluation.plots import constellations as draw; \
		draw({'real': r.make_dataset(n=20, seed=1), 'fake': r.sample_signals(r.load(), 20, seed=0)}) \
		.savefig('docs/constellations.png')"
