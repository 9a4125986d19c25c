OVERHEAD := $(BUILDDIR)/gpu/tools/bench/overhead
OVERHEAD_OBJ := $(OBJ)/tools/bench/overhead
NULL_DRIVER := $(BUILDDIR)/bench/libcuda.so.1
NULL_CALLER := $(BUILDDIR)/bench/libcaller.so
FLOOR := $(BUILDDIR)/bench/libfloor.so
# Beside the shim, since it opens the same files.
SWITCHED := $(BUILDDIR)/lib/libswitched.so

$(OVERHEAD)/native: tools/bench/overhead/native.cu examples/common.cuh $(ACCURACY_HEADERS)
	$(call build-gpu-program,-O2 $(WITH_HOPPER))

$(OVERHEAD_OBJ)/%: PART_FLAGS = $(CUDA_INCLUDES) -fPIC
$(OBJ)/tests/null_driver/%: PART_FLAGS = -Ishim $(CUDA_INCLUDES) -fPIC
$(NULL_DRIVER): $(patsubst %.cpp,$(OBJ)/%.o,$(wildcard tests/null_driver/*.cpp))
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $^ -Wl,-soname,$(@F)

# An RPATH wins over LD_LIBRARY_PATH, where a real driver may be.
$(NULL_CALLER): $(OVERHEAD_OBJ)/null_caller.o $(NULL_DRIVER)
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $^ -Wl,--disable-new-dtags,-rpath,'$$ORIGIN' -ldl

$(FLOOR): $(OVERHEAD_OBJ)/floor.o
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $^ -ldl

$(OVERHEAD_OBJ)/switches.%: PART_FLAGS = $(SHIM_FLAGS)
$(OVERHEAD_OBJ)/switches.map: $(OBJ)/shim/exports.map
	$(call step,GEN)
	sed 's/global:/global: bench_*;/' $< >$@
$(SWITCHED): $(OVERHEAD_OBJ)/switches.o $(SHIM_OBJECTS) $(OVERHEAD_OBJ)/switches.map shim/state.ld | $(SHIM)
	$(link-shim)

# make bench BENCH_FLAGS='--part host'
.PHONY: bench bench-programs
bench-programs: $(OVERHEAD)/native $(NULL_CALLER) $(FLOOR) $(SWITCHED)
gpu-programs: bench-programs
bench: all bench-programs
	$(PYTHON) -m tools.bench.overhead --build $(BUILDDIR) $(BENCH_FLAGS)

# The tests run the benchmark over the simulator.
$(SIM)/tools/bench/overhead/native: $(OBJ)/sim/tools/bench/overhead/native.o $(SIM_LIBS)
	$(call link_simulated_program,$(SIM_STATIC_RUNTIME))
sim: $(SIM)/tools/bench/overhead/native $(NULL_CALLER) $(SWITCHED)
