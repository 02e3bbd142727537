/* plan_text.c - the memory plan, in a few lines for people. */
#include <math.h>
#include <string.h>

#include "cli/loaded.h"

static void describe_derived_weights(const loaded *l, const options *o, FILE *out)
{
    const memory_plan *p = engine_plan(l->engine);
    if (p->draft_tokens)
        fprintf(out, "drafts   from %d of %d tokens (%s)\n", p->draft_tokens,
                l->model->shape.vocabulary, o->draft_vocab);
    else if (strcmp(o->draft_vocab, "all") != 0)
        fprintf(out, "note     --draft-vocab does nothing without a draft layer\n");
    if (p->hc_saved)
        fprintf(out,
                "weights  hyper-connections requantised to Q8_0 (changes the numbers slightly)\n");
    else if (o->hc_q8)
        fprintf(out, "note     --hc-q8 finds no float hyper-connection matrices in the model\n");
}

static void describe_settings(const loaded *l, FILE *out)
{
    const device_facts *d = engine_device_facts(l->engine);
    if (d->has_vram)
        fprintf(out, "card     %s: graphs %s, host experts %s%s%s\n", d->architecture,
                d->graphs ? "on" : "off", d->host_experts ? "on" : "off",
                d->drives_screen ? "; it drives a screen" : "",
                d->integrated ? "; its VRAM is RAM" : "");
    if (tuning_is_empty(&l->tuned))
        return;
    fputs("tuned   ", out);
    tuning_print(&l->tuned, out);
    fputc('\n', out);
}

static void describe_ram(const loaded *l, const options *o, FILE *out)
{
    const memory_plan *p = engine_plan(l->engine);
    fprintf(out, "RAM      experts %zu MiB, %s; inputs %zu\n", p->experts_in_ram / MIB,
            p->stored ? "of those that VRAM lacks" : "read in place", p->inputs / MIB);
    if (p->experts_on_disk)
        fprintf(out, "disk     experts %zu MiB, read when they are wanted\n",
                DIV_UP(p->experts_on_disk, MIB));
    if (!strcmp(o->io_prefetch, "on") && !(p->stored && p->experts_in_ram))
        fprintf(out, "note     --io-prefetch has nothing to read ahead: RAM holds %s\n",
                p->experts_on_disk ? "no experts" : "every expert that can miss");
}

static void describe_kv(const loaded *l, FILE *out)
{
    const memory_plan *p = engine_plan(l->engine);
    fprintf(out, "KV       grows by %d tokens to %zu MiB of %s", p->kv_page, DIV_UP(p->kv, MIB),
            engine_device_facts(l->engine)->has_vram ? "VRAM" : "RAM");
    if (p->least_experts < p->experts)
        fprintf(out, ", leaving experts %zu", p->least_experts / MIB);
    if (p->host_kv)
        fprintf(out, "; past %d tokens, also to %zu MiB of RAM", p->kv_resident,
                DIV_UP(p->host_kv, MIB));
    fputc('\n', out);
}

static bool places_experts(const options *o)
{
    return o->resident_experts || o->stream_experts || !isnan(o->resident_budget_gib) ||
           !strcmp(o->io_prefetch, "on");
}

void loaded_describe_plan(const loaded *l, const options *o, FILE *out)
{
    const memory_plan *p = engine_plan(l->engine);
    const device_facts *d = engine_device_facts(l->engine);
    size_t experts = model_count_bytes(l->model).experts;
    fprintf(out, "device   %s\n", d->name);
    describe_settings(l, out);
    fprintf(out, "context  %d tokens, KV in %s%s; prompts in batches of %d; %s\n", p->context,
            o->kv, strcmp(o->kv, "fp16") ? " (changes the numbers)" : "", p->chunk,
            l->model->has_draft ? "with the draft layer" : "no draft layer");
    describe_derived_weights(l, o, out);
    if (o->route_tail_skip && experts)
        fprintf(out, "routing  %s below rank %d is dropped (changes answers)\n",
                d->has_vram ? "a miss" : "an expert", o->route_tail_skip);
    if (!d->has_vram) {
        fprintf(out, "RAM      state %zu, buffers %zu MiB; weights are read in place",
                p->state / MIB, (p->buffers + p->prefill_scratch + p->inputs) / MIB);
        if (p->weights)
            fprintf(out, ", but for %zu MiB made at load", DIV_UP(p->weights, MIB));
        fputc('\n', out);
        describe_kv(l, out);
        if (places_experts(o))
            fputs("note     the options for missed experts do nothing without a card\n", out);
        return;
    }
    fprintf(out, "VRAM     of %zu MiB: weights %zu, state %zu, buffers %zu, experts up to %zu",
            d->vram_budget / MIB, p->weights / MIB, p->state / MIB, p->buffers / MIB,
            p->experts / MIB);
    if (experts)
        fprintf(out, " (%.0f%% of them)", 100.0 * (double)p->experts / (double)experts);
    fputc('\n', out);
    describe_kv(l, out);
    describe_ram(l, o, out);
}
