/* tune.c - `hearth bench --tune`: each candidate setting meets the best so far in alternating runs.
 *
 * A run loads the model afresh, so that it inherits no cache from another. A candidate is kept if
 * it wins on prompts or on windows, and does not lose on the other. */
#include <string.h>

#include "base/topology.h"
#include "bench/bench.h"
#include "bench/contest.h"
#include "bench/report.h"
#include "bench/workload.h"
#include "instance/tuning.h"

typedef enum { PROMPT, WINDOWS, PHASES } phase;

static const char *const phase_names[PHASES] = {"prompt", "windows"};

typedef struct {
    double seconds[PHASES];
    uint64_t hash;
    bool missed;
} run;

typedef struct {
    knob knob;
    char value[sizeof(tuning){0}.values[0]];
} trial;

typedef struct {
    options o;
    tuning best;
    uint64_t hash; /* that every run must give */
    trial trials[16];
    int n_trials;
    char path[PATH_BYTES], card[sizeof(device_facts){0}.name], model_name[256];
    json_object *verdicts;
} tuner;

/* ---- One run */

static bool time_depth(workload *w, int depth, run *r, error *err)
{
    double seconds;
    if (!workload_prompt(w, depth, &seconds, err))
        return false;
    r->seconds[PROMPT] += seconds;
    for (int i = 0; i < w->o->windows.count; i++) {
        timing t;
        if (!workload_windows(w, w->o->windows.at[i], &t, err))
            return false;
        r->seconds[WINDOWS] += t.median;
        r->missed |= t.counted.bytes_missed > 0;
    }
    return workload_hash_logits(w, err);
}

static bool load_and_time(workload *w, const options *o, run *r, error *err)
{
    *r = (run){0};
    if (!workload_open(w, o, err) || !instance_load(&w->instance, err) || !workload_warm(w, err))
        return false;
    for (int i = 0; i < o->depths.count; i++)
        if (!time_depth(w, o->depths.at[i], r, err))
            return false;
    r->hash = w->hash;
    return true;
}

static bool run_with(const tuner *t, tuning settings, run *r, error *err)
{
    options o = t->o;
    workload w = {0};
    bool ok = tuning_apply(&settings, &o, err) && load_and_time(&w, &o, r, err);
    workload_close(&w);
    return ok;
}

/* ---- What is worth a try */

static void propose(tuner *t, knob k, const char *value)
{
    trial *next = &t->trials[t->n_trials];
    *next = (trial){.knob = k};
    snprintf(next->value, sizeof next->value, "%s", value);
    t->n_trials += knob_is_free(k, &t->o);
}

static void propose_number(tuner *t, knob k, double value)
{
    char text[sizeof t->trials->value];
    snprintf(text, sizeof text, "%.*f", k == KNOB_PCIE_FRAC ? 2 : 0, value);
    propose(t, k, text);
}

static void propose_workers(tuner *t, int workers)
{
    if (topology_places(AFFINITY_ALL).offered > workers && knob_is_free(KNOB_WORKERS, &t->o))
        propose(t, KNOB_AFFINITY, "all");
    if (workers > 1)
        propose_number(t, KNOB_WORKERS, workers - 1);
    if (workers > 3)
        propose_number(t, KNOB_WORKERS, workers >> 1);
}

static void propose_for_misses(tuner *t, engine *e)
{
    const device_facts *d = engine_device_facts(e);
    static const double STEP = 0.15;
    machine_rates rates = engine_measure(e);
    double share = pcie_share_of(rates);
    if (d->host_experts)
        propose(t, KNOB_HOST_EXPERTS, "off");
    if (d->host_experts && rates.pcie > 0 && share > STEP)
        propose_number(t, KNOB_PCIE_FRAC, share - STEP);
    if (d->host_experts && rates.pcie > 0 && share < 1 - STEP)
        propose_number(t, KNOB_PCIE_FRAC, share + STEP);
    propose(t, KNOB_SWAPS, "4");
    propose(t, KNOB_SWAPS, "64");
}

/* Only a prompt that fills a batch shows what another size would do. */
static void propose_batches(tuner *t, int chunk)
{
    int longest = 0;
    for (int i = 0; i < t->o.depths.count; i++)
        longest = MAX(longest, t->o.depths.at[i]);
    if (longest >= chunk)
        propose_number(t, KNOB_PREFILL, chunk >> 1);
    if (longest > chunk)
        propose_number(t, KNOB_PREFILL, 2 * chunk);
}

/* The first run also brings the files into RAM, so its times are not used. */
static bool survey(tuner *t, workload *w, error *err)
{
    run r;
    if (!load_and_time(w, &t->o, &r, err) ||
        !tuning_path(w->instance.model, w->device, t->path, err))
        return false;
    instance_log_plan(&w->instance);
    t->hash = r.hash;
    snprintf(t->card, sizeof t->card, "%s", w->device->name);
    snprintf(t->model_name, sizeof t->model_name, "%s", path_name(w->instance.model->file->path));
    bool has_vram = w->device->has_vram;
    if (has_vram && (w->device->graphs || engine_test_handshake(w->instance.engine, &(error){0})))
        propose(t, KNOB_GRAPHS, w->device->graphs ? "off" : "on");
    if (has_vram && r.missed)
        propose_for_misses(t, w->instance.engine);
    if (!has_vram || r.missed)
        propose_workers(t, engine_workers(w->instance.engine));
    propose_batches(t, engine_plan(w->instance.engine)->chunk);
    return true;
}

/* ---- A trial */

static bool challenger_leads(const contest c[PHASES])
{
    return contest_leads(&c[PROMPT], CHALLENGER) || contest_leads(&c[WINDOWS], CHALLENGER);
}

static bool won_by(const contest c[PHASES], contestant who)
{
    return contest_won_by(&c[PROMPT], who) || contest_won_by(&c[WINDOWS], who);
}

typedef enum { PLAYED, CHALLENGER_FAILED, HOLDER_FAILED } round_result;

/* The two take turns at going first, so that a machine that drifts favours neither. */
static round_result play_round(const tuner *t, const tuning sides[2], contest c[PHASES], error *err)
{
    int round = c->rounds;
    for (int turn = 0; turn < 2; turn++) {
        contestant who = (round + turn) % 2;
        run r;
        if (!run_with(t, sides[who], &r, err))
            return who == CHALLENGER ? CHALLENGER_FAILED : HOLDER_FAILED;
        if (r.hash != t->hash) {
            error_write(err, "the logits differ from the first run's, which is a fault in "
                             "hearth or in the card; `hearth doctor` tests both");
            return HOLDER_FAILED;
        }
        for (phase p = 0; p < PHASES; p++)
            c[p].seconds[who][round] = r.seconds[p];
    }
    c[PROMPT].rounds = c[WINDOWS].rounds = round + 1;
    return PLAYED;
}

static void report_verdict(tuner *t, const trial *tried, const contest c[PHASES], bool kept)
{
    FILE *out = t->o.json ? stderr : stdout;
    json_object *verdict = json_object_new_object();
    json_object_array_add(t->verdicts, verdict);
    put_text(verdict, "option", knob_options[tried->knob]);
    put_text(verdict, "value", tried->value);
    put_count(verdict, "rounds", (uint64_t)c->rounds);
    json_object_object_add(verdict, "kept", json_object_new_boolean(kept));
    fprintf(out, "%-15s %-5s %-7s", knob_options[tried->knob], tried->value,
            kept ? "kept" : "dropped");
    for (phase p = 0; p < PHASES; p++) {
        json_object *figures = json_object_new_object();
        json_object_object_add(verdict, phase_names[p], figures);
        put_real(figures, "gain", contest_gain(&c[p]));
        put_real(figures, "spread", contest_spread(&c[p]));
        fprintf(out, "  %s %+5.1f%% (spread %.1f)", phase_names[p], 100 * contest_gain(&c[p]),
                100 * contest_spread(&c[p]));
    }
    fprintf(out, "  in %d of %d rounds\n", c->rounds, CONTEST_ROUNDS);
    fflush(out);
}

static bool try(tuner *t, const trial *tried, error *err)
{
    tuning sides[2] = {t->best, t->best};
    contest c[PHASES] = {0};
    memcpy(sides[CHALLENGER].values[tried->knob], tried->value, sizeof tried->value);
    round_result last = PLAYED;
    while (last == PLAYED && c->rounds < CONTEST_ROUNDS && challenger_leads(c))
        last = play_round(t, sides, c, err);
    if (last != PLAYED)
        error_prepend(err, "trying %s %s", knob_options[tried->knob], tried->value);
    if (last == HOLDER_FAILED)
        return error_prefix(err, "nothing was saved");
    if (last == CHALLENGER_FAILED) {
        fprintf(stderr, "note     %s\n", err->text);
        return true;
    }
    bool kept = won_by(c, CHALLENGER) && !won_by(c, HOLDER);
    t->best = sides[kept ? CHALLENGER : HOLDER];
    report_verdict(t, tried, c, kept);
    return true;
}

static void report_result(const tuner *t)
{
    if (t->o.json) {
        json_object *result = json_object_new_object();
        put_text(result, "file", t->path);
        json_object_object_add(result, "trials", json_object_get(t->verdicts));
        print_json(result);
        return;
    }
    buffer best = {0};
    tuning_describe(&t->best, &best);
    printf("%s%s\nsaved in %s\n", best.length ? "later runs will use" : "nothing beat the defaults",
           buffer_slice(&best).data, t->path);
    buffer_free(&best);
}

bool tune_run(const options *o, error *err)
{
    tuner t = {.o = *o, .verdicts = json_object_new_array()};
    workload first = {0};
    t.o.no_tuning = true;
    t.o.expert_profile = t.o.expert_profile_save = "none";
    bool ok = survey(&t, &first, err);
    workload_close(&first);
    for (int i = 0; ok && i < t.n_trials; i++)
        ok = try(&t, &t.trials[i], err);
    ok = ok && tuning_write(&t.best, t.path, t.card, t.model_name, err);
    if (ok)
        report_result(&t);
    json_object_put(t.verdicts);
    return ok;
}
