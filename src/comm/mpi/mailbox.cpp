#include "comm/mpi/mailbox.hpp"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "comm/mpi/waiting.hpp"

namespace tessera::detail::mpi {
namespace {

constexpr int text_tag = 0;
constexpr int last_message_tag = 1;
constexpr int first_array_tag = 2;
constexpr int largest_portable_tag = 32767;

/// MPI counts in `int`. Pieces far below that limit also let a waiting rank see that a transfer is advancing.
constexpr std::int64_t piece_bytes = std::int64_t{4} << 20;

}  // namespace

bool Mailbox::open(MPI_Comm parent, Deadline deadline) {
  MPI_Request request = MPI_REQUEST_NULL;
  check(MPI_Comm_idup(parent, &communicator_, &request), "MPI_Comm_idup");
  if (!completes(request, deadline)) return false;
  check(MPI_Comm_set_errhandler(communicator_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  check(MPI_Comm_rank(communicator_, &rank_), "MPI_Comm_rank");
  check(MPI_Comm_size(communicator_, &size_), "MPI_Comm_size");
  int* bound = nullptr;
  int found = 0;
  check(MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_TAG_UB, static_cast<void*>(&bound), &found), "MPI_Comm_get_attr");
  largest_tag_ = found != 0 ? *bound : largest_portable_tag;
  last_tag_ = largest_tag_;
  return true;
}

int Mailbox::fresh_tag() {
  last_tag_ = last_tag_ == largest_tag_ ? first_array_tag : last_tag_ + 1;
  return last_tag_;
}

void Mailbox::post_piece(const std::shared_ptr<Parcel>& parcel, int tag, void* bytes, int count) {
  parcels_.push_back(parcel);
  MPI_Request* request = &requests_.emplace_back(MPI_REQUEST_NULL);
  ++parcel->pieces_left;
  if (parcel->incoming) {
    check(MPI_Irecv(bytes, count, MPI_BYTE, parcel->peer, tag, communicator_, request), "MPI_Irecv");
  } else {
    const auto send = tag == last_message_tag ? MPI_Issend : MPI_Isend;
    check(send(bytes, count, MPI_BYTE, parcel->peer, tag, communicator_, request), "MPI_Isend");
    addressees_.insert(parcel->peer);
  }
}

Mailbox::Receipt Mailbox::post_array(int tag, Parcel contents) {
  const auto parcel = std::make_shared<Parcel>(std::move(contents));
  const std::int64_t bytes = parcel->array.bytes();
  for (std::int64_t first = 0; first < bytes; first += piece_bytes) {
    post_piece(parcel, tag, parcel->array.view().data() + first,
               static_cast<int>(std::min(piece_bytes, bytes - first)));
  }
  return parcel;
}

Mailbox::Receipt Mailbox::post_text(int tag, Parcel contents) {
  const auto parcel = std::make_shared<Parcel>(std::move(contents));
  post_piece(parcel, tag, parcel->text.data(), static_cast<int>(parcel->text.size()));
  return parcel;
}

Mailbox::Receipt Mailbox::send(int peer, int tag, const Array& array) {
  return post_array(tag, {.peer = peer, .array = array});
}

Mailbox::Receipt Mailbox::receive(int peer, int tag, const Array& array) {
  return post_array(tag, {.peer = peer, .incoming = true, .array = array});
}

Mailbox::Receipt Mailbox::send_text(int peer, std::string text) {
  return post_text(text_tag, {.peer = peer, .text = std::move(text)});
}

bool Mailbox::accept_unasked() {
  int found = 0;
  MPI_Status status;
  check(MPI_Iprobe(MPI_ANY_SOURCE, closing_ ? MPI_ANY_TAG : text_tag, communicator_, &found, &status), "MPI_Iprobe");
  if (found == 0) return false;
  int bytes = 0;
  check(MPI_Get_count(&status, MPI_BYTE, &bytes), "MPI_Get_count");
  const int peer = status.MPI_SOURCE;
  Receipt receipt = post_text(status.MPI_TAG, {.peer = peer, .incoming = true, .text = std::string(bytes, '\0')});
  if (status.MPI_TAG == text_tag) texts_[peer].push_back(std::move(receipt));
  return true;
}

bool Mailbox::retire_completed() {
  if (requests_.empty()) return false;
  int count = 0;
  completed_.resize(requests_.size());
  check(MPI_Testsome(static_cast<int>(requests_.size()), requests_.data(), &count, completed_.data(),
                     MPI_STATUSES_IGNORE),
        "MPI_Testsome");
  if (count <= 0) return false;
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] == MPI_REQUEST_NULL) --std::exchange(parcels_[i], nullptr)->pieces_left;
  }
  std::erase(requests_, MPI_REQUEST_NULL);
  std::erase(parcels_, nullptr);
  return true;
}

bool Mailbox::poll() {
  bool eventful = false;
  while (accept_unasked()) {
    eventful = true;
    if (closing_) retire_completed();  // Otherwise all discarded messages would be in memory at once.
  }
  return retire_completed() || eventful;
}

Mailbox::Receipt Mailbox::take_text() {
  const auto ready = std::ranges::find_if(texts_, [](const auto& entry) { return entry.second.front()->done(); });
  if (ready == texts_.end()) return nullptr;
  Receipt text = std::move(ready->second.front());
  ready->second.pop_front();
  if (ready->second.empty()) texts_.erase(ready);
  return text;
}

void Mailbox::enter_barrier() { check(MPI_Ibarrier(communicator_, &barrier_), "MPI_Ibarrier"); }

bool Mailbox::barrier_passed() {
  int done = 0;
  check(MPI_Test(&barrier_, &done, MPI_STATUS_IGNORE), "MPI_Test");
  return done != 0;
}

// A probe for any tag sees a rank's messages in the order sent. So once a last message has been taken, all before it
// have too, and its sender may enter the last barrier. That ends without a word between ranks that never spoke.
void Mailbox::start_closing() {
  closing_ = true;
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    if (parcels_[i]->incoming && parcels_[i]->array) check(MPI_Cancel(&requests_[i]), "MPI_Cancel");
  }
  for (const int peer : addressees_) post_text(last_message_tag, {.peer = peer});
}

std::optional<int> Mailbox::unsettled_rank() const {
  return parcels_.empty() ? std::nullopt : std::optional(parcels_.front()->peer);
}

bool Mailbox::try_to_close() {
  if (!parcels_.empty()) return false;
  if (!std::exchange(in_last_barrier_, true)) enter_barrier();
  if (!barrier_passed()) return false;
  check(MPI_Comm_free(&communicator_), "MPI_Comm_free");
  return closed_ = true;
}

}  // namespace tessera::detail::mpi
