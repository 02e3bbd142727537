#include "instance/instance.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "base/user_folder.h"
#include "device/kv_types.h"
#include "experts/policy.h"
#include "gpu/gpu.h"
#include "hub/names.h"
#include "instance/plan_text.h"

static const double USUAL_IDLE_SECONDS = 15 * 60;

/* ---- What the front end shows */

__attribute__((format(printf, 2, 3))) static void log_line(const instance *inst, const char *format,
                                                           ...)
{
    error line;
    va_list args;
    va_start(args, format);
    error_write_list(&line, format, args);
    va_end(args);
    if (inst->options.display.log)
        inst->options.display.log(line.text);
}

static void log_lines(const instance *inst, const char *label, const char *text)
{
    EACH_PART(line, text, '\n')
        if (line.length)
            log_line(inst, "%s%.*s", label, (int)line.length, line.data);
}

void instance_log_plan(const instance *inst)
{
    buffer text = {0};
    plan_describe(inst->engine, &inst->options, &inst->tuned, &text);
    log_lines(inst, "", buffer_slice(&text).data);
    buffer_free(&text);
}

void instance_log_notices(const instance *inst)
{
    char *notices = engine_notices(inst->engine);
    log_lines(inst, "note     ", notices);
    notices[0] = 0;
}

/* A progress_report takes no context, and is called on the thread that loads. */
static _Thread_local instance *being_loaded;

static void note_progress(const char *what, uint64_t done, uint64_t total)
{
    if (!being_loaded)
        return;
    being_loaded->progress = (double)done / (double)MAX(total, 1);
    if (being_loaded->options.display.progress)
        being_loaded->options.display.progress(what, done, total);
}

/* ---- The experts' profile, which carries their heat from one engine to the next */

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
static bool find_usual_profile(instance *inst)
{
    char older[PATH_BYTES];
    if (!profile_path(inst->model->samples, inst->usual_profile))
        return false;
    if (!file_exists(inst->usual_profile) && profile_path(model_experts_sum(inst->model), older))
        file_move(older, inst->usual_profile, &(error){0});
    return true;
}

static void choose_profiles(instance *inst)
{
    const options *o = &inst->options;
    if (keeps_profile(o) && inst->model->shape.experts_used && find_usual_profile(inst)) {
        inst->profile_to = inst->usual_profile;
        inst->profile_from = file_exists(inst->usual_profile) ? inst->usual_profile : NULL;
    }
    if (o->expert_profile)
        inst->profile_from = unless_none(o->expert_profile);
    if (o->expert_profile_save)
        inst->profile_to = unless_none(o->expert_profile_save);
}

void instance_save_profile(instance *inst)
{
    error why;
    if (!inst->profile_to || !engine_caches_experts(inst->engine))
        return;
    if (engine_save_profile(inst->engine, inst->profile_to, &why))
        inst->profile_from = inst->profile_to;
    else
        log_line(inst, "note     the experts' profile is not saved: %s", why.text);
}

/* ---- From options to a plan */

static expert_settings expert_policy_of(const instance *inst)
{
    const options *o = &inst->options;
    bool has_budget = !isnan(o->resident_budget_gib);
    return (expert_settings){
        .slots = o->expert_cache,
        .swaps = o->adapt_swaps == AUTO ? DEFAULT_SWAPS : o->adapt_swaps,
        .pcie_frac = o->pcie_frac,
        .stored = o->resident_experts || o->stream_experts || has_budget,
        .ram_bytes = o->stream_experts ? 0
                     : has_budget      ? (size_t)((double)o->resident_budget_gib * GIB)
                                       : SIZE_MAX,
        .no_read_ahead = !strcmp(o->io_prefetch, "off"),
        .pack = o->pack,
        .pack_progress = note_progress,
        .fills_later = o->command & CMD_SERVE,
        .never_lent = o->no_prefill_borrow,
        .tail_skip = o->route_tail_skip,
        .profile = inst->profile_from,
        .profile_to = inst->profile_to,
        .timeout = o->miss_timeout,
    };
}

static int or_zero(int value)
{
    return value == AUTO ? 0 : value;
}

static engine_switch switch_of(const char *word)
{
    return !strcmp(word, "on") ? SWITCH_ON : !strcmp(word, "off") ? SWITCH_OFF : SWITCH_AUTO;
}

static void set_cards(engine_config *config, const instance *inst)
{
    const options *o = &inst->options;
    config->device = *inst->devices ? inst->devices : o->device;
    config->split = inst->way                      ? inst->way
                    : !strcmp(o->split, "layers")  ? SPLIT_LAYERS
                    : !strcmp(o->split, "experts") ? SPLIT_EXPERTS
                                                   : SPLIT_AUTO;
    for (int i = 0; i < o->vram_budgets_mib.count; i++)
        config->vram_budgets[i] = (size_t)o->vram_budgets_mib.at[i] * MIB;
    for (int i = 0; i < o->layer_split.count; i++)
        config->layer_split[i] = o->layer_split.at[i];
}

/* Clients have been told the first plan's context, and the cached conversations have its cards'
 * numbers. So a later plan keeps both. */
static engine_config config_of(const instance *inst)
{
    const options *o = &inst->options;
    engine_config config = {
        .cpu_kernels = o->cpu_kernels,
        .workers = or_zero(o->workers),
        .affinity = !strcmp(o->affinity, "all")       ? AFFINITY_ALL
                    : !strcmp(o->affinity, "p-cores") ? AFFINITY_P_CORES
                                                      : AFFINITY_AUTO,
        .vram_reserve =
            o->vram_reserve_mib == AUTO ? RESERVE_AUTO : (size_t)o->vram_reserve_mib * MIB,
        .ram = (size_t)or_zero(o->ram_gib) * GIB,
        .only_plans = o->command & (CMD_INFO | CMD_PULL),
        .owns_card = o->command == CMD_SERVE,
        .experts = expert_policy_of(inst),
        .graphs = switch_of(o->graphs),
        .host_experts = switch_of(o->host_experts),
        .lookahead = switch_of(o->lookahead),
        .checked_handshake = switch_of(o->checked_handshake),
        .context = inst->context ? inst->context : or_zero(o->max_context),
        .n_seqs = inst->n_seqs,
        .chunk = or_zero(o->prefill),
        .kv = kv_type_named(o->kv),
        .kv_resident = o->kv_resident == AUTO ? KV_RESIDENT_AUTO : o->kv_resident,
        .draft_vocab =
            strcmp(o->draft_vocab, "all") != 0 && !o->dump_draft_logits ? o->draft_vocab : NULL,
        .hc_q8 = o->hc_q8,
        .profile = o->profile,
        .routing_log = o->dump_routing,
        .progress = note_progress,
    };
    set_cards(&config, inst);
    return config;
}

static bool make_engine(instance *inst, error *err)
{
    engine_config config = config_of(inst);
    inst->engine = engine_new(inst->model, inst->tokenizer, &config, err);
    return inst->engine;
}

/* Only the first plan tells which card this is, so tuned settings take a second. */
static bool replan_as_tuned(instance *inst, error *err)
{
    char path[PATH_BYTES];
    if (!tuning_path(inst->model, engine_device_facts(inst->engine), path, err) ||
        !file_exists(path))
        return true;
    if (!tuning_read(&inst->tuned, path, err))
        log_line(inst, "note     tuned settings are ignored: %s", err->text);
    if (!tuning_apply(&inst->tuned, &inst->options, err))
        return false;
    engine_config config = config_of(inst);
    return tuning_is_empty(&inst->tuned) || engine_replan(inst->engine, &config, err);
}

/* Half of the RAM that the model leaves; if it leaves little, enough for a few checkpoints. */
static size_t cache_ram(const instance *inst)
{
    if (inst->options.cache_ram_mib != AUTO)
        return (size_t)inst->options.cache_ram_mib * MIB;
    const memory_plan *p = engine_plan(inst->engine);
    size_t available = ram_available();
    size_t taken = model_count_bytes(inst->model).experts + p->host_kv + p->inputs;
    size_t spare = (available - MIN(taken, available)) / 2;
    return MIN(MAX(spare, MIN(GIB, available / 4)), 8 * GIB);
}

/* ---- Opening and closing */

bool model_locate(const char *name_or_path, char path[PATH_BYTES], error *err)
{
    model_name name;
    if (file_exists(name_or_path))
        return path_format(path, err, "%s", name_or_path);
    if (!model_name_is_meant(&name, name_or_path))
        return error_set(err, "%s: no such file, and no such name in `hearth pull --list`",
                         name_or_path);
    if (model_name_find(&name, path))
        return true;
    if (!name.entry)
        return error_set(err, "%s: no such file; if it is a repository, run `hearth pull %s`",
                         name_or_path, name_or_path);
    return error_set(err, "%s is a download of %.1f GB; to fetch it, run `hearth pull %s`",
                     name_or_path, catalog_gigabytes(name.entry), name_or_path);
}

const char *draft_asked_for(const options *o)
{
    return o->spec != 0 || o->mtp || o->dump_draft_logits ? o->mtp : "none";
}

bool instance_open(instance *inst, const char *name_or_path, const options *o, int n_seqs,
                   error *err)
{
    char path[PATH_BYTES];
    model *m =
        model_locate(name_or_path, path, err) ? model_open(path, draft_asked_for(o), err) : NULL;
    return m && instance_adopt(inst, m, o, n_seqs, err);
}

static void remember_cards(instance *inst)
{
    const card_set *cards = engine_cards(inst->engine);
    snprintf(inst->devices, sizeof inst->devices, "%s", cards->count ? "" : "cpu");
    for (int i = 0; i < cards->count; i++) {
        size_t used = strlen(inst->devices);
        snprintf(inst->devices + used, sizeof inst->devices - used, "%s%s", i ? "," : "",
                 cards->at[i].about.id);
        inst->cards[i] = cards->at[i].about;
    }
    inst->n_cards = cards->count;
    inst->way = cards->way;
    inst->device = *engine_device_facts(inst->engine);
}

/* A limit that is given wins over the file's other one too. */
static bool open_tower(instance *inst, error *err)
{
    const options *o = &inst->options;
    model *m = inst->model;
    if (!model_open_tower(m, o->mmproj, err))
        return false;
    tower *t = m->tower;
    if (!t)
        return true;
    if (o->image_max_tokens != AUTO)
        t->most_tokens = o->image_max_tokens;
    t->least_tokens =
        o->image_min_tokens != AUTO ? o->image_min_tokens : MIN(t->least_tokens, t->most_tokens);
    t->most_tokens = MAX(t->most_tokens, t->least_tokens);
    t->pad =
        m->picture_pad >= 0 ? m->picture_pad : tokenizer_find(inst->tokenizer, "<|image_pad|>");
    return true;
}

bool instance_adopt(instance *inst, model *m, const options *o, int n_seqs, error *err)
{
    inst->options = *o;
    inst->n_seqs = n_seqs;
    inst->model = m;
    if (!isnan(o->rope_scale))
        model_scale_rope(m, o->rope_scale);
    inst->tokenizer = tokenizer_new(m->file, err);
    if (!inst->tokenizer || !reply_style_open(&inst->style, m->file, inst->tokenizer, err) ||
        !open_tower(inst, err))
        return false;
    choose_profiles(inst);
    if (!make_engine(inst, err))
        return false;
    if (!o->no_tuning && !replan_as_tuned(inst, err)) {
        engine_free(inst->engine); /* which may have no device */
        inst->engine = NULL;
        return false;
    }
    inst->context = engine_plan(inst->engine)->context;
    inst->cache_ram = o->command == CMD_SERVE ? cache_ram(inst) : 0;
    remember_cards(inst);
    return true;
}

bool instance_load(instance *inst, error *err)
{
    being_loaded = inst;
    bool ok = engine_load(inst->engine, err);
    being_loaded = NULL;
    inst->progress = 0;
    if (inst->options.display.progress_end)
        inst->options.display.progress_end();
    return ok;
}

bool instance_start(instance *inst, error *err)
{
    instance_log_plan(inst);
    if (!instance_load(inst, err))
        return false;
    instance_log_notices(inst);
    return true;
}

void instance_close(instance *inst)
{
    scheduler_free(inst->scheduler);
    if (inst->engine && engine_is_stuck(inst->engine))
        return;
    if (inst->engine)
        instance_save_profile(inst);
    engine_free(inst->engine);
    reply_style_close(&inst->style);
    tokenizer_free(inst->tokenizer);
    model_close(inst->model);
}

/* ---- Sleep and waking */

static void drop_engine(instance *inst)
{
    engine_free(inst->engine);
    inst->engine = NULL;
}

static void fall_asleep(void *context)
{
    instance *inst = context;
    instance_log_notices(inst);
    instance_save_profile(inst);
    drop_engine(inst);
    log_line(inst, "asleep   until the next request");
}

static engine *wake_up(void *context, error *err)
{
    instance *inst = context;
    double started = clock_seconds();
    log_line(inst, "waking");
    if (make_engine(inst, err) && instance_start(inst, err)) {
        log_line(inst, "awake    after %.1f s", clock_seconds() - started);
        return inst->engine;
    }
    drop_engine(inst);
    error_prepend(
        err, "the model cannot wake (if another program holds the memory, close it and try again)");
    log_line(inst, "asleep   %s", err->text);
    return NULL;
}

/* Without a card the weights are read in place, and the system takes back their RAM at need. */
double instance_idle_seconds(const instance *inst)
{
    const options *o = &inst->options;
    if (!isnan(o->idle_sleep))
        return o->idle_sleep > 0 ? o->idle_sleep : INFINITY;
    return inst->device.has_vram && !option_against_sleep(o) ? USUAL_IDLE_SECONDS : INFINITY;
}

bool instance_schedule(instance *inst, const prefix_cache_config *cache, error *err)
{
    sleep_config sleep = {.idle_seconds = instance_idle_seconds(inst),
                          .sleep = fall_asleep,
                          .wake = wake_up,
                          .context = inst};
    double yield_seconds = inst->options.yield_after > 0 ? inst->options.yield_after : INFINITY;
    inst->scheduler = scheduler_new(inst->engine, inst->n_seqs, yield_seconds, cache, &sleep, err);
    return inst->scheduler;
}
