#pragma once

#include <cstddef>
#include <initializer_list>
#include <stdexcept>

namespace tessera {

/// A list with inline room for `Capacity` items, usable during compilation.
template <class T, std::size_t Capacity>
class FixedList {
 public:
  using value_type = T;                              ///< For standard algorithms.
  static constexpr std::size_t capacity = Capacity;  ///< The list never allocates, and cannot grow past it.

  constexpr FixedList() = default;
  /// Throws `std::length_error` for more items than fit.
  constexpr FixedList(std::initializer_list<T> items) {
    for (const T& item : items) push_back(item);
  }

  ///@{
  /// As in `std::vector`. Positions are not checked.
  constexpr std::size_t size() const { return size_; }
  constexpr bool empty() const { return size_ == 0; }
  constexpr T* begin() { return items_; }
  constexpr T* end() { return items_ + size_; }
  constexpr const T* begin() const { return items_; }
  constexpr const T* end() const { return items_ + size_; }
  constexpr T& operator[](std::size_t index) { return items_[index]; }
  constexpr const T& operator[](std::size_t index) const { return items_[index]; }
  constexpr T& back() { return items_[size_ - 1]; }
  constexpr const T& back() const { return items_[size_ - 1]; }
  ///@}

  /// Throws `std::length_error` if the list is full.
  constexpr void push_back(const T& item) {
    if (size_ >= Capacity) throw std::length_error("tessera: too many dimensions or mesh axes");
    items_[size_++] = item;
  }

  /// Inserts before position `index`.
  constexpr void insert(std::size_t index, T item) {
    push_back(item);
    for (std::size_t i = size_ - 1; i > index; --i) items_[i] = items_[i - 1];
    items_[index] = item;
  }

  /// Removes the item at `index`.
  constexpr void erase(std::size_t index) {
    for (std::size_t i = index + 1; i < size_; ++i) items_[i - 1] = items_[i];
    --size_;
  }

  /// The position of the first item equal to `item`, or `size()`.
  constexpr std::size_t find(const T& item) const {
    std::size_t index = 0;
    while (index < size_ && !(items_[index] == item)) ++index;
    return index;
  }
  /// Whether some item equals `item`.
  constexpr bool contains(const T& item) const { return find(item) < size_; }

  /// Whether the first items are those of `prefix`, in order.
  constexpr bool starts_with(const FixedList& prefix) const {
    if (prefix.size_ > size_) return false;
    for (std::size_t i = 0; i < prefix.size_; ++i) {
      if (!(items_[i] == prefix.items_[i])) return false;
    }
    return true;
  }

  /// The same items in the same order.
  friend constexpr bool operator==(const FixedList& a, const FixedList& b) {
    return a.size_ == b.size_ && a.starts_with(b);
  }

 private:
  T items_[Capacity]{};
  std::size_t size_ = 0;
};

/// The most dimensions that a tensor can have.
inline constexpr std::size_t max_dimensions = 8;

}  // namespace tessera
