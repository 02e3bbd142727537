/* graph.c - launching: a decode step is recorded once and then replayed as one graph.
 *
 * To profile, each kernel notes the device's clock when its inputs are ready. The time from one
 * note to the next is what that kernel adds to the pass, overlap and all. */
#include <stdio.h>

#include "gpu/internal.h"

void gpu_launch_kernel(gpu_device *g, kernel_id kernel, grid groups, int threads, int smem_bytes,
                       const void *args)
{
    gpu_launch launch = {.kernel = kernel,
                         .groups = {groups.x, MAX(groups.y, 1), MAX(groups.z, 1)},
                         .threads = threads,
                         .smem_bytes = smem_bytes,
                         .args = args};
    recorded_run *run = g->current;
    if (run && run->trace && run->launches < MAX_TRACED) {
        run->trace[run->launches] =
            (traced_launch){.scope = g->scope, .kernel = kernel, .bytes = g->scope_bytes};
        launch.stamp = g->stamps + run->launches;
    }
    if (run)
        run->launches++;
    g->scope_bytes = 0;
    g->runtime->launch(g->card, &launch);
}

void gpu_launch_on_branch(gpu_device *g, kernel_id kernel, int groups, int threads,
                          const void *args)
{
    g->current->branched++;
    g->runtime->launch(g->card, &(gpu_launch){.kernel = kernel,
                                              .groups = {groups, 1, 1},
                                              .threads = threads,
                                              .args = args,
                                              .on_branch = true});
}

void gpu_launch_variant(gpu_device *g, const gpu_variant *v, grid groups, int threads,
                        int more_smem_bytes, const void *args)
{
    g->variants_launched |= UINT64_C(1) << gpu_variant_index(v);
    gpu_launch_kernel(g, v->kernel, groups, threads, v->smem_bytes + more_smem_bytes, args);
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
    g->stamps = g->base.ops->alloc(&g->base, MEMORY_DEVICE, MAX_TRACED * sizeof *g->stamps,
                                   "the profile", err);
    g->direct.trace = traces;
    for (int i = 0; traces && i < g->n_graphs; i++)
        g->graphs[i].trace = traces + (i + 1) * MAX_TRACED;
    return traces && g->stamps_copy && g->stamps;
}

void gpu_drop_graphs(device *d)
{
    gpu_device *g = (gpu_device *)d;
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
    run->launches = run->branched = 0;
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
    if (key && d->about.graphs)
        g->current = recording_of(g, key, work, context);
    else
        issue(g, &g->direct, work, context);
    if (g->current->graph)
        g->runtime->replay(g->card, g->current->graph);
}

static void read_stamps(gpu_device *g, const recorded_run *run)
{
    int count = MIN(run->launches, MAX_TRACED);
    g->base.ops->copy(&g->base, g->stamps_copy, g->stamps, (size_t)count * sizeof *g->stamps);
    for (int i = 0; i + 1 < count; i++) {
        char name[sizeof g->base.scopes->name];
        snprintf(name, sizeof name, "%s: %s", run->trace[i].scope,
                 kernel_name(run->trace[i].kernel));
        device_record_scope(&g->base, name,
                            1e-9 * (double)(int64_t)(g->stamps_copy[i + 1] - g->stamps_copy[i]),
                            run->trace[i].bytes);
    }
}

bool gpu_finish(device *d, error *err)
{
    gpu_device *g = (gpu_device *)d;
    g->runtime->wait(g->card, QUEUE_MAIN);
    if (g->current) {
        g->launches += (uint64_t)(g->current->launches + g->current->branched);
        if (g->current->trace)
            read_stamps(g, g->current);
    }
    g->current = NULL;
    const char *fault = g->runtime->fault(g->card);
    return !fault || error_set(err, "device %s, %s: %s", d->about.id, d->about.name, fault);
}
