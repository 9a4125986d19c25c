# The programs that `ncclguard demo` and `ncclguard doctor` run, since the reader links no CUDA. Each is built for a GPU
# and for the simulator, and names no folder of the machine that built it.
DEMO_SOURCE := $(PRIVATE)/examples/device_fault.cu
GPU_COMPANIONS := $(PRIVATE)/gpu/demo $(PRIVATE)/gpu/probe
SIM_COMPANIONS := $(PRIVATE)/sim/demo $(PRIVATE)/sim/probe
SHIPPED_SIMULATOR := $(SIM_DRIVER) $(SIM_NCCL) $(SIM_NVML)
SIMULATOR_COPIES := $(SHIPPED_SIMULATOR:$(SIM)/%=$(PRIVATE)/sim/%)
SOURCE_MAP := -fdebug-prefix-map=$(CURDIR)=/ncclguard

.PHONY: companions
companions: $(GPU_COMPANIONS) $(SIM_COMPANIONS)
gpu-programs: $(GPU_COMPANIONS)
sim: $(SIM_COMPANIONS)

$(DEMO_SOURCE): $(PRIVATE)/%: %
	$(call step,COPY)
	install -m 644 $< $@
$(SIMULATOR_COPIES): $(PRIVATE)/sim/%: $(SIM)/%
	$(call step,COPY)
	install $< $@

# The probe finds NCCL in a conda environment's lib, or in a checkout through the link to the one it was built with.
$(PRIVATE)/gpu/demo: examples/device_fault.cu examples/common.cuh | $(DEMO_SOURCE)
$(PRIVATE)/gpu/probe: tools/doctor/probe.cu
$(GPU_COMPANIONS): | $(REQUIREMENTS)
	$(call step,NVCC)
	ln -sfn $(abspath $(NCCL_LIBDIR)) $(@D)/nccl
	$(NVCC) -std=c++20 -g $(EVERY_GPU) -I$(NCCL_HOME)/include $(filter %.cu,$^) -o $@ -L$(NVCC_HOME)/lib -ldl \
	  $(addprefix -Xcompiler ,$(SOURCE_MAP) $(SHIPPED_LDFLAGS)) \
	  -Xlinker --build-id,--enable-new-dtags,-rpath,'$$ORIGIN/nccl:$$ORIGIN/../..'

$(OBJ)/sim/demo.o $(OBJ)/sim/tools/doctor/probe.o: SIM_CUDA_FLAGS += $(SOURCE_MAP)
$(OBJ)/sim/demo.o: examples/device_fault.cu tools/sim/translate.py
	$(call compile_for_simulator)

$(SHIPPED_SIMULATOR) $(SIM_COMPANIONS): private override LDFLAGS += $(SHIPPED_LDFLAGS)
$(SIM_COMPANIONS): private SIM_RPATH = -Wl,--disable-new-dtags,-rpath,'$$ORIGIN/lib'
$(PRIVATE)/sim/demo: $(OBJ)/sim/demo.o $(SIM_DEVICE) $(SIM_STATIC_RUNTIME) $(SIMULATOR_COPIES) | $(DEMO_SOURCE)
	$(call link_simulated_program,$(SIM_STATIC_RUNTIME))
$(PRIVATE)/sim/probe: $(OBJ)/sim/tools/doctor/probe.o $(SIM_DEVICE) $(SIM_STATIC_RUNTIME) $(SIMULATOR_COPIES)
	$(call link_simulated_program,$(SIM_STATIC_RUNTIME))
