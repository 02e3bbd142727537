/* checker.h - what the suites of the kernel checker share: options, reports and test data. */
#pragma once
#include "format/quant.h"

typedef struct {
    const char *filter; /* only cases whose name holds this */
    bool time;          /* time the kernels instead of comparing them */
    int threads;        /* workers, for timings that use the pool */
    const char *device; /* the GPU module: cuda, emu... */
    bool full;          /* real shapes too; the default on a card */
} check_options;

/* ---- Suites: one row each in main.c */

typedef void suite(const check_options *options);

void check_cpu(const check_options *options);
void check_cpu_lanewise(const check_options *options);
void time_cpu(const check_options *options);
void check_gpu_matmul(const check_options *options);
void time_gpu_matmul(const check_options *options);
void check_gpu_experts(const check_options *options);
void time_gpu_experts(const check_options *options);
void check_gpu_rows(const check_options *options);
void check_gpu_state(const check_options *options);
void time_gpu_state(const check_options *options);
void check_gpu_vision(const check_options *options);
void check_gpu_variants(const check_options *options); /* after the other suites of the GPU */

/* ---- Cases (main.c) */

/* Starts the case with this name and seeds the random numbers from it, so that a case sees the same
 * data under any filter. False if the filter leaves it out. */
bool case_begin(const char *format, ...) __attribute__((format(printf, 1, 2)));

bool checked_device_is_emulated(void);

/* Runs the suite's cases whose names hold `filter`, as parts of the current case. */
void run_within_case(suite *run, const check_options *given, const char *filter);

/* Fails the current case. Only its first failure is printed. */
void case_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Prints a line under the current case's name: a timing, or why it was skipped. */
void case_note(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* These fail the case unless the bits are the same; all NaNs count as equal. */
bool expect_floats(const char *what, const float *got, const float *want, size_t count);
bool expect_sums(const char *what, const int64_t *got, const int64_t *want, size_t count);

/* ---- Data (data.c) */

void random_restart(uint64_t seed);
uint64_t random_bits(void);
int random_below(int limit);
float random_normal(void);

typedef enum {
    INPUT_NORMAL,
    INPUT_OUTLIERS,  /* a few values are a thousand times the rest */
    INPUT_ANY_SCALE, /* each group has its own size, over the whole finite range */
    INPUT_SATURATED, /* every value is its group's peak, mostly with one sign */
    INPUT_TIES,      /* halfway between two int8 values */
    INPUT_TINY,      /* zeros, subnormals, and peaks either side of 2^-64 */
    INPUT_NOT_FINITE,
    INPUT_KINDS
} input_kind;

extern const char *const input_kind_names[INPUT_KINDS];
void fill_input(input_kind kind, float *x, size_t count);

typedef enum {
    WEIGHTS_SANE,      /* random, with an rms of very roughly 0.02 */
    WEIGHTS_ANY_SCALE, /* any finite scale: negative, zero and subnormal too */
    WEIGHTS_EXTREME,   /* sane scales, and each block repeats a byte such as 0x00, 0x80 or 0xff */
    WEIGHTS_KINDS
} weights_kind;

extern const char *const weights_kind_names[WEIGHTS_KINDS];
void fill_weights(weights_kind kind, weight_type type, uint8_t *weights, size_t count);

/* Zeroed memory that ends at a page which faults. It is aligned as far as `bytes` is. */
void *guarded_alloc(size_t bytes);
void guarded_free(void *memory, size_t bytes);
