/* bench.c - `hearth bench`: prompts, windows of each size, and drafting, beside their floors. */
#include <inttypes.h>

#include "base/libc.h"
#include "base/system.h"
#include "bench/bench.h"
#include "bench/report.h"
#include "bench/workload.h"

enum { SIMULATED_DRAFTS = 3 };

typedef struct {
    const options *o;
    workload w;
    machine_rates rates;
    json_object *result;
} bench;

static double seconds_for_misses(const bench *b, double bytes)
{
    double rate = b->w.device->has_vram ? b->rates.pcie + b->rates.cpu_experts : b->rates.memory;
    return bytes > 0 ? bytes / rate : 0;
}

static bool time_prompt(bench *b, int depth, json_object *figures, error *err)
{
    double seconds;
    engine_counters before = engine_count(b->w.instance.engine);
    if (!workload_prompt(&b->w, depth, &seconds, err))
        return false;
    engine_counters counted = counters_since(b->w.instance.engine, before);
    double missed = (double)counted.bytes_missed;
    json_object *prompt = json_object_new_object();
    put_count(prompt, "tokens", (uint64_t)depth);
    put_real(prompt, "ms", seconds * 1e3);
    put_real(prompt, "tokens_per_second", depth / seconds);
    put_count(prompt, "missed_bytes", counted.bytes_missed);
    put_real(prompt, "misses_floor_ms", seconds_for_misses(b, missed) * 1e3);
    json_object_object_add(figures, "prompt", prompt);
    if (!b->o->json)
        printf("prompt of %d: %.1f ms, %.0f tok/s\n", depth, seconds * 1e3, depth / seconds);
    if (!b->o->json && b->w.device->has_vram && missed > 0)
        printf("  misses: %.2f GB, which need %.1f ms; %.0f%% of them were the CPU's\n",
               missed * 1e-9, seconds_for_misses(b, missed) * 1e3,
               100.0 * (double)counted.experts_cpu /
                   (double)(counted.experts_cpu + counted.experts_copied));
    if (b->o->profile)
        profile_print(stderr, b->w.instance.engine, "the prompt", 1, b->rates.memory);
    return true;
}

/* The weights that every window reads, whatever it routes. */
static double dense_bytes(const instance *inst)
{
    const model *m = inst->model;
    size_t bytes = model_count_bytes(m).token - engine_plan(inst->engine)->hc_saved;
    for (int i = 0; i < m->shape.layers; i++)
        bytes -= expert_bytes(&m->experts[i]) * (size_t)m->shape.experts_used;
    return (double)bytes;
}

static bool time_window(bench *b, int tokens, json_object *windows, error *err)
{
    timing t = {0};
    if (!workload_windows(&b->w, tokens, &t, err))
        return false;
    double resident = dense_bytes(&b->w.instance) + (double)t.counted.bytes_hit / b->o->steps;
    double missed = (double)t.counted.bytes_missed / b->o->steps;
    double waited_for = missed - (double)t.counted.bytes_ahead / b->o->steps;
    double floor = resident / b->rates.memory + seconds_for_misses(b, waited_for);

    json_object *window = json_object_new_object();
    put_count(window, "tokens", (uint64_t)tokens);
    put_real(window, "ms", t.median * 1e3);
    put_real(window, "ms_p10", t.low * 1e3);
    put_real(window, "ms_p90", t.high * 1e3);
    put_real(window, "floor_ms", floor * 1e3);
    put_count(window, "bytes", (uint64_t)(resident + missed));
    put_count(window, "missed_bytes", (uint64_t)missed);
    put_real(window, "hit_rate", hit_rate(t.counted));
    put_count(window, "kernel_launches", t.counted.kernel_launches / (uint64_t)b->o->steps);
    json_object_array_add(windows, window);
    if (!b->o->json)
        printf("window of %d: %.2f ms (%.2f to %.2f), floor %.2f; %.2f GB, %.2f of it missed; hit "
               "rate %.1f%%\n",
               tokens, t.median * 1e3, t.low * 1e3, t.high * 1e3, floor * 1e3,
               (resident + missed) * 1e-9, missed * 1e-9, 100 * hit_rate(t.counted));
    const card_set *cards = engine_cards(b->w.instance.engine);
    put_cards(window, b->w.instance.engine, &t.counted);
    for (int i = 0; !b->o->json && cards->count > 1 && i < cards->count; i++)
        printf("  %s: %" PRIu64 " launches and %" PRIu64 " hits\n", cards->at[i].about.id,
               t.counted.cards[i].kernel_launches / (uint64_t)b->o->steps,
               t.counted.cards[i].experts_hit / (uint64_t)b->o->steps);
    uint64_t fetched = t.counted.kv_pages_fetched / (uint64_t)b->o->steps;
    put_count(window, "kv_pages_fetched", fetched);
    if (fetched && !b->o->json)
        printf("  KV: %" PRIu64 " lines of %d cells fetched from RAM\n", fetched, KV_LINE);
    report_misses(window, b->o->json ? NULL : stdout, t.counted, b->rates, b->o->steps);
    if (b->o->profile)
        profile_print(stderr, b->w.instance.engine, "a window", b->o->steps, b->rates.memory);
    return true;
}

static bool time_windows(bench *b, json_object *figures, error *err)
{
    json_object *windows = json_object_new_array();
    json_object_object_add(figures, "windows", windows);
    for (int i = 0; i < b->o->windows.count; i++)
        if (!time_window(b, b->o->windows.at[i], windows, err))
            return false;
    return true;
}

static bool time_drafting(bench *b, json_object *figures, error *err)
{
    timing t = {0};
    int drafts = b->o->spec == AUTO ? SIMULATED_DRAFTS : b->o->spec;
    if (!b->w.instance.model->has_draft || !drafts)
        return true;
    if (!workload_drafting(&b->w, drafts, &t, err))
        return false;
    double pass = (t.stats.draft_seconds - t.before.draft_seconds) /
                  MAX(t.stats.draft_passes - t.before.draft_passes, 1);
    double speed = (t.stats.generated - t.before.generated) /
                   (t.stats.decode_seconds - t.before.decode_seconds);
    put_real(figures, "draft_step_ms", pass * 1e3);
    put_real(figures, "simulated_acceptance", b->o->acceptance);
    put_real(figures, "simulated_tokens_per_second", speed);
    if (!b->o->json)
        printf("draft step: %.3f ms\nsimulated, %d drafts of which each is right with chance %.2f: "
               "%.0f tok/s\n",
               pass * 1e3, drafts, b->o->acceptance, speed);
    if (b->o->profile)
        profile_print(stderr, b->w.instance.engine, "a window and its drafts", b->o->steps,
                      b->rates.memory);
    return true;
}

/* The first depth's figures are members of the result, and the others' follow in a list. */
static bool time_depths(bench *b, error *err)
{
    json_object *further = json_object_new_array();
    json_object_object_add(b->result, "further_depths", further);
    for (int i = 0; i < b->o->depths.count; i++) {
        json_object *figures = i ? json_object_new_object() : b->result;
        if (i)
            json_object_array_add(further, figures);
        if (!time_prompt(b, b->o->depths.at[i], figures, err) || !time_windows(b, figures, err) ||
            !time_drafting(b, figures, err))
            return false;
    }
    return true;
}

/* The operations of the tower's products, of which a multiply-add is two. */
static double tower_operations(const tower *t, int tokens)
{
    double patches = (double)tokens * TOKEN_PATCHES, width = t->width;
    double block = width * (4 * width + 2 * t->ffn_width + 2 * patches);
    double merger = width * (TOKEN_PATCHES * width + t->merger.down.weights.rows);
    return 2 * patches *
           (t->n_blocks * block + merger + 2 * width * t->embedding.second_frame.cols);
}

static bool time_pictures(bench *b, error *err)
{
    const number_list *sizes = &b->o->picture_tokens;
    json_object *pictures = json_object_new_array();
    json_object_object_add(b->result, "pictures", pictures);
    for (const int *tokens = sizes->at; tokens < sizes->at + sizes->count; tokens++) {
        double seconds;
        if (!workload_picture(&b->w, *tokens, &seconds, err))
            return false;
        double rate = tower_operations(b->w.instance.model->tower, *tokens) / seconds * 1e-12;
        json_object *picture = json_object_new_object();
        put_count(picture, "tokens", (uint64_t)*tokens);
        put_real(picture, "ms", seconds * 1e3);
        put_real(picture, "tflop_per_second", rate);
        json_object_array_add(pictures, picture);
        if (!b->o->json)
            printf("picture of %d: %.1f ms in the tower, %.3f TFLOP/s\n", *tokens, seconds * 1e3,
                   rate);
        if (b->o->profile)
            profile_print(stderr, b->w.instance.engine, "the picture", 1, b->rates.memory);
    }
    return true;
}

/* From nothing to the first token after a short prompt. */
static bool time_start(bench *b, error *err)
{
    double start = clock_seconds();
    if (!workload_open(&b->w, b->o, err) || !instance_start(&b->w.instance, err))
        return false;
    double load = clock_seconds() - start;
    if (!workload_warm(&b->w, err))
        return false;
    double first_token = clock_seconds() - start;
    put_text(b->result, "device", b->w.device->name);
    put_real(b->result, "load_seconds", load);
    put_real(b->result, "first_token_seconds", first_token);
    if (!b->o->json)
        printf("%s, loaded in %.1f s; start to first token %.1f s\n", b->w.device->name, load,
               first_token);
    return true;
}

static void report_limits(bench *b)
{
    b->rates = engine_measure(b->w.instance.engine);
    put_real(b->result, "memory_gb_per_second", b->rates.memory * 1e-9);
    put_real(b->result, "link_gb_per_second", b->rates.pcie * 1e-9);
    put_real(b->result, "cpu_experts_gb_per_second", b->rates.cpu_experts * 1e-9);
    if (!b->o->json)
        printf("limits, GB/s: memory %.0f, link %.1f, experts on the CPU %.1f\n",
               b->rates.memory * 1e-9, b->rates.pcie * 1e-9, b->rates.cpu_experts * 1e-9);
}

static void report_totals(bench *b)
{
    char hash[32];
    size_t vram = engine_count(b->w.instance.engine).vram_in_use;
    snprintf(hash, sizeof hash, "%016llx", (unsigned long long)b->w.hash);
    put_count(b->result, "peak_ram_bytes", ram_peak());
    put_count(b->result, "vram_bytes", vram);
    put_text(b->result, "hash", hash);
    if (b->o->json)
        print_json(json_object_get(b->result));
    else
        printf("peak RAM %zu MiB; VRAM in use on the card %zu MiB; hash %s\n", ram_peak() / MIB,
               vram / MIB, hash);
}

static bool run_bench(bench *b, error *err)
{
    if (!time_start(b, err))
        return false;
    report_limits(b);
    if (!time_pictures(b, err) || !time_depths(b, err))
        return false;
    report_totals(b);
    return true;
}

bool bench_run(const options *o, error *err)
{
    stream_flush_each_line(stdout);
    bench b = {.o = o, .result = json_object_new_object()};
    bool ok = run_bench(&b, err);
    json_object_put(b.result);
    workload_close(&b.w);
    return ok;
}
