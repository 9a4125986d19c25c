# Set-up, the demo and lint.
.PHONY: setup demo lint lint-setup lint-format lint-python lint-tidy

all: $(REQUIREMENTS)

setup:
	@$(SETUP) build

demo: setup
	@$(MAKE) $(AGAIN) reader shim $(PRIVATE)/gpu/demo $(PRIVATE)/sim/demo
	$(READER) demo

SOURCE_FOLDERS := include python shim tools tests examples
find_sources = $(sort $(shell find $(SOURCE_FOLDERS) -type f \( $1 \)))
TIDY_SOURCES := $(call find_sources,-name '*.cpp' -o -name '*.cu')
HEADERS = $(call find_sources,-name '*.h' -o -name '*.cuh')
TYPED_PYTHON = $(filter-out tests/% tools/sim/%,$(call find_sources,-name '*.py'))

# clang-tidy reads the tests too, so it needs their headers.
lint-setup:
	@$(SETUP) build test lint

lint: lint-setup
	@$(MAKE) $(AGAIN) --keep-going --output-sync lint-format lint-python lint-tidy

lint-format:
	@echo clang-format
	@clang-format --dry-run --Werror $(TIDY_SOURCES) $(HEADERS)

lint-python:
	$(VENV_PYTHON) -m ruff check
	$(VENV_PYTHON) -m ruff format --check
	$(VENV_PYTHON) -m mypy $(TYPED_PYTHON)

lint-tidy: $(TIDY_SOURCES:%=$(OBJ)/%.tidy)

# From version 22 on it skips the system's headers, which takes two thirds off its time.
CLANG_TIDY ?= $(if $(shell command -v clang-tidy-22),clang-tidy-22,clang-tidy)

# $(call tidy,FILE,COMPILER FLAGS,CLANG-TIDY FLAGS)
define tidy
@mkdir -p $(@D)
@echo clang-tidy $<
@$(CXX) $2 $(BASE_FLAGS) $(CPPFLAGS) -MM -MP -MT $@ -MF $@.d $<
@$(CLANG_TIDY) --quiet --config-file=.clang-tidy $3 $1 -- $2 $(BASE_FLAGS) $(CPPFLAGS) -fno-caret-diagnostics
@touch $@
endef

$(OBJ)/%.cpp.tidy: %.cpp .clang-tidy
	$(call tidy,$<,$(PART_FLAGS))

# CUDA sources are read as C++ over the simulator's header, from copies in which each <<<...>>> is a comment.
PLAIN := $(OBJ)/plain
PLAIN_COPIES := $(addprefix $(PLAIN)/,$(call find_sources,-name '*.cu' -o -name '*.cuh'))
$(PLAIN_COPIES): $(PLAIN)/%: %
	@mkdir -p $(@D)
	@sed 's|<<<|/* |g; s|>>>(| */(|g' $< >$@

PLAIN_FLAGS = -x c++ -I$(PLAIN)/examples -I$(PLAIN)/shim -I$(PLAIN)/tests/programs -I$(<D) -Ishim $(SIM_FLAGS) -include device/builtins.h \
  -include device/plain.h
$(OBJ)/%.cu.tidy: %.cu .clang-tidy $(PLAIN_COPIES)
	$(call tidy,$(PLAIN)/$<,$(PLAIN_FLAGS),--header-filter='\.cuh$$')
