#include "tessera/runtime/dtype.hpp"

namespace tessera {

std::string_view to_string(DType dtype) {
  switch (dtype) {
    case DType::float32: return "float32";
    case DType::bfloat16: return "bfloat16";
    case DType::float16: return "float16";
    case DType::e4m3: return "e4m3";
    case DType::e5m2: return "e5m2";
    case DType::int32: return "int32";
    case DType::int8: return "int8";
  }
  return "unknown";
}

}  // namespace tessera
