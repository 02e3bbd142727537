#include "cli/advice.h"

#include <math.h>
#include <string.h>

#include "base/system.h"
#include "base/terminal.h"
#include "base/user_folder.h"
#include "gpu/gpu.h"
#include "hub/names.h"
#include "instance/plan_text.h"

static const double UNASKED_GIGABYTES = 3; /* the most that is fetched without a yes */

/* ---- One model */

void describe_instance(const instance *inst, const options *o, FILE *out)
{
    const model *m = inst->model;
    const model_shape *s = &m->shape;
    model_bytes bytes = model_count_bytes(m);
    fprintf(out, "model    %s, %d layers of width %d, %d tokens, trained for a context of %d\n",
            m->family->name, s->layers, s->hidden, s->vocabulary, m->yarn.trained_context);
    if (s->experts_used)
        fprintf(out, "experts  %d a layer, of which a token uses %d\n", m->experts[0].count,
                s->experts_used);
    fprintf(out, "weights  dense %zu MiB, experts %zu, n-gram table %zu; a token reads %zu\n",
            bytes.dense / MIB, bytes.experts / MIB, matrix_bytes(m->ngram_table) / MIB,
            bytes.token / MIB);
    fputs("types   ", out);
    for (weight_type type = 0; type < TYPE_COUNT; type++)
        if (gguf_bytes_of_type(m->file, type))
            fprintf(out, " %s (%zu MiB)", type_table[type].name,
                    DIV_UP(gguf_bytes_of_type(m->file, type), MIB));
    buffer plan = {0};
    plan_describe(inst->engine, o, &inst->tuned, &plan);
    fprintf(out, "\n%s", buffer_slice(&plan).data);
    buffer_free(&plan);
}

/* ---- This machine */

typedef struct {
    size_t bytes;
    bool integrated;
} card_memory;

/* Of all the cards that would be used for a model that needs them. */
static card_memory free_vram(const options *o)
{
    card_memory memory = {0};
    for (int i = 0; i < o->vram_budgets_mib.count; i++)
        memory.bytes += (size_t)o->vram_budgets_mib.at[i] * MIB;
    const engine_config config = {.device = o->device, .vram_reserve = RESERVE_AUTO};
    card_set cards = {0};
    if (!memory.bytes && cards_open(&cards, &config, true, &(notice_list){0}, &(error){0}))
        cards_add_helpful(&cards, &config, true, false);
    for (int i = 0; i < cards.count; i++)
        memory.bytes += cards.at[i].about.vram_budget;
    memory.integrated = cards.at->about.integrated;
    cards_close(&cards);
    return memory;
}

/* Says what the machine has free, and returns the sum in GB. */
static double describe_machine(const options *o, FILE *out)
{
    double ram = (double)(o->ram_gib == AUTO ? ram_available() : (size_t)o->ram_gib * GIB) / 1e9;
    card_memory card = free_vram(o);
    double vram = card.integrated ? 0 : (double)card.bytes / 1e9;
    fprintf(out, "machine  %.0f GB of RAM free, and ", ram);
    if (vram > 0)
        fprintf(out, "%.0f GB of VRAM\n", vram);
    else
        fputs(card.integrated ? "a card that shares it\n" : "no graphics card in use\n", out);
    return ram + vram;
}

static bool is_here(const catalog_entry *e)
{
    model_name name;
    char path[PATH_BYTES];
    error unused;
    return model_name_parse(&name, e->name, NULL, &unused) && model_name_find(&name, path);
}

static void describe_fit(const catalog_entry *e, double memory, char text[32])
{
    double outside = 1 - catalog_share_held(e, memory);
    if (outside > 0)
        snprintf(text, 32, "%.0f%% on SSD", ceil(100 * outside));
    else
        snprintf(text, 32, "fits");
}

void list_catalog(const options *o)
{
    double memory = describe_machine(o, stdout);
    const catalog_entry *best = catalog_recommend(memory);
    printf("\n%-22s %9s %8s  %-11s  %-11s  %s\n", "NAME", "DOWNLOAD", "MEMORY", "FIT", "", "MODEL");
    for (const catalog_entry *e = catalog; e < catalog + catalog_count; e++) {
        char fit[32];
        describe_fit(e, memory, fit);
        const char *state = is_here(e) ? "downloaded" : e == best ? "recommended" : "";
        printf("%-22s %6.1f GB %5.1f GB  %-11s  %-11s  %s\n", e->name, catalog_gigabytes(e),
               catalog_memory(e), fit, state, e->summary);
    }
    puts("\nMEMORY is RAM and VRAM together. Experts that do not fit are read from the SSD, more "
         "slowly.");
}

/* ---- Asking */

bool may_fetch(const options *o, const catalog_entry *e)
{
    char folder[PATH_BYTES];
    error unused;
    if (o->yes || (e && catalog_gigabytes(e) <= UNASKED_GIGABYTES))
        return true;
    if (!e || !stream_is_terminal(stdin) || !stream_is_terminal(stderr) ||
        !user_path(USER_DATA, "models", folder, &unused))
        return false;
    fprintf(stderr, "Download %s, %.0f GB, to %s? [y/N] ", e->name, catalog_gigabytes(e), folder);
    char answer[256];
    return fgets(answer, sizeof answer, stdin) && (answer[strspn(answer, " \t")] | ' ') == 'y';
}

const catalog_entry *choose_model(const options *o)
{
    double memory = describe_machine(o, stderr);
    const catalog_entry *best = catalog_recommend(memory), *here = NULL;
    for (const catalog_entry *e = catalog; e < catalog + catalog_count; e++)
        if (e->draft && is_here(e) &&
            (!here || catalog_share_held(e, memory) >= catalog_share_held(here, memory)))
            here = e;
    if (here) {
        fprintf(stderr, "model    %s, which is downloaded\n", here->name);
        return here;
    }
    if (best == catalog_starter) {
        fputs("model    starter: Flash-Next would be read mostly from the SSD; see `hearth pull "
              "--list`\n",
              stderr);
        return best;
    }
    char fit[32];
    describe_fit(best, memory, fit);
    fprintf(stderr, "advice   %s suits it best (%s)\n", best->name, fit);
    if (may_fetch(o, best))
        return best;
    fprintf(stderr, "model    starter; --yes would fetch the %.0f GB of %s instead\n",
            catalog_gigabytes(best), best->name);
    return catalog_starter;
}
