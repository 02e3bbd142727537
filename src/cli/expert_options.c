/* expert_options.c - where the options put the experts, and their heat from one run to the next. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/user_folder.h"
#include "cli/loaded.h"
#include "experts/policy.h"

/* Measurements neither use nor disturb what real work has taught. */
static bool keeps_profile(const options *o)
{
    return o->command & (CMD_RUN | CMD_SERVE);
}

static const char *unless_none(const char *path)
{
    return strcmp(path, "none") ? path : NULL;
}

static bool profile_path(uint64_t model_sum, char path[PATH_BYTES])
{
    char name[64];
    snprintf(name, sizeof name, "experts-%016" PRIx64 ".profile", model_sum);
    return user_path(USER_CACHE, name, path, &(error){0});
}

/* A profile of version 1 is named by another sum, and passes to the first model that has it. */
static bool find_usual_profile(loaded *l)
{
    char older[PATH_BYTES];
    if (!profile_path(l->model->samples, l->usual_profile))
        return false;
    if (!file_exists(l->usual_profile) && profile_path(model_experts_sum(l->model), older))
        (void)rename(older, l->usual_profile);
    return true;
}

expert_policy expert_policy_of(loaded *l, const options *o)
{
    bool usual = keeps_profile(o) && l->model->shape.experts_used && find_usual_profile(l);
    bool has_budget = !isnan(o->resident_budget_gib);
    l->profile_to = o->expert_profile_save ? unless_none(o->expert_profile_save)
                    : usual                ? l->usual_profile
                                           : NULL;
    return (expert_policy){
        .slots = o->expert_cache,
        .swaps = o->adapt_swaps == AUTO ? DEFAULT_SWAPS : o->adapt_swaps,
        .pcie_frac = o->pcie_frac,
        .stored = o->resident_experts || o->stream_experts || has_budget,
        .ram_bytes = o->stream_experts ? 0
                     : has_budget      ? (size_t)((double)o->resident_budget_gib * GIB)
                                       : SIZE_MAX,
        .no_read_ahead = !strcmp(o->io_prefetch, "off"),
        .pack = o->pack,
        .pack_progress = o->progress,
        .fills_later = o->command & CMD_SERVE,
        .never_lent = o->no_prefill_borrow,
        .tail_skip = o->route_tail_skip,
        .profile = o->expert_profile                        ? unless_none(o->expert_profile)
                   : usual && file_exists(l->usual_profile) ? l->usual_profile
                                                            : NULL,
        .profile_to = l->profile_to,
        .timeout = o->miss_timeout,
    };
}

void expert_profile_save(const loaded *l)
{
    error why;
    if (l->profile_to && engine_caches_experts(l->engine) &&
        !engine_save_profile(l->engine, l->profile_to, &why) && l->log)
        fprintf(l->log, "note     the experts' profile is not saved: %s\n", why.text);
}
