# Each part keeps its rules in a part.mk of its own. Settings are in mk/config.mk.
.DEFAULT_GOAL := all
.DELETE_ON_ERROR:

include mk/config.mk
# The simulator comes first, since other parts' rules name its libraries.
include tools/sim/part.mk
include $(filter-out tools/sim/part.mk,$(sort $(wildcard */part.mk */*/part.mk)))
include mk/precompiled.mk

.PHONY: all clean
all: shim reader

clean:
	rm -rf $(BUILDDIR)

-include $(shell find $(BUILDDIR) -name '*.d' -type f 2>/dev/null)
