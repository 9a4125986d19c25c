# libFuzzer targets, built by clang with ASan and UBSan: `make fuzz`, or `make fuzz-core_dump FUZZ_SECONDS=60`.
# tests/fuzz/NAME_fuzz.cpp names below the sources that it tests, and a rule for its seeds if it has any.
FUZZ_CXX ?= clang++
FUZZ_SECONDS ?= 1200
FUZZ := $(BUILDDIR)/fuzz
FUZZ_NAMES := $(patsubst tests/fuzz/%_fuzz.cpp,%,$(wildcard tests/fuzz/*_fuzz.cpp))
FUZZ_FLAGS := -O2 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
# Tracing comparisons helps to guess magic numbers. In the reader it costs too much, and the seeds hold those.
FUZZ_TRACING = -fsanitize=fuzzer-no-link
$(FUZZ)/obj/tools/% $(FUZZ)/obj/tests/fuzz/dossier_%: FUZZ_TRACING = -fsanitize-coverage=inline-8bit-counters,pc-table
$(FUZZ)/obj/tools/symbols/core_dump.o $(FUZZ)/obj/tools/symbols/elf_image.o: FUZZ_TRACING = -fsanitize=fuzzer-no-link

fuzz_objects = $(patsubst %.cpp,$(FUZZ)/obj/%.o,$(wildcard $1))
$(OBJ)/tests/fuzz/%: PART_FLAGS = $(TOOLS_FLAGS) -Ishim

.PHONY: fuzz-setup
fuzz-setup:
	@$(SETUP) build fuzz

$(FUZZ)/obj/%.o: %.cpp | fuzz-setup
	$(call step,CXX)
	$(FUZZ_CXX) $(BASE_FLAGS) $(TOOLS_FLAGS) -Ishim $(FUZZ_FLAGS) $(FUZZ_TRACING) -MMD -MP -c $< -o $@

$(FUZZ_NAMES:%=$(FUZZ)/%): $(FUZZ)/%: $(FUZZ)/obj/tests/fuzz/%_fuzz.o
	$(call step,LINK)
	$(FUZZ_CXX) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(TOOLS_LIBS)

.PHONY: fuzz $(FUZZ_NAMES:%=fuzz-%)
fuzz: $(FUZZ_NAMES:%=fuzz-%)
$(FUZZ_NAMES:%=fuzz-%): fuzz-%: $(FUZZ)/%
	@mkdir -p $<.corpus
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=25 -print_funcs=0 -artifact_prefix=$<- $(FUZZ_OPTIONS) $<.corpus

$(FUZZ)/core_dump: $(call fuzz_objects,$(patsubst %,tools/dossier/%.cpp,bytes fmt masking process sections) \
  $(patsubst %,tools/symbols/%.cpp,core_dump elf_image files names))
fuzz-core_dump: $(patsubst tests/fixtures/core_dumps/%.gz,$(FUZZ)/core_dump.corpus/%,$(wildcard tests/fixtures/core_dumps/*.gz))
$(FUZZ)/core_dump.corpus/%: tests/fixtures/core_dumps/%.gz
	$(call step,GEN)
	gzip -dc $< >$@

$(FUZZ)/bundle: $(call fuzz_objects,tools/dossier/*.cpp)
fuzz-bundle: $(FUZZ)/bundle.corpus/seed.tar
$(FUZZ)/bundle.corpus/seed.tar:
	@mkdir -p $(@D) $(FUZZ)/bundle.seed
	echo journal >$(FUZZ)/bundle.seed/journal && truncate -s 64K $(FUZZ)/bundle.seed/journal
	echo state >$(FUZZ)/bundle.seed/state.json
	tar --sparse --format=pax -b1 -cf $@ -C $(FUZZ) bundle.seed && gzip -kf $@

$(FUZZ)/line_table: $(call fuzz_objects,shim/fault/line_table.cpp)
fuzz-line_table: $(FUZZ)/line_table.corpus/seed
$(FUZZ)/line_table.corpus/seed: $(OBJ)/tests/unit/shim/lined_90.cubin
	$(call step,GEN)
	objcopy -I elf64-little --dump-section .debug_line=$@ $< /dev/null

$(FUZZ)/cubin: $(call fuzz_objects,shim/fault/cubin.cpp shim/fault/line_table.cpp shim/safe/system.cpp)
fuzz-cubin: $(FUZZ)/cubin.corpus/80 $(FUZZ)/cubin.corpus/90
$(FUZZ)/cubin.corpus/%: $(OBJ)/tests/unit/shim/lined_%.cubin
	$(call step,GEN)
	cp $< $@

$(FUZZ)/python: $(call fuzz_objects,shim/callsite/python_lines.cpp shim/health/worker_tracebacks.cpp \
  $(patsubst %,shim/safe/%.cpp,files system writer))
fuzz-python: $(FUZZ)/python.corpus/seed
$(FUZZ)/python.corpus/seed:
	$(call step,GEN)
	$(PYTHON) -c 'import json; json.loads("")' 2>$@ || true

$(FUZZ)/settings: $(call fuzz_objects,shim/options/*.cpp $(patsubst %,shim/safe/%.cpp,files names system writer))

$(FUZZ)/survey: $(call fuzz_objects,shim/options/*.cpp $(patsubst %,shim/journal/%.cpp,mapping naming survey text) \
  $(patsubst %,shim/safe/%.cpp,files system writer))
fuzz-survey: $(FUZZ)/survey.corpus/seeded

$(FUZZ)/dossier: $(call fuzz_objects,$(patsubst %,tools/%/*.cpp,dossier symbols analysis analysis/fault rules verdict \
  report report/*))
fuzz-dossier: $(FUZZ)/dossier.corpus/seeded
FUZZ_LARGEST_JOB := 24000
# An input is kept for a new edge, not for a longer loop, and quick ones are preferred. By default libFuzzer would also
# search a list of thousands of rare edges for each edge of each run.
fuzz-dossier: FUZZ_OPTIONS = -max_len=$(FUZZ_LARGEST_JOB) -use_counters=0 -entropic_scale_per_exec_time=1 \
  -entropic_feature_frequency_threshold=0
$(FUZZ)/dossier.corpus/seeded $(FUZZ)/survey.corpus/seeded: tests/fuzz/make_seeds.py | unit-tools
	$(call step,GEN)
	$(PYTHON) $< $(@D) $(FUZZ_LARGEST_JOB) $(UNIT_TOOLS) $(wildcard tests/fixtures/*.tar* tests/fixtures/jobs/*.tar*)
	touch $@
