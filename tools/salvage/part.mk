# The program through which the shim reads GPU memory after a sticky error. It opens the job's driver at run time.
SALVAGE_HELPER := $(PRIVATE)/salvage-helper
$(OBJ)/tools/salvage/%: PART_FLAGS = $(CUDA_INCLUDES)

$(SALVAGE_HELPER): $(OBJ)/tools/salvage/helper.o
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ -static-libstdc++ -static-libgcc -Wl,--gc-sections -ldl

$(SHIM): | $(SALVAGE_HELPER)
