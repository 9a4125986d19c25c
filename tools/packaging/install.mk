# The reader's variables are set after this file is read.
.SECONDEXPANSION:

# The reader finds the rest from its own place, so the folders under PREFIX are fixed and an installation can be moved.
PREFIX ?= /usr/local
INSTALL ?= install
# The reader that prints the man page and the completion. A cross build names one that runs here.
NATIVE_READER ?= $(READER)
# Where the packages that were linked in are unpacked, for their licences.
LICENCE_ROOTS ?= $(DEPS)/debs /

MAN_PAGE := $(BUILDDIR)/share/man/man1/ncclguard.1
COMPLETION := $(BUILDDIR)/share/bash-completion/completions/ncclguard
PKG_CONFIG_FILE := $(BUILDDIR)/lib/pkgconfig/ncclguard.pc
LICENCES := $(BUILDDIR)/share/doc/ncclguard/licences.txt
DOCUMENTS := $(addprefix $(BUILDDIR)/share/doc/ncclguard/,LICENSE THIRD-PARTY.md)
API_HEADER := $(BUILDDIR)/include/ncclguard/ncclguard.h
MONITORING := $(addprefix $(BUILDDIR)/share/doc/ncclguard/examples/monitoring/,alerts.yml dashboard.json)

$(MAN_PAGE): VERB := man
$(COMPLETION): VERB := completion
$(MAN_PAGE) $(COMPLETION): $$(NATIVE_READER)
	$(call step,GEN)
	$(NATIVE_READER) $(VERB) >$@

$(PKG_CONFIG_FILE): tools/packaging/ncclguard.pc.in mk/config.mk
	$(call step,GEN)
	sed 's/@VERSION@/$(VERSION)/' $< >$@

$(LICENCES): tools/packaging/licences THIRD-PARTY.md | $(REQUIREMENTS)
	$(call step,GEN)
	$< $(LICENCE_FLAGS) $(NVCC_HOME) $(LICENCE_ROOTS) >$@

$(DOCUMENTS) $(MONITORING): $(BUILDDIR)/share/doc/ncclguard/%: %
	$(call step,COPY)
	install -m 644 $< $@
$(API_HEADER): $(BUILDDIR)/%: %
	$(call step,COPY)
	install -m 644 $< $@

# The demo keeps its lines, which the report shows.
STRIPPABLE = $(READER) $(SHIM) $(SALVAGE_HELPER) $(SIMULATOR_COPIES) $(UNWIND_COPIES)
INSTALLED_PROGRAMS = $(STRIPPABLE) $(GPU_COMPANIONS) $(SIM_COMPANIONS)
INSTALLED_DATA = $(DEMO_SOURCE) $(API_HEADER) $(PKG_CONFIG_FILE) $(MAN_PAGE) $(COMPLETION) $(LICENCES) $(DOCUMENTS) \
  $(MONITORING)
installed = $(patsubst $(BUILDDIR)/%,'$(DESTDIR)$(PREFIX)/%',$1)

# `install` makes a new file, so a running job keeps the shim that it mapped.
define install_file
	@$(INSTALL) -D -m $1 $2 $(call installed,$2)

endef

.PHONY: install install-strip uninstall wheel-files
all: $$(INSTALLED_PROGRAMS) $$(INSTALLED_DATA)
install: all
	$(foreach file,$(INSTALLED_PROGRAMS),$(call install_file,755,$(file)))
	$(foreach file,$(INSTALLED_DATA),$(call install_file,644,$(file)))
	@echo installed under '$(DESTDIR)$(PREFIX)'

install-strip: install
	strip --strip-debug $(call installed,$(STRIPPABLE))

uninstall:
	@rm -f $(call installed,$(INSTALLED_PROGRAMS) $(INSTALLED_DATA))
	@rm -rf $(call installed,$(PRIVATE) $(dir $(API_HEADER) $(LICENCES)))

# What pip's build runs.
wheel-files:
	@$(SETUP) --local build
	@$(MAKE) $(AGAIN) install-strip
