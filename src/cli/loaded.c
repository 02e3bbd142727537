#include "cli/loaded.h"

#include <math.h>
#include <string.h>

#include "base/system.h"
#include "cli/locate.h"
#include "cli/progress.h"
#include "device/kv_types.h"
#include "gpu/gpu.h"

static int or_zero(int value)
{
    return value == AUTO ? 0 : value;
}

static engine_switch switch_of(const char *word)
{
    return !strcmp(word, "on") ? SWITCH_ON : !strcmp(word, "off") ? SWITCH_OFF : SWITCH_AUTO;
}

static engine_config config_of(loaded *l, const options *o, int slots)
{
    return (engine_config){
        .device = o->device,
        .cpu_kernels = o->cpu_kernels,
        .workers = or_zero(o->workers),
        .affinity = !strcmp(o->affinity, "all")       ? AFFINITY_ALL
                    : !strcmp(o->affinity, "p-cores") ? AFFINITY_P_CORES
                                                      : AFFINITY_AUTO,
        .vram_budget = (size_t)or_zero(o->vram_budget_mib) * MIB,
        .vram_reserve =
            o->vram_reserve_mib == AUTO ? RESERVE_AUTO : (size_t)o->vram_reserve_mib * MIB,
        .ram = (size_t)or_zero(o->ram_gib) * GIB,
        .only_plans = o->command == CMD_INFO,
        .experts = expert_policy_of(l, o),
        .graphs = switch_of(o->graphs),
        .host_experts = switch_of(o->host_experts),
        .checked_handshake = switch_of(o->checked_handshake),
        .context = or_zero(o->max_context),
        .n_seqs = slots,
        .chunk = or_zero(o->prefill),
        .kv = kv_type_named(o->kv),
        .kv_resident = o->kv_resident == AUTO ? KV_RESIDENT_AUTO : o->kv_resident,
        .draft_script = strcmp(o->draft_vocab, "all") ? o->draft_vocab : NULL,
        .hc_q8 = o->hc_q8,
        .profile = o->profile,
        .routing_log = o->dump_routing,
        .progress = o->progress,
    };
}

static bool plan(loaded *l, const options *o, int slots, error *err)
{
    engine_config config = config_of(l, o, slots);
    if (l->engine)
        return engine_replan(l->engine, &config, err);
    l->engine = engine_new(l->model, l->tokenizer, &config, err);
    return l->engine;
}

/* Only the first plan tells which card this is, so tuned settings take a second. */
static bool plan_as_tuned(loaded *l, const options *o, int slots, error *err)
{
    char path[PATH_BYTES];
    options tuned = *o;
    if (!tuning_path(l->model, engine_device_facts(l->engine), path, err) || !file_exists(path))
        return true;
    if (!tuning_read(&l->tuned, path, err) && o->log)
        fprintf(o->log, "note     tuned settings are ignored: %s\n", err->text);
    return tuning_apply(&l->tuned, &tuned, err) &&
           (tuning_is_empty(&l->tuned) || plan(l, &tuned, slots, err));
}

bool loaded_open(loaded *l, const options *o, int slots, error *err)
{
    char path[PATH_BYTES];
    l->log = o->log;
    if (!model_locate(o->operands[0], path, err))
        return false;
    bool needless = o->spec == 0 && !o->mtp && !o->dump_draft_logits;
    l->model = model_open(path, needless ? "none" : o->mtp, err);
    l->tokenizer = l->model ? tokenizer_new(l->model->file, err) : NULL;
    return l->tokenizer && plan(l, o, slots, err) &&
           (o->no_tuning || plan_as_tuned(l, o, slots, err));
}

bool loaded_start(const loaded *l, const options *o, error *err)
{
    loaded_describe_plan(l, o, stderr);
    bool ok = engine_load(l->engine, err);
    progress_end();
    if (ok)
        loaded_print_notices(l);
    return ok;
}

void loaded_print_notices(const loaded *l)
{
    char *notices = engine_notices(l->engine), *rest;
    for (char *line = strtok_r(notices, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        fprintf(stderr, "note     %s\n", line);
    notices[0] = 0;
}

void loaded_close(loaded *l)
{
    if (l->engine && engine_is_stuck(l->engine))
        return;
    if (l->engine)
        expert_profile_save(l);
    engine_free(l->engine);
    tokenizer_free(l->tokenizer);
    model_close(l->model);
    *l = (loaded){0};
}

static float chosen(const loaded *l, float given, const char *key, double otherwise, double high)
{
    double value;
    if (!isnan(given))
        return given;
    bool usable =
        gguf_number(gguf_find(l->model->file, key), 0, &value) && value >= 0 && value <= high;
    return (float)(usable ? value : otherwise);
}

reply_settings loaded_reply_settings(const loaded *l, const options *o)
{
    sampling how = {
        .temperature = chosen(l, o->temperature, "general.sampling.temp", 0.7, 100),
        .top_k = o->top_k == AUTO ? (int)chosen(l, NAN, "general.sampling.top_k", 20, 1 << 20)
                                  : o->top_k,
        .top_p = chosen(l, o->top_p, "general.sampling.top_p", 0.95, 1),
        .min_p = chosen(l, o->min_p, "general.sampling.min_p", 0, 1),
        .presence_penalty = isnan(o->presence_penalty) ? 0 : o->presence_penalty,
        .frequency_penalty = isnan(o->frequency_penalty) ? 0 : o->frequency_penalty,
        .repeat_penalty = isnan(o->repeat_penalty) ? 1 : o->repeat_penalty,
        .seed = o->seed == AUTO ? random_seed() : (uint64_t)o->seed,
    };
    return (reply_settings){.sampling = how,
                            .drafts = o->spec == AUTO ? DRAFTS_AUTO : o->spec,
                            .draft_min_p = o->spec_min_p};
}
