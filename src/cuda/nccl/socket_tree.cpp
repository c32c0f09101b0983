// Every process greets process 0, which seats it, sends it on to its leader, or turns it away.

#include "cuda/nccl/socket_tree.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <list>
#include <map>
#include <set>
#include <thread>

#include "runtime/awake_clock.hpp"
#include "runtime/parse_number.hpp"
#include "tessera/runtime/error.hpp"

namespace tessera::detail::cuda {
namespace {

using Fields = std::vector<std::string>;

constexpr const char* protocol_name = "tessera-rendezvous-2";
constexpr const char *seated = "seated", *go_to_leader = "leader", *come_later = "later", *turned_away = "refused";

// Bounds on what strangers can occupy. One of the job's own processes that is hung up on tries again.
constexpr std::size_t longest_greeting = 4096, most_callers = 64;
constexpr Deadline longest_silence(1);

void send_fields(const Socket& socket, const Fields& fields) {
  std::string text = framed(protocol_name);
  for (const std::string& field : fields) text += framed(field);
  socket.send(text);
}

/// The next message's fields, if it has arrived. It hangs up on another protocol, or another number of fields.
std::optional<Fields> receive_fields(Socket& socket, std::size_t count) {
  const std::optional<std::string> text = socket.receive(longest_greeting);
  if (!text) return std::nullopt;
  const Fields fields = unframed(*text);
  if (fields.size() == count + 1 && fields[0] == protocol_name) return Fields(fields.begin() + 1, fields.end());
  socket = Socket();
  return std::nullopt;
}

int parent_of(int process) { return process % processes_per_block == 0 ? 0 : process - process % processes_per_block; }

class TreeBuilder {
 public:
  TreeBuilder(const Address& address, const std::string& job, ProcessPlace place, Deadline deadline)
      : address_(address), job_(job), place_(place), deadline_(deadline) {
    if (job.size() > longest_greeting / 2) throw InputError("launch: TESSERA_JOB_ID or the job's name is too long");
    if (place.index % processes_per_block != 0) return;
    const int end = place.index == 0 ? place.count : std::min(place.count, place.index + processes_per_block);
    for (int process = place.index + 1; process < end; ++process) awaited_.insert(process);
  }

  SocketTree build() {
    if (place_.index == 0) {
      listener_ = Socket::listen_at(address_);
    } else {
      reach_parent();
    }
    await_others();
    std::ranges::sort(tree_.children, {}, &TreeEdge::process);
    return std::move(tree_);
  }

 private:
  struct Caller {
    Socket socket;
    Deadline accepted;
  };

  void reach_parent() {
    Address target = address_;
    std::vector<Address> candidates;
    Deadline looked_up(0);
    bool redirected = false;
    for (auto pause = std::chrono::milliseconds(10); clock_.elapsed() < deadline_;
         pause = std::min(2 * pause, std::chrono::milliseconds(500))) {
      // Thousands of processes may be waiting, so they spare the name server.
      if (candidates.empty() || clock_.elapsed() - looked_up > Deadline(10)) {
        candidates = look_up(target);
        looked_up = clock_.elapsed();
      }
      Socket socket;
      for (auto each = candidates.begin(); !socket && each != candidates.end(); ++each)
        socket = Socket::connect_to(*each);
      const Fields answer = socket ? greet(socket) : Fields{come_later};
      if (answer[0] == seated) {
        tree_.parent = TreeEdge{parent_of(place_.index), std::move(socket)};
        return;
      }
      if (answer[0] == turned_away) {
        throw InputError(
            fmt::format("launch: process {} of {} was turned away at {}:{}, {}. If two jobs share the port, choose "
                        "another with TESSERA_RENDEZVOUS=host:port.",
                        place_.index, place_.count, target.host, target.port, answer[1]));
      }
      if (answer[0] == go_to_leader) {
        target = {answer[1].empty() ? address_.host : answer[1], parse_number<int>(answer[2]).value_or(0)};
        candidates.clear();
        redirected = true;
        continue;
      }
      socket = Socket();
      std::this_thread::sleep_for(pause);
    }
    const std::string silent = redirected ? fmt::format("process {} did not answer", parent_of(place_.index))
                               : put_off_ ? fmt::format("process {} did not connect", parent_of(place_.index))
                                          : "the first process did not answer";
    throw CommunicationError(
        fmt::format("launch: {} at {}:{} within {:g} s", silent, target.host, target.port, deadline_.count()));
  }

  /// The answer to this process's greeting: a verdict and two details. Without one, the verdict is to try again.
  Fields greet(Socket& socket) {
    // A leader listens on the interface through which it reaches process 0. If that is loopback, the two share a host,
    // and others reach the leader by the name of process 0, for which an empty host stands.
    Address own;
    if (!awaited_.empty()) {
      const Address outgoing = socket.own_address();
      own.host = outgoing.is_loopback() ? "" : outgoing.host;
      listener_ = Socket::listen_at({own.host.empty() ? address_.host : own.host, 0});
      own.port = listener_.own_address().port;
    }
    send_fields(socket,
                {job_, std::to_string(place_.index), std::to_string(place_.count), own.host, std::to_string(own.port)});
    while (socket && clock_.elapsed() < deadline_) {
      Socket::await_any(std::array{static_cast<const Socket*>(&socket)}, std::chrono::milliseconds(250));
      if (const std::optional<Fields> answer = receive_fields(socket, 3)) {
        put_off_ = (*answer)[0] == come_later;
        return *answer;
      }
    }
    return {come_later};
  }

  void await_others() {
    std::list<Caller> callers;
    for (const Deadline start = clock_.elapsed(); !awaited_.empty();) {
      std::vector<const Socket*> watched;
      if (callers.size() < most_callers) watched.push_back(&listener_);
      for (const Caller& caller : callers) watched.push_back(&caller.socket);
      Socket::await_any(watched, std::chrono::milliseconds(250));
      const Deadline now = clock_.elapsed();
      while (callers.size() < most_callers) {
        Socket socket = listener_.accept();
        if (!socket) break;
        callers.push_back({std::move(socket), now});
      }
      for (Caller& caller : callers) {
        if (const auto greeting = receive_fields(caller.socket, 5)) answer(*greeting, std::move(caller.socket));
      }
      callers.remove_if(
          [&](const Caller& caller) { return !caller.socket || now - caller.accepted > longest_silence; });
      if (awaited_.empty() || now - start < deadline_) continue;
      tree_.failure = fmt::format("launch: process {} did not connect to {}:{} within {:g} s{}", *awaited_.begin(),
                                  address_.host, address_.port, deadline_.count(),
                                  refusals_ > 0 ? fmt::format("; {} of another job or size, or with a number that was "
                                                              "taken, were turned away",
                                                              refusals_)
                                                : "");
      return;
    }
  }

  /// A greeting has the job's identity, the process's number, the number of processes, and a leader's host and port.
  void answer(const Fields& greeting, Socket socket) {
    const auto refuse = [&](const std::string& reason) {
      ++refusals_;
      send_fields(socket, {turned_away, reason, ""});
    };
    const int process = parse_number<int>(greeting[1]).value_or(-1);
    if (greeting[0] != job_) return refuse("where another job meets");
    if (greeting[2] != std::to_string(place_.count))
      return refuse(fmt::format("where {} processes meet", place_.count));
    if (!awaited_.contains(process)) return refuse("where its number is taken");
    if (const int parent = parent_of(process); parent != place_.index) {
      if (!leaders_.contains(parent)) return send_fields(socket, {come_later, "", ""});
      send_fields(socket, leaders_[parent]);
    } else {
      if (process % processes_per_block == 0) leaders_[process] = {go_to_leader, greeting[3], greeting[4]};
      send_fields(socket, {seated, "", ""});
      tree_.children.push_back({process, std::move(socket)});
    }
    awaited_.erase(process);
  }

  const Address& address_;
  const std::string& job_;
  ProcessPlace place_;
  Deadline deadline_;
  AwakeClock clock_{Deadline(5)};  // An attempt to connect takes up to a second for each of the host's addresses.
  Socket listener_;
  std::set<int> awaited_;          // Those that have yet to greet this process.
  std::map<int, Fields> leaders_;  // For each leader that has come, the answer to its block.
  int refusals_ = 0;
  bool put_off_ = false;  // Process 0 has answered that this one's leader has not come.
  SocketTree tree_;
};

}  // namespace

SocketTree connect_tree(const Address& address, const std::string& job, ProcessPlace place, Deadline deadline) {
  return TreeBuilder(address, job, place, deadline).build();
}

}  // namespace tessera::detail::cuda
