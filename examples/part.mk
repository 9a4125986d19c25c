# The examples and test programs for a real GPU, built as users build theirs: with nvcc's defaults, so static cudart.
GPU_SOURCES := $(wildcard examples/*.cu tests/programs/*.cu)
GPU_PROGRAMS := $(GPU_SOURCES:%.cu=$(BUILDDIR)/gpu/%)
GPU_HEADERS := $(wildcard examples/*.cuh tests/programs/*.cuh) include/ncclguard/ncclguard.h
NCCL_LIBDIR := $(patsubst %/,%,$(dir $(firstword $(wildcard $(NCCL_HOME)/lib*/libnccl.so.2) $(NCCL_HOME)/lib/)))

define build-gpu-program
$(call step,NVCC)
$(NVCC) -std=c++20 -g $(1) -Iinclude -Iexamples -I$(NCCL_HOME)/include $< -o $@ -L$(NVCC_HOME)/lib -L$(NCCL_LIBDIR) \
  -Xlinker --as-needed,--enable-new-dtags,-rpath,$(abspath $(NCCL_LIBDIR)) -l:libnccl.so.2
endef

# Machine code for Hopper, which has programmatic dependent launches; other GPUs compile the PTX as they start.
WITH_HOPPER := -gencode arch=compute_75,code=compute_75 -gencode arch=compute_90,code=sm_90 \
  -gencode arch=compute_90,code=compute_90
$(addprefix $(BUILDDIR)/gpu/tests/programs/,collectives_healthy graph_faults): ARCHITECTURES = $(WITH_HOPPER)

$(BUILDDIR)/gpu/%: %.cu $(GPU_HEADERS)
	$(call build-gpu-program,$(ARCHITECTURES))

.PHONY: gpu-programs
gpu-programs: $(GPU_PROGRAMS)

# One program again as other builds have it.
GPU_VARIANTS := $(BUILDDIR)/gpu/tests/programs/collectives_loop
gpu-programs: $(GPU_VARIANTS)-shared $(GPU_VARIANTS)-per-thread

$(BUILDDIR)/gpu/%-shared: %.cu $(GPU_HEADERS)
	$(call build-gpu-program,-cudart shared)

$(BUILDDIR)/gpu/%-per-thread: %.cu $(GPU_HEADERS)
	$(call build-gpu-program,-default-stream per-thread)
