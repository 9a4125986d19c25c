# `make bench-old-runs`: what a folder of old runs costs a short job on the simulator, and the reader.
OLD_RUNS ?= 0 4000 16000

.PHONY: bench-old-runs
bench-old-runs: shim reader $(SIM)/examples/healthy
	$(PYTHON) -m tools.bench.old_runs $(READER) $(SIM)/examples/healthy $(OLD_RUNS)
