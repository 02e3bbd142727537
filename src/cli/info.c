/* info.c - `hearth info`: what a model is, and where its bytes would go. */
#include "bench/report.h"
#include "cli/cli.h"
#include "instance/instance.h"
#include "instance/plan_text.h"

static json_object *bytes_by_type(const gguf *file)
{
    json_object *types = json_object_new_object();
    for (weight_type type = 0; type < TYPE_COUNT; type++) {
        size_t bytes = 0;
        for (size_t i = 0; i < file->n_tensors; i++)
            bytes += file->tensors[i].type == type ? file->tensors[i].bytes : 0;
        if (bytes)
            put_count(types, type_table[type].name, bytes);
    }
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

static void print_as_text(const instance *inst, const options *o)
{
    const model *m = inst->model;
    const model_shape *s = &m->shape;
    model_bytes bytes = model_count_bytes(m);
    printf("model    %s, %d layers of width %d, %d tokens, trained for a context of %d\n",
           m->family->name, s->layers, s->hidden, s->vocabulary, s->context);
    if (s->experts_used)
        printf("experts  %d a layer, of which a token uses %d\n", m->experts[0].count,
               s->experts_used);
    printf("weights  dense %zu MiB, experts %zu, n-gram table %zu; a token reads %zu\n",
           bytes.dense / MIB, bytes.experts / MIB, matrix_bytes(m->ngram_table) / MIB,
           bytes.token / MIB);
    printf("types   ");
    json_object *types = bytes_by_type(m->file);
    json_object_object_foreach(types, name, size)
        printf(" %s (%zu MiB)", name, DIV_UP((size_t)json_object_get_uint64(size), MIB));
    json_object_put(types);
    putchar('\n');
    buffer plan = {0};
    plan_describe(inst->engine, o, &inst->tuned, &plan);
    fputs(buffer_slice(&plan).data, stdout);
    buffer_free(&plan);
}

bool command_info(const options *o, error *err)
{
    instance inst = {0};
    bool ok = instance_open(&inst, o->operands[0], o, o->parallel, err);
    if (ok && o->json)
        print_as_json(&inst);
    else if (ok)
        print_as_text(&inst, o);
    instance_close(&inst);
    return ok;
}
