/* cards.c - the fake driver's cards, contexts and modules. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fake.h"

static struct driver_context_ contexts[MODULE_MAX_CARDS];
static _Thread_local driver_context current;

double setting(const char *name, double otherwise)
{
    const char *text = getenv(name);
    return text ? strtod(text, NULL) : otherwise;
}

void require(bool rule, const char *otherwise)
{
    if (rule)
        return;
    fprintf(stderr, "fake driver: %s\n", otherwise);
    abort();
}

static driver_status injected(const char *call)
{
    const char *failing = getenv("FAKE_FAILS");
    return failing && !strcmp(failing, call) ? STATUS_UNKNOWN : 0;
}

driver_status cuGetErrorString(driver_status status, const char **text)
{
    *text = status == STATUS_INVALID_VALUE ? "invalid argument"
            : status == STATUS_NO_MEMORY   ? "out of memory"
            : status == STATUS_NO_CARD     ? "no device is detected"
            : status == STATUS_NOT_FOUND   ? "named symbol not found"
            : status == STATUS_TIMEOUT     ? "the launch timed out"
            : status == STATUS_UNKNOWN     ? "unknown error"
                                           : NULL;
    return *text ? 0 : STATUS_INVALID_VALUE;
}

/* ---- Cards */

/* 0 past the last. */
size_t card_bytes(int card)
{
    const char *at = getenv("FAKE_CARDS");
    for (at = at ? at : "8192"; at && card; card--)
        at = strchr(at + 1, ',');
    return at ? strtoul(at + (*at == ','), NULL, 10) * MIB : 0;
}

static int architecture(void)
{
    return (int)setting("FAKE_ARCHITECTURE", 86);
}

int smem_bytes(void)
{
    return (architecture() < 80 ? 64 : 99) << 10;
}

driver_status cuInit(unsigned flags)
{
    require(!flags, "cuInit takes no flags");
    return card_bytes(0) ? injected(__func__) : STATUS_NO_CARD;
}

driver_status cuDriverGetVersion(int *version)
{
    *version = (int)setting("FAKE_VERSION", 13000);
    return injected(__func__);
}

driver_status cuDeviceGetCount(int *count)
{
    for (*count = 0; card_bytes(*count); ++*count)
        continue;
    return injected(__func__);
}

driver_status cuDeviceGet(int *card, int index)
{
    require(card_bytes(index), "there is no such card");
    *card = index;
    return injected(__func__);
}

driver_status cuDeviceGetName(char *name, int bytes, int card)
{
    snprintf(name, (size_t)bytes, "fake card %d", card);
    return injected(__func__);
}

driver_status cuDeviceGetPCIBusId(char *text, int bytes, int card)
{
    snprintf(text, (size_t)bytes, "FFFF:%02X:00.0", card);
    return injected(__func__);
}

driver_status cuDeviceTotalMem_v2(size_t *bytes, int card)
{
    *bytes = card_bytes(card);
    return injected(__func__);
}

driver_status cuDeviceGetAttribute(int *value, card_attribute which, int card)
{
    require(card_bytes(card), "there is no such card");
    *value = which == CUDA_WARP_SIZE    ? LANES
             : which == CUDA_PROCESSORS ? 2
             : which == CUDA_WATCHDOG   ? getenv("FAKE_WATCHDOG_MS") != NULL
             : which == CUDA_INTEGRATED ? 0
             : which == CUDA_MAJOR      ? architecture() / 10
             : which == CUDA_MINOR      ? architecture() % 10
             : which == CUDA_SMEM_BYTES ? smem_bytes()
                                        : -1;
    return *value < 0 ? STATUS_INVALID_VALUE : injected(__func__);
}

/* ---- Contexts */

driver_status cuDevicePrimaryCtxRetain(driver_context *context, int card)
{
    if (injected(__func__))
        return STATUS_NO_MEMORY;
    *context = &contexts[card];
    if (!contexts[card].users)
        contexts[card] = (struct driver_context_){.card = card, .machine = emu_machine_new()};
    require(contexts[card].machine, "out of memory");
    contexts[card].users++;
    return 0;
}

driver_status cuDevicePrimaryCtxRelease_v2(int card)
{
    require(contexts[card].users, "a context is released that was not retained");
    if (!--contexts[card].users)
        emu_machine_free(contexts[card].machine);
    return 0;
}

__attribute__((destructor)) static void write_log(void)
{
    FILE *log = getenv("FAKE_LOG") ? fopen(getenv("FAKE_LOG"), "w") : NULL;
    if (!log)
        return;
    for (driver_context c = contexts; c < contexts + MODULE_MAX_CARDS; c++)
        if (c->machine)
            fprintf(
                log,
                "card %d left %d launches %ld early %ld branched %ld replays %ld side_copies %ld\n",
                c->card, c->objects, c->launches, c->early_launches, c->branched, c->replays,
                c->side_copies);
    fclose(log);
}

driver_status cuCtxSetCurrent(driver_context context)
{
    current = context;
    return injected(__func__);
}

driver_context current_context(void)
{
    require(current && current->users, "the thread has no context");
    return current;
}

driver_status enter(const char *call)
{
    require(!current_context()->unflushed, "a graph or a side copy was left in its batch");
    return current->fault ? current->fault : injected(call);
}

void *new_object(size_t bytes)
{
    void *object = calloc(1, bytes);
    require(object, "out of memory");
    current_context()->objects++;
    return object;
}

void free_object(void *object)
{
    current_context()->objects--;
    free(object);
}

/* ---- Modules */

/* A real image stands for all kernels. One of images.c is the digit 0 or 1, for every other one. */
struct driver_module_ {
    driver_context context;
    char image;
};

driver_status cuModuleLoadData(driver_module *module, const void *image)
{
    ENTER();
    if (architecture() < 75)
        return STATUS_NO_CODE;
    *module = new_object(sizeof **module);
    **module = (struct driver_module_){.context = current, .image = *(const char *)image};
    return 0;
}

driver_status cuModuleUnload(driver_module module)
{
    require(module->context == current_context(), "a module of another context");
    free_object(module);
    return 0;
}

driver_status cuModuleGetFunction(driver_function *function, driver_module module, const char *name)
{
    ENTER();
    require(module->context == current, "a module of another context");
    for (kernel_id kernel = 0; kernel < KERNEL_COUNT; kernel++) {
        char own[64];
        snprintf(own, sizeof own, "hearth_%s", kernel_name(kernel));
        if (strcmp(name, own) != 0 || module->image == "10"[kernel % 2])
            continue;
        *function = &current->functions[kernel];
        if (!(*function)->context)
            **function = (struct driver_function_){
                .context = current, .kernel = kernel, .most_smem_bytes = 48 << 10};
        return 0;
    }
    return STATUS_NOT_FOUND;
}

driver_status cuFuncGetAttribute(int *value, function_attribute which, driver_function function)
{
    ENTER();
    require(function->context == current, "a kernel of another context");
    *value = which == CUDA_PTX_VERSION ? architecture() : 0;
    return which == CUDA_PTX_VERSION || which == CUDA_FIXED_SMEM ? 0 : STATUS_INVALID_VALUE;
}

driver_status cuFuncSetAttribute(driver_function function, function_attribute which, int value)
{
    ENTER();
    require(function->context == current, "a kernel of another context");
    if (which != CUDA_MOST_LAUNCH_SMEM)
        return which == CUDA_CARVEOUT && value <= 100 ? 0 : STATUS_INVALID_VALUE;
    function->most_smem_bytes = value;
    return value <= smem_bytes() ? 0 : STATUS_INVALID_VALUE;
}
