# libFuzzer targets, built by clang with ASan and UBSan: `make fuzz`, or `make fuzz-core_dump FUZZ_SECONDS=60`.
# tests/fuzz/NAME_fuzz.cpp names below the sources that it tests, and a rule for its seeds if it has any.
FUZZ_CXX ?= clang++
FUZZ_SECONDS ?= 1200
FUZZ := $(BUILDDIR)/fuzz
FUZZ_NAMES := $(patsubst tests/fuzz/%_fuzz.cpp,%,$(wildcard tests/fuzz/*_fuzz.cpp))
FUZZ_FLAGS := -O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all

fuzz_objects = $(patsubst %.cpp,$(FUZZ)/obj/%.o,$(wildcard $1))
$(OBJ)/tests/fuzz/%: PART_FLAGS = $(TOOLS_FLAGS) -Ishim

.PHONY: fuzz-setup
fuzz-setup:
	@$(SETUP) build fuzz

$(FUZZ)/obj/%.o: %.cpp | fuzz-setup
	$(call step,CXX)
	$(FUZZ_CXX) $(BASE_FLAGS) $(TOOLS_FLAGS) -Ishim $(FUZZ_FLAGS) -fsanitize=fuzzer-no-link -MMD -MP -c $< -o $@

$(FUZZ_NAMES:%=$(FUZZ)/%): $(FUZZ)/%: $(FUZZ)/obj/tests/fuzz/%_fuzz.o
	$(call step,LINK)
	$(FUZZ_CXX) $(FUZZ_FLAGS) -fsanitize=fuzzer -o $@ $^ $(TOOLS_LIBS)

.PHONY: fuzz $(FUZZ_NAMES:%=fuzz-%)
fuzz: $(FUZZ_NAMES:%=fuzz-%)
$(FUZZ_NAMES:%=fuzz-%): fuzz-%: $(FUZZ)/%
	@mkdir -p $<.corpus
	$< -max_total_time=$(FUZZ_SECONDS) -timeout=25 -artifact_prefix=$<- $<.corpus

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

$(FUZZ)/settings: $(call fuzz_objects,shim/options/*.cpp $(patsubst %,shim/safe/%.cpp,files names system writer))

$(FUZZ)/survey: $(call fuzz_objects,shim/options/*.cpp $(patsubst %,shim/journal/%.cpp,mapping naming survey text) \
  $(patsubst %,shim/safe/%.cpp,files system writer))
fuzz-survey: $(FUZZ)/survey.corpus/journals

$(FUZZ)/dossier: $(call fuzz_objects,$(patsubst %,tools/%/*.cpp,dossier symbols analysis analysis/fault rules verdict \
  report/wording) $(filter-out %/perfetto.cpp,$(wildcard tools/report/*.cpp)))
fuzz-dossier: $(FUZZ)/dossier.corpus/journals
$(FUZZ)/dossier.corpus/journals $(FUZZ)/survey.corpus/journals: tests/fixtures/format1.tar.xz
	$(call step,GEN)
	tar -xOf $< --wildcards '*/state.json' | sed 's/^/ncclguard: /' >$(@D)/log
	tar -xOf $< --wildcards '*/journal' | $(PYTHON) tests/fuzz/shrink_journals.py >$@
