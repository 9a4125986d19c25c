# `make bench-scale`: the time and memory that `ncclguard report` takes for a large job.
# `make bench-status`: the same for `ncclguard status`.
SCALE_BENCH := $(BUILDDIR)/bench/scale
SCALE_RANKS ?= 16384
SCALE_CASE ?= report
$(OBJ)/tools/bench/scale/%: PART_FLAGS = $(TOOLS_FLAGS) -Itests/unit -fPIC

$(SCALE_BENCH): $(patsubst %.cpp,$(OBJ)/%.o,tools/bench/scale/scale.cpp tools/bench/scale/large_job.cpp \
    tools/bench/scale/state_file.cpp \
    tests/unit/support/journal_builder.cpp $(wildcard tools/dossier/*.cpp)) | $(SCALE_BENCH)-holes.so
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ $(TOOLS_LIBS)

$(SCALE_BENCH)-holes.so: $(OBJ)/tools/bench/scale/holes.o
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -shared -o $@ $^

.PHONY: bench-scale bench-status
bench-status: SCALE_CASE = status
bench-status: SCALE_RANKS = 4096
bench-scale bench-status: $(SCALE_BENCH) $(READER)
	rm -rf $(SCALE_BENCH).dossiers
	$(SCALE_BENCH) $(READER) $(SCALE_BENCH).dossiers $(SCALE_CASE) $(SCALE_RANKS)
