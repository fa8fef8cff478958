// What kernels use of glog. A wheel has glog inside it but not its header, and another release's does not link.
#pragma once

#include <cinttypes>  // as glog does, which kernels rely on
#include <cstdlib>
#include <iostream>

namespace opvet {

enum Level { INFO, WARNING, ERROR, FATAL };

struct LogLine {
  Level level;
  std::ostream& stream() { return std::cerr; }
  ~LogLine() {
    std::cerr << std::endl;
    if (level == FATAL) std::abort();
  }
};

// Its operator binds less tightly than <<, and makes a statement of the whole line.
struct EndOfLine {
  void operator&(std::ostream&) {}
};

}  // namespace opvet

constexpr int FLAGS_v = 0;

#define OPVET_LOG_IF(level, condition) \
  !(condition) ? (void)0 : ::opvet::EndOfLine() & ::opvet::LogLine{level}.stream()
#define LOG_IF(level, condition) OPVET_LOG_IF(::opvet::level, condition)
#define LOG(level) LOG_IF(level, ::opvet::level >= ::opvet::ERROR)
#define LOG_FIRST_N(level, count) LOG(level)
#define LOG_EVERY_N(level, count) LOG(level)
#define DLOG(level) LOG_IF(level, false)
#define VLOG_IS_ON(level) false
#define VLOG(level) LOG_IF(INFO, false)
#define VLOG_IF(level, condition) VLOG(level)
#define CHECK(condition) LOG_IF(FATAL, !(condition)) << "Check failed: " #condition " "
#define CHECK_EQ(a, b) CHECK((a) == (b))
#define CHECK_NE(a, b) CHECK((a) != (b))
#define CHECK_LT(a, b) CHECK((a) < (b))
#define CHECK_LE(a, b) CHECK((a) <= (b))
#define CHECK_GT(a, b) CHECK((a) > (b))
#define CHECK_GE(a, b) CHECK((a) >= (b))
