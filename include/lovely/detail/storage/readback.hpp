// Brings many small tensors to the host with one wait for each device.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/empty_strided.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <map>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/internals.hpp"
#include "lovely/detail/storage/access.hpp"

LOVELY_BEGIN_DETAIL

class Readback {
  struct Delivery {
    at::Tensor tensor;
    std::exception_ptr failure = nullptr;
  };

 public:
  class Ticket {
   public:
    explicit operator bool() const { return delivery_ != nullptr; }

    /// After `fetch`, the copy on the host. Throws what the copying threw.
    const at::Tensor& get() const {
      if (delivery_->failure) std::rethrow_exception(delivery_->failure);
      return delivery_->tensor;
    }

   private:
    friend Readback;
    std::shared_ptr<Delivery> delivery_;
  };

  /// `t` is dense and not empty.
  Ticket request(const at::Tensor& t) {
    Ticket ticket;
    ticket.delivery_ = std::make_shared<Delivery>(Delivery{t});
    if (t.is_cpu()) return ticket;
    // Without a storage there are no bytes to join, so only equal dtypes share a copy.
    const c10::ScalarType dtype = has_real_storage(t) ? c10::kByte : t.scalar_type();
    waiting_[{t.device().type(), t.device().index(), dtype, has_real_storage(t)}].push_back(
        ticket.delivery_);
    waiting_bytes_ += std::max(t.nbytes(), kSmallestAllocation);
    if (waiting_bytes_ > kMostWaiting) fetch();
    return ticket;
  }

  /// Waits for the devices. A failure goes to the tickets of that device.
  void fetch() {
    waiting_bytes_ = 0;
    for (const auto& [group, deliveries] : std::exchange(waiting_, {})) {
      try {
        (std::get<bool>(group) ? deliver_as_bytes : deliver_as_values)(deliveries);
      } catch (const std::exception&) {
        for (const auto& delivery : deliveries) delivery->failure = std::current_exception();
      }
    }
  }

 private:
  using Deliveries = std::vector<std::shared_ptr<Delivery>>;

  static constexpr size_t kSmallestAllocation = 512;
  static constexpr size_t kMostWaiting = size_t{12} << 20U;

  static at::Tensor joined_on_host(const std::vector<at::Tensor>& pieces) {
    return (pieces.size() == 1 ? pieces[0] : at::cat(pieces)).cpu();
  }

  static void deliver_as_bytes(const Deliveries& deliveries) {
    std::vector<at::Tensor> copies;
    std::vector<at::Tensor> pieces;
    for (const auto& delivery : deliveries) {
      const at::Tensor& t = delivery->tensor;
      // As integers, because a device may lack a copy kernel for the dtype.
      at::Tensor plain = reinterpret(t, plain_dtype_of_size(t.element_size())).squeeze();
      if (!plain.is_non_overlapping_and_dense()) plain = plain.clone();
      pieces.push_back(view_of_storage(plain, c10::kByte, {static_cast<int64_t>(t.nbytes())}, {1},
                                       plain.storage_offset() * plain.element_size()));
      copies.push_back(at::empty_strided(plain.sizes(), plain.strides(), plain.scalar_type()));
    }
    const at::Tensor bytes = joined_on_host(pieces);
    const char* next = first_element(bytes);
    auto next_copy = copies.begin();
    for (const auto& delivery : deliveries) {
      const at::Tensor& t = delivery->tensor;
      const at::Tensor plain = next_copy++->view(t.sizes());
      std::memcpy(plain.data_ptr(), std::exchange(next, next + t.nbytes()), t.nbytes());
      at::Tensor copy = reinterpret(plain, t.scalar_type());
      copy_negative_and_conjugate_bits(t, copy);
      delivery->tensor = std::move(copy);
    }
  }

  static void deliver_as_values(const Deliveries& deliveries) {
    std::vector<at::Tensor> pieces;
    for (const auto& delivery : deliveries) pieces.push_back(delivery->tensor.flatten());
    const at::Tensor values = joined_on_host(pieces);
    int64_t next = 0;
    for (const auto& delivery : deliveries) {
      at::Tensor& t = delivery->tensor;
      t = values.narrow(0, std::exchange(next, next + t.numel()), t.numel()).view(t.sizes());
    }
  }

  std::map<std::tuple<c10::DeviceType, c10::DeviceIndex, c10::ScalarType, bool>, Deliveries>
      waiting_;
  size_t waiting_bytes_ = 0;
};

LOVELY_END_DETAIL
