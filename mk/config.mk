VERSION := 0.1.0

comma := ,

# SANITIZE=address,undefined or SANITIZE=thread instruments the host code, in a build folder of its own.
SANITIZE ?=
BUILDDIR ?= build$(if $(SANITIZE),/sanitize-$(subst $(comma),-,$(SANITIZE)))
PYTHON ?= python3
CXXFLAGS ?= -O2 -g1

# A recipe begins with $(call step,WORD), which makes the target's folder and prints one short line. V=1 prints the
# commands instead, and `make -s` prints neither.
ifeq ($(V),1)
step = @mkdir -p $(@D)
else
.SILENT:
step = @mkdir -p $(@D)$(if $(findstring s,$(firstword -$(MAKEFLAGS))),, && printf '  %-5s %s\n' $1 $(@:$(BUILDDIR)/%=%))
endif

include mk/toolkit.mk

# Libraries that `mk/setup --local` unpacked.
ifneq ($(wildcard $(DEPS)/debs/packages),)
override CPPFLAGS += $(addprefix -isystem ,$(wildcard $(DEPS)/debs/usr/include $(DEPS)/debs/usr/include/*-linux-gnu))
override LDFLAGS += $(addprefix -B,$(wildcard $(DEPS)/debs/usr/lib/*-linux-gnu))
endif

SHIM := $(BUILDDIR)/lib/libncclguard.so
READER := $(BUILDDIR)/bin/ncclguard
# What the shim and the reader open at run time. It lies at the same place once installed.
PRIVATE := $(BUILDDIR)/lib/ncclguard
OBJ := $(BUILDDIR)/obj
VENV_PYTHON := $(DEPS)/venv/bin/python

include mk/sanitize.mk

# Unless the user or a sanitizer chose the flags, the reader builds faster without line tables. Little of its running
# time goes to its views and verbs, so those and its tests get -O1. The simulator keeps the default flags.
ifeq ($(origin CXXFLAGS),file)
$(OBJ)/tools/%: private CXXFLAGS = -O2
$(OBJ)/tools/report/% $(OBJ)/tools/cli/% $(OBJ)/tests/unit/tools/%: private CXXFLAGS = -O1
$(OBJ)/tools/sim/%: private CXXFLAGS := $(CXXFLAGS)
endif

WARNINGS := -Wall -Wextra -Wshadow -Wno-missing-field-initializers
BASE_FLAGS := -std=c++20 $(WARNINGS) -Iinclude -DNCCLGUARD_VERSION='"$(VERSION)"'

SETUP = CXX='$(CXX)' CPPFLAGS='$(CPPFLAGS)' PYTHON='$(PYTHON)' DEPS='$(DEPS)' CUDA_HOME='$(CUDA_HOME)' \
  NCCL_HOME='$(NCCL_HOME)' mk/setup

# Targets that set up and then build call make again with these flags: on all cores, unless the user chose.
JOBS ?= $(shell nproc)
AGAIN = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(JOBS))

# Names everything that is missing at once, before the compiler stumbles on the first.
REQUIREMENTS := $(OBJ)/requirements.ok
$(REQUIREMENTS): mk/packages.txt
	@$(SETUP) --check build
	@mkdir -p $(@D) && touch $@

# A part sets PART_FLAGS for its folder, for objects and lint stamps alike:
#   $(OBJ)/folder/%: PART_FLAGS = ...
$(OBJ)/%.o: %.cpp | $(REQUIREMENTS)
	$(call step,CXX)
	$(CXX) $(BASE_FLAGS) $(PART_FLAGS) $(CPPFLAGS) $(CXXFLAGS) $(PRECOMPILED) -MMD -MP -c $< -o $@
