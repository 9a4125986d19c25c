# What SANITIZE instruments, and how. docs/testing.md describes the runs.
ifneq ($(SANITIZE),)
SANITIZE_FLAGS = -O1 -fsanitize=$(SANITIZE) -fno-sanitize-recover=all -fno-omit-frame-pointer
override CXXFLAGS += $(SANITIZE_FLAGS)
# A sanitizer wraps parts of the C++ runtime and looks for the real ones by name, so static copies must not be used.
override LDFLAGS += -Wl,--push-state,--no-as-needed,-l:libstdc++.so.6,-l:libgcc_s.so.1,--pop-state

# These stand for the user's job, and crash on purpose.
$(OBJ)/tests/programs/%.o: SANITIZE_FLAGS =

READER_FOLDERS := $(filter-out tools/bench tools/sim,$(wildcard tools/*)) tests/unit/tools tests/unit/support \
  tests/views
READER_SIDE := $(foreach folder,$(READER_FOLDERS),$(OBJ)/$(folder)/%.o)
ifeq ($(SANITIZE),thread)
# Only the reader's loading of files runs on several threads.
$(filter-out $(OBJ)/tools/dossier/%,$(READER_SIDE)): SANITIZE_FLAGS =
# GCC warns that ThreadSanitizer ignores fences. The journal's fences order only accesses that safe::racy hides.
SANITIZE_FLAGS += -Wno-tsan
else
# Optimising these costs more time than it saves.
$(READER_SIDE) $(OBJ)/tests/unit/shim/%.o: SANITIZE_FLAGS += -O0
endif
endif
