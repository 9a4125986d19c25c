# `make bench-salvage`: needs a GPU and the user's PyTorch.
.PHONY: bench-salvage
bench-salvage: shim
	$(PYTHON) -m tools.bench.salvage --build $(BUILDDIR) $(BENCH_FLAGS)
