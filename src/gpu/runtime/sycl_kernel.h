/* sycl_kernel.h - the primitives of lib/portable.h in SYCL, for Intel cards. */
#pragma once
#include <math.h>
#include <sycl/ext/oneapi/work_group_static.hpp>

#include "gpu/runtime/sycl_launch.h"

/* Last, since SYCL's headers have a `prefetch` of their own. */
#include "gpu/runtime/in_order.h"

#define FN static inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define BULK_COPIES 0
#define COMPILES(needs) COVERS(SYCL_FEATURES, needs)

typedef struct alignas(128) {
    uint8_t bytes[128];
} smem_line;

/* SYCL hands these to the kernel alone, and any function may want them. Every thread stores the
 * same values before it reads them, so no barrier is needed. */
struct launch_state {
    sycl::decorated_local_ptr<smem_line>::pointer memory;
    uint32_t poll_ns;
    uint64_t now; /* starts anywhere */
};

static sycl::ext::oneapi::experimental::work_group_static<launch_state> launch_storage;
#define launched() (&launch_storage)

/* With device_has, the compiler warns of a kernel that needs more, such as double precision. */
#define KERNEL_ATTRIBUTES               \
    [[sycl::reqd_sub_group_size(LANES), \
      sycl::device_has(sycl::aspect::fp16, sycl::aspect::atomic64)]]

/* The runtime fills in stamps, from the queue's events. */
#define KERNEL(name, args_type, threads, groups_at_once)                                        \
    FN void name##_body(const args_type *a, uint64_t *stamp);                                   \
    static void name##_submit(sycl::handler &handler, const gpu_launch &l, uint32_t poll_ns)    \
    {                                                                                           \
        args_type args = *(const args_type *)l.args;                                            \
        sycl::local_accessor<smem_line> lines(lines_of(l), handler);                            \
        handler.parallel_for<class hearth_##name>(                                              \
            range_of(l), [=](sycl::nd_item<3>) KERNEL_ATTRIBUTES {                              \
                launched()->memory = lines.get_multi_ptr<sycl::access::decorated::yes>().get(); \
                launched()->poll_ns = poll_ns;                                                  \
                name##_body(&args, NULL);                                                       \
            });                                                                                 \
    }                                                                                           \
    const sycl_kernel kernel_##name = {name##_submit, sizeof(args_type)};                       \
    FN void name##_body(const args_type *a, uint64_t *stamp)

FN size_t lines_of(const gpu_launch &l)
{
    return MAX(DIV_UP((size_t)l.smem_bytes, sizeof(smem_line)), 1);
}

/* The last dimension varies fastest. */
FN sycl::nd_range<3> range_of(const gpu_launch &l)
{
    sycl::range<3> threads(1, 1, l.threads), groups(l.groups[2], l.groups[1], l.groups[0]);
    return {groups * threads, threads};
}

#define item() sycl::ext::oneapi::this_work_item::get_nd_item<3>()
#define thread_id() ((int)item().get_local_id(2))
#define thread_count() ((int)item().get_local_range(2))
#define group_x() ((int)item().get_group(2))
#define group_y() ((int)item().get_group(1))
#define group_z() ((int)item().get_group(0))
#define groups_x() ((int)item().get_group_range(2))
#define barrier() sycl::group_barrier(item().get_group())
#define sub_group_barrier() sycl::group_barrier(item().get_sub_group())
#define shuffle_bits(value, lane) sycl::select_from_group(item().get_sub_group(), value, lane)
#define shuffle_xor_bits(value, mask) \
    sycl::permute_group_by_xor(item().get_sub_group(), value, mask)

#define smem() ((uint8_t *)launched()->memory)
#define SMEM(type, name)                                                                         \
    struct alignas(16) name##_storage {                                                          \
        type value;                                                                              \
    };                                                                                           \
    type *const name =                                                                           \
        &sycl::ext::oneapi::group_local_memory_for_overwrite<name##_storage>(item().get_group()) \
             ->value

#define bits_of(value) sycl::bit_cast<uint32_t>((float)(value))
#define float_of(bits) sycl::bit_cast<float>((uint32_t)(bits))
#define half_to_float(bits) ((float)sycl::bit_cast<sycl::half>((uint16_t)(bits)))
#define float_to_half(value) sycl::bit_cast<uint16_t>((sycl::half)(value))
#define count_bits __builtin_popcount

/* A device has no C library. */
#define copysignf sycl::copysign
#define erff sycl::erf
#define expf sycl::exp
#define fabsf sycl::fabs
#define fmaf(a, b, c) sycl::fma((float)(a), (float)(b), (float)(c))
#define fmaxf(a, b) sycl::fmax((float)(a), (float)(b))
#define fminf(a, b) sycl::fmin((float)(a), (float)(b))
#define llrintf sycl::rint
#define log1pf sycl::log1p
#define rintf sycl::rint
#define sqrtf sycl::sqrt

template <typename T, typename V> FN T atomic_add(T *to, V value)
{
    return sycl::atomic_ref<T, sycl::memory_order::relaxed, sycl::memory_scope::device>(*to)
        .fetch_add((T)value);
}

#define atomic_add64 atomic_add
#define add_once(to, value) (*(to) += (value))

/* Plain loads and stores between fences, since a card need not have atomics in the host's memory.
 * The outer fence of each keeps the flag itself out of the card's caches. */
#define fence_system() sycl::atomic_fence(sycl::memory_order::acq_rel, sycl::memory_scope::system)

template <typename T> FN T load_acquire(const T *flag)
{
    fence_system();
    T value = *(const volatile T *)flag;
    fence_system();
    return value;
}

template <typename T, typename V> FN void store_release(T *flag, V value)
{
    fence_system();
    *(volatile T *)flag = value;
    fence_system();
}

/* A SYCL kernel has no clock. For a deadline, each call by the first thread counts as one poll of
 * the host's memory, which the runtime has timed. */
#define clock_ns() UINT64_C(0)
#define poll_clock_ns() (thread_id() ? 0 : launched()->now += launched()->poll_ns)

FN uint32_t funnel_right(uint32_t low, uint32_t high, int shift)
{
    return low >> (shift & 31) | high << 1 << (~shift & 31);
}

FN int dot4(uint32_t a, uint32_t b, int sum)
{
    auto x = sycl::bit_cast<sycl::vec<int8_t, 4>>(a), y = sycl::bit_cast<sycl::vec<int8_t, 4>>(b);
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3] + sum;
}

FN uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    uint32_t picked = 0;
    UNROLL
    for (int i = 0; i < 4; i++, selector >>= 4)
        picked |= ((selector & 4 ? high : low) >> 8 * (selector & 3) & 255) << 8 * i;
    return picked;
}

FN uint32_t byte_signs(uint32_t word)
{
    return (word >> 7 & 0x01010101) * 255;
}
