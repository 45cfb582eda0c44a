// Reads a pickle of protocol 1 to 5 into Nodes. It imports nothing and calls nothing. Includes no
// LibTorch header.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <deque>
#include <map>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lovely/detail/config.hpp"
#include "lovely/detail/file_formats/limits.hpp"
#include "lovely/detail/load/pickle_node.hpp"
#include "lovely/detail/numeric/float_bits.hpp"

LOVELY_BEGIN_DETAIL

/// The nodes live as long as this does, and point into the input.
class Pickle {
 public:
  struct CutShort : std::runtime_error {
    CutShort() : std::runtime_error("its pickle is cut short") {}
  };

  /// Reads up to the first STOP.
  explicit Pickle(std::string_view input) : rest_(input) {
    for (auto code = take<uint8_t>(); code != '.'; code = take<uint8_t>()) {
      if (++steps_ > kMostItems)
        refuse("its pickle has over " + std::to_string(kMostItems) + " steps");
      if (!read_value(code) && !read_container(code) && !read_object(code) &&
          !read_bookkeeping(code)) {
        refuse("its pickle is damaged, or of protocol 0: it has the opcode " +
               std::to_string(code));
      }
    }
    root_ = pop();
    size_ = input.size() - rest_.size();
  }
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Node& root() const { return *root_; }
  const std::deque<Node>& nodes() const { return nodes_; }
  size_t steps() const { return steps_; }
  /// In bytes.
  size_t size() const { return size_; }

 private:
  using Type = Node::Type;

  bool read_value(uint8_t code) {
    switch (code) {
      case 'N':
        push(Type::None);
        break;
      case 0x88:  // NEWTRUE
      case 0x89:  // NEWFALSE
        push(Type::Bool).integer = code == 0x88 ? 1 : 0;
        break;
      case 'K':
        push(Type::Integer).integer = take<uint8_t>();
        break;
      case 'M':
        push(Type::Integer).integer = take<uint16_t>();
        break;
      case 'J':
        push(Type::Integer).integer = take<int32_t>();
        break;
      case 'I':
      case 'L':
        push_decimal(line());
        break;
      case 0x8a:
        push_long(sized<uint8_t>());
        break;
      case 0x8b:
        push_long(sized<uint32_t>());
        break;
      case 'G':
        push(Type::Float).real = from_bits(__builtin_bswap64(take<uint64_t>()));
        break;
      case 'U':  // The str of Python 2
      case 0x8c:
        push(Type::String).text = sized<uint8_t>();
        break;
      case 'T':
      case 'X':
        push(Type::String).text = sized<uint32_t>();
        break;
      case 0x8d:
        push(Type::String).text = sized<uint64_t>();
        break;
      case 'C':
        push(Type::Bytes).text = sized<uint8_t>();
        break;
      case 'B':
        push(Type::Bytes).text = sized<uint32_t>();
        break;
      case 0x8e:
      case 0x96:  // BYTEARRAY8
        push(Type::Bytes).text = sized<uint64_t>();
        break;
      default:
        return false;
    }
    return true;
  }

  /// A set becomes a list.
  bool read_container(uint8_t code) {
    switch (code) {
      case ')':
        push(Type::Tuple);
        break;
      case 0x85:  // TUPLE1 to TUPLE3
      case 0x86:
      case 0x87:
        push_holding(Type::Tuple, pop_last(code - 0x84U));
        break;
      case 't':
        push_holding(Type::Tuple, pop_to_mark());
        break;
      case ']':
      case 0x8f:  // EMPTY_SET
        push(Type::List);
        break;
      case 'l':
      case 0x91:  // FROZENSET
        push_holding(Type::List, pop_to_mark());
        break;
      case '}':
        push(Type::Dict);
        break;
      case 'a':
        append(pop_last(1));
        break;
      case 'e':
      case 0x90:  // ADDITEMS
        append(pop_to_mark());
        break;
      case 's':
        set_entries(pop_last(2));
        break;
      case 'u':
        set_entries(pop_to_mark());
        break;
      default:
        return false;
    }
    return true;
  }

  bool read_object(uint8_t code) {
    switch (code) {
      case 'c': {
        const std::string_view module = line();
        push_global(module, line());
        break;
      }
      case 0x93: {  // STACK_GLOBAL
        const std::vector<Node*> names = pop_last(2);
        push_global(names[0]->as_text(), names[1]->as_text());
        break;
      }
      case 'R':
      case 0x81:    // NEWOBJ
      case 0x92: {  // NEWOBJ_EX, which has keyword arguments too
        const std::vector<Node*> call = pop_last(code == 0x92 ? 3 : 2);
        Node& object = push_object(call[0], call[1]);
        if (code == 0x92) object.keywords = call[2];
        break;
      }
      case 'o': {  // An instance of an old-style class
        std::vector<Node*> call = pop_to_mark();
        if (call.empty()) Node::damaged("a class");
        push_holding(Type::Tuple, {call.begin() + 1, call.end()});
        push_object(call[0], pop());
        break;
      }
      case 'b': {
        const Node* state = pop();
        if (!top().is(Type::Object)) Node::damaged("an object");
        top().state = state;
        break;
      }
      case 'Q': {
        const Node* id = pop();
        // The legacy format wraps each class of a module in an id, along with its source.
        if (id->is(Type::Tuple) && id->items.size() > 1 && id->items[0]->text == "module") {
          stack_.push_back(id->items[1]);
        } else {
          push(Type::Persistent).arguments = id;
        }
        break;
      }
      default:
        return false;
    }
    return true;
  }

  bool read_bookkeeping(uint8_t code) {
    switch (code) {
      case 0x80:  // PROTO
        if (const auto protocol = take<uint8_t>(); protocol > 5)
          refuse("its pickle is of the unknown protocol " + std::to_string(protocol));
        break;
      case 0x95:
        take<uint64_t>();
        break;  // FRAME
      case 0x98:
        break;  // READONLY_BUFFER
      case '(':
        marks_.push_back(stack_.size());
        break;
      case '0':
        pop();
        break;
      case '1':
        pop_to_mark();
        break;
      case '2':
        stack_.push_back(&top());
        break;
      case 'q':
        memo_[take<uint8_t>()] = &top();
        break;
      case 'r':
        memo_[take<uint32_t>()] = &top();
        break;
      case 0x94:
        memo_.emplace(static_cast<uint32_t>(memo_.size()), &top());
        break;  // MEMOIZE
      case 'h':
        recall(take<uint8_t>());
        break;
      case 'j':
        recall(take<uint32_t>());
        break;
      default:
        return false;
    }
    return true;
  }

  std::string_view bytes(uint64_t count) {
    if (count > rest_.size()) throw CutShort();
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }
  template <class T>
  T take() {
    return load<T>(bytes(sizeof(T)).data());
  }
  template <class Length>
  std::string_view sized() {
    return bytes(take<Length>());
  }

  std::string_view line() {
    const std::string_view text = bytes(rest_.find('\n'));
    bytes(1);
    return text;
  }

  Node& push(Type type) { return *stack_.emplace_back(&nodes_.emplace_back(Node{type})); }
  void push_holding(Type type, std::vector<Node*> items) { push(type).items = std::move(items); }

  Node& push_object(const Node* callable, const Node* arguments) {
    if (!arguments->is(Type::Tuple)) Node::damaged("the arguments of a call");
    Node& object = push(Type::Object);
    object.callable = callable;
    object.arguments = arguments;
    return object;
  }

  void push_global(std::string_view owner, std::string_view name) {
    if (owner.size() + name.size() > 1024) Node::damaged("the name of a class");
    // Python 2 and protocol 2 have older names for these modules.
    owner = owner == "__builtin__" ? "builtins" : owner == "copy_reg" ? "copyreg" : owner;
    push(Type::Global).text = *names_.insert(std::string(owner) + '.' + std::string(name)).first;
  }

  /// Protocol 1 writes bools as "00" and "01".
  void push_decimal(std::string_view digits) {
    Node& node = push(digits == "00" || digits == "01" ? Type::Bool : Type::Integer);
    const std::errc error =
        std::from_chars(digits.data(), digits.data() + digits.size(), node.integer).ec;
    if (error == std::errc::invalid_argument) Node::damaged("an integer");
    if (error == std::errc::result_out_of_range) node.type = Type::HugeInteger;
  }

  /// Little-endian, in two's complement.
  void push_long(std::string_view digits) {
    Node& node = push(digits.size() > 8 ? Type::HugeInteger : Type::Integer);
    char padded[8];
    std::fill_n(padded, 8, !digits.empty() && (digits.back() & 0x80) != 0 ? '\xff' : '\0');
    digits.copy(padded, 8);
    node.integer = load<int64_t>(padded);
  }

  /// Nothing below the last mark can be reached.
  std::vector<Node*> pop_last(size_t count) {
    if (count > stack_.size() - (marks_.empty() ? 0 : marks_.back())) Node::damaged("a value");
    std::vector<Node*> last(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return last;
  }
  Node* pop() { return pop_last(1)[0]; }
  Node& top() {
    if (stack_.size() == (marks_.empty() ? 0 : marks_.back())) Node::damaged("a value");
    return *stack_.back();
  }

  std::vector<Node*> pop_to_mark() {
    if (marks_.empty()) Node::damaged("a mark");
    std::vector<Node*> items = pop_last(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  void append(const std::vector<Node*>& items) {
    if (!top().is(Type::List) && !top().is(Type::Object)) Node::damaged("a list");
    top().items.insert(top().items.end(), items.begin(), items.end());
  }

  void set_entries(const std::vector<Node*>& entries) {
    if (entries.size() % 2 != 0 || (!top().is(Type::Dict) && !top().is(Type::Object)))
      Node::damaged("a dict");
    top().entries.insert(top().entries.end(), entries.begin(), entries.end());
  }

  void recall(uint32_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) Node::damaged("a remembered value");
    stack_.push_back(found->second);
  }

  std::string_view rest_;
  std::deque<Node> nodes_;
  std::set<std::string> names_;
  std::vector<Node*> stack_;
  std::vector<size_t> marks_;
  /// It is ordered, so that no choice of keys makes it slow.
  std::map<uint32_t, Node*> memo_;
  const Node* root_ = nullptr;
  size_t steps_ = 0;
  size_t size_ = 0;
};

LOVELY_END_DETAIL
