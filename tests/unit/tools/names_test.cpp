#include "symbols/names.h"

#include <gtest/gtest.h>

namespace ncclguard::symbols {
namespace {

TEST(Names, DemanglesWhole) {
  EXPECT_EQ(demangle("_ZN3ops5scaleIdEEvPT_"), "void ops::scale<double>(double*)");
  EXPECT_EQ(demangle("__nv_static_25__a1b2c3d4_4_a_cu_main__Z4fillPf"), "fill(float*)");
  for (const char* plain : {"", "f", "triton_poi_fused_add_0", "_Znonsense", "cuMemcpyHtoD"}) {
    EXPECT_EQ(demangle(plain), plain);
    EXPECT_EQ(short_name(plain), plain);
  }
}

TEST(Names, DemanglesANameOfSeveralThousandBytes) {
  std::string name = "_ZN7cutlass6KernelI4Gemm";
  for (int argument = 0; argument < 600; ++argument) name += "Li128E";
  EXPECT_EQ(short_name(name + "EEvv"), "cutlass::Kernel<Gemm>");
}

TEST(Names, LeavesANameThatExpandsWithoutEndMangled) {
  std::string name = "_Z1f1AIiiE";
  for (const char last : std::string("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"))
    name += std::string("S_IS") + last + "_S" + last + "_E";
  EXPECT_EQ(demangle(name), name);
  EXPECT_LT(short_name(name).size(), 130U);
}

TEST(Names, KeepsShortArgumentsAndDropsTheRest) {
  EXPECT_EQ(short_name("_ZN3ops5scaleIdEEvPT_"), "ops::scale<double>");
  EXPECT_EQ(short_name("_ZN12_GLOBAL__N_14fillEPf"), "fill");
  EXPECT_EQ(short_name("void k<std::array<char*, 3ul>, unsigned long long, float>(int)"), "k<...>");
}

TEST(Names, FindsTheOperationInPyTorchsGenericKernels) {
  EXPECT_EQ(short_name(
                "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EEEEviT0_T1_"),
            "at::native::vectorized_elementwise_kernel<4, CUDAFunctor_add>");
  EXPECT_EQ(short_name("void at::native::index_elementwise_kernel<128, 4, at::native::gpu_index_kernel<at::native::"
                       "index_put_kernel_impl<at::native::OpaqueType<4> >(at::TensorIterator&, c10::ArrayRef<long>)::"
                       "{lambda(char*, char const*, long)#1}>(at::TensorIteratorBase&)::{lambda(int)#1}>(long, int)"),
            "at::native::index_elementwise_kernel<128, 4, index_put_kernel_impl>");
  EXPECT_EQ(short_name("void at::native::elementwise_kernel<128, 2, at::native::gpu_kernel_impl_nocast<at::native::"
                       "BinaryFunctor<c10::Half, c10::Half, float, at::native::binary_internal::MulFunctor<float> > >("
                       "at::TensorIteratorBase&)::{lambda(int)#1}>(int)"),
            "at::native::elementwise_kernel<128, 2, MulFunctor>");
  EXPECT_EQ(short_name("void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::func_wrapper_t<"
                       "float, at::native::sum_functor<float, float, float>::operator()(at::TensorIterator&)::"
                       "{lambda(float, float)#1}>, unsigned int, float, 4> >(int)"),
            "at::native::reduce_kernel<512, 1, sum_functor>");
  EXPECT_EQ(short_name("void at::native::(anonymous namespace)::multi_tensor_apply_kernel<at::native::(anonymous "
                       "namespace)::TensorListMetadata<2>, at::native::BinaryOpListAlphaFunctor<float, 2, 2, 0> >()"),
            "at::native::multi_tensor_apply_kernel<BinaryOpListAlphaFunctor>");
}

TEST(Names, NamesHostFunctions) {
  EXPECT_EQ(plain_name("ns::Ring<int, 4>::push(int) const"), "ns::Ring::push");
  EXPECT_EQ(plain_name("_ZZ4mainENKUlvE_clEv"), "main::{lambda}::operator()");
  EXPECT_EQ(plain_name("Model::run(int) const::{lambda()#1}::operator()() const"), "Model::run::{lambda}::operator()");
  EXPECT_EQ(plain_name("Tensor operator<<(Tensor, int)"), "operator<<");
}

TEST(Names, TakesUnbalancedText) {
  for (const char* text : {"<", "(", "a<", "a<b<", ">>(", "operator", "a(((", "{"})
    EXPECT_FALSE(short_name(text).empty());
}

}  // namespace
}  // namespace ncclguard::symbols
