# The reader's variables are set after this file is read, so prerequisites are expanded a second time.
.SECONDEXPANSION:

# Name fewer files to build fewer tests: make unit-shim UNIT_SHIM_TESTS=tests/unit/shim/journal_test.cpp
UNIT_SHIM_TESTS ?= $(wildcard tests/unit/shim/*.cpp)
UNIT_TOOLS_TESTS ?= $(wildcard tests/unit/tools/*.cpp)
UNIT_SHIM := $(BUILDDIR)/tests/unit-shim
UNIT_TOOLS := $(BUILDDIR)/tests/unit-tools
UNIT_SUPPORT := $(OBJ)/tests/unit/support.a
UNIT_LIBS := -lgtest_main -lgmock -lgtest -pthread -ldl

$(OBJ)/tests/unit/shim/%: PART_FLAGS = $(SHIM_FLAGS) -Itests/unit
$(OBJ)/tests/unit/tools/%: PART_FLAGS = $(TOOLS_FLAGS) -Itests/unit
$(OBJ)/tests/unit/support/%: PART_FLAGS = $(TOOLS_FLAGS) -Ishim -Itests/unit

# An archive, so that each binary takes only the helpers that it uses.
$(UNIT_SUPPORT): $(patsubst %.cpp,$(OBJ)/%.o,$(wildcard tests/unit/support/*.cpp))
	$(call step,AR)
	rm -f $@ && $(AR) rcs $@ $^

LINED := $(OBJ)/tests/unit/shim/lined_
$(LINED)%.cubin: tests/unit/shim/lined_kernels.cu | $(REQUIREMENTS)
	$(call step,NVCC)
	$(NVCC) -cubin -lineinfo -arch=sm_$* $< -o $@
$(OBJ)/tests/unit/shim/cubin_test.%: PART_FLAGS = $(SHIM_FLAGS) -DLINED_CUBINS='"$(abspath $(LINED))"' \
  -DLINED_SOURCE='"$(abspath tests/unit/shim/lined_kernels.cu)"'
$(UNIT_SHIM): | $(LINED)80.cubin $(LINED)90.cubin

# Without the hooks, which would interpose on the test binary itself.
$(UNIT_SHIM): $(UNIT_SHIM_TESTS:%.cpp=$(OBJ)/%.o) $$(filter-out $(OBJ)/shim/hooks/%,$$(SHIM_OBJECTS)) $(UNIT_SUPPORT)
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ -Wl,--gc-sections $(UNIT_LIBS)

$(UNIT_TOOLS): $(UNIT_TOOLS_TESTS:%.cpp=$(OBJ)/%.o) $$(TOOLS_OBJECTS) $(UNIT_SUPPORT)
	$(call step,LINK)
	$(CXX) $(CXXFLAGS) $(LDFLAGS) -o $@ $^ $(TOOLS_LIBS) $(UNIT_LIBS)

.PHONY: unit unit-shim unit-tools
unit: unit-shim unit-tools
unit-shim: $(UNIT_SHIM)
unit-tools: $(UNIT_TOOLS)

TEST_ENVIRONMENT = BUILDDIR='$(abspath $(BUILDDIR))' CUDA_HOME='$(CUDA_HOME)' NCCL_HOME='$(NCCL_HOME)' \
  DEPS='$(DEPS)' SANITIZE='$(SANITIZE)'

.PHONY: test test-frameworks test-gpu
test:
	@$(SETUP) build test
	@$(MAKE) $(AGAIN) all sim gpu-programs unit
	$(UNIT_SHIM) --gtest_brief=1
	$(UNIT_TOOLS) --gtest_brief=1
	$(TEST_ENVIRONMENT) $(VENV_PYTHON) -m pytest -q -n $(JOBS) $(PYTEST_FLAGS)

# The real PyTorch over the simulator.
TORCH_VERSIONS ?= 2.11 2.14 newest
test-frameworks:
	@$(SETUP) build test
	@$(MAKE) $(AGAIN) all sim-libs
	DEPS='$(DEPS)' PYTHON='$(PYTHON)' tests/frameworks/install $(TORCH_VERSIONS)
	status=0; for version in $(TORCH_VERSIONS); do \
	  $(TEST_ENVIRONMENT) $(VENV_PYTHON) -m pytest -q -n $(JOBS) --torch=$$version tests/frameworks $(PYTEST_FLAGS) \
	    || status=1; \
	done; exit $$status

# PyTorch and the other frameworks are the user's, so this runs the user's Python, and lends it the test tools.
VENV_PACKAGES = $$($(VENV_PYTHON) -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
test-gpu:
	@$(SETUP) build test
	@$(MAKE) $(AGAIN) all gpu-programs
	$(TEST_ENVIRONMENT) PYTHONPATH="$${PYTHONPATH:+$$PYTHONPATH:}$(VENV_PACKAGES)" \
	  $(PYTHON) -m pytest -q --backend=gpu tests/scenarios tests/frameworks tests/gpu $(PYTEST_FLAGS)
