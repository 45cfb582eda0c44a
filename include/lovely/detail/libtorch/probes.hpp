// How internals.hpp uses a private name and still compiles when that name is gone.
#pragma once

#include <cstddef>
#include <string>
#include <type_traits>

#include "lovely/detail/config.hpp"
#include "lovely/detail/libtorch/unreadable.hpp"

namespace lovely::detail {

/// Where a data member lies in its class. One that is gone has the size 0.
struct MemberPlace {
  const char* name;
  size_t offset;
  size_t size;
};

}  // namespace lovely::detail

// Note [Private members]
// This defines `constexpr MemberPlace place()` for `Owner::member`, by two rules of the language.
// A name that two base classes both have is ambiguous even if it is private, which tells whether
// Owner has it. And the arguments of an explicit instantiation may name a private member. If the
// member is gone, a stand-in's is named instead.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define LOVELY_FIND_MEMBER(place, Owner, member)                                              \
  struct place##_stand_in {                                                                   \
    char member;                                                                              \
  };                                                                                          \
  struct place##_both : Owner, place##_stand_in {};                                           \
  template <class T, class = void>                                                            \
  struct place##_exists : std::true_type {};                                                  \
  template <class T>                                                                          \
  struct place##_exists<T, std::void_t<decltype(&T::member)>> : std::false_type {};           \
  using place##_owner =                                                                       \
      std::conditional_t<place##_exists<place##_both>::value, Owner, place##_stand_in>;       \
  constexpr MemberPlace place(place##_both* tag = nullptr);                                   \
  template <size_t kOffset, size_t kSize>                                                     \
  struct place##_exposer {                                                                    \
    friend constexpr MemberPlace place(place##_both*) {                                       \
      return {#Owner "::" #member, kOffset, place##_exists<place##_both>::value ? kSize : 0}; \
    }                                                                                         \
  };                                                                                          \
  template struct place##_exposer<offsetof(place##_owner, member), sizeof(place##_owner::member)>;

// `object.call` as a `Result`. If the object has no such method, the tensor is unreadable.
#define LOVELY_CALL(Result, object, call) \
  call_if_present<Result>(                \
      object, #call, [&](auto& self) -> decltype(Result(self.call)) { return Result(self.call); })
// NOLINTEND(bugprone-macro-parentheses)

LOVELY_BEGIN_DETAIL

template <class Result, class Object, class Call>
Result call_if_present([[maybe_unused]] Object& object, [[maybe_unused]] const char* text,
                       [[maybe_unused]] Call call) {
  if constexpr (std::is_invocable_v<Call, Object&>) {
    return call(object);
  } else {
    cannot_read("this LibTorch lacks " + std::string(text));
  }
}

LOVELY_END_DETAIL
