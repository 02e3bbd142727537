#include "server/served.h"

#include <stdio.h>

#include "format/gguf_name.h"

bool served_open(served_model *m, const instance *inst, error *err)
{
    const model *weights = inst->model;
    const tokenizer *t = inst->tokenizer;
    slice stem = gguf_name_of(path_name(weights->file->path)).stem;
    snprintf(m->name, sizeof m->name, "%.*s", (int)stem.length, stem.data);
    m->context = inst->context;
    m->vocabulary = weights->shape.vocabulary;
    m->tokenizer = t;
    m->template = chat_template_of(weights->file, t, &m->no_template);
    m->style = &inst->style;
    for (reply_mode mode = 0; mode < REPLY_MODES; mode++)
        m->defaults[mode] = reply_settings_of(m->style, mode, &inst->options);
    m->think = tokenizer_find(t, "<think>");
    m->tool_call = tokenizer_find(t, "<tool_call>");
    m->index = token_index_new(t, err);
    return m->index && (m->responses = response_store_new(err));
}

void served_close(served_model *m)
{
    chat_template_free(m->template);
    response_store_free(m->responses);
    token_index_free(m->index);
}
