/* A request's body, then what the model writes. It takes the path of server/exchange.c, with no
 * socket and no engine. Whatever the client would get must be JSON, or events that hold JSON. */
#include <string.h>

#include "fuzz.h"
#include "server/answer.h"
#include "text/json_text.h"

enum { CONTEXT = 8192, MOST_VOCABULARY = 1024 };

static const served_model *served(void)
{
    static served_model m;
    if (!m.tokenizer) {
        buffer source = {0};
        static instance inst = {.context = CONTEXT};
        options_start(&inst.options, CMD_SERVE);
        inst.model = (model *)tiny_model();
        inst.tokenizer = (tokenizer *)tiny_tokenizer();
        REQUIRE(reply_style_open(&inst.style, inst.model->file, inst.tokenizer, &err) &&
                served_open(&m, &inst, "tiny", response_store_new(&err), &err) && m.responses &&
                file_read_text(TESTS "/templates/agent.jinja", MIB, &source, &err));
        m.fill = (fill_markers){.prefix = 296, .suffix = 297, .middle = 298, .next_file = 299};
        REQUIRE(model_open_tower(inst.model, TESTS "/golden/qwen4exp-vision/mmproj.gguf", &err) &&
                (m.known_pictures = known_pictures_new(&err)));
        inst.model->tower->pad = inst.model->picture_pad;
        m.tower = inst.model->tower;
        chat_template_free(m.template);
        m.template = chat_template_new(buffer_slice(&source), &err);
        REQUIRE(m.template && m.vocabulary <= MOST_VOCABULARY);
        buffer_free(&source);
    }
    return &m;
}

static void check_output(const buffer *out, const dialect *d, bool is_stream)
{
    const char *field = d->stream_type ? "" : "data: ";
    REQUIRE(out->length && is_utf8(buffer_slice(out)));
    REQUIRE(is_stream || json_is_valid(slice_trim(buffer_slice(out))));
    for (const char *line = out->data; is_stream && *line; line = strchr(line, '\n') + 1) {
        REQUIRE(strchr(line, '\n'));
        if (strncmp(line, field, strlen(field)) != 0)
            continue;
        slice data = {line + strlen(field), strcspn(line + strlen(field), "\n")};
        REQUIRE(slice_is(data, "[DONE]") || json_is_valid(data));
    }
}

/* The token itself, or else the next that may be sampled. */
static int32_t allowed_from(const token_filter *filter, int32_t token)
{
    int count = tokenizer_count(tiny_tokenizer());
    for (int i = 0; i < count; i++, token = (token + 1) % count)
        if (!filter->allows || filter->allows(filter->context, token))
            return token;
    broken("some token is allowed", __FILE__, __LINE__);
}

static void generate(generation *g, answer *a, slice reply)
{
    static const float logits[MOST_VOCABULARY];
    const reply_settings *settings = &g->submitted.settings;
    news_reader to = answer_reader(a);
    token_list tokens = {0};
    REQUIRE(tokenizer_encode(tiny_tokenizer(), reply, true, &tokens, &err));
    REQUIRE(settings->hooks.on_token && g->submitted.on_end);
    bool goes_on = true;
    for (size_t i = 0; goes_on && i < tokens.count; i++) {
        int32_t token = allowed_from(&settings->sampling.filter, tokens.ids[i]);
        if (settings->hooks.on_logits)
            settings->hooks.on_logits(g, 0, logits);
        goes_on = settings->hooks.on_token(g, &token);
        REQUIRE(!generation_fetch(g, &to));
    }
    token_list_free(&tokens);
    g->submitted.on_end(g);
    while (!generation_fetch(g, &to))
        continue;
    err = g->submitted.fault;
    REQUIRE(g->submitted.outcome == REQUEST_DONE);
}

static void stay_asleep(void *context)
{
    (void)context;
}

void fuzz_one(unsigned switches, slice input)
{
    static const dialect *const dialects[] = {
        &chat_dialect,        &completions_dialect,     &responses_dialect, &messages_dialect,
        &ollama_chat_dialect, &ollama_generate_dialect, &infill_dialect,    &count_dialect,
        &tokenize_dialect,    &detokenize_dialect};
    const dialect *d = dialects[switches % COUNT_OF(dialects)];
    request r = {0};
    generation g = {0};
    answer a = {0};
    request_start(&r, take_text(&input));
    request_bind(&r, served());
    if (d->query) {
        d->query(&r, &a.out);
    } else {
        request_kind kind = d->kind_of ? d->kind_of(&r) : WANTS_REPLY;
        d->read(&r);
        REQUIRE(kind == WANTS_REPLY || !items_in(member_of(r.body, "messages")));
        request_finish(&r);
        request_check_length(&r);
        if (!is_refused(&r))
            generation_start(&g, &r, stay_asleep, NULL);
    }
    request_settle(&r);
    if (is_refused(&r)) {
        REQUIRE(r.in.refusal.status / 100 == 4);
        buffer_free(&a.out);
        d->write_refusal(&a.out, &r.in.refusal);
    } else if (!d->query) {
        REQUIRE(r.prompt.count > 0 && r.prompt.count <= CONTEXT);
        answer_begin(&a, &r, d);
        generate(&g, &a, input);
        answer_end(&a, &g.summary);
    }
    check_output(&a.out, d, r.stream && !d->query && !is_refused(&r));
    answer_free(&a);
    generation_free(&g);
    request_free(&r);
}
