/* A GGUF, from its header to a sampled token. Zeros stand in for the weights, unless CUT. */
#include "fuzz.h"
#include "text/grammar.h"

enum { CUT = 1, FILE_BYTES = 8 << 20, MOST_PLANNED = 64 << 20 };

static void use_text(const gguf *file, const tokenizer *t)
{
    token_list tokens = {0};
    slice text = slice_of("<|im_start|>the user's 12 ants,\n\n é\xff<think>");
    if (explained(tokenizer_encode(t, text, true, &tokens, &err)))
        for (size_t i = 0; i < tokens.count; i++)
            REQUIRE(tokens.ids[i] >= 0 && tokens.ids[i] < tokenizer_count(t));
    token_list_free(&tokens);
    chat_template_free(chat_template_of(file, t, &err));
    token_index_free(token_index_new(t, &err));
}

static void run(const model *m, const tokenizer *t)
{
    engine *e = small_engine(m, t);
    if (!explained(e))
        return;
    const memory_plan *p = engine_plan(e);
    if (p->state + p->kv + p->buffers + p->prefill_scratch < MOST_PLANNED &&
        explained(engine_load(e, &err))) {
        sequence *s = sequence_new(e, &err);
        explained(s && sequence_append(s, (int32_t[]){0, 1}, 2, &err) && answer_briefly(s));
        sequence_free(s);
    }
    engine_free(e);
}

static void preview(slice input)
{
    gguf_head head = {.path = "head.gguf", .start = input, .bytes = FILE_BYTES};
    gguf *file = gguf_head_is_short(&head) ? NULL : gguf_open_heads(&head, 1, &err);
    model_close(file ? model_of_file(file, true, &err) : NULL);
}

static void open_as_tower(const char *path)
{
    gguf *file = gguf_open(path, &err);
    tower *t = file ? tower_of_file(file, tiny_model()->shape.hidden, &err) : NULL;
    explained(t);
    tower_close(t);
}

void fuzz_one(unsigned switches, slice input)
{
    preview(input);
    const char *path = scratch_write("model.gguf", input, switches & CUT ? 0 : FILE_BYTES);
    gguf *file = gguf_open(path, &err);
    tokenizer *t = file ? tokenizer_new(file, &err) : NULL;
    if (explained(t))
        use_text(file, t);
    model *m = file ? model_open(path, NULL, &err) : NULL;
    if (explained(m) && t)
        run(m, t);
    model_close(m);
    tokenizer_free(t);
    gguf_close(file);
    open_as_tower(path);
}
