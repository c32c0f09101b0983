#include "comm/gather.hpp"
#include "cuda/nccl/rendezvous.hpp"

namespace tessera::detail::cuda {
namespace {

class HostRendezvous final : public Rendezvous {
 public:
  explicit HostRendezvous(Rank& host) : host_(host) {}

  int index() const override { return host_.index(); }

  std::vector<std::string> gather(const std::string& own) override { return gather_bytes(host_, own); }

  void check() override { host_.communicator().transport().check(); }
  void abort(const std::exception_ptr& failure) override { host_.communicator().transport().abort(failure); }

 private:
  Rank& host_;
};

}  // namespace

std::unique_ptr<Rendezvous> meet_through(Rank& host) { return std::make_unique<HostRendezvous>(host); }

}  // namespace tessera::detail::cuda
