/* info.c - `hearth info`: what a model is, and where its bytes would go. */
#include <string.h>

#include "bench/report.h"
#include "cli/advice.h"
#include "cli/cli.h"
#include "hub/pull.h"

static json_object *bytes_by_type(const gguf *file)
{
    json_object *types = json_object_new_object();
    for (weight_type type = 0; type < TYPE_COUNT; type++)
        if (gguf_bytes_of_type(file, type))
            put_count(types, type_table[type].name, gguf_bytes_of_type(file, type));
    return types;
}

static json_object *plan_json(const engine *e)
{
    const memory_plan *p = engine_plan(e);
    json_object *plan = json_object_new_object();
    put_text(plan, "device", engine_device_facts(e)->name);
    put_count(plan, "vram_budget", engine_device_facts(e)->vram_budget);
    put_count(plan, "context", (uint64_t)p->context);
    put_count(plan, "chunk", (uint64_t)p->chunk);
    put_count(plan, "weights", p->weights);
    put_count(plan, "state", p->state);
    put_count(plan, "kv", p->kv);
    put_count(plan, "kv_page_tokens", (uint64_t)p->kv_page);
    put_count(plan, "kv_resident", (uint64_t)p->kv_resident);
    put_count(plan, "kv_in_ram", p->host_kv);
    put_count(plan, "buffers", p->buffers);
    put_count(plan, "prompt_buffers", p->prefill_scratch);
    put_count(plan, "experts", p->experts);
    put_count(plan, "experts_at_full_context", p->least_experts);
    put_count(plan, "experts_in_ram", p->experts_in_ram);
    put_count(plan, "experts_on_disk", p->experts_on_disk);
    put_cards(plan, e, NULL);
    return plan;
}

static void print_as_json(const instance *inst)
{
    const model *m = inst->model;
    model_bytes bytes = model_count_bytes(m);
    json_object *info = json_object_new_object();
    put_text(info, "architecture", m->family->name);
    put_count(info, "layers", (uint64_t)m->shape.layers);
    put_count(info, "hidden", (uint64_t)m->shape.hidden);
    put_count(info, "vocabulary", (uint64_t)m->shape.vocabulary);
    put_count(info, "context", (uint64_t)m->shape.context);
    json_object_object_add(info, "rope_scale", json_object_new_double(m->yarn.factor));
    put_count(info, "experts", (uint64_t)m->experts[0].count);
    put_count(info, "experts_used", (uint64_t)m->shape.experts_used);
    json_object_object_add(info, "draft_layer", json_object_new_boolean(m->has_draft));
    put_count(info, "dense_bytes", bytes.dense);
    put_count(info, "expert_bytes", bytes.experts);
    put_count(info, "ngram_bytes", matrix_bytes(m->ngram_table));
    put_count(info, "token_bytes", bytes.token);
    json_object_object_add(info, "types", bytes_by_type(m->file));
    json_object_object_add(info, "plan", plan_json(inst->engine));
    print_json(info);
}

/* A mistyped path such as models/qwen is not the hub's business. */
static bool starts_with_a_folder(const char *text)
{
    char start[PATH_BYTES];
    snprintf(start, sizeof start, "%.*s", (int)strcspn(text, "/"), text);
    return strchr(text, '/') && file_is_folder(start);
}

/* A GGUF that is not here yet is planned for from its headers on the hub. */
static bool open_here_or_on_hub(instance *inst, const options *o, error *err)
{
    const char *text = o->operands[0];
    model_name name;
    char path[PATH_BYTES];
    if (!model_name_is_meant(&name, text) || starts_with_a_folder(text) ||
        model_name_find(&name, path))
        return instance_open(inst, text, o, o->parallel, err);
    pull p = {.name = &name, .log = o->display.log};
    model *m = NULL;
    if (!pull_choose(&p, err))
        error_prepend(err, "no such file here");
    else if (p.is_checkpoint)
        error_write(err,
                    "%s is a checkpoint, and has a plan once `hearth pull %s` has converted it",
                    text, text);
    else
        m = pull_preview(&p, draft_asked_for(o), err);
    if (m)
        fprintf(stderr, "note     it is not here yet; `hearth pull %s` fetches its %.1f GB\n", text,
                (double)pull_bytes(&p) / 1e9);
    pull_free(&p);
    return m && instance_adopt(inst, m, o, o->parallel, err);
}

bool command_info(const options *o, error *err)
{
    instance inst = {0};
    bool ok = open_here_or_on_hub(&inst, o, err);
    if (ok && o->json)
        print_as_json(&inst);
    else if (ok)
        describe_instance(&inst, o, stdout);
    instance_close(&inst);
    return ok;
}
