# The simulator's libraries, and the test programs built over them.
SIM := $(BUILDDIR)/sim
SIM_DRIVER := $(SIM)/lib/libcuda.so.1
SIM_RUNTIME := $(SIM)/lib/libcudart.so.13
SIM_STATIC_RUNTIME := $(SIM)/lib/libcudart_static.a
SIM_NCCL := $(SIM)/lib/libnccl.so.2
SIM_DEVICE := $(SIM)/lib/libcudasim_device.a
SIM_TORCH := $(SIM)/lib/libtorch_cuda.so
SIM_LIBS := $(SIM_DRIVER) $(SIM_RUNTIME) $(SIM_STATIC_RUNTIME) $(SIM_NCCL) $(SIM_DEVICE)

sim_objects = $(patsubst %.cpp,$(OBJ)/%.o,$(wildcard tools/sim/$1/*.cpp))
SIM_FLAGS = -Itools/sim $(CUDA_INCLUDES) -fPIC -U_FORTIFY_SOURCE
$(OBJ)/tools/sim/%: PART_FLAGS = $(SIM_FLAGS) -fvisibility-inlines-hidden
# Like the real static runtime, this one has no source lines that could pass for a call site.
$(OBJ)/tools/sim/runtime/%: private override CXXFLAGS += -g0
# The address checks must inline all they use: a shared copy of an inline function could be a checked one.
$(OBJ)/tools/sim/device/%: private override CXXFLAGS += -O2 -fno-sanitize=all
# GCC 14 would keep values across a switch of stacks in registers that the other fibers overwrite.
$(OBJ)/tools/sim/device/threads.o: private override CXXFLAGS += -fno-ipa-ra

# CUDA sources are preprocessed, translated and compiled for the host. Address checks call into the simulator at each
# load and store, which is how a wild access becomes an error code and not a signal.
SIM_CUDA_FLAGS = -std=c++20 -fPIC -g $(filter-out -O% -g% $(SANITIZE_FLAGS),$(CXXFLAGS)) -O1 \
  -fno-inline-functions-called-once
SIM_CHECK_FLAGS := -fsanitize=kernel-address --param asan-instrumentation-with-call-threshold=0 \
  --param asan-stack=0 --param asan-globals=0 -fno-sanitize-address-use-after-scope
# -MD, since builtins.h makes all that it includes a system header.
define compile_for_simulator
$(call step,CXX)
$(CXX) $(SIM_CUDA_FLAGS) -Iinclude -Iexamples -Ishim $(SIM_FLAGS) $(CPPFLAGS) $1 -include device/builtins.h \
  -ftrack-macro-expansion=0 -MD -MP -MT $@ -MF $(@:.o=.d) -x c++ -E $< -o $(@:.o=.raw)
$(PYTHON) tools/sim/translate.py <$(@:.o=.raw) >$(@:.o=.ii)
$(CXX) $(SIM_CUDA_FLAGS) $(SIM_CHECK_FLAGS) -c $(@:.o=.ii) -o $@
@rm $(@:.o=.raw) $(@:.o=.ii)
endef
$(OBJ)/sim/%.o: %.cu tools/sim/translate.py
	$(call compile_for_simulator,$(if $(filter shim/%,$<),-DSIM_WITHOUT_RUNTIME))
$(OBJ)/sim/%-per-thread.o: %.cu tools/sim/translate.py
	$(call compile_for_simulator,-DCUDA_API_PER_THREAD_DEFAULT_STREAM)

# An RPATH, unlike a RUNPATH, also wins over LD_LIBRARY_PATH, so a real driver is never picked up by accident.
SIM_RPATH = -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/$(shell realpath -m --relative-to=$(@D) $(SIM)/lib)'
# $1: the patterns of the exported names; $2: their version.
define link_simulated_library
$(call step,LINK)
echo '$2 { global: $1 local: *; };' >$(OBJ)/$(@F).map
$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $(filter %.o %.a %.so.2 %.so.13,$^) $(SIM_RPATH) -pthread -ldl \
  -Wl,--version-script=$(OBJ)/$(@F).map,-soname,$(@F),-z,nodelete $3
endef
SIM_SYMBOLIC := -Wl,-Bsymbolic

$(SIM_DRIVER): $(call sim_objects,driver) $(call sim_objects,common) \
    $(patsubst %.cu,$(OBJ)/sim/%.o,$(wildcard shim/*/*.cu)) $(SIM_DEVICE)
	$(call link_simulated_library,cu*; ncclguard_simulated_*;,,$(SIM_SYMBOLIC))
	ln -sf $(@F) $(@D)/libcuda.so
$(SIM_RUNTIME): $(call sim_objects,runtime) | $(SIM_DRIVER)
	$(call link_simulated_library,cuda*; __cuda*; sim_register_kernel;,$(@F),$(SIM_SYMBOLIC))
# Not symbolic: like the real one, it calls some of its own exports through the PLT.
$(SIM_NCCL): $(call sim_objects,nccl) $(call sim_objects,common) $(SIM_STATIC_RUNTIME) | $(SIM_DRIVER)
	$(call link_simulated_library,nccl*;)
$(SIM_TORCH): $(call sim_objects,torch) $(call sim_objects,common) $(SIM_NCCL) $(SIM_RUNTIME)
	$(call link_simulated_library,torch_*;)
$(SIM_STATIC_RUNTIME): $(call sim_objects,runtime)
$(SIM_DEVICE): $(call sim_objects,device)
$(SIM_STATIC_RUNTIME) $(SIM_DEVICE):
	$(call step,AR)
	rm -f $@ && $(AR) rcs $@ $^

# Each program links the runtime statically, as nvcc does by default. Those in SIM_VARIED are also built as
# NAME-shared (the shared runtime), NAME-per-thread (per-thread default streams) and NAME-static-nccl.
SIM_CUDA_PROGRAMS := $(patsubst %.cu,$(SIM)/%,$(shell find examples tests/programs -name '*.cu' 2>/dev/null))
SIM_HOST_PROGRAMS := $(patsubst %.cpp,$(SIM)/%,$(wildcard tests/programs/*.cpp))
SIM_VARIED := $(filter %/launch_paths %/collectives_loop,$(SIM_CUDA_PROGRAMS))
define link_simulated_program
$(call step,LINK)
$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $< $2 $(SIM_DEVICE) -Wl,--as-needed $(SIM_NCCL) $1 $(SIM_DRIVER) $(SIM_RPATH) \
  -Wl,--exclude-libs,ALL -pthread -ldl
endef
$(SIM_CUDA_PROGRAMS) $(SIM_VARIED:=-per-thread): $(SIM)/%: $(OBJ)/sim/%.o $(SIM_LIBS)
	$(call link_simulated_program,$(SIM_STATIC_RUNTIME))
$(SIM_VARIED:=-shared): $(SIM)/%-shared: $(OBJ)/sim/%.o $(SIM_LIBS)
	$(call link_simulated_program,$(SIM_RUNTIME))
$(SIM_VARIED:=-static-nccl): $(SIM)/%-static-nccl: $(OBJ)/sim/%.o $(SIM_LIBS)
	$(call link_simulated_program,$(SIM_STATIC_RUNTIME),$(call sim_objects,nccl) $(call sim_objects,common))
$(OBJ)/tests/programs/%: PART_FLAGS = -Iexamples $(CUDA_INCLUDES) -g
$(SIM_HOST_PROGRAMS): $(SIM)/%: $(OBJ)/%.o | $(SIM_LIBS)
	$(call link_simulated_program,$(SIM_RUNTIME))

# Stand-ins for NVML, and for parts of the host. No program links them.
SIM_NVML := $(SIM)/lib/libnvidia-ml.so.1
SIM_HOST := $(SIM)/lib/libhostsim.so
$(SIM_NVML): $(call sim_objects,nvml)
	$(call link_simulated_library,nvml*;)
$(SIM_HOST): $(call sim_objects,host)
	$(call link_simulated_library,opendir; realpath; statvfs;)

.PHONY: sim sim-libs
sim-libs: $(SIM_LIBS) $(SIM_TORCH) $(SIM_NVML) $(SIM_HOST)
sim: sim-libs $(SIM_CUDA_PROGRAMS) $(SIM_HOST_PROGRAMS) $(foreach variant,shared per-thread static-nccl,$(SIM_VARIED:=-$(variant)))

# Ten million launches and a million collectives on each of two ranks.
.PHONY: soak
soak:
	@$(SETUP) build test
	@$(MAKE) $(AGAIN) all $(SIM)/tests/programs/churn
	$(TEST_ENVIRONMENT) $(VENV_PYTHON) -m pytest -q -s --slow -k soak tests/process/test_churn.py
