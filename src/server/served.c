#include "server/served.h"

bool served_open(served_model *m, const instance *inst, const char *name, response_store *responses,
                 error *err)
{
    const model *weights = inst->model;
    const tokenizer *t = inst->tokenizer;
    m->name = name;
    m->responses = responses;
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
    return m->index;
}

void served_close(served_model *m)
{
    chat_template_free(m->template);
    token_index_free(m->index);
}
