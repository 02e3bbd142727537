#include "engine/draft/short_head.h"

#include <string.h>

#include "engine/internal.h"

static bool follows_text(const engine *e)
{
    return e->derived.n_draft_tokens && !strcmp(e->config.draft_vocab, "auto");
}

bool short_head_plan(engine *e, error *err)
{
    const model *m = e->model;
    const char *script = e->config.draft_vocab;
    /* The device copies rows as floats. */
    if (!script || !m->has_draft || whole_draft_head(&m->outer).row_bytes % (int)sizeof(float))
        return true;
    if (!strcmp(script, "auto")) {
        e->derived.n_draft_tokens = shortlist_rows(m->shape.vocabulary);
        return true;
    }
    int32_t *tokens = ARENA_NEW(&e->memory, int32_t, (size_t)m->shape.vocabulary, err);
    int count = tokens ? script_tokens(e->tokenizer, script, m->shape.vocabulary, tokens, err) : -1;
    e->shortlist = (shortlist){.rows = count, .tokens = tokens, .stale_end = count};
    e->derived.n_draft_tokens = count;
    return count >= TOP_K ||
           (count >= 0 && error_set(err, "--draft-vocab %s leaves only %d tokens of %s", script,
                                    count, m->file->path));
}

bool short_head_load(engine *e, error *err)
{
    device *d = last_shard(e)->device;
    size_t bytes = (size_t)e->derived.n_draft_tokens * sizeof(int32_t);
    if (!bytes)
        return true;
    int32_t *tokens = d->ops->alloc(d, MEMORY_PINNED, bytes, "the draft head's tokens", err);
    if (!tokens)
        return false;
    if (follows_text(e))
        return shortlist_start(&e->shortlist, e->tokenizer, e->model->shape.vocabulary, tokens,
                               &e->memory, err);
    e->shortlist.tokens = memcpy(tokens, e->shortlist.tokens, bytes);
    return true;
}

void short_head_follow(engine *e, const token_text *texts, const int *gained, int count)
{
    if (!follows_text(e))
        return;
    bool holds = gained && count <= e->shortlist.n_texts;
    for (int i = 0; i < count; i++)
        for (int age = 1; holds && age <= gained[i]; age++)
            holds = shortlist_add(&e->shortlist, texts[i].tokens[texts[i].length - age]);
    if (!holds)
        shortlist_choose(&e->shortlist, texts, count);
}

void short_head_refresh(engine *e)
{
    shortlist *l = &e->shortlist;
    if (!l->stale_end)
        return;
    shard *s = last_shard(e);
    matrix whole = whole_draft_head(&s->weights.outer);
    int width = whole.row_bytes / (int)sizeof(float);
    float *rows = (float *)s->weights.short_head.data;
    s->device->ops->profile_scope(s->device, "short head");
    s->device->ops->gather(s->device,
                           &(gather_op){.to = rows + (size_t)l->stale_first * (size_t)width,
                                        .from = floats(whole),
                                        .index = l->tokens + l->stale_first,
                                        .rows = l->stale_end - l->stale_first,
                                        .width = width,
                                        .to_step = width,
                                        .repeat = 1});
    l->stale_first = l->stale_end = 0;
}
