// Tensor kernels, under the names of PyTorch's. Tensors are contiguous, and arithmetic is in double precision.
#include <pthread.h>

#include <future>

#include "common/elements.h"
#include "common/named_kernel.h"
#include "torch/errors.h"

namespace {

using sim::Execution;

// Mirrored by Operands in _native.py.
struct Operands {
  void* out;
  const void* a;
  const void* b;
  int64_t count;    // of the output
  int64_t a_count;  // a shorter operand repeats
  int64_t b_count;
  int64_t columns;  // of the output
  double scalar;
  ncclDataType_t type;
  bool transpose_a;
  bool transpose_b;
};

double load(const Operands& on, const void* data, int64_t index) {
  return sim::with_element(
      on.type, [&]<class T>(T) -> double { return static_cast<sim::Computed<T>>(static_cast<const T*>(data)[index]); });
}

bool accessible(const Operands& on, Execution& execution) {
  const size_t bytes = sim::element_bytes(on.type);
  return execution.access(on.a, on.a_count * bytes, false) && execution.access(on.b, on.b_count * bytes, false) &&
         execution.access(on.out, on.count * bytes, true);
}

template <double (*element)(const Operands&, int64_t)>
void for_each_output(const Operands& on, Execution& execution) {
  if (!accessible(on, execution)) return;
  sim::with_element(on.type, [&]<class T>(T) {
    for (int64_t index = 0; index < on.count; ++index) {
      static_cast<T*>(on.out)[index] = T(static_cast<sim::Computed<T>>(element(on, index)));
    }
  });
}

double a_at(const Operands& on, int64_t index) { return load(on, on.a, index % on.a_count); }
double b_at(const Operands& on, int64_t index) { return on.b ? load(on, on.b, index % on.b_count) : 1; }

double fill(const Operands& on, int64_t) { return on.scalar; }
double add(const Operands& on, int64_t index) { return a_at(on, index) + on.scalar * b_at(on, index); }
double multiply(const Operands& on, int64_t index) { return a_at(on, index) * on.scalar * b_at(on, index); }
double threshold(const Operands& on, int64_t index) { return b_at(on, index) > 0 ? a_at(on, index) : 0; }

double sum(const Operands& on, int64_t index) {
  double total = 0;
  for (; index < on.a_count; index += on.count) total += a_at(on, index);
  return total;
}

double product(const Operands& on, int64_t index) {
  const int64_t rows = on.count / on.columns, inner = on.a_count / rows;
  const int64_t row = index / on.columns, column = index % on.columns;
  double total = 0;
  for (int64_t k = 0; k < inner; ++k) {
    total += a_at(on, on.transpose_a ? k * rows + row : row * inner + k) *
             b_at(on, on.transpose_b ? column * inner + k : k * on.columns + column);
  }
  return total;
}

// Copies the rows of `a` that the 64-bit indices in `b` name. Each thread of a bad row fails the assertion.
void gather_rows(const Operands& on, Execution& execution, sim::FailedAssertion assertion) {
  const size_t row_bytes = on.columns * sim::element_bytes(on.type);
  if (!execution.access(on.b, on.b_count * sizeof(int64_t), false)) return;
  for (int64_t position = 0; position < on.b_count; ++position) {
    const int64_t row = static_cast<const int64_t*>(on.b)[position];
    if (row < 0 || row >= on.a_count / on.columns) {
      for (; assertion.thread.x < on.columns; ++assertion.thread.x) execution.print(assertion);
      return execution.fault(cudaErrorAssert);
    }
    const char* from = static_cast<const char*>(on.a) + row * row_bytes;
    char* to = static_cast<char*>(on.out) + position * row_bytes;
    if (!execution.access(from, row_bytes, false) || !execution.access(to, row_bytes, true)) return;
    std::memcpy(to, from, row_bytes);
  }
}

void index_rows(const Operands& on, Execution& execution) {
  gather_rows(on, execution,
              {"-sizes[i] <= index && index < sizes[i] && \"index out of bounds\"",
               "/pytorch/aten/src/ATen/native/cuda/IndexKernel.cu", 111, "operator()"});
}

void select_rows(const Operands& on, Execution& execution) {
  gather_rows(
      on, execution,
      {"srcIndex < srcSelectDimSize", "/pytorch/aten/src/ATen/native/cuda/Indexing.cu", 1478, "indexSelectSmallIndex"});
}

template <void (*run)(const Operands&, Execution&)>
const void* kernel(const std::string& name) {
  return sim::named_kernel<Operands, run>(name);
}

template <double (*element)(const Operands&, int64_t)>
const void* elementwise(const std::string& functor) {
  return kernel<for_each_output<element>>("_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_" +
                                          std::to_string(functor.size()) + functor + "IfEESt5arrayIPcLm1EEEEviT0_T1_");
}

const void* find_kernel(const std::string& operation) {
  static const auto& kernels = *new std::map<std::string, const void*>{
      {"fill", elementwise<fill>("FillFunctor")},
      {"add", elementwise<add>("CUDAFunctor_add")},
      {"multiply", elementwise<multiply>("MulFunctor")},
      {"threshold", elementwise<threshold>("ThresholdFunctor")},
      {"sum",
       kernel<for_each_output<sum>>("_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_14func_wrapper_tIfZNS0_"
                                    "11sum_functorIfffEclERNS_14TensorIteratorEEUlffE_EEjfLi4ELi4EEEEEvT1_")},
      {"product", kernel<for_each_output<product>>("sm80_xmma_gemm_f32f32_f32f32_f32_nn_n_execute_kernel__5x_cublas")},
      {"index",
       kernel<index_rows>("_ZN2at6native24index_elementwise_kernelILi128ELi4EZNS0_16gpu_index_kernelIZNS0_17index_"
                          "kernel_implINS0_10OpaqueTypeILi4EEEEEvRNS_18TensorIteratorBaseEN3c108ArrayRefIlEESA_"
                          "EUlPcPKclE_EEvS7_SA_SA_RKT_bEUliE_EEvlT1_")},
      {"embedding", kernel<select_rows>("_ZN2at6native12_GLOBAL__N_121indexSelectSmallIndexIfljLi2ELi2ELin2EEEvNS_"
                                        "4cuda6detail10TensorInfoIT_T1_EE")},
  };
  return kernels.at(operation);
}

void launch(const char* operation, Operands* operands, cudaStream_t stream) {
  constexpr unsigned kThreads = 128;
  void* arguments[] = {operands};
  cudaLaunchKernel(find_kernel(operation), operands->count / kThreads + 1, kThreads, arguments, 0, stream);
  c10::check(cudaGetLastError());
}

}  // namespace

extern "C" const char* torch_launch(const char* operation, Operands* operands, cudaStream_t stream) {
  return c10::for_python([&] { launch(operation, operands, stream); });
}

// PyTorch launches the backward pass from a thread that has no Python frames.
extern "C" const char* torch_launch_backward(const char* operation, Operands* operands, cudaStream_t stream) {
  return c10::for_python([&] {
    int device = 0;
    c10::check(cudaGetDevice(&device));
    std::async(std::launch::async, [&] {
      pthread_setname_np(pthread_self(), ("pt_autograd_" + std::to_string(device)).c_str());
      c10::check(cudaSetDevice(device));
      launch(operation, operands, stream);
    }).get();
  });
}
