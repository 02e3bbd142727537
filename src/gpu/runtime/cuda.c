/* cuda.c - the GPU runtime on NVIDIA's driver. From Hopper on, each kernel starts while the one
 * before it still runs, and fetches its weights until that one's results are ready. */
#include <stdatomic.h>
#include <stdio.h>

#include "gpu/runtime/driver.h"

#ifndef PORTABLE_FORMS /* see cuda_kernel.h */
#define PORTABLE_FORMS 0
#endif

extern const char *const cuda_images[];
extern const int cuda_images_release; /* of the toolkit that made them, such as 13 */

static const char *explain(const driver_api *api, driver_status status)
{
    const char *text = NULL;
    return !api->cuGetErrorString(status, &text) && text ? text : "an unknown fault";
}

static void select_card(gpu *g)
{
    g->api.cuCtxSetCurrent(g->context);
}

static bool read_facts(gpu *g, gpu_facts *facts)
{
    char name[72] = "";
    int version, major, minor, watchdog;
    if (!CHECK(version, &version) || !CHECK(card_name, name, sizeof name - 1, g->card) ||
        !CHECK(card_value, &major, CUDA_MAJOR, g->card) ||
        !CHECK(card_value, &minor, CUDA_MINOR, g->card) ||
        !CHECK(card_value, &watchdog, CUDA_WATCHDOG, g->card) ||
        !CHECK(card_value, &facts->lanes, CUDA_WARP_SIZE, g->card) ||
        !CHECK(card_value, &facts->processors, CUDA_PROCESSORS, g->card) ||
        !CHECK(card_value, &facts->smem_bytes, CUDA_SMEM_BYTES, g->card))
        return false;
    facts->has_watchdog = watchdog;
    facts->features = ~0u; /* the images have an entry for every kernel: see cuda_kernel.h */
    snprintf(facts->name, sizeof facts->name, "%s (CUDA%s)", name,
             PORTABLE_FORMS ? ", portable forms" : "");
    snprintf(facts->architecture, sizeof facts->architecture, "sm_%d%d", major, minor);
    snprintf(facts->driver, sizeof facts->driver, "NVIDIA, for CUDA %d.%d", version / 1000,
             version % 1000 / 10);
    return version / 1000 >= cuda_images_release ||
           driver_fail(g, "the driver is too old: it is for CUDA %d, and these kernels need %d",
                       version / 1000, cuda_images_release);
}

static bool open_card(gpu *g, gpu_facts *facts)
{
    driver_context context;
    if (!read_facts(g, facts) || !CHECK(cuDevicePrimaryCtxRetain, &context, g->card))
        return false;
    g->context = context;
    return CHECK(cuCtxSetCurrent, context);
}

/* A card's primary context is shared with whatever else in the process uses CUDA, and ends when
 * the last of them lets go. It is slow to make, so one hold on it is kept until a close resets. */
static void close_card(gpu *g, bool resets)
{
    static atomic_bool kept[MODULE_MAX_CARDS];
    if (!g->context)
        return;
    if (atomic_exchange(&kept[g->index], !resets))
        g->api.cuDevicePrimaryCtxRelease_v2(g->card);
    if (resets)
        g->api.cuDevicePrimaryCtxRelease_v2(g->card);
}

/* One split of the cache for all kernels, or two could not share a multiprocessor. */
static bool set_up_kernel(gpu *g, driver_function kernel, gpu_facts *facts)
{
    int generation, fixed_smem;
    if (!CHECK_ON_CARD(cuFuncGetAttribute, &generation, CUDA_PTX_VERSION, kernel) ||
        !CHECK_ON_CARD(cuFuncGetAttribute, &fixed_smem, CUDA_FIXED_SMEM, kernel))
        return false;
    g->overlaps = !PORTABLE_FORMS && generation >= 90;
    facts->features = CUDA_FEATURES(PORTABLE_FORMS ? 0 : 10 * generation);
    return CHECK_ON_CARD(cuFuncSetAttribute, kernel, CUDA_MOST_LAUNCH_SMEM,
                         facts->smem_bytes - fixed_smem) &&
           CHECK_ON_CARD(cuFuncSetAttribute, kernel, CUDA_CARVEOUT, CUDA_CARVEOUT_MOST_SMEM);
}

/* A kernel's first launch can cost VRAM, as when the driver enlarges every thread's stack. So each
 * is launched now, before the experts take what is left, in the shape that cuda_kernel.h ignores.
 */
static bool launch_idly(gpu *g, gpu_facts *facts)
{
    static char zeros[4096]; /* the most that a kernel's arguments may take */
    cuda_launch_config config = {
        .groups = {1, 1, 1}, .threads = {1, 1, 2}, .stream = g->queues[QUEUE_MAIN]};
    size_t before, after, total;
    driver_memory(g, &before, &total);
    for (int i = 0; i < KERNEL_COUNT; i++)
        CHECK_ON_CARD(cuLaunchKernelEx, &config, g->kernels[i], (void *[]){zeros, zeros}, NULL);
    driver_wait(g, QUEUE_MAIN);
    driver_memory(g, &after, &total);
    facts->launch_bytes = before - MIN(after, before);
    return !driver_fault(g);
}

static bool prepare_kernels(gpu *g, gpu_facts *facts)
{
    for (int i = 0; i < KERNEL_COUNT; i++)
        if (!set_up_kernel(g, g->kernels[i], facts))
            return false;
    return launch_idly(g, facts);
}

static void launch(gpu *g, const gpu_launch *l)
{
    bool overlaps = g->overlaps && !l->on_branch;
    cuda_launch_attribute early = {.id = CUDA_START_EARLY, .value.allowed = 1};
    cuda_launch_config config = {
        .groups = {(unsigned)l->groups[0], (unsigned)l->groups[1], (unsigned)l->groups[2]},
        .threads = {(unsigned)l->threads, 1, 1},
        .smem_bytes = (unsigned)l->smem_bytes,
        .stream = driver_stream_for(g, l),
        .attributes = overlaps ? &early : NULL,
        .n_attributes = overlaps,
    };
    void *arguments[] = {(void *)l->args, (void *)&l->stamp};
    CHECK_ON_CARD(cuLaunchKernelEx, &config, g->kernels[l->kernel], arguments, NULL);
}

#define IMPORT_COMMON(name, cuda, hip, parameters) {#cuda, offsetof(driver_api, name)},
#define IMPORT_OWN(result, name, parameters) {#name, offsetof(driver_api, name)},
static const driver_import imports[] = {COMMON_CALLS(IMPORT_COMMON) CUDA_CALLS(IMPORT_OWN){0}};

static const card_maker nvidia = {
    .library = DRIVER_CUDA,
    .no_library = "no NVIDIA driver is installed",
    .no_card = "NVIDIA's driver finds no card",
    .architectures = "HEARTH_CUDA_ARCHITECTURES takes 75 and later",
    .imports = imports,
    .images = cuda_images,
    .integrated = CUDA_INTEGRATED,
    .explain = explain,
    .open = open_card,
    .prepare_kernels = prepare_kernels,
    .close = close_card,
    .select = select_card,
};

static int list_nvidia(gpu_listing cards[MODULE_MAX_CARDS], char *why, size_t why_bytes)
{
    return driver_list(&nvidia, cards, why, why_bytes);
}

static gpu *open_nvidia(int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    return driver_open(&nvidia, index, facts, why, why_bytes);
}

__attribute__((visibility("default"))) const gpu_runtime hearth_gpu_runtime = {
    DRIVER_RUNTIME, .list = list_nvidia, .open = open_nvidia, .launch = launch};
