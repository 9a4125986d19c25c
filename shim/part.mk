SHIM_SOURCES := $(wildcard shim/*/*.cpp)
SHIM_OBJECTS := $(SHIM_SOURCES:%.cpp=$(OBJ)/%.o) $(patsubst %.cu,$(OBJ)/%_image.o,$(wildcard shim/*/*.cu))
SHIM_FLAGS = -Ishim $(CUDA_INCLUDES) -DFMT_HEADER_ONLY -fPIC -fvisibility=hidden -fvisibility-inlines-hidden \
  -ftls-model=initial-exec -ffunction-sections -fdata-sections
$(OBJ)/shim/%: PART_FLAGS = $(SHIM_FLAGS)

# The shim's own kernels.
$(OBJ)/shim/%.fatbin: shim/%.cu shim/progress/marker.h shim/guard/probe.h | $(REQUIREMENTS)
	@mkdir -p $(@D)
	$(NVCC) -std=c++17 -Ishim $(EVERY_GPU) -fatbin $< -o $@

$(OBJ)/shim/%_image.o: shim/progress/embed.S $(OBJ)/shim/%.fatbin
	$(CXX) -c -DSYMBOL=ncclguard_$(*F)_image -DFILE='"$(word 2,$^)"' $< -o $@

.PRECIOUS: $(OBJ)/shim/%.fatbin

# The allow-list is every hooks/*.exports file, one name to a line.
$(OBJ)/shim/exports.map: $(wildcard shim/hooks/*.exports)
	@mkdir -p $(@D)
	{ echo '{ global:'; sed 's/$$/;/' $^ </dev/null; echo 'local: *; };'; } >$@

$(SHIM): $(SHIM_OBJECTS) $(OBJ)/shim/exports.map
	@mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $(SHIM_OBJECTS) -static-libstdc++ -static-libgcc \
	  -Wl,--version-script=$(OBJ)/shim/exports.map,-soname,libncclguard.so,-z,defs,-z,now,-z,nodelete \
	  -Wl,--gc-sections,-Bsymbolic-functions,--wrap=dl_iterate_phdr -pthread -ldl

.PHONY: shim
shim: $(SHIM)
