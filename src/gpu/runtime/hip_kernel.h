/* hip_kernel.h - the primitives of lib/portable.h for AMD cards. Sub-groups are 64 wide on gfx9
 * and 32 wide on RDNA, which is gfx10 and later. */
#pragma once
#include <hip/hip_runtime.h>
#include <stdint.h>

#include "gpu/runtime/in_order.h"

#ifdef __GFX9__
#define LANES 64
#define UNROLL_IF_ROOMY _Pragma("unroll 4")
#else
#define LANES 32
#endif
#define FN static __device__ inline __attribute__((always_inline, unused))
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define BULK_COPIES 0
#define COMPILES(needs) COVERS(HIP_FEATURES, needs)

/* The body reads its arguments where the launch put them, so they are never copied to the stack.
 * Shared memory, not registers, limits how many work-groups run at once, so that number is unused.
 */
#define KERNEL(name, args_type, threads, groups_at_once)                               \
    FN void name##_body(const args_type *a, uint64_t *stamp);                          \
    extern "C" __global__ void __launch_bounds__(MIN(threads, WIDE_THREADS))           \
        hearth_##name(args_type args, uint64_t *stamp)                                 \
    {                                                                                  \
        name##_body((const args_type *)__builtin_amdgcn_kernarg_segment_ptr(), stamp); \
    }                                                                                  \
    FN void name##_body(const args_type *a, uint64_t *stamp)

#define SMEM(type, name)                                         \
    __shared__ __attribute__((aligned(16))) type name##_storage; \
    type *const name = &name##_storage

extern __shared__ __attribute__((aligned(128))) uint8_t launch_memory[];
#define smem() launch_memory

/* A wide work-group on gfx9 has 128 registers a thread. With the number hidden from it, the
 * compiler cannot fill them with addresses that it has moved out of loops. */
FN int thread_id(void)
{
    unsigned id = threadIdx.x;
#ifdef __GFX9__
    asm volatile("" : "+v"(id));
    __builtin_assume(id < 1024);
#endif
    return (int)id;
}

#define thread_count() ((int)blockDim.x)
#define group_x() ((int)blockIdx.x)
#define group_y() ((int)blockIdx.y)
#define group_z() ((int)blockIdx.z)
#define groups_x() ((int)gridDim.x)

#define bits_of(value) __builtin_bit_cast(uint32_t, (float)(value))
#define float_of(bits) __builtin_bit_cast(float, (uint32_t)(bits))
#define funnel_right(low, high, shift) __builtin_amdgcn_alignbit(high, low, shift)
#define quick_exp __expf
#define quick_divide(a, b) ((a)*__builtin_amdgcn_rcpf(b))
#define quick_rsqrt __builtin_amdgcn_rsqf
#define count_bits __builtin_popcount
#define half_to_float(bits) ((float)__builtin_bit_cast(_Float16, (uint16_t)(bits)))
#define float_to_half(value) __builtin_bit_cast(uint16_t, (_Float16)(value))
#define atomic_add(to, value) \
    __hip_atomic_fetch_add(to, value, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)
#define atomic_add64 atomic_add
#define add_once(to, value) (*(to) += (value))

/* Loads, stores and fences only: atomic operations over PCIe need support that a board may lack. */
#define load_acquire(flag) __hip_atomic_load(flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_SYSTEM)
#define store_release(flag, value) \
    __hip_atomic_store(flag, value, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_SYSTEM)
#define fence_system() __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "")

FN void sub_group_barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
    __builtin_amdgcn_wave_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

FN void barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/* The counter ticks at a fixed rate: 25 MHz on gfx9, and 100 MHz on RDNA. */
FN uint64_t clock_ns(void)
{
    return __builtin_readsteadycounter() * (LANES == 64 ? 40 : 10);
}

FN uint32_t shuffle_bits(uint32_t value, int lane)
{
    return (uint32_t)__builtin_amdgcn_ds_bpermute(4 * lane, (int)value);
}

/* Within 16 lanes the pattern is part of the instruction. */
#ifdef __GFX9__
#define SWAP_LANES(value, mask) __builtin_amdgcn_ds_swizzle((int)(value), (mask) << 10 | 31)
#else
#define SWAP_LANES(value, mask) \
    __builtin_amdgcn_update_dpp(0, (int)(value), 0x160 | (mask), 15, 15, true)
#endif

FN uint32_t shuffle_xor_bits(uint32_t value, int mask)
{
    return mask == 1   ? SWAP_LANES(value, 1)
           : mask == 2 ? SWAP_LANES(value, 2)
           : mask == 4 ? SWAP_LANES(value, 4)
           : mask == 8 ? SWAP_LANES(value, 8)
                       : shuffle_bits(value, thread_id() % LANES ^ mask);
}

/* The instruction wants a byte of selector where we have a nibble. */
FN uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector)
{
    uint32_t pairs = __builtin_amdgcn_perm(0, selector, 0x0c010c00); /* 12 gives a zero */
    return __builtin_amdgcn_perm(high, low, (pairs | pairs << 4) & 0x07070707);
}

/* Selector 12 gives 0x00, and 13 gives 0xff. */
FN uint32_t byte_signs(uint32_t word)
{
    return __builtin_amdgcn_perm(0, 0, (word >> 7 & 0x01010101) | 0x0c0c0c0c);
}

#if defined(__GFX11__) || defined(__GFX12__)
#define dot4(a, b, sum) __builtin_amdgcn_sudot4(true, (int)(a), true, (int)(b), sum, false)
#else
#define dot4(a, b, sum) __builtin_amdgcn_sdot4((int)(a), (int)(b), sum, false)
#endif

template <typename T, int count> using lane_values = T __attribute__((ext_vector_type(count)));

template <typename T, int count> FN lane_values<T, count> lane_values_at(const void *from)
{
    lane_values<T, count> values;
    __builtin_memcpy(&values, from, sizeof values);
    return values;
}

FN lane_values<_Float16, 2> halves_of(uint32_t word)
{
    return lane_values_at<_Float16, 2>(&word);
}

#define dot2_f16(a, b, sum) __builtin_amdgcn_fdot2(halves_of(a), halves_of(b), sum, false)

/* With its sign flipped, a byte is the low bits of the f16 1024 + 128 + q. */
FN uint32_t scale_bytes(uint32_t bytes, int low, int high, uint32_t scales)
{
    uint32_t biased = pick_bytes(bytes ^ 0x80808080, 0x64, 0x4040 | high << 8 | low);
    return __builtin_bit_cast(uint32_t,
                              (halves_of(biased) - halves_of(0x64806480)) * halves_of(scales));
}
#define scale_bytes scale_bytes

/* sums += A B, of 16 x 16 values each. runtime/emu_kernel.h spells out which lane has which. */
#if defined(__GFX11__)
#define SQUARE_FORM SQUARE_RDNA3
#define WMMA(types) __builtin_amdgcn_wmma_##types##_w32
enum { WMMA_VALUES = 16 };
#elif defined(__GFX12__)
#define SQUARE_FORM SQUARE_RDNA4
#define WMMA(types) __builtin_amdgcn_wmma_##types##_w32_gfx12
enum { WMMA_VALUES = 8 };
#endif

#ifdef WMMA
FN void wmma_int8(int sums[8], const uint32_t *a, const uint32_t *b)
{
    auto all = WMMA(i32_16x16x16_iu8)(true, lane_values_at<int, WMMA_VALUES / 4>(a), true,
                                      lane_values_at<int, WMMA_VALUES / 4>(b),
                                      lane_values_at<int, 8>(sums), false);
    __builtin_memcpy(sums, &all, sizeof all);
}

FN void wmma_f16(float sums[8], const uint32_t *a, const uint32_t *b)
{
    auto all = WMMA(f32_16x16x16_f16)(lane_values_at<_Float16, WMMA_VALUES>(a),
                                      lane_values_at<_Float16, WMMA_VALUES>(b),
                                      lane_values_at<float, 8>(sums));
    __builtin_memcpy(sums, &all, sizeof all);
}
#endif
