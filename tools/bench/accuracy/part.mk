ACCURACY := $(BUILDDIR)/gpu/tools/bench/accuracy
ACCURACY_HEADERS := $(wildcard tools/bench/accuracy/*.cuh) tests/programs/mappings.cuh

$(ACCURACY)/trial: tools/bench/accuracy/trial.cu $(ACCURACY_HEADERS)
	$(call build-gpu-program,$(WITH_HOPPER) -Itests/programs)

$(ACCURACY)/libplant.so: tools/bench/accuracy/plant.cu $(ACCURACY_HEADERS)
	$(call build-gpu-program,$(WITH_HOPPER) -shared -Xcompiler -fPIC)

gpu-programs: $(ACCURACY)/trial $(ACCURACY)/libplant.so

# make accuracy ACCURACY_FLAGS='--seed 7'
.PHONY: accuracy
accuracy: all $(ACCURACY)/trial $(ACCURACY)/libplant.so
	$(PYTHON) -m tools.bench.accuracy --build $(BUILDDIR) $(ACCURACY_FLAGS)

# The tests run the benchmark over the simulator.
$(OBJ)/sim/tools/bench/accuracy/trial.o: private override CPPFLAGS += -Itests/programs
$(SIM)/tools/bench/accuracy/trial: $(OBJ)/sim/tools/bench/accuracy/trial.o $(SIM_LIBS)
	$(call link_simulated_program,$(SIM_STATIC_RUNTIME))
sim: $(SIM)/tools/bench/accuracy/trial
