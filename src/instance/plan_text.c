#include "instance/plan_text.h"

#include <math.h>
#include <string.h>

static void describe_model(const model *m, const options *o, buffer *out)
{
    if (m->yarn.factor != 1)
        buffer_printf(out, "RoPE     YaRN stretches %d tokens %g times, as %s\n",
                      m->yarn.trained_context, (double)m->yarn.factor,
                      isnan(o->rope_scale) ? "the file asks"
                                           : "--rope-scale asks (changes answers)");
    else if (!isnan(o->rope_scale))
        buffer_text(out, "RoPE     plain, as --rope-scale asks\n");
    if (o->max_context > m->shape.context && m->yarn.factor == 1)
        buffer_printf(out, "note     the model has a context of %d; --rope-scale stretches it\n",
                      m->shape.context);
    if (m->tower)
        buffer_printf(out, "pictures %d to %d tokens each, by %s\n", m->tower->least_tokens,
                      m->tower->most_tokens, path_name(m->tower->file->path));
    buffer_text(out, buffer_slice(&m->notes).data);
}

static void describe_derived_weights(const engine *e, const options *o, buffer *out)
{
    const memory_plan *p = engine_plan(e);
    if (p->draft_tokens)
        buffer_printf(out, "drafts   from %d of %d tokens (%s)\n", p->draft_tokens,
                      engine_model(e)->shape.vocabulary, o->draft_vocab);
    else if (!engine_model(e)->has_draft && strcmp(o->draft_vocab, "all") != 0 &&
             strcmp(o->draft_vocab, "auto") != 0)
        buffer_printf(out, "note     --draft-vocab does nothing without a draft layer\n");
    if (p->hc_saved)
        buffer_printf(
            out, "weights  hyper-connections requantised to Q8_0 (changes the numbers slightly)\n");
    else if (o->hc_q8)
        buffer_printf(out,
                      "note     --hc-q8 finds no float hyper-connection matrices in the model\n");
}

static void describe_card(const device_plan *p, bool is_one_of_several, buffer *out)
{
    const device_facts *d = &p->about;
    int first = p->model.first_layer, layers = p->model.shape.layers;
    buffer_text(out, "card     ");
    if (is_one_of_several)
        buffer_printf(out, "%s, %s, ", d->id, d->name);
    buffer_printf(out, "%s: ", d->architecture);
    if (is_one_of_several && layers)
        buffer_printf(out, "layers %d to %d, ", first, first + layers - 1);
    if (is_one_of_several)
        buffer_printf(out, "experts %zu of %zu MiB%s", p->memory.experts / MIB,
                      d->vram_budget / MIB, layers ? "; " : "");
    if (layers)
        buffer_printf(out, "graphs %s, host experts %s", d->graphs ? "on" : "off",
                      d->host_experts ? "on" : "off");
    buffer_printf(out, "%s%s\n", d->drives_screen ? "; it drives a screen" : "",
                  d->integrated ? "; its VRAM is RAM" : "");
}

static void describe_settings(const engine *e, const tuning *tuned, buffer *out)
{
    const card_set *cards = engine_cards(e);
    const split_plan *split = engine_split(e);
    EACH_PART(line, cards->reasons.text, '\n')
        if (line.length)
            buffer_printf(out, "cards    %.*s\n", (int)line.length, line.data);
    for (int i = 0; i < cards->count; i++)
        describe_card(&split->devices[i], cards->count > 1, out);
    if (tuning_is_empty(tuned))
        return;
    buffer_text(out, "tuned   ");
    tuning_describe(tuned, out);
    buffer_text(out, "\n");
}

static void describe_ram(const engine *e, const options *o, buffer *out)
{
    const memory_plan *p = engine_plan(e);
    buffer_printf(out, "RAM      experts %zu MiB, %s; inputs %zu\n", p->experts_in_ram / MIB,
                  p->stored ? "of those that VRAM lacks" : "read in place", p->inputs / MIB);
    if (p->experts_on_disk)
        buffer_printf(out, "disk     experts %zu MiB, read when they are wanted\n",
                      DIV_UP(p->experts_on_disk, MIB));
    if (!strcmp(o->io_prefetch, "on") && !(p->stored && p->experts_in_ram))
        buffer_printf(out, "note     --io-prefetch has nothing to read ahead: RAM holds %s\n",
                      p->experts_on_disk ? "no experts" : "every expert that can miss");
}

static void describe_kv(const engine *e, buffer *out)
{
    const memory_plan *p = engine_plan(e);
    buffer_printf(out, "KV       grows by %d tokens to %zu MiB of %s", p->kv_page,
                  DIV_UP(p->kv, MIB), engine_device_facts(e)->has_vram ? "VRAM" : "RAM");
    if (p->least_experts < p->experts)
        buffer_printf(out, ", leaving experts %zu", p->least_experts / MIB);
    if (p->host_kv)
        buffer_printf(out, "; past %d tokens, also to %zu MiB of RAM", p->kv_resident,
                      DIV_UP(p->host_kv, MIB));
    buffer_text(out, "\n");
}

static bool places_experts(const options *o)
{
    return o->resident_experts || o->stream_experts || !isnan(o->resident_budget_gib) ||
           !strcmp(o->io_prefetch, "on");
}

void plan_describe(const engine *e, const options *o, const tuning *tuned, buffer *out)
{
    const memory_plan *p = engine_plan(e);
    const device_facts *d = engine_device_facts(e);
    size_t experts = model_count_bytes(engine_model(e)).experts;
    buffer_printf(out, "device   %s\n", d->name);
    describe_settings(e, tuned, out);
    buffer_printf(out, "context  %d tokens, KV in %s%s; prompts in batches of %d; %s\n", p->context,
                  o->kv, strcmp(o->kv, "fp16") ? " (changes the numbers)" : "", p->chunk,
                  engine_model(e)->has_draft ? "with the draft layer" : "no draft layer");
    describe_model(engine_model(e), o, out);
    describe_derived_weights(e, o, out);
    if (o->route_tail_skip && experts)
        buffer_printf(out, "routing  %s below rank %d is dropped (changes answers)\n",
                      d->has_vram ? "a miss" : "an expert", o->route_tail_skip);
    if (!d->has_vram) {
        buffer_printf(out, "RAM      state %zu, buffers %zu MiB; weights are read in place",
                      p->state / MIB, (p->buffers + p->prefill_scratch + p->inputs) / MIB);
        if (p->weights)
            buffer_printf(out, ", but for %zu MiB made at load", DIV_UP(p->weights, MIB));
        buffer_text(out, "\n");
        describe_kv(e, out);
        if (places_experts(o))
            buffer_text(out, "note     the options for missed experts do nothing without a card\n");
        return;
    }
    buffer_printf(
        out, "VRAM     of %zu MiB: weights %zu, state %zu, buffers %zu, experts up to %zu",
        d->vram_budget / MIB, p->weights / MIB, p->state / MIB, p->buffers / MIB, p->experts / MIB);
    if (experts)
        buffer_printf(out, " (%.0f%% of them)", 100.0 * (double)p->experts / (double)experts);
    buffer_text(out, "\n");
    describe_kv(e, out);
    describe_ram(e, o, out);
}
