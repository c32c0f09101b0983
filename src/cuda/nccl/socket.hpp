#pragma once
// Short texts over TCP.

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/job_environment.hpp"

namespace tessera::detail::cuda {

/// `text` with its length in front.
std::string framed(const std::string& text);
/// The texts of consecutive frames. An incomplete last one is left out.
std::vector<std::string> unframed(std::string_view frames);

/// The numeric addresses of a host, or none if it is unknown.
std::vector<Address> look_up(const Address& address);

class Socket {
 public:
  static constexpr std::size_t longest_text = 1 << 26;

  Socket() = default;
  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&& other) noexcept;
  ~Socket();

  /// Listens only at `address` if that is loopback or one of this host's numeric addresses, and otherwise on all
  /// interfaces: a host's own name often resolves to loopback on that host, and to another address elsewhere.
  static Socket listen_at(const Address& address);
  /// Connects, or returns no socket if nobody answers within a second.
  static Socket connect_to(const Address& address);
  /// Waits until some of `sockets` have something to receive or accept, or have been hung up on, and says which.
  static std::vector<bool> await_any(std::span<const Socket* const> sockets, std::chrono::milliseconds patience);

  /// False once the other end has gone, or has sent a malformed message.
  explicit operator bool() const { return descriptor_ >= 0; }

  /// This end's numeric address.
  Address own_address() const;
  /// A connection that is waiting, or no socket.
  Socket accept() const;
  /// What cannot be delivered is dropped: the receiving side notices a lost connection.
  void send(const std::string& text) const;
  /// The next text, if it has arrived whole. It does not wait. It hangs up on a text of over `longest` bytes.
  std::optional<std::string> receive(std::size_t longest = longest_text);

 private:
  explicit Socket(int descriptor);

  int descriptor_ = -1;
  std::string unread_;
};

}  // namespace tessera::detail::cuda
