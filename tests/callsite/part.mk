# The shim's call sites without its hooks, and the reader's without its report, so that they can be tested with any
# interpreter and any compiler, and with no CUDA.
SITE_PROBE := $(BUILDDIR)/lib/libsiteprobe.so
SITE_PROBE_FOLDERS := safe options journal callsite runtime incident publish crash startup
SITE_PRINTER := $(BUILDDIR)/tests/print-sites
SITE_ENGINE := $(BUILDDIR)/tests/engine/libtorch_cpu.so

$(OBJ)/tests/callsite/engine.%: PART_FLAGS = -fPIC
$(OBJ)/tests/callsite/probe.%: PART_FLAGS = $(SHIM_FLAGS)
$(OBJ)/tests/callsite/print_sites.%: PART_FLAGS = $(TOOLS_FLAGS)

$(SITE_PROBE): $(OBJ)/tests/callsite/probe.o $(OBJ)/shim/health/autopsy.o \
    $(filter $(foreach f,$(SITE_PROBE_FOLDERS),$(OBJ)/shim/$f/%),$(SHIM_OBJECTS)) | $(UNWIND_COPIES)
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $^ -Wl,-soname,$(@F),-z,defs,-z,nodelete,--gc-sections -pthread -ldl

$(SITE_PRINTER): $(OBJ)/tests/callsite/print_sites.o \
    $(patsubst %.cpp,$(OBJ)/%.o,$(wildcard tools/dossier/*.cpp tools/symbols/*.cpp))
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ $(TOOLS_LIBS)

$(SITE_ENGINE): $(OBJ)/tests/callsite/engine.o | $(SITE_PROBE)
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $^ $(SITE_PROBE) -pthread

.PHONY: site-probes
site-probes: $(SITE_PROBE) $(SITE_PRINTER) $(SITE_ENGINE)
unit: site-probes
gpu-programs: $(SITE_PRINTER)
