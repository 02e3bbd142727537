/* ollama_models.c - what Ollama's API tells of models: /api/tags, ps, show and version. */
#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/libc.h"
#include "server/api/ollama.h"
#include "server/internal.h"

/* Clients choose features by it, so it is the release of Ollama whose API this is. */
#define API_VERSION "0.12.0"

void serve_ollama_version(server *s, http_request *q)
{
    buffer json = {0};
    json_write(&json, "{'version':%s}", API_VERSION);
    http_send_json(s, q, 200, &json);
}

static void write_details(buffer *json, const char *kind, const char *size, const char *type)
{
    json_write(json, "%,'details':{'parent_model':'','format':'gguf','family':%s,'families':[",
               kind);
    json_write(json, *kind ? "%s" : "", kind);
    json_write(json, "],'parameter_size':%s,'quantization_level':%s}", size, type);
}

/* ---- Lists, which open no file. So the digest is of the name, size and date. */

static void open_model(buffer *json, const local_model *m)
{
    char digest[33];
    XXH128_hash_t sum =
        XXH3_128bits_withSeed(m->name, strlen(m->name), m->bytes ^ (uint64_t)m->written << 32);
    snprintf(digest, sizeof digest, "%016" PRIx64 "%016" PRIx64, sum.high64, sum.low64);
    json_write(json, "%,{'name':%s,'model':%s,'size':%u,'digest':%s", m->name, m->name, m->bytes,
               digest);
    write_details(json, "", "", "");
}

static void write_tag(void *json, const local_model *m)
{
    open_model(json, m);
    ollama_write_time(json, "modified_at", m->written);
    json_write(json, "}");
}

void serve_ollama_tags(server *s, http_request *q)
{
    buffer json = {0};
    json_write(&json, "{'models':[");
    roster_each(&s->roster, write_tag, &json);
    json_write(&json, "]}");
    http_send_json(s, q, 200, &json);
}

void serve_ollama_ps(server *s, http_request *q)
{
    buffer json = {0};
    const hosted_model *h = s->roster.held;
    scheduler_stats now = roster_report(&s->roster);
    json_write(&json, "{'models':[");
    if (now.state == MODEL_AWAKE) {
        open_model(&json, &h->about);
        json_write(&json, ",'size_vram':%u,'context_length':%d}",
                   MIN((uint64_t)now.vram_in_use, h->about.bytes), h->served.context);
    }
    json_write(&json, "]}");
    http_send_json(s, q, 200, &json);
}

/* ---- One model, from its file */

static uint64_t count_weights(const gguf *file)
{
    uint64_t count = 0;
    for (const gguf_tensor *t = file->tensors; t < file->tensors + file->n_tensors; t++)
        count += t->shape[0] * t->shape[1] * t->shape[2] * t->shape[3];
    return count;
}

static const char *commonest_type(const gguf *file)
{
    weight_type most = 0;
    for (weight_type type = 1; type < TYPE_COUNT; type++)
        if (gguf_bytes_of_type(file, type) > gguf_bytes_of_type(file, most))
            most = type;
    return type_table[most].name;
}

static void write_template(buffer *json, const served_model *held, const model *m)
{
    slice source = slice_of("");
    if (held)
        source = buffer_slice(&held->template_source);
    else
        gguf_text(gguf_find(m->file, "tokenizer.chat_template"), &source);
    chat_template *template = chat_template_new(source, &(error){0});
    json_write(json, "%,'template':%S,'capabilities':['completion'%r%r%r%r]", source,
               template && chat_template_has_calls(template) ? ",\"tools\"" : "",
               slice_find(source, slice_of("<think>")) ? ",\"thinking\"" : "",
               held && can_fill(held) ? ",\"insert\"" : "",
               (held ? held->tower : m->tower) ? ",\"vision\"" : "");
    chat_template_free(template);
}

/* Clients size their prompts by context_length, so that is the server's where it is known. */
static void write_facts(buffer *json, const model *m, int context)
{
    const char *kind = m->family->name;
    uint64_t weights = count_weights(m->file);
    char size[32];
    snprintf(size, sizeof size, "%.1fB", (double)weights / 1e9);
    write_details(json, kind, size, commonest_type(m->file));
    json_write(json,
               ",'model_info':{'general.architecture':%s,'general.parameter_count':%u,"
               "'%r.context_length':%d,'%r.embedding_length':%d,'%r.block_count':%d}",
               kind, weights, kind, context ? context : m->yarn.trained_context, kind,
               m->shape.hidden, kind, m->shape.layers);
}

static void show(request *r, const local_model *about, int context, buffer *out)
{
    error fault;
    model *m = model_open(about->path, "none", &fault);
    if (!m) {
        r->in.refusal = refusal_of(500, "%s", fault.text);
        return;
    }
    json_write(out, "{'modelfile':'','parameters':''");
    ollama_write_time(out, "modified_at", about->written);
    if (!r->served)
        model_open_tower(m, NULL, &fault);
    write_template(out, r->served, m);
    write_facts(out, m, context);
    json_write(out, "}");
    model_close(m);
}

const dialect ollama_show_dialect = {.describe = show, .write_refusal = ollama_write_refusal};
