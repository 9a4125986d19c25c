# Finds CUDA and NCCL. A home named on make's command line is taken as it is; one from the environment is the first
# candidate. Where none is recent enough, the home is the folder under .deps that mk/setup fills.
DEPS ?= $(CURDIR)/.deps
CUDA_SEARCH ?= /usr/local/cuda $(patsubst %/bin/nvcc,%,$(realpath $(shell command -v nvcc)))
NCCL_SEARCH ?= $(CUDA_HOME) /usr/local /usr

# $(call at_least,HEADER,MACRO,NUMBER) is not empty if the header defines the macro as that number or more.
at_least = $(and $(realpath $1),$(shell awk '$$1 ~ /define$$/ && $$2 == "$2" && $$3 >= $3 { print "yes" }' $1))
cuda_from = $(and $(realpath $2/bin/nvcc),$(call at_least,$2/include/cuda.h,CUDA_VERSION,$1),$2)
usable_nccl = $(and $(call at_least,$1/include/nccl.h,NCCL_VERSION_CODE,22800),$1)

CUDA_CANDIDATES := $(CUDA_HOME) $(CUDA_SEARCH)
CUDA_HOME := $(firstword $(foreach home,$(CUDA_CANDIDATES),$(call cuda_from,13000,$(home))) $(DEPS)/cuda)
NCCL_HOME := $(firstword $(foreach home,$(NCCL_HOME) $(NCCL_SEARCH),$(call usable_nccl,$(home))) $(DEPS)/nccl)

# Host code needs CUDA 13's headers, but what its nvcc makes needs a driver from 580 on. So where the machine's own
# toolkit is CUDA 12, that one compiles for the GPU.
OWN_CUDA_12 = $(if $(filter $(DEPS)/cuda,$(CUDA_HOME)),$(foreach home,$(CUDA_CANDIDATES),$(call cuda_from,12000,$(home))))
NVCC_HOME := $(firstword $(OWN_CUDA_12) $(CUDA_HOME))
NVCC ?= $(NVCC_HOME)/bin/nvcc
# Machine code for every major architecture that nvcc knows, and PTX for later ones.
EVERY_GPU := -arch=all-major -Wno-deprecated-gpu-targets

# Naming /usr/include with -isystem would break the C++ library's #include_next.
CUDA_INCLUDES := $(addprefix -isystem ,$(filter-out /usr/include,$(NCCL_HOME)/include $(CUDA_HOME)/include))
