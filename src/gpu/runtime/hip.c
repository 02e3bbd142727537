/* hip.c - the GPU runtime on HIP's library, for AMD cards. */
#include <stdio.h>
#include <string.h>

#include "gpu/runtime/driver.h"

extern const char *const hip_images[];

static const char *explain(const driver_api *api, driver_status status)
{
    return api->hipGetErrorString(status);
}

static void select_card(gpu *g)
{
    g->api.hipSetDevice(g->card);
}

static bool open_card(gpu *g, gpu_facts *facts)
{
    char name[80] = "";
    int version;
    hip_properties card;
    if (!CHECK(hipSetDevice, g->card) || !CHECK(version, &version) ||
        !CHECK(card_name, name, sizeof name - 1, g->card) ||
        !CHECK(hipGetDeviceProperties, &card, g->card))
        return false;
    facts->features = HIP_FEATURES;
    snprintf(facts->name, sizeof facts->name, "%s (HIP)", name);
    snprintf(facts->architecture, sizeof facts->architecture, "%.*s",
             (int)strcspn(card.architecture, ":"), card.architecture); /* features follow a colon */
    snprintf(facts->driver, sizeof facts->driver, "HIP %d.%d", version / 10000000,
             version / 100000 % 100);
    return CHECK(card_value, &facts->lanes, HIP_WARP_SIZE, g->card) &&
           CHECK(card_value, &facts->processors, HIP_PROCESSORS, g->card) &&
           CHECK(card_value, &facts->smem_bytes, HIP_SMEM_BYTES, g->card);
}

static void close_card(gpu *g, bool resets)
{
    if (!resets)
        return;
    select_card(g);
    g->api.hipDeviceReset();
}

static void launch(gpu *g, const gpu_launch *l)
{
    void *arguments[] = {(void *)l->args, (void *)&l->stamp};
    CHECK_ON_CARD(hipModuleLaunchKernel, g->kernels[l->kernel], (unsigned)l->groups[0],
                  (unsigned)l->groups[1], (unsigned)l->groups[2], (unsigned)l->threads, 1, 1,
                  (unsigned)l->smem_bytes, driver_stream_for(g, l), arguments, NULL);
}

#define IMPORT_COMMON(name, cuda, hip, parameters) {#hip, offsetof(driver_api, name)},
#define IMPORT_OWN(result, name, parameters) {#name, offsetof(driver_api, name)},
static const driver_import imports[] = {COMMON_CALLS(IMPORT_COMMON) HIP_CALLS(IMPORT_OWN){0}};

static const card_maker amd = {
    .library = DRIVER_HIP,
    .no_library = "AMD's HIP library, amdhip64, is not installed",
    .no_card = "no AMD card was found; on Linux, is amdgpu loaded, and may you use /dev/kfd?",
    .architectures = "add it to HEARTH_HIP_ARCHITECTURES",
    .imports = imports,
    .images = hip_images,
    .integrated = HIP_INTEGRATED,
    /* The card does not cache coherent memory, so a running kernel and the host can talk in it. */
    .host_alloc_flags = HIP_HOST_ALLOC_COHERENT,
    .explain = explain,
    .open = open_card,
    .close = close_card,
    .select = select_card,
};

static int list_amd(gpu_listing cards[MODULE_MAX_CARDS], char *why, size_t why_bytes)
{
    return driver_list(&amd, cards, why, why_bytes);
}

static gpu *open_amd(int index, gpu_facts *facts, char *why, size_t why_bytes)
{
    return driver_open(&amd, index, facts, why, why_bytes);
}

__attribute__((visibility("default"))) const gpu_runtime hearth_gpu_runtime = {
    DRIVER_RUNTIME, .list = list_amd, .open = open_amd, .launch = launch};
