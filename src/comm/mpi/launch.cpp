#include "comm/mpi/launch.hpp"

#include <fmt/format.h>

#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "comm/launch_checks.hpp"
#include "comm/membership.hpp"
#include "comm/methods.hpp"
#include "comm/mpi/cores.hpp"
#include "comm/mpi/open_mpi.hpp"
#include "comm/mpi/process_hub.hpp"
#include "comm/mpi/waiting.hpp"
#include "cuda/launch.hpp"
#include "tessera/mpi.hpp"

namespace tessera {
namespace detail::mpi {
namespace {

using Program = std::function<void(Rank&)>;

/// All the memory of one launch that MPI may touch.
struct Connection {
  Mailbox mailbox;
  Groups groups;
  Cores own_cores = Cores::of_this_process();
  std::vector<Cores> all_cores;

  bool open(MPI_Comm parent, Deadline deadline) {
    if (!mailbox.open(parent, deadline)) return false;
    all_cores.resize(mailbox.size());
    all_cores[mailbox.rank()] = own_cores;
    // Open MPI's non-blocking gather would connect every two processes, and its reduction does not.
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Iallreduce(MPI_IN_PLACE, all_cores.data(), static_cast<int>(std::span(all_cores).size_bytes()),
                         MPI_UNSIGNED_CHAR, MPI_BOR, mailbox.communicator(), &request),
          "MPI_Iallreduce");
    if (!completes(request, deadline)) return false;
    // Within a host a transfer is a copy, for which a thread would only take a core from the rank.
    return numbered_hosts(host_names()).empty() || groups.open(mailbox.communicator(), deadline);
  }

  std::vector<std::string> host_names() const {
    std::vector<std::string> names;
    names.reserve(all_cores.size());
    for (const Cores& cores : all_cores) names.emplace_back(cores.host.data());
    return names;
  }
};

/// MPI cannot cancel a send or a collective with a rank that does not respond, so an unclosed connection's memory and
/// threads are leaked on purpose.
struct DeleteIfClosed {
  void operator()(Connection* connection) const {
    if (connection->mailbox.closed()) delete connection;
  }
};

void check_communicator(MPI_Comm communicator, const Mesh& mesh) {
  if (!holds(MPI_Initialized) || holds(MPI_Finalized)) {
    throw InputError("launch: MPI must be initialised, and not yet finalised");
  }
  if (communicator == MPI_COMM_NULL) throw InputError("launch: the communicator is MPI_COMM_NULL");
  int two_sided = 0;
  check(MPI_Comm_test_inter(communicator, &two_sided), "MPI_Comm_test_inter");
  if (two_sided != 0) throw InputError("launch: the communicator is an intercommunicator; merge it first");
  int processes = 0;
  check(MPI_Comm_size(communicator, &processes), "MPI_Comm_size");
  check_process_count(mesh, processes);
}

using OpenConnection = std::unique_ptr<Connection, DeleteIfClosed>;

OpenConnection open_connection(MPI_Comm communicator, Deadline deadline) {
  OpenConnection connection(new Connection);
  if (connection->open(communicator, deadline)) return connection;
  throw CommunicationError(fmt::format("launch: not every process joined within {:g} s", deadline.count()));
}

/// This process's rank, on a communicator that has been checked.
class ProcessMembership final : public Membership {
 public:
  /// Leaving calls `on_closed` if it leaves no message open with any rank.
  ProcessMembership(MPI_Comm communicator, const Mesh& mesh, const LaunchOptions& options,
                    std::function<void()> on_closed = {})
      : connection_(open_connection(communicator, options.deadline)),
        hub_(connection_->mailbox, connection_->groups, mesh, connection_->host_names(), options.deadline),
        on_closed_(std::move(on_closed)) {
    const int threads =
        options.threads > 0 ? options.threads : fair_threads(connection_->own_cores, connection_->all_cores);
    try {
      rank_.emplace(mesh, connection_->mailbox.rank(), make_cpu_device(threads), hub_.connect());
    } catch (...) {
      leave(std::current_exception());
    }
  }

  Rank& rank() override { return *rank_; }

  void leave(const std::exception_ptr& failure) override {
    if (holds(MPI_Finalized)) throw InputError("close: MPI has been finalised. Close each rank before that");
    if (failure) hub_.abort(failure);
    hub_.leave();
    if (on_closed_ && connection_->mailbox.closed()) on_closed_();
    try {
      if (failure) std::rethrow_exception(failure);
    } catch (const CommunicationError&) {
      throw_alarm();  // It only echoes the hub's failure, of which leaving may have told more.
    }
    throw_alarm();
  }

 private:
  void throw_alarm() const {
    const std::optional<Alarm>& alarm = hub_.failure();
    if (!alarm) return;
    if (alarm->cause == Alarm::Cause::bad_input) throw InputError(alarm->reason);
    throw CommunicationError(alarm->reason);
  }

  OpenConnection connection_;
  ProcessHub hub_;
  std::function<void()> on_closed_;
  std::optional<Rank> rank_;
};

/// `all_responded` turns false if this leaves messages open with some rank.
void run(MPI_Comm communicator, const Mesh& mesh, const LaunchOptions& options, const Program& program,
         bool& all_responded) {
  check_communicator(communicator, mesh);
  const bool responded_before = std::exchange(all_responded, false);
  ProcessMembership membership(communicator, mesh, options, [&] { all_responded = responded_before; });
  run_and_leave(membership, program);
}

void check_lent_options(const LaunchOptions& options) {
  if (options.force_threads) throw InputError("launch: force_threads cannot be combined with a communicator");
  check_launch(options, 1);
}

/// Initialises MPI if nobody has, and then finalises it too.
struct Lifetime {
  bool ours = !holds(MPI_Initialized);
  bool all_responded = true;
  Deadline deadline{};

  Lifetime() {
    if (!ours) return;
    const RingsByDefault rings;
    int provided = 0;
    check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided), "MPI_Init_thread");
  }
  Lifetime(const Lifetime&) = delete;
  Lifetime& operator=(const Lifetime&) = delete;

  /// `MPI_Finalize` waits for every process without a timeout. If one exits without it, mpirun ends the others.
  ~Lifetime() {
    if (ours && all_responded && !holds(MPI_Finalized) && everyone_exits()) MPI_Finalize();
  }

  bool everyone_exits() const noexcept {
    try {
      MPI_Request request = MPI_REQUEST_NULL;
      check(MPI_Ibarrier(MPI_COMM_WORLD, &request), "MPI_Ibarrier");
      return completes(request, deadline);
    } catch (const std::exception&) {
      return false;
    }
  }
};

}  // namespace

void launch_on_world(const Mesh& mesh, const LaunchOptions& options, const Program& program) {
  static Lifetime lifetime;  // A process can initialise MPI only once, so this has to outlive every launch.
  lifetime.deadline = std::max(lifetime.deadline, options.deadline);
  run(MPI_COMM_WORLD, mesh, options, program, lifetime.all_responded);
}

}  // namespace detail::mpi

void launch(MPI_Comm communicator, const Mesh& mesh, const LaunchOptions& options,
            const std::function<void(Rank&)>& program) {
  detail::mpi::check_lent_options(options);
  const auto on_cpus = [&](const LaunchOptions& given, const detail::mpi::Program& each) {
    bool all_responded = true;
    detail::mpi::run(communicator, mesh, given, each, all_responded);
  };
  if (options.device == DeviceKind::cuda) return detail::cuda::launch_through(on_cpus, options, program);
  on_cpus(options, program);
}

OwnedRank join_mesh(MPI_Comm communicator, const Mesh& mesh, const LaunchOptions& options) {
  detail::mpi::check_lent_options(options);
  const auto on_cpu = [&](const LaunchOptions& given) -> std::unique_ptr<detail::Membership> {
    detail::mpi::check_communicator(communicator, mesh);
    return std::make_unique<detail::mpi::ProcessMembership>(communicator, mesh, given);
  };
  return OwnedRank(options.device == DeviceKind::cuda ? detail::cuda::join_through(on_cpu, options) : on_cpu(options));
}

}  // namespace tessera
