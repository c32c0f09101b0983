#pragma once
// Short texts over TCP.

#include <optional>
#include <string>

#include "comm/job_environment.hpp"

namespace tessera::detail::cuda {

class Socket {
 public:
  Socket() = default;
  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  /// Listens on the loopback interface if `address` spells that out, and otherwise on all: a host's own name often
  /// resolves to loopback on that host, and to another address elsewhere.
  static Socket listen_at(const Address& address);
  /// Connects, or returns no socket if nobody answers within a second.
  static Socket connect_to(const Address& address);

  /// False once the other end has gone, or has sent a malformed message.
  explicit operator bool() const { return descriptor_ >= 0; }

  /// A connection that is waiting, or no socket.
  Socket accept() const;
  /// What cannot be delivered is dropped: the receiving side notices a lost connection.
  void send(const std::string& text) const;
  /// The next text, if it has arrived whole. It does not wait.
  std::optional<std::string> receive();

 private:
  explicit Socket(int descriptor);

  int descriptor_ = -1;
  std::string unread_;
};

}  // namespace tessera::detail::cuda
