#pragma once

#include <variant>

namespace serrate::graph {

// A std::variant that survives running out of memory while it is copied. If its types are only numbers, strings and
// vectors, the copy constructor of GCC 12's then destroys a value that it never made. Its assignment is sound.
template <class... Types>
struct Variant : std::variant<Types...> {
  using Base = std::variant<Types...>;
  using Base::Base;

  Variant() = default;
  Variant(const Variant& other) : Base() { *this = other; }
  Variant(Variant&&) noexcept = default;
  Variant& operator=(const Variant&) = default;
  Variant& operator=(Variant&&) noexcept = default;
};

}  // namespace serrate::graph
