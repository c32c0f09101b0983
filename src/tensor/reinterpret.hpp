#pragma once

#include "tessera/tensor/value.hpp"

namespace tessera::detail {

/// The same local elements under another form, recorded. The caller makes sure that each rank's part is the same.
Value reinterpret(const Value& x, const Form& form);

}  // namespace tessera::detail
