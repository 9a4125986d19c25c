ACCURACY := $(BUILDDIR)/gpu/tools/bench/accuracy
ACCURACY_HEADERS := $(wildcard tools/bench/accuracy/*.cuh)
# Machine code for Hopper, whose dependent launches the benchmark uses; other GPUs compile the PTX as they start.
ACCURACY_ARCHITECTURES := -gencode arch=compute_75,code=compute_75 -gencode arch=compute_90,code=sm_90 \
  -gencode arch=compute_90,code=compute_90

$(ACCURACY)/trial: tools/bench/accuracy/trial.cu $(ACCURACY_HEADERS)
	$(call build-gpu-program,$(ACCURACY_ARCHITECTURES))

$(ACCURACY)/libplant.so: tools/bench/accuracy/plant.cu $(ACCURACY_HEADERS)
	$(call build-gpu-program,$(ACCURACY_ARCHITECTURES) -shared -Xcompiler -fPIC)

gpu-programs: $(ACCURACY)/trial $(ACCURACY)/libplant.so

# make accuracy ACCURACY_FLAGS='--seed 7'
.PHONY: accuracy
accuracy: all $(ACCURACY)/trial $(ACCURACY)/libplant.so
	$(PYTHON) -m tools.bench.accuracy --build $(BUILDDIR) $(ACCURACY_FLAGS)

# The tests run the benchmark over the simulator.
$(SIM)/tools/bench/accuracy/trial: $(OBJ)/sim/tools/bench/accuracy/trial.o $(SIM_LIBS)
	$(call link_simulated_program,$(SIM_STATIC_RUNTIME))
sim: $(SIM)/tools/bench/accuracy/trial
