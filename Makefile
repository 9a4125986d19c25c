# Each part keeps its rules in a part.mk of its own. Settings are in mk/config.mk.
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

include mk/config.mk
# The simulator comes first, since other parts' rules name its libraries.
PARTS := $(sort $(wildcard */part.mk */*/part.mk))
include $(filter tools/sim/%,$(PARTS)) $(filter-out tools/sim/%,$(PARTS))
include mk/precompiled.mk

.PHONY: all clean
all: shim reader

clean:
	rm -rf $(BUILDDIR)

-include $(shell find $(BUILDDIR) -name '*.d' -type f 2>/dev/null)
