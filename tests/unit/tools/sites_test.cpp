#include "ncclguard/sites.h"

#include <gtest/gtest.h>

namespace ncclguard::sites {
namespace {

TEST(PythonOwner, EvaluatedTextYieldsToFilesButNotToTheFramework) {
  EXPECT_GT(python_owner("/job/train.py"), python_owner("<string>"));
  EXPECT_GT(python_owner("/env/lib/python3.12/site-packages/vllm/worker.py"), python_owner("<string>"));
  EXPECT_GT(python_owner("<string>"), python_owner("/env/lib/python3.12/site-packages/torch/nn/functional.py"));
}

TEST(PythonOwner, GeneratedFilesAreTheFrameworks) {
  EXPECT_EQ(python_owner("/tmp/torchinductor_user/dj/cdjj67.py"), Owner::kFramework);
  EXPECT_EQ(python_owner("<eval_with_key>.3"), Owner::kFramework);
  EXPECT_EQ(python_owner("<stdin>"), Owner::kJob);
}

}  // namespace
}  // namespace ncclguard::sites
