# Every target sets up .venv first.
BIN := .venv/bin

.PHONY: demo test lint bench bench-gpu-prepare install requirements build-file reference

demo: install
	$(BIN)/tff-fedopt compare --task=digits --algorithms=fedavg,fedadam --total_rounds=40 \
		--vary=partition_alpha=0.1,100 --rounds_per_eval=2 --seeds=0,1,2,3,4 --target=0.9

test: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

install: .venv/installed

.venv/installed: .python-version requirements.txt pyproject.toml tools/environment.sh
	bash tools/environment.sh install
	touch $@

bench: install .peers/installed
	$(BIN)/python benchmarks/run.py $(BENCH_FLAGS)

bench-gpu-prepare: install
	$(BIN)/python benchmarks/prepare_exported.py build/gpu_bench

.peers/installed: tools/environment.sh
	bash tools/environment.sh peers
	touch $@

requirements:
	bash tools/environment.sh pin

build-file: install
	$(BIN)/python tools/build_file.py > BUILD

reference: install
	$(BIN)/python tools/keywords.py > tff_fedopt/commands/keywords.py
	$(BIN)/python tools/reference.py > docs/reference.md
	$(BIN)/python tools/notebook.py > docs/walkthrough.ipynb
