SHIM_SOURCES := $(wildcard shim/*/*.cpp)
SHIM_OBJECTS := $(SHIM_SOURCES:%.cpp=$(OBJ)/%.o) $(patsubst %.cu,$(OBJ)/%_image.o,$(wildcard shim/*/*.cu)) \
  $(OBJ)/shim/health/compiled_code_script.o
SHIM_FLAGS = -Ishim $(CUDA_INCLUDES) -DFMT_HEADER_ONLY -fPIC -fvisibility=hidden -fvisibility-inlines-hidden \
  -ftls-model=initial-exec -ffunction-sections -fdata-sections -fno-plt
$(OBJ)/shim/%: PART_FLAGS = $(SHIM_FLAGS)

# The shim's own kernels.
$(OBJ)/shim/%.fatbin: shim/%.cu shim/progress/marker.h shim/guard/probe.h | $(REQUIREMENTS)
	$(call step,NVCC)
	$(NVCC) -std=c++17 -Ishim $(EVERY_GPU) -fatbin $< -o $@

$(OBJ)/shim/%_image.o: shim/progress/embed.S $(OBJ)/shim/%.fatbin
	$(call step,AS)
	$(CXX) -c -DSYMBOL=ncclguard_$(*F)_image -DFILE='"$(word 2,$^)"' $< -o $@

$(OBJ)/shim/%_script.o: shim/progress/embed.S shim/%.py
	$(call step,AS)
	$(CXX) -c -DSYMBOL=ncclguard_$(*F)_script -DFILE='"$(word 2,$^)"' $< -o $@

.PRECIOUS: $(OBJ)/shim/%.fatbin

# The allow-list, one name to a line: the rows of the hook tables, and the C library's functions and the C API.
EXPORTS := $(OBJ)/shim/hooks/cuda.exports $(OBJ)/shim/hooks/nccl.exports shim/hooks/process.exports
$(OBJ)/shim/hooks/%.exports: shim/hooks/%.def shim/part.mk
	$(call step,GEN)
	$(CXX) -E -P -x c++ $(foreach row,HOOK LATER_HOOK RUNTIME_HOOK,'-D$(row)(symbol,...)=symbol') '-DPASS(name)=' \
	  '-DSTREAM_HOOK(symbol,suffix,...)=symbol symbol##suffix' $< -o $@.words
	xargs -n 1 <$@.words >$@ && rm $@.words

$(OBJ)/shim/exports.map: $(EXPORTS)
	$(call step,GEN)
	{ echo '{ global:'; sed 's/$$/;/' $^; echo 'local: *; };'; } >$@

define link-shim
$(call step,LINK)
$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $(filter %.o,$^) -static-libstdc++ -static-libgcc \
  -Wl,--version-script=$(filter %.map,$^),-soname,libncclguard.so,-z,defs,-z,now,-z,nodelete \
  -Wl,--gc-sections,-Bsymbolic-functions,--wrap=dl_iterate_phdr,-T,shim/state.ld -pthread -ldl
endef

$(SHIM): $(SHIM_OBJECTS) $(OBJ)/shim/exports.map shim/state.ld
	$(link-shim)

.PHONY: shim
shim: $(SHIM)
