/* graph.c - launching: a window is recorded once and then replayed as one graph.
 *
 * To profile, each kernel notes the device's clock when its inputs are ready. The time from one
 * note to the next is what that kernel adds to the pass, overlap and all. */
#include <stdio.h>

#include "gpu/internal.h"

#define KERNEL_NAME(name) #name,
static const char *const kernel_names[] = {KERNELS(KERNEL_NAME)};

void gpu_launch_kernel(gpu_device *g, kernel_id kernel, grid groups, int threads, int smem_bytes,
                       const void *args)
{
    gpu_launch launch = {
        kernel, {groups.x, MAX(groups.y, 1), MAX(groups.z, 1)}, threads, smem_bytes, args, NULL};
    recorded_run *run = g->current;
    if (run && run->trace && run->launches < MAX_TRACED) {
        run->trace[run->launches] = (traced_launch){g->scope, kernel, g->scope_bytes};
        launch.stamp = g->stamps + run->launches;
    }
    if (run)
        run->launches++;
    g->scope_bytes = 0;
    g->runtime->launch(g->card, &launch);
}

bool gpu_runs_prepare(gpu_device *g, error *err)
{
    g->graphs = ARENA_NEW(&g->memory, recorded_run, (size_t)MAX(g->limits.graphs, 1), err);
    g->n_graphs = g->graphs ? MAX(g->limits.graphs, 1) : 0;
    if (!g->graphs || !g->base.profiling)
        return g->graphs;
    traced_launch *traces =
        ARENA_NEW(&g->memory, traced_launch, (size_t)(g->n_graphs + 1) * MAX_TRACED, err);
    g->stamps_copy = ARENA_NEW(&g->memory, uint64_t, MAX_TRACED, err);
    g->stamps =
        gpu_alloc(&g->base, MEMORY_DEVICE, MAX_TRACED * sizeof *g->stamps, "the profile", err);
    g->direct.trace = traces;
    for (int i = 0; traces && i < g->n_graphs; i++)
        g->graphs[i].trace = traces + (i + 1) * MAX_TRACED;
    return traces && g->stamps_copy && g->stamps;
}

void gpu_drop_graphs(gpu_device *g)
{
    for (recorded_run *run = g->graphs; run < g->graphs + g->n_graphs; run++) {
        if (run->graph)
            g->runtime->drop(g->card, run->graph);
        *run = (recorded_run){.trace = run->trace};
    }
}

void gpu_profile_scope(device *d, const char *name)
{
    ((gpu_device *)d)->scope = name;
}

static void issue(gpu_device *g, recorded_run *run, device_work *work, void *context)
{
    g->current = run;
    run->launches = 0;
    work(context);
    if (run->trace) /* a kernel with nothing to do marks the end */
        gpu_launch_kernel(g, KERNEL_scatter, (grid){.x = 1}, g->facts.lanes, 0, &(scatter_op){0});
}

/* The key's recording, or else the one that has gone unused for longest. */
static recorded_run *place_for(gpu_device *g, uint32_t key)
{
    recorded_run *stalest = g->graphs;
    for (recorded_run *run = g->graphs; run < g->graphs + g->n_graphs; run++) {
        if (run->key == key)
            return run;
        if (run->last_use < stalest->last_use)
            stalest = run;
    }
    return stalest;
}

static recorded_run *recording_of(gpu_device *g, uint32_t key, device_work *work, void *context)
{
    recorded_run *run = place_for(g, key);
    run->last_use = ++g->replays;
    if (run->key == key)
        return run;
    if (run->graph)
        g->runtime->drop(g->card, run->graph);
    g->runtime->record(g->card);
    issue(g, run, work, context);
    run->graph = g->runtime->end_record(g->card);
    run->key = key;
    return run;
}

void gpu_run(device *d, uint32_t key, device_work *work, void *context)
{
    gpu_device *g = (gpu_device *)d;
    miss_server_attend(g->misses, true);
    if (!key) {
        issue(g, &g->direct, work, context);
        return;
    }
    residency_before_window(g);
    if (d->about.graphs)
        g->current = recording_of(g, key, work, context);
    else
        issue(g, &g->direct, work, context);
    if (g->current->graph)
        g->runtime->replay(g->card, g->current->graph);
    residency_during_window(g);
}

static void read_stamps(gpu_device *g, const recorded_run *run)
{
    int count = MIN(run->launches, MAX_TRACED);
    g->base.ops->copy(&g->base, g->stamps_copy, g->stamps, (size_t)count * sizeof *g->stamps);
    for (int i = 0; i + 1 < count; i++) {
        char name[sizeof g->base.scopes->name];
        snprintf(name, sizeof name, "%s: %s", run->trace[i].scope,
                 kernel_names[run->trace[i].kernel]);
        device_record_scope(&g->base, name,
                            1e-9 * (double)(int64_t)(g->stamps_copy[i + 1] - g->stamps_copy[i]),
                            run->trace[i].bytes);
    }
}

/* A graph gave up waiting. If the CPU answers after all, the card is made ready for a second try.
 */
static bool recover(gpu_device *g)
{
    if (!miss_server_await(g->misses, g->experts.policy.timeout))
        return false;
    g->mail.head->fault = MAIL_SOUND;
    g->runtime->clear(g->card, &g->routing->overdue, sizeof g->routing->overdue);
    g->counters.overdue_runs++;
    return true;
}

static bool check_host(gpu_device *g, error *err)
{
    mail_fault fault = g->misses ? g->mail.head->fault : MAIL_SOUND;
    g->base.stuck |= fault != MAIL_SOUND;
    if ((g->model && !model_check_files(g->model, err)) ||
        (g->host.store && !store_check(g->host.store, &g->base, err)))
        return false;
    if (g->host.store && !g->experts.policy.no_read_ahead)
        store_read_ahead(g->host.store);
    return fault == MAIL_SOUND || error_set(err, "%s: %s within %g s", g->base.about.name,
                                            miss_server_has_torn_request(g->misses)
                                                ? "the card's question did not reach the CPU whole"
                                                : mail_fault_text(fault),
                                            g->experts.policy.timeout);
}

bool gpu_finish(device *d, error *err)
{
    gpu_device *g = (gpu_device *)d;
    g->runtime->wait(g->card, QUEUE_MAIN);
    bool overdue = gpu_is_in_graph(g) && g->misses && g->mail.head->fault && recover(g);
    miss_server_attend(g->misses, false);
    if (g->current) {
        g->counters.kernel_launches += (uint64_t)g->current->launches;
        if (g->current->trace)
            read_stamps(g, g->current);
    }
    g->current = NULL;
    d->overdue = false;
    if (g->runtime->fault(g->card))
        return error_set(err, "%s: %s", d->about.name, g->runtime->fault(g->card));
    if (!check_host(g, err))
        return false;
    d->overdue = overdue;
    return !overdue ||
           error_set(err, "%s: a missed expert came too late for a graph", d->about.name);
}
