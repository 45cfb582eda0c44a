// A checkpoint of `torch.distributed.checkpoint`: a pickle that says where each chunk lies, and the
// shards that hold those.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/load/chunked_tensor.hpp"
#include "lovely/detail/load/pickle.hpp"

LOVELY_BEGIN_DETAIL

/// Gives a shard by its name, or refuses it by that.
using ShardOpener = std::function<Bytes(const std::string& name)>;

inline bool is_distributed_metadata(const Bytes& file) {
  return file.starts_with("\x80") &&
         file.peek(64).find("torch.distributed.checkpoint.metadata") != std::string::npos;
}

class DistributedReader {
 public:
  DistributedReader(const Bytes& metadata, ShardOpener open)
      : text_(metadata.text()),
        pickle_(text_),
        open_(std::move(open)),
        work_((1U << 20U) + 16 * text_.size(),
              "its pickle refers to the same values so often that it unfolds past the limit") {}

  TensorFile read() && {
    const Node& places = field(pickle_.root(), "storage_data");
    for (size_t i = 0; i < places.entries.size(); i += 2) {
      const Node* offset = optional_field(*places.entries[i], "offset");
      places_[key(field(*places.entries[i], "fqn").as_text(),
                  offset != nullptr ? sizes_in(*offset) : std::vector<int64_t>())] =
          places.entries[i + 1];
    }
    const Node& values = field(pickle_.root(), "state_dict_metadata");
    for (size_t i = 0; i < values.entries.size(); i += 2) {
      const std::string name(values.entries[i]->as_text());
      const Node& value = *values.entries[i + 1];
      try {
        ends_with(value.maker(), ".BytesStorageMetadata")
            ? add_value(name)
            : collector_.add(name, tensor(name, value));
      } catch (const Unsupported& unsupported) {
        collector_.skip(name, unsupported.what());
      }
    }
    return std::move(collector_.file);
  }

 private:
  using Key = std::pair<std::string_view, std::vector<int64_t>>;

  struct Shard {
    Bytes bytes;
    /// No two chunks share their bytes.
    Allowance room;
  };

  const Node* optional_field(const Node& object, std::string_view name) {
    if (object.state == nullptr) Node::damaged("an object");
    work_.spend(object.state->entries.size() / 8);
    const Node* found = object.state->find(name);
    return found != nullptr && found->is(Node::Type::None) ? nullptr : found;
  }

  const Node& field(const Node& object, const char* name) {
    const Node* found = optional_field(object, name);
    if (found == nullptr) Node::damaged(name);
    return *found;
  }

  std::vector<int64_t> sizes_in(const Node& node) {
    std::vector<int64_t> sizes = node.as_sizes();
    work_.spend(sizes.size());
    return sizes;
  }

  Key key(std::string_view name, std::vector<int64_t> offsets) {
    work_.spend(1 + name.size() / 8);
    return {name, std::move(offsets)};
  }

  StoredChunk chunk_of(const std::string& name, Box box) {
    const auto found = places_.find(key(name, box.offsets));
    if (found == places_.end())
      refuse("it does not say where a part of " + quoted_text(name) + " lies");
    const Node& place = *found->second;
    if (const Node* transforms = optional_field(place, "transform_descriptors");
        transforms != nullptr && !transforms->items.empty())
      throw Unsupported("data that was saved through the extension " +
                        quoted_text(transforms->item(0).as_text()));
    const std::string file(field(place, "relative_path").as_text());
    work_.spend(file.size() / 8);
    if (shards_.count(file) == 0) {
      const Bytes bytes = open_(file);
      shards_.emplace(
          file, Shard{bytes, {bytes.size, "its chunks claim more bytes than their shard has"}});
    }
    Shard& shard = shards_.at(file);
    const Bytes bytes =
        shard.bytes.slice(static_cast<uint64_t>(field(place, "offset").as_integer()),
                          static_cast<uint64_t>(field(place, "length").as_integer()),
                          (quoted_text(name) + " in the shard " + quoted_text(file)).c_str());
    shard.room.spend(bytes.size);
    return {std::move(box), bytes, file};
  }

  void add_value(const std::string& name) {
    const StoredChunk chunk = chunk_of(name, {});
    try {
      read_saved_value(chunk.bytes, name, collector_);
    } catch (const std::exception& error) {
      refuse("its shard " + quoted_text(chunk.shard) + " cannot be read: " + cause_of(error));
    }
  }

  at::Tensor tensor(const std::string& name, const Node& value) {
    const Node* properties = field(value, "properties").state;
    if (properties == nullptr) Node::damaged("the properties of a tensor");
    if (const std::string_view layout = properties->item(1).argument(0).as_text();
        layout != "torch.strided")
      throw Unsupported("a tensor of the layout " + quoted_text(layout));
    const c10::ScalarType type = dense_type_named(properties->item(0).as_text());
    const View whole = row_major(sizes_in(field(value, "size")));
    std::vector<StoredChunk> chunks;
    Wide stored = 0;
    for (const Node* each : field(value, "chunks").items) {
      Box box{sizes_in(field(*each, "offsets")), sizes_in(field(*each, "sizes"))};
      work_.spend(1);
      if (checked_count(box.sizes) == 0) continue;
      bool is_inside =
          box.offsets.size() == whole.sizes.size() && box.sizes.size() == whole.sizes.size();
      for (size_t axis = 0; is_inside && axis < box.sizes.size(); ++axis)
        is_inside =
            box.offsets[axis] >= 0 && box.offsets[axis] <= whole.sizes[axis] - box.sizes[axis];
      if (!is_inside) refuse("a chunk of " + quoted_text(name) + " lies outside it");
      stored += chunks.emplace_back(chunk_of(name, std::move(box))).bytes.size;
    }
    if (!fill_exactly(chunks, whole.sizes))
      throw Unsupported(
          "a tensor whose chunks leave a gap or overlap, as when a rank has not saved its own");
    const uint64_t size =
        static_cast<uint64_t>(checked_count(whole.sizes)) * c10::elementSize(type);
    // An expanded tensor is saved as it is.
    if (size > stored)
      check_view({whole.sizes, std::vector<int64_t>(whole.sizes.size())}, type,
                 static_cast<uint64_t>(stored));
    return checked_tensor(
        storage_over(
            {std::make_shared<ChunkedTensor>(std::move(chunks), whole.sizes, type), 0, size}),
        type, whole);
  }

  std::string text_;
  Pickle pickle_;
  ShardOpener open_;
  Allowance work_;
  std::map<Key, const Node*> places_;
  std::map<std::string, Shard> shards_;
  Collector collector_;
};

LOVELY_END_DETAIL
