// Stands before Paddle's header of this name when a patch is compiled. Each kernel that the patch registers is
// wrapped, so that it says so when it first runs in a process. swapped.py calls `opvet_list_swapped`.
#pragma once
#include_next "paddle/phi/core/kernel_registry.h"

#include <cstdio>
#include <map>
#include <sstream>
#include <string>
#include <utility>

namespace opvet {

struct Mark {
  std::string kernel;
  bool is_told = false;
};

// By the address that the registry holds for the kernel.
inline std::map<void*, Mark*> marks;

// Internal linkage and the line keep two registrations of one function apart.
namespace {
template <auto Function, int Line>
struct Watched;

template <typename Result, typename... Arguments, Result (*Function)(Arguments...), int Line>
struct Watched<Function, Line> {
  static Mark& mark() {
    static Mark own;
    return own;
  }

  static Result Call(Arguments... arguments) {
    if (!std::exchange(mark().is_told, true)) {
      std::fprintf(stderr, "\nopvet runs the swapped %s\n", mark().kernel.c_str());
    }
    return Function(std::forward<Arguments>(arguments)...);
  }

  using Impl = ::phi::KernelImpl<Result (*)(Arguments...), &Call>;

  static void* Address() {
    void* address = reinterpret_cast<void*>(&Impl::VariadicCompute);
    marks[address] = &mark();
    return address;
  }
};
}  // namespace

// Paddle calls a kernel through a cast pointer, so nothing else would notice other arguments.
inline std::string SignatureOf(const phi::Kernel& kernel) {
  std::ostringstream text;
  for (const auto& input : kernel.args_def().input_defs()) text << input.type_index.name() << ' ';
  for (const auto& value : kernel.args_def().attribute_defs()) text << static_cast<int>(value.type_index) << ' ';
  for (const auto& output : kernel.args_def().output_defs()) text << output.type_index.name() << ' ';
  return text.str();
}

inline std::string Describe(const std::string& name, const phi::KernelKey& key) {
  std::ostringstream text;
  text << name << '\t' << key;
  return text.str();
}

// An inline variable is made before the registrations that follow it.
inline const std::map<std::string, std::string> signatures_before = [] {
  std::map<std::string, std::string> signatures;
  for (const auto& [name, keys] : phi::KernelFactory::Instance().kernels()) {
    for (const auto& [key, kernel] : keys) signatures[Describe(name, key)] = SignatureOf(kernel);
  }
  return signatures;
}();

}  // namespace opvet

// A line for each swapped entry of the registry: its name, its key, and whether it takes the build's arguments.
extern "C" __attribute__((weak)) const char* opvet_list_swapped() {
  auto& registry = phi::KernelFactory::Instance().kernels();
  // The macros for plugins register in a map of their own, from which Paddle replaces nothing.
  for (const auto& [name, keys] : phi::CustomKernelMap::Instance().GetMap()) {
    for (const auto& [key, kernel] : keys) {
      if (opvet::marks.count(kernel.GetVariadicKernelFn<void*>())) registry[name][key] = kernel;
    }
  }
  static std::string lines;
  for (const auto& [name, keys] : registry) {
    for (const auto& [key, kernel] : keys) {
      auto mark = opvet::marks.find(kernel.GetVariadicKernelFn<void*>());
      if (mark == opvet::marks.end()) continue;
      mark->second->kernel = name;
      auto before = opvet::signatures_before.find(opvet::Describe(name, key));
      bool fits = before == opvet::signatures_before.end() || before->second == opvet::SignatureOf(kernel);
      lines += opvet::Describe(name, key) + (fits ? "\tfits\n" : "\tdiffers\n");
    }
  }
  return lines.c_str();
}

#undef PHI_KERNEL
#undef PHI_VARIADIC_KERNEL
#define PHI_KERNEL(...) ::opvet::Watched<&__VA_ARGS__, __LINE__>::Impl::Compute
#define PHI_VARIADIC_KERNEL(...) ::opvet::Watched<&__VA_ARGS__, __LINE__>::Address()
