# Every target sets up .venv first.
BIN := .venv/bin

.PHONY: demo test lint bench install requirements build-file

demo: install
	$(BIN)/tff-fedopt train --task=digits --algorithm=fedadam

test: install
	$(BIN)/python -m pytest --numprocesses=2 --dist=loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml tools/environment.sh
	bash tools/environment.sh install
	touch $@

requirements:
	bash tools/environment.sh pin

build-file: install
	$(BIN)/python tools/build_file.py > BUILD
