#pragma once
// The exceptions that the library throws.

#include <stdexcept>

namespace tessera {

/// The base of everything that the library throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An argument, option or file is wrong. The message names it and says why.
class InputError : public Error {
 public:
  using Error::Error;
};

/// A GPU has no room for an array. The message names the size.
class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Ranks disagree about a collective, or one did not arrive in time.
class CommunicationError : public Error {
 public:
  using Error::Error;
};

}  // namespace tessera
