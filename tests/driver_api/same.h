/* same.h - compile-time comparisons of gpu/runtime/driver_api.h with a maker's header. */
#pragma once
#include "gpu/runtime/driver_api.h"

/* Passed in the same register. The caller then defines our name as theirs. */
#define SAME_SIZE(ours, theirs) _Static_assert(sizeof(ours) == sizeof(theirs), #ours);

#define SAME_FIELD(ours, our_field, theirs, their_field)                                       \
    _Static_assert(offsetof(ours, our_field) == offsetof(theirs, their_field) &&               \
                       sizeof(((ours *)0)->our_field) == sizeof(((theirs *)0)->their_field) && \
                       _Alignof(ours) == _Alignof(theirs),                                     \
                   #our_field);

#define SAME_VALUE(ours, value, theirs) _Static_assert((int)(ours) == (int)(theirs), #theirs);

#define SAME_TYPE(result, name, parameters) \
    _Static_assert(__builtin_types_compatible_p(__typeof__(name), result parameters), #name);

/* A header renames a call that has a later version, and we must import that one. */
#define SPELLING(name) #name
#define NOT_RENAMED(spelling, name) \
    _Static_assert(sizeof(spelling) == sizeof(SPELLING(name)), spelling " has a later version");

#define SAME_OWN_CALL(result, name, parameters) \
    SAME_TYPE(result, name, parameters) NOT_RENAMED(#name, name)
