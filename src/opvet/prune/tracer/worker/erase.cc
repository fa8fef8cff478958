// Built against the headers of the Paddle under test, and loaded into its process by `--verify`.
#include <set>
#include <sstream>
#include <string>

#include "paddle/phi/core/kernel_factory.h"

// `lines` has one "name (backend, layout, dtype)" for each kernel to keep, as Paddle prints them.
extern "C" void opvet_keep_only(const char* lines) {
  std::set<std::string> kept;
  std::istringstream input(lines);
  for (std::string line; std::getline(input, line);) kept.insert(line);

  auto& kernels = phi::KernelFactory::Instance().kernels();
  phi::KernelNameMap remaining;
  for (const auto& [name, variants] : kernels) {
    for (const auto& [key, kernel] : variants) {
      std::ostringstream line;
      line << name << " " << key;
      if (kept.count(line.str())) remaining[name][key] = kernel;
    }
  }
  kernels.swap(remaining);
}
