SHELL := bash
ACTIVATE := source .venv/bin/activate && source install/setup.bash &&

.PHONY: setup demo test lint bench gpu-check clean

setup:
	scripts/setup.sh all

demo:
	scripts/setup.sh demo
	$(ACTIVATE) sago demo --output out/demo --overwrite

test: setup
	$(ACTIVATE) python -m pytest --numprocesses=2 --dist=loadfile

lint: setup
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy

bench: setup
	$(ACTIVATE) python benchmarks/interfaces.py
	$(ACTIVATE) python benchmarks/edits.py
	$(ACTIVATE) python benchmarks/outputs.py
	$(ACTIVATE) python benchmarks/meshes.py
	$(ACTIVATE) python benchmarks/locate_speed.py
	$(ACTIVATE) python benchmarks/endurance.py --goals 10

gpu-check: setup
	$(ACTIVATE) python benchmarks/gpu_check.py
	$(ACTIVATE) python -m pytest test/{render,tracking,mff} test/test_{cuda_requests,segmenter}.py

clean:
	rm -rf .venv build install log
