/* cpu_time.c - how fast the CPU kernels read weights that are not in any cache.
 *
 * Each figure is the median of several short rounds, so that other programs disturb it little.
 * Products run on one thread and count its processor time; experts count the wall clock. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "checker.h"
#include "cpu/experts.h"
#include "cpu/variants.h"

#define STORE_BYTES GIB
enum { ROUNDS = 15, HIDDEN = 2560, WIDTH = 640, MOST_INPUTS = 256, MOST_JOBS = 10, MOST_USES = 4 };

/* Weights of one type, far more than the caches hold, handed out in a circle. */
static struct {
    uint8_t *bytes;
    size_t filled, next;
    weight_type type;
} store = {.type = TYPE_COUNT};

static void fill_store(weight_type type)
{
    error err;
    if (!store.bytes && !(store.bytes = pages_alloc(STORE_BYTES, "weights", &err))) {
        fprintf(stderr, "checker: %s\n", err.text);
        exit(1);
    }
    if (store.type == type)
        return;
    size_t piece = type_bytes(type, MIB);
    fill_weights(WEIGHTS_SANE, type, store.bytes, MIB);
    for (store.filled = piece; store.filled + piece <= STORE_BYTES; store.filled += piece)
        memcpy(store.bytes + store.filled, store.bytes, piece);
    store.type = type;
    store.next = 0;
}

/* A gap after each keeps one matrix's prefetches from helping the next. */
static const uint8_t *cold_weights(size_t count)
{
    size_t bytes = type_bytes(store.type, count + (64 << 10));
    store.next = store.next + bytes > store.filled ? bytes : store.next + bytes;
    return store.bytes + store.next - bytes;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, by_value);
    return values[count / 2];
}

enum { READ_BYTES = 1 << 20 };

/* A load from each cache line, with a prefetch well ahead of it. */
static void read_piece(void *first, int item, int worker)
{
    (void)worker;
    const uint8_t *piece = (const uint8_t *)first + (size_t)item * READ_BYTES;
    for (size_t at = 0; at < READ_BYTES; at += 64) {
        __builtin_prefetch(piece + at + 4096, 0, 2);
        (void)*(const volatile uint8_t *)(piece + at);
    }
}

static void time_reading(pool *p)
{
    const int items = STORE_BYTES / READ_BYTES / (ROUNDS + 1);
    double seconds[ROUNDS], (*now)(void) = pool_workers(p) > 1 ? clock_seconds : thread_seconds;
    fill_store(TYPE_Q8_0);
    for (size_t round = 0; round < ROUNDS; round++) {
        double start = now();
        pool_run(p, items, read_piece, store.bytes + round * (size_t)items * READ_BYTES);
        seconds[round] = now() - start;
    }
    case_note("%5.1f GB/s on %d threads", 1e-9 * items * READ_BYTES / median(seconds, ROUNDS),
              pool_workers(p));
}

static void brief_task(void *context, int item, int worker)
{
    (void)context, (void)item, (void)worker;
    for (double start = clock_seconds(); clock_seconds() - start < 2e-6;)
        continue;
}

/* What a run adds to the time of its items, with one item for each worker. */
static void time_pool(pool *p)
{
    enum { RUNS = 2001 };
    double together[RUNS], alone[RUNS];
    for (int run = 0; run < RUNS; run++) {
        double start = clock_seconds();
        brief_task(NULL, 0, 0);
        double middle = clock_seconds();
        pool_run(p, pool_workers(p), brief_task, NULL);
        together[run] = clock_seconds() - middle;
        alone[run] = middle - start;
    }
    case_note("%5.2f us a run on %d threads", 1e6 * (median(together, RUNS) - median(alone, RUNS)),
              pool_workers(p));
}

/* Weights a second, in matrices of the size that a worker gets. */
static double product_rate(const cpu_kernels *k, weight_type type, int cols, int n)
{
    enum { ROWS = 256 };
    static _Alignas(64) float prepared[MOST_INPUTS][HIDDEN + 16], x[HIDDEN], y[MOST_INPUTS][ROWS];
    const void *inputs[MOST_INPUTS];
    for (int t = 0; t < n; t++) {
        fill_input(INPUT_NORMAL, x, (size_t)cols);
        k->prepare(type, prepared[t], x, cols);
        inputs[t] = prepared[t];
    }
    size_t count = ROWS * (size_t)cols, calls = DIV_UP(32 * MIB / count, (size_t)n);
    double seconds[ROUNDS];
    for (int round = 0; round < ROUNDS; round++) {
        double start = thread_seconds();
        for (size_t call = 0; call < calls; call++)
            k->matmul_part(type, cold_weights(count), ROWS, cols, inputs, n, y[0], ROWS, NULL);
        seconds[round] = thread_seconds() - start;
    }
    return (double)(calls * count) / median(seconds, ROUNDS);
}

static void time_product(const cpu_kernels *k, weight_type type, int cols)
{
    double gb = 1e-9 * type_table[type].block_bytes / type_table[type].block_weights, rates[4];
    fill_store(type);
    for (int i = 0; i < 4; i++)
        rates[i] = gb * product_rate(k, type, cols, 1 << i);
    case_note("%5.1f %5.1f %5.1f %5.1f GB/s for 1, 2, 4, 8 inputs; %4.0f G products/s for %d",
              rates[0], rates[1], rates[2], rates[3],
              1e-9 * MOST_INPUTS * product_rate(k, type, cols, MOST_INPUTS), MOST_INPUTS);
}

static double experts_seconds(cpu_experts *e, weight_type down_type, const uint8_t *downs,
                              int n_jobs, int n_uses)
{
    enum { CALLS = 101 };
    static const expert_use uses[MOST_USES] = {{0, 0.1f}, {1, 0.1f}, {2, 0.1f}, {3, 0.1f}};
    static float x[MOST_USES * HIDDEN];
    static int64_t sums[MOST_USES * HIDDEN];
    const size_t count = (size_t)HIDDEN * WIDTH;
    double seconds[CALLS];
    fill_input(INPUT_NORMAL, x, COUNT_OF(x));
    for (int call = 0; call < CALLS; call++) {
        expert_job jobs[MOST_JOBS];
        for (int j = 0; j < n_jobs; j++) {
            size_t down = (size_t)random_below((int)(STORE_BYTES / type_bytes(down_type, count)));
            jobs[j] = (expert_job){.gate_type = store.type,
                                   .up_type = store.type,
                                   .down_type = down_type,
                                   .width = WIDTH,
                                   .n_uses = n_uses,
                                   .uses = uses};
            jobs[j].gate = cold_weights(count);
            jobs[j].up = cold_weights(count);
            jobs[j].down = downs + down * type_bytes(down_type, count);
        }
        double start = clock_seconds();
        cpu_experts_run(e, jobs, n_jobs, x, n_uses, sums);
        seconds[call] = clock_seconds() - start;
    }
    return median(seconds, CALLS);
}

static void time_experts(const cpu_kernels *k, pool *p, weight_type type, weight_type down_type)
{
    static const int job_counts[] = {1, 4, MOST_JOBS};
    const size_t count = (size_t)HIDDEN * WIDTH, down_bytes = type_bytes(down_type, count);
    error err;
    uint8_t *downs = pages_alloc(STORE_BYTES, "weights", &err);
    cpu_experts *e =
        downs ? cpu_experts_new(p, k, HIDDEN, WIDTH, MOST_USES, MOST_JOBS * MOST_USES, &err) : NULL;
    if (e) {
        fill_store(type);
        fill_weights(WEIGHTS_SANE, down_type, downs, count);
        for (size_t at = down_bytes; at + down_bytes <= STORE_BYTES; at += down_bytes)
            memcpy(downs + at, downs, down_bytes);
    } else {
        case_fail("%s", err.text);
    }
    for (size_t i = 0; e && i < COUNT_OF(job_counts); i++) {
        double gb = 1e-9 * job_counts[i] * (double)(2 * type_bytes(type, count) + down_bytes);
        double once = experts_seconds(e, down_type, downs, job_counts[i], 1);
        double often = experts_seconds(e, down_type, downs, job_counts[i], MOST_USES);
        case_note("%2d experts: %5.0f us, %5.1f GB/s; with %d uses each %5.0f us, %5.1f GB/s",
                  job_counts[i], 1e6 * once, gb / once, MOST_USES, 1e6 * often, gb / often);
    }
    cpu_experts_free(e);
    pages_free(downs, STORE_BYTES);
}

void time_cpu(const check_options *options)
{
    static const weight_type experts[][2] = {
        {TYPE_IQ2_XXS, TYPE_Q2_0}, {TYPE_IQ2_S, TYPE_Q2_0}, {TYPE_IQ3_S, TYPE_IQ4_NL},
        {TYPE_Q2_0, TYPE_Q2_0},    {TYPE_Q4_K, TYPE_Q5_1},
    };
    error err;
    pool *p = pool_new(options->threads, AFFINITY_AUTO, &err);
    if (!p) {
        case_fail("%s", err.text);
        return;
    }
    if (case_begin("cpu/pool"))
        time_pool(p);
    if (case_begin("cpu/read"))
        time_reading(p);
    const cpu_kernels *k;
    for (int variant = 0; (k = cpu_kernels_variant(variant)) != &cpu_kernels_c; variant++) {
        for (weight_type type = 0; type < TYPE_COUNT; type++)
            for (int cols = HIDDEN; cols >= WIDTH; cols /= 4)
                if (cols % type_table[type].block_weights == 0 &&
                    case_begin("cpu/%s/product/%s/%d", k->name, type_table[type].name, cols))
                    time_product(k, type, cols);
        for (size_t i = 0; i < COUNT_OF(experts); i++)
            if (case_begin("cpu/%s/experts/%s+%s", k->name, type_table[experts[i][0]].name,
                           type_table[experts[i][1]].name))
                time_experts(k, p, experts[i][0], experts[i][1]);
    }
    pool_free(p);
}
