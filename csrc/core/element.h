// One element of a dtype that is known only at run time.
#pragma once

#include <cstdint>
#include <cstring>

namespace torch_ext::ops {

class ElementBits {
 public:
  ElementBits() = default;

  template <typename T>
  explicit ElementBits(T element) {
    static_assert(sizeof(T) <= sizeof(bits_));
    std::memcpy(&bits_, &element, sizeof(T));
  }

  template <typename T>
  [[nodiscard]] T as() const {
    T element;
    std::memcpy(static_cast<void*>(&element), &bits_, sizeof(T));
    return element;
  }

 private:
  uint64_t bits_ = 0;
};

}  // namespace torch_ext::ops
