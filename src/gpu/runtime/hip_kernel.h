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
    extern "C" const void *const kernel_##name = (const void *)hearth_##name;          \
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

/* D = A B, with the tokens as A. A lane gives row l % 16 of A and column l % 16 of B, and gets
 * eight values of that column of D. */
template <int count> using lane_words = int __attribute__((ext_vector_type(count)));
#if defined(__GFX11__)
/* Lane l gives all 16 bytes, and gets rows 2 i + l / 16; so the tokens go in interleaved. */
#define WMMA_INSTRUCTION(row, tokens, pitch, lane, sums)                                         \
    __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(                                                  \
        true, *(const lane_words<4> *)((tokens) + ((lane) % 2 * 8 + (lane) % 16 / 2) * (pitch)), \
        true, *(const lane_words<4> *)(row), sums, false)
#elif defined(__GFX12__)
/* Lane l gives half l / 16 of the bytes, and gets rows 8 (l / 16) + i. */
#define WMMA_INSTRUCTION(row, tokens, pitch, lane, sums)                                      \
    __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(                                         \
        true, ((const lane_words<2> *)((tokens) + (lane) % 16 * (pitch)))[(lane) / 16], true, \
        ((const lane_words<2> *)(row))[(lane) / 16], sums, false)
#endif

#ifdef WMMA_INSTRUCTION
FN void wmma_int8(int sums[8], const uint8_t *row, const uint8_t *tokens, int pitch)
{
    lane_words<8> all;
    __builtin_memcpy(&all, sums, sizeof all);
    all = WMMA_INSTRUCTION(row, tokens, pitch, thread_id() % LANES, all);
    __builtin_memcpy(sums, &all, sizeof all);
}
#endif
