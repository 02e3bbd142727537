#include "server/served.h"

#include "base/libc.h"

/* A model serves raw text without a template of its own, but one that is given must work. */
static bool open_template(served_model *m, const gguf *file, error *err)
{
    const char *path = m->options->template_file;
    slice own;
    if (path)
        return file_read_text(path, CHAT_TEMPLATE_LIMIT, &m->template_source, err) &&
               ((m->template = chat_template_for(buffer_slice(&m->template_source), file,
                                                 m->tokenizer, err)) ||
                error_prefix(err, "%s", path));
    if (gguf_text(gguf_find(file, "tokenizer.chat_template"), &own))
        buffer_append(&m->template_source, own.data, own.length);
    m->template = chat_template_of(file, m->tokenizer, &m->no_template);
    return buffer_ok(&m->template_source, err);
}

/* In Qwen's spelling, or else in Granite's. */
static int32_t either(const tokenizer *t, const char *marker, const char *other)
{
    return tokenizer_find(t, tokenizer_find(t, marker) >= 0 ? marker : other);
}

bool served_open(served_model *m, const instance *inst, const char *name, response_store *responses,
                 error *err)
{
    const model *weights = inst->model;
    const tokenizer *t = inst->tokenizer;
    m->name = name;
    m->options = &inst->options;
    m->responses = responses;
    m->context = inst->context;
    m->vocabulary = weights->shape.vocabulary;
    m->tokenizer = t;
    if (!open_template(m, weights->file, err))
        return false;
    m->think = tokenizer_find(t, "<think>");
    m->style = inst->style;
    m->style.can_think =
        m->think >= 0 && slice_find(buffer_slice(&m->template_source), slice_of("<think>"));
    for (reply_mode mode = 0; mode < REPLY_MODES; mode++)
        m->defaults[mode] = reply_settings_of(&m->style, mode, m->options);
    m->tool_call = tokenizer_find(t, "<tool_call>");
    m->fill = (fill_markers){.prefix = either(t, "<|fim_prefix|>", "<fim_prefix>"),
                             .suffix = either(t, "<|fim_suffix|>", "<fim_suffix>"),
                             .middle = either(t, "<|fim_middle|>", "<fim_middle>"),
                             .next_file = either(t, "<|file_sep|>", "<filename>")};
    m->tower = m->template && chat_template_shows_pictures(m->template) ? weights->tower : NULL;
    m->index = token_index_new(t, err);
    return m->index && (!m->tower || (m->known_pictures = known_pictures_new(err)));
}

void served_close(served_model *m)
{
    chat_template_free(m->template);
    buffer_free(&m->template_source);
    token_index_free(m->index);
    known_pictures_free(m->known_pictures);
}
