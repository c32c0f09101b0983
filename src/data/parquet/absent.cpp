#include "data/row_readers.hpp"
#include "runtime/refuse.hpp"

namespace tessera::detail {

void read_parquet_rows(const std::filesystem::path& path, const TakeRow& /*take*/,
                       const std::function<void(double)>& /*on_progress*/) {
  refuse(path,
         "is a Parquet table, and this tessera was built without Arrow's Parquet library. Build it with "
         "'TESSERA_PACKAGES=conda scripts/build', or save the table as JSON Lines");
}

}  // namespace tessera::detail
