#pragma once
// Where the results of passes over the data go, so that one process makes each pass for all.

#include <memory>
#include <mutex>

#include "data/findings_file.hpp"
#include "tessera/data/token_data.hpp"

namespace tessera::detail {

/// The places to try, in order. With none, each process finds everything for itself.
class FindingsStore {
 public:
  /// For the processes of one job that read `file`. Nothing stays, so it may hold what a text says.
  static FindingsStore for_job(const std::filesystem::path& file, const DataOptions& options);
  /// For positions in a file of ids. They stay beside it, if its folder allows, until it has another `stamp`.
  static FindingsStore beside(const std::filesystem::path& file, std::uint64_t stamp, const DataOptions& options);

  bool is_shared() const { return !places_.empty(); }
  /// What `find` gives, here or in another process. `key` is a hash of all that decides it.
  Findings once(std::uint64_t key, const std::function<Findings()>& find) const;

 private:
  struct Place {
    std::filesystem::path folder;
    std::string family;  ///< How its files' names start.
    std::string stem;    ///< The same for those that are not out of date.
    FindingsLife life;
  };

  static void remove_leftovers(const Place& place);

  /// A job's files stay for as long as any copy of the store, since other processes may be late.
  struct Held {
    std::mutex mutex;
    std::vector<ScratchArray> arrays;
  };

  std::vector<Place> places_;
  std::shared_ptr<Held> held_ = std::make_shared<Held>();
};

/// Removes the files of jobs from a folder, where a kill may have left them.
void remove_shared_findings(const std::filesystem::path& folder);

}  // namespace tessera::detail
