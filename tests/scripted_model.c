/* scripted_model.c - makes `hearth-scripted`: hearth with a model that says what a test tells it.
 *
 * The linker sends a few calls through here; all else is the real program, and the model still
 * runs.
 *
 * In a prompt:
 *   @@HEX@@   the replies to the turns from there on, separated by byte 0x1E. Special tokens are
 *             parsed, and invalid UTF-8 is kept. When a reply runs out, sampling takes over.
 *   @slow@    each batch and window takes 20 ms longer
 *   @crawl@   a batch of over 500 tokens takes 0.5 s longer between any two layers
 *   @fault@   the third window fails
 *   @lost@    the same, and the device stays broken
 *
 * In the environment:
 *   TEST_PROMPTS  a file that gets a JSON line for each prompt
 *   TEST_CHOICES  a file that gets a line for each choice of the best few on the CPU
 *   TEST_GATE     loading waits until this file exists
 *   TEST_HOLD     a slow reply gets no further than its first window while this file exists
 *   TEST_KILL     the process ends at once, halfway through this large write, counted from 1
 *   TEST_GRAPHS   the clock leaps at each token, so that real time counts for nothing.
 *                 Graphs then make windows `slow` or `wrong`, or else no difference. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "device/op_math.h"
#include "engine/sequence_state.h"
#include "instance/reply.h"
#include "server/json_write.h"
#include "wrap.h"

enum { MAX_SCRIPT = 1 << 16, LARGE_WRITE = 1 << 14, KILLED = 9 };
static const double PAUSE_SECONDS = 0.02;

typedef struct {
    const tokenizer *tokenizer;
    reply_hooks real;
    int32_t tokens[MAX_SCRIPT];
    size_t count, said;
    prompt_watch watch;
    bool slow, faulty, lost;
} actor;

static actor actors[MAX_STEP_TOKENS];

/* A token that the server puts in does not use up the script, unless it replaces a stop. */
static bool say(void *context, int32_t *token)
{
    actor *a = context;
    if (a->said == a->count)
        return a->real.on_token(a->real.context, token);
    int32_t line = *token = a->tokens[a->said];
    bool goes_on = a->real.on_token(a->real.context, token);
    a->said += *token == line || tokenizer_is_stop(a->tokenizer, line);
    return goes_on;
}

static void pass_logits_on(void *context, int position, const float *logits)
{
    const actor *a = context;
    a->real.on_logits(a->real.context, position, logits);
}

static void learn(actor *a, slice reply)
{
    token_list tokens = {0};
    error unused;
    for (size_t at = 0, end = 0; end < reply.length; at = ++end) {
        for (int size; end < reply.length &&
                       (size = utf8_measure((slice){reply.data + end, reply.length - end})) > 0;)
            end += (size_t)size;
        tokenizer_encode(a->tokenizer, (slice){reply.data + at, end - at}, true, &tokens, &unused);
        for (int32_t id = 0; end < reply.length && id < tokenizer_count(a->tokenizer); id++)
            if (slice_is(tokenizer_piece(a->tokenizer, id), (char[]){reply.data[end], 0}))
                token_list_add(&tokens, id, &unused);
    }
    for (; a->count < MIN(tokens.count, MAX_SCRIPT); a->count++)
        a->tokens[a->count] = tokens.ids[a->count];
    token_list_free(&tokens);
}

static void find_script(actor *a, const char *prompt)
{
    static const char digits[] = "0123456789abcdef", turn[] = "<|im_start|>assistant";
    const char *script = NULL;
    for (const char *at = prompt; (at = strstr(at, "@@")); at += 2)
        if (strspn(at + 2, digits) && !strncmp(at + 2 + strspn(at + 2, digits), "@@", 2))
            script = at + 2;
    if (!script)
        return;
    int skipped = -1;
    for (const char *at = script; (at = strstr(at, turn)); at++)
        skipped++;
    buffer reply = {0};
    for (; *script != '@'; script += 2) {
        char byte = (char)strtol((char[]){script[0], script[1], 0}, NULL, 16);
        if (byte == 0x1E && skipped-- <= 0)
            break;
        if (byte == 0x1E)
            buffer_truncate(&reply, 0);
        else
            buffer_append(&reply, &byte, 1);
    }
    learn(a, buffer_slice(&reply));
    buffer_free(&reply);
}

static void record(const sequence *s, slice text)
{
    FILE *log = environment("TEST_PROMPTS") ? fopen(environment("TEST_PROMPTS"), "ab") : NULL;
    if (!log)
        return;
    buffer line = {0};
    const sampling *how = &s->reply.sampling;
    json_write(&line, "{'text':%S,'sampling':[%f,%f,%d,%f],'ids':[", text, how->temperature,
               how->top_p, how->top_k, how->presence_penalty);
    for (int i = 0; i < s->length; i++)
        json_write(&line, "%,%d", s->tokens[i]);
    fprintf(log, "%s]}\n", line.data);
    fclose(log);
    buffer_free(&line);
}

static bool crawl(void *context, int position, double seconds_left)
{
    const sequence *s = context;
    const prompt_watch *real = &actors[s->seq_id].watch;
    if (s->length - s->position > 500)
        thread_sleep(25 * PAUSE_SECONDS);
    return real->goes_on(real->context, position, seconds_left);
}

/* The caller frees it. */
static buffer whole_text(const sequence *s)
{
    buffer text = {0};
    for (int i = 0; i < s->length; i++) {
        slice piece = tokenizer_piece(s->engine->tokenizer, s->tokens[i]);
        buffer_append(&text, piece.data, piece.length);
    }
    return text;
}

static const char *without_zeros(buffer *text)
{
    for (size_t i = 0; i < text->length; i++)
        text->data[i] = text->data[i] ? text->data[i] : ' ';
    return buffer_slice(text).data;
}

static void find_marks(actor *a, const char *prompt)
{
    a->slow = strstr(prompt, "@slow@");
    a->lost = strstr(prompt, "@lost@");
    a->faulty = a->lost || strstr(prompt, "@fault@");
}

/* For a sequence that has its prompt, and has begun its reply. */
static void take_over(sequence *s)
{
    actor *a = &actors[s->seq_id];
    a->tokenizer = s->engine->tokenizer;
    a->real = s->reply.hooks;
    a->count = a->said = 0;
    s->reply.hooks = (reply_hooks){
        .on_token = say, .on_logits = a->real.on_logits ? pass_logits_on : NULL, .context = a};

    buffer text = whole_text(s);
    record(s, buffer_slice(&text));
    const char *prompt = without_zeros(&text);
    find_script(a, prompt);
    a->watch = s->reply.watch;
    if (strstr(prompt, "@crawl@"))
        s->reply.watch = (prompt_watch){crawl, s};
    find_marks(a, prompt);
    buffer_free(&text);
}

/* The scheduler appends the prompt just after it has begun the reply. */
WRAP(bool, sequence_append, sequence *s, const int32_t *tokens, size_t count, error *err)
{
    if (!__real_sequence_append(s, tokens, count, err))
        return false;
    take_over(s);
    return true;
}

/* A reply that has yielded keeps its marks, but not its script. */
WRAP(void, sequence_resume_reply, sequence *s, const reply_settings *settings, int32_t pending,
     const reply_stats *so_far)
{
    __real_sequence_resume_reply(s, settings, pending, so_far);
    buffer text = whole_text(s);
    find_marks(&actors[s->seq_id], without_zeros(&text));
    buffer_free(&text);
}

/* `hearth run` follows a script only in a test that records its prompts. */
WRAP(bool, reply_read_prompt, const reply_writer *w, sequence *s, prompt_watch watch, error *err)
{
    if (environment("TEST_PROMPTS"))
        take_over(s);
    return __real_reply_read_prompt(w, s, watch, err);
}

static _Atomic int leaps;

WRAP(double, clock_seconds, void)
{
    return __real_clock_seconds() + 1e4 * leaps;
}

static bool graphs_are(const sequence *s, const char *what)
{
    const char *script = environment("TEST_GRAPHS");
    return script && !strcmp(script, what) && s->engine->shards->device->about.graphs;
}

/* A prompt's time is taken inside sequence_read, where only a hook can reach. */
static bool leap(void *context, int32_t *token)
{
    leaps++;
    return actors->real.on_token(context, token);
}

WRAP(bool, sequence_read, sequence *s, int limit, error *err)
{
    if (actors[s->seq_id].slow)
        thread_sleep(PAUSE_SECONDS);
    if (environment("TEST_GRAPHS") && s->reply.hooks.on_token != leap) {
        actors->real = s->reply.hooks;
        s->reply.hooks.on_token = leap;
    }
    return __real_sequence_read(s, limit, err);
}

static bool stay_broken(device *d, error *err)
{
    (void)d;
    return error_set(err, "scripted device fault");
}

WRAP(bool, sequences_step, sequence *const *all, int count, error *err)
{
    static device_ops broken;
    bool slow = false;
    for (int i = 0; i < count; i++) {
        const actor *a = &actors[all[i]->seq_id];
        device *d = all[i]->engine->shards->device;
        slow |= a->slow;
        if (!a->faulty || all[i]->stats.windows < 2)
            continue;
        if (a->lost) {
            broken = *d->ops;
            broken.finish = stay_broken;
            d->ops = &broken;
        }
        return stay_broken(d, err);
    }
    if (slow)
        thread_sleep(PAUSE_SECONDS);
    const char *hold = environment("TEST_HOLD");
    if (slow && all[0]->stats.windows && hold && file_exists(hold))
        return true;
    leaps += graphs_are(*all, "slow");
    if (graphs_are(*all, "wrong"))
        all[0]->tokens[all[0]->position] ^= 1;
    return __real_sequences_step(all, count, err);
}

WRAP(int, cpu_best_of, const float *values, int count, int k, uint64_t *heap)
{
    int found = __real_cpu_best_of(values, count, k, heap);
    FILE *log = environment("TEST_CHOICES") ? fopen(environment("TEST_CHOICES"), "ab") : NULL;
    if (!log)
        return found;
    for (int i = 0; i < found; i++)
        fprintf(log, "%d ", rank_key_index(heap[i]));
    fputc('\n', log);
    fclose(log);
    return found;
}

WRAP(bool, engine_load, engine *e, error *err)
{
    while (environment("TEST_GATE") && !file_exists(environment("TEST_GATE"))) {
        e->config.progress("loading", 2, 5);
        thread_sleep(PAUSE_SECONDS);
    }
    return __real_engine_load(e, err);
}

WRAP(bool, temp_file_append, temp_file *f, const void *data, size_t bytes, error *err)
{
    static long large_writes;
    const char *fatal = environment("TEST_KILL");
    if (fatal && bytes >= LARGE_WRITE && ++large_writes == strtol(fatal, NULL, 10)) {
        __real_temp_file_append(f, data, bytes / 2, err);
        _Exit(KILLED);
    }
    return __real_temp_file_append(f, data, bytes, err);
}
