/* in_order.h - the primitives of a back end that starts no kernel early and no copy ahead. */
#pragma once

#define await_previous_kernel() ((void)0)
#define start_next_kernel() ((void)0)
#define prefetch(address) ((void)(address))
#define copy_start16(in_smem, from) (*(word_quad *)(in_smem) = *(const word_quad *)(from))
#define copies_commit() ((void)0)
#define copies_await(may_remain) ((void)0)
