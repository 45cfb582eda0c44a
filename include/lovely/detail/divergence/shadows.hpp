// Keeps, for the memory of a 16-bit run, the values that it would have in float32.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/view_as_complex.h>
#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "lovely/detail/calls/storages.hpp"
#include "lovely/detail/config.hpp"
#include "lovely/detail/divergence/flow.hpp"
#include "lovely/detail/storage/access.hpp"

LOVELY_BEGIN_DETAIL

/// Where a layer's weights lie, its operator, the number of its tensors, and the size of its
/// output. A port may have other code for one token than for many.
using LayerUse = std::tuple<const void*, const Operator*, size_t, int64_t>;

/// Values on the host in float32. See Note [The replay].
struct Replayed {
  enum Version : uint8_t {
    Plain,
    /// Each rounding that the replay cannot undo is done once more.
    Varied,
    /// Each of the `misses` has given way to the recorded values.
    Mended,
  };
  static constexpr std::array<Version, 3> kVersions{Plain, Varied, Mended};

  /// One that is undefined equals the plain one.
  std::array<at::Tensor, 3> versions;
  /// It has gone through an attention since the last layer.
  bool is_mixed = false;
  /// The outputs on the way whose replay has missed their layer.
  OutputList misses = {};
  /// A convolution or a batch norm on the way has given each channel one draw of noise.
  bool is_noisy_by_channel = false;
  /// The layer that has made it.
  std::optional<LayerUse> layer = std::nullopt;

  bool has(Version version) const { return versions[version].defined(); }
  const at::Tensor& operator[](Version version) const {
    return versions[has(version) ? version : Plain];
  }

  template <class Change>
  void change_each(Change change) {
    for (at::Tensor& version : versions) {
      if (version.defined()) version = change(version);
    }
  }

  void inherit(const Replayed& source) {
    is_mixed |= source.is_mixed;
    is_noisy_by_channel |= source.is_noisy_by_channel;
    for (const size_t id : source.misses) {
      if (std::count(misses.begin(), misses.end(), id) == 0) misses.push_back(id);
    }
  }
};

/// Whether it can be read without running any code of the program.
inline bool is_ordinary(const at::Tensor& t) {
  const c10::DispatchKeySet rest = t.key_set() -
                                   c10::autograd_dispatch_keyset_with_ADInplaceOrView -
                                   c10::autocast_dispatch_keyset;
  const c10::DispatchKey key =
      c10::toRuntimePerBackendFunctionalityKey(c10::DispatchKey::Dense, rest.highestBackendKey());
  return rest == c10::DispatchKeySet(key) && !t.is_meta() && has_real_storage(t) &&
         !impl_of(t).has_symbolic_sizes_strides();
}

inline bool has_fractions(const at::Tensor& t) { return t.is_floating_point() || t.is_complex(); }

/// Call it `unobserved`. It may be the tensor itself.
inline at::Tensor widened(const at::Tensor& t) {
  return has_fractions(t) ? t.to(c10::kCPU, t.is_complex() ? c10::kComplexFloat : c10::kFloat)
                          : t.cpu();
}

/// Hold a TracerLock, and call it `unobserved`.
class Shadows {
 public:
  /// That of all the tensor's memory, or null.
  const Replayed* whole_of(const at::Tensor& t) const {
    const auto found = shadows_.find(memory_of(t));
    return found != shadows_.end() && has_fractions(t) && found->second.unit == unit_of(t)
               ? &found->second.whole
               : nullptr;
  }
  bool has(const at::Tensor& t) const { return whole_of(t) != nullptr; }

  /// Views of the tensor's shadow, which it must have.
  Replayed views_of(const at::Tensor& t) const {
    Replayed views = *whole_of(t);
    views.change_each([&](const at::Tensor& flat) { return view_like(t, flat); });
    return views;
  }

  /// Gives its memory a shadow. What was there already is known only roughly.
  void provide(const at::Tensor& t) {
    if (has(t)) return;
    const at::Tensor real = t.is_complex() ? at::view_as_real(t) : t;
    const at::Tensor known =
        real.as_strided({length_of(t)}, {1}, 0).to(c10::kCPU, c10::kFloat, false, true);
    put(t, {{known, known.mul(1 + kRoughness)}});
  }

  /// Views to write values of that origin into, with at least the versions that it has.
  Replayed views_for(const at::Tensor& t, const Replayed& origin) {
    provide(t);
    Replayed& whole = shadows_.at(memory_of(t)).whole;
    for (const Replayed::Version version : Replayed::kVersions) {
      if (origin.has(version) && !whole.has(version))
        whole.versions[version] = whole[Replayed::Plain].clone();
    }
    whole.inherit(origin);
    whole.layer.reset();
    return views_of(t);
  }

  /// The values have the tensor's shape. They are copied unless nothing else holds them.
  void assign(const at::Tensor& t, Replayed values) {
    if (t.is_non_overlapping_and_dense() && t.storage_offset() == 0 &&
        t.numel() * (t.is_complex() ? 2 : 1) == length_of(t)) {
      values.change_each([&](const at::Tensor& version) { return laid_out_like(t, version); });
      return put(t, std::move(values));
    }
    const Replayed views = views_for(t, values);
    for (const Replayed::Version version : Replayed::kVersions) {
      if (views.has(version)) views[version].copy_(values[version]);
    }
  }

  /// Keeps the real bits of a tensor that has a shadow, to know a write that no operator shows.
  void watch(const at::Tensor& t) {
    if (!has(t) || t.is_complex()) return;
    at::Tensor& bits = shadows_.at(memory_of(t)).bits;
    if (bits.defined()) {
      view_like(t, bits).copy_(bits_of(t));
    } else {
      bits = bits_of(t.as_strided({length_of(t)}, {1}, 0)).cpu().clone();
    }
  }

  bool is_watched(const at::Tensor& t) const {
    return has(t) && !t.is_complex() && shadows_.at(memory_of(t)).bits.defined();
  }
  /// Of a tensor that `is_watched`.
  bool has_changed(const at::Tensor& t) const {
    return !view_like(t, shadows_.at(memory_of(t)).bits).equal(bits_of(t).cpu());
  }

  void forget(const at::Tensor& t) { shadows_.erase(memory_of(t)); }

  /// The noise of values whose making was not replayed.
  static constexpr double kRoughness = 0.25;

 private:
  struct Shadow {
    WeakMemory memory;
    /// In the real memory, the size of one real number.
    size_t unit;
    /// Flat, with a float for each of those.
    Replayed whole;
    at::Tensor bits = {};
  };

  static at::Tensor bits_of(const at::Tensor& t) {
    return reinterpret(t, plain_dtype_of_size(t.element_size()));
  }

  static size_t unit_of(const at::Tensor& t) { return t.itemsize() / (t.is_complex() ? 2 : 1); }
  static int64_t length_of(const at::Tensor& t) {
    return static_cast<int64_t>(t.storage().nbytes() / unit_of(t));
  }

  static at::Tensor view_like(const at::Tensor& t, const at::Tensor& flat) {
    return (t.is_complex() ? at::view_as_complex(flat.view({-1, 2})) : flat)
        .as_strided(t.sizes(), t.strides(), t.storage_offset());
  }

  static at::Tensor laid_out_like(const at::Tensor& t, const at::Tensor& values) {
    if (values.scalar_type() == c10::kFloat && values.storage().use_count() == 1 &&
        values.use_count() == 1 && values.storage_offset() == 0 && values.sizes() == t.sizes() &&
        values.strides() == t.strides())
      return values.as_strided({length_of(t)}, {1});
    at::Tensor flat = at::empty({length_of(t)}, c10::kFloat);
    view_like(t, flat).copy_(values);
    return flat;
  }

  /// The shadows of freed memory go once enough has been added to pay for the search.
  void put(const at::Tensor& t, Replayed whole) {
    added_ += whole[Replayed::Plain].nbytes() + 4096;
    if (added_ > 16384 * shadows_.size()) {
      for (auto each = shadows_.begin(); each != shadows_.end();)
        each = each->second.memory.is_freed() ? shadows_.erase(each) : std::next(each);
      added_ = 0;
    }
    shadows_.insert_or_assign(memory_of(t), Shadow{WeakMemory(t), unit_of(t), std::move(whole)});
  }

  std::unordered_map<const void*, Shadow> shadows_;
  size_t added_ = 0;
};

LOVELY_END_DETAIL
