// Loading and launching kernels.
//
// A library is one KernelImage. A module's image is real GPU code, which cannot run here: its functions are looked up
// by name among the sources that were compiled into this driver.
#include <algorithm>
#include <map>

#include "common/settings.h"
#include "driver/api.h"
#include "driver/code_image.h"
#include "driver/symbols.h"

namespace sim {
namespace {

constexpr unsigned kMaxBlockThreads = 1024;
constexpr unsigned kMaxSharedBytes = 227 << 10;
constexpr auto kHangPollPeriod = std::chrono::milliseconds(5);

struct Module {
  const Context* context;
  std::unique_ptr<CodeImage> code = std::make_unique<CodeImage>();
};
using Modules = Handles<CUmodule, Module>;

// A CUkernel serves every context. A CUfunction serves one, and dies with it.
struct Function {
  const KernelImage* image;
  const Context* context;  // null for a CUkernel
  std::shared_ptr<Module> module;
  CodeImage::Range code{};
};
using Functions = Handles<CUfunction, Function>;

std::vector<KernelImage*>& built_in() {
  static auto* images = new std::vector<KernelImage*>;
  return *images;
}

const KernelImage& named(KernelImage& image) {
  if (image.name.empty()) image.name = symbol_at(image.host_function);
  return image;
}

auto& loaded_in(const Context* context) {
  static auto& handles = *new std::map<const Context*, std::map<const KernelImage*, CUfunction>>;
  return handles[context];
}

CUfunction handle_for(const KernelImage& image, const Context* context, std::shared_ptr<Module> module = nullptr) {
  CUfunction& handle = loaded_in(context)[&image];
  if (handle) return handle;
  if (context && !module) module = make_object<Module>(context);
  const CodeImage::Range code = module ? module->code->add(image.name) : CodeImage::Range{};
  return handle = Functions::table().add(make_object<Function>(&image, context, module, code));
}

const KernelImage& image_of(CUfunction handle, bool is_kernel = false) {
  auto function = Functions::table().at(handle);
  require(is_kernel == !function->context, CUDA_ERROR_INVALID_HANDLE);
  return *function->image;
}

const KernelImage& image_of(CUkernel handle) { return image_of(reinterpret_cast<CUfunction>(handle), true); }

void describe_parameter(const KernelImage& image, size_t index, size_t* offset, size_t* bytes) {
  require(index < image.parameters.size());
  *offset = image.parameters[index].offset;
  if (bytes) *bytes = image.parameters[index].bytes;
}

std::vector<std::byte> pack(const std::vector<Parameter>& parameters, void** arguments, void** extra) {
  if (parameters.empty()) return {};
  require(!arguments != !extra);
  std::vector<std::byte> packed(parameters.back().offset + parameters.back().bytes);
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER) std::memcpy(packed.data(), extra[1], packed.size());
  }
  for (size_t index = 0; arguments && index < parameters.size(); ++index) {
    std::memcpy(&packed[parameters[index].offset], arguments[index], parameters[index].bytes);
  }
  return packed;
}

void wait_as_loading_may() {
  if (setting("CUDASIM_LOADING_WAITS", 0)) wait_until_idle(current_context());
}

void run_kernel(const KernelCall& call, Execution& execution) {
  const Injection* rule = injected(Trigger::kKernel, call.image->name);
  if (!rule) return call.image->run(call, execution);
  if (!rule->hang) return execution.fault(rule->code);
  while (!execution.frozen()) std::this_thread::sleep_for(kHangPollPeriod);
}

}  // namespace

extern "C" void sim_register_kernel(KernelImage* image) { built_in().push_back(image); }

void unload_kernels(Context& context) {
  loaded_in(&context).clear();
  Functions::table().remove_all_of(context);
  Modules::table().remove_all_of(context);
}

Operation kernel_operation(CUfunction handle, dim3 grid, dim3 block, unsigned shared_bytes, void** arguments,
                           void** extra, int priority) {
  auto function = Functions::table().at(handle);
  require(!function->context || function->context == &current_context(), CUDA_ERROR_INVALID_HANDLE);
  const unsigned threads = block.x * block.y * block.z;
  require(grid.x && grid.y && grid.z && threads && threads <= kMaxBlockThreads && shared_bytes <= kMaxSharedBytes);
  require(grid.y <= UINT16_MAX && grid.z <= UINT16_MAX);
  KernelCall call{function->image, grid, block, shared_bytes, pack(function->image->parameters, arguments, extra)};
  const auto launch = make_object<KernelLaunch>(handle, std::move(call), priority);
  return {.work = [launch](Execution& execution) { run_kernel(launch->call, execution); },
          .type = CU_GRAPH_NODE_TYPE_KERNEL,
          .kernel = launch};
}

bool is_built_in(const KernelLaunch& launch) { return std::ranges::count(built_in(), launch.call.image) != 0; }

uint64_t code_address(const KernelLaunch& launch, Context& context) {
  return Functions::table().at(handle_for(*launch.call.image, &context))->code.start;
}

void api::module_load(CUmodule* handle, const void* image) {
  require(image);
  wait_as_loading_may();
  *handle = Modules::table().add(make_object<Module>(&usable_context()));
}

void api::module_unload(CUmodule handle) { Modules::table().remove(handle); }

void api::module_function(CUfunction* function, CUmodule handle, const char* name) {
  auto module = Modules::table().at(handle);
  wait_as_loading_may();
  for (KernelImage* image : built_in()) {
    if (named(*image).name != name) continue;
    *function = handle_for(*image, module->context, module);
    return;
  }
  throw CUDA_ERROR_NOT_FOUND;
}

void api::library_load(CUlibrary* library, const void* image, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
                       unsigned) {
  require(image);
  *library = static_cast<CUlibrary>(const_cast<void*>(image));
}

void api::library_kernel(CUkernel* kernel, CUlibrary library, const char*) {
  *kernel = reinterpret_cast<CUkernel>(handle_for(named(*reinterpret_cast<KernelImage*>(library)), nullptr));
}

void api::kernel_function(CUfunction* function, CUkernel kernel) {
  *function = handle_for(image_of(kernel), &usable_context());
}

void api::kernel_name(const char** name, CUkernel kernel) { *name = image_of(kernel).name.c_str(); }
void api::function_name(const char** name, CUfunction function) { *name = image_of(function).name.c_str(); }
void api::function_load(CUfunction function) { image_of(function); }

void api::kernel_parameter(CUkernel kernel, size_t index, size_t* offset, size_t* bytes) {
  describe_parameter(image_of(kernel), index, offset, bytes);
}

void api::function_parameter(CUfunction function, size_t index, size_t* offset, size_t* bytes) {
  describe_parameter(image_of(function), index, offset, bytes);
}

void api::launch_ex(const CUlaunchConfig* config, CUfunction function, void** arguments, void** extra) {
  StreamPtr stream = usable_stream(config->hStream);
  require(stream->context == &current_context(), CUDA_ERROR_INVALID_HANDLE);
  Operation operation = kernel_operation(function, {config->gridDimX, config->gridDimY, config->gridDimZ},
                                         {config->blockDimX, config->blockDimY, config->blockDimZ},
                                         config->sharedMemBytes, arguments, extra, stream->priority);
  for (unsigned index = 0; index < config->numAttrs; ++index) {
    const CUlaunchAttribute& attribute = config->attrs[index];
    operation.programmatic |= attribute.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION &&
                              attribute.value.programmaticStreamSerializationAllowed;
  }
  submit(stream, std::move(operation));
}

void api::launch(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                 unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream, void** arguments,
                 void** extra) {
  const CUlaunchConfig config{grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream};
  launch_ex(&config, function, arguments, extra);
}

void api::launch_cooperative(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                             unsigned block_y, unsigned block_z, unsigned shared_bytes, CUstream stream,
                             void** arguments) {
  launch(function, grid_x, grid_y, grid_z, block_x, block_y, block_z, shared_bytes, stream, arguments, nullptr);
}

}  // namespace sim
