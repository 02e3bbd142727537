/* gpu_state.c - a GPU's operations that carry state from batch to batch, against the CPU's.
 *
 * Each follows a script of prefills and decode steps over several sequences. How a device keeps its
 * state is its own affair, so only the outputs are compared: later ones show whether the state is
 * right.
 */
#include <math.h>
#include <string.h>

#include "device/kv_lines.h"
#include "rig.h"

enum { SEQUENCES = 4 };

typedef enum {
    END,
    DECODE,
    PREFILL,
    UNREAD /* a prefill whose outputs attention may omit */
} step_kind;

typedef struct {
    step_kind kind;
    struct {
        int seq_id, rows, rejected;
        bool afresh;
    } spans[SEQUENCES]; /* no rows ends the list */
} step;

static const step short_script[] = {
    {PREFILL, {{1, .rows = 2}}},
    {DECODE, {{1, 8, .rejected = 5}, {0, .rows = 1}}},
    {PREFILL, {{1, .rows = 21}}},
    {UNREAD, {{2, .rows = 70}}},
    {DECODE, {{2, 4, .rejected = 3}, {0, .rows = 3}, {1, 8, .rejected = 1}}},
    {DECODE, {{1, .rows = 2}, {2, 5, .rejected = 2}}},
    {PREFILL, {{2, .rows = 3}}},
    {DECODE, {{2, .rows = 1}}},
    {PREFILL, {{1, 5, .afresh = true}}},
    {DECODE, {{1, .rows = 1}}},
    {.kind = END},
};

static const step long_script[] = {
    {PREFILL, {{0, .rows = 600}}},
    {UNREAD, {{1, .rows = 2030}}},
    {PREFILL, {{1, .rows = 40}}},
    {UNREAD, {{3, .rows = 2500}}},
    {DECODE, {{3, 8, .rejected = 7}, {0, .rows = 8}, {1, 8, .rejected = 4}, {2, 8, .rejected = 2}}},
    {DECODE, {{3, .rows = 1}}},
    {DECODE, {{1, .rows = 4}, {3, 4, .rejected = 1}}},
    {PREFILL, {{3, .rows = 131}}},
    {DECODE, {{3, .rows = 2}}},
    {.kind = END},
};

static const step timed_script[] = {
    {PREFILL, {{0, .rows = 2048}}}, {PREFILL, {{0, .rows = 2048}}}, {DECODE, {{0, .rows = 1}}},
    {DECODE, {{0, .rows = 4}}},     {DECODE, {{0, .rows = 8}}},     {.kind = END},
};

/* Where a script stands. */
typedef struct {
    rig *rig;
    const step *next;
    int position[SEQUENCES], committed[SEQUENCES];
    const token_place *places; /* of the current batch, on the host */
    batch rows;
    bool unread;
} player;

static int context_of(const step *script)
{
    return script == short_script ? 96 : script == long_script ? 2700 : 4160;
}

static bool next_batch(player *p)
{
    const step *s = p->next++;
    if (s->kind == END)
        return false;
    int count = 0, spans = 0;
    for (; spans < SEQUENCES && s->spans[spans].rows; spans++)
        count += s->spans[spans].rows;
    token_place *places = rig_host(p->rig, (size_t)count * sizeof *places);
    for (int i = 0, row = 0; i < spans; i++) {
        int seq_id = s->spans[i].seq_id, rows = s->spans[i].rows;
        if (s->spans[i].afresh)
            p->position[seq_id] = p->committed[seq_id] = 0;
        int start = p->position[seq_id];
        places[i].span_start = row;
        for (int t = 0; t < rows; t++, row++)
            places[row] = (token_place){
                seq_id, start + t, t, rows - 1 - t, p->committed[seq_id], places[row].span_start};
        p->position[seq_id] += rows - s->spans[i].rejected;
        p->committed[seq_id] = s->kind == DECODE ? start : p->position[seq_id];
    }
    p->places = places;
    p->rows = (batch){rig_upload(p->rig, places, (size_t)count * sizeof *places), count, spans,
                      s->kind != DECODE};
    p->unread = s->kind == UNREAD;
    return true;
}

/* State starts as NaNs, since nothing may read what it has not written. */
static per_sequence make_state(rig *r, memory_kind kind, size_t bytes)
{
    size_t each = ROUND_UP(bytes, 256), all = SEQUENCES * each;
    per_sequence state = {rig_alloc(r, kind, all), each};
    r->device->ops->copy(r->device, state.base, memset(rig_host(r, all), 0xff, all), all);
    return state;
}

static size_t values_of(const player *p, int width)
{
    return (size_t)p->rows.n_tokens * (size_t)width;
}

static float *random_rows(const player *p, int width)
{
    return rig_floats(p->rig, INPUT_NORMAL, values_of(p, width));
}

static const float *norm_weights(rig *r, int count)
{
    return rig_around(r, 1, 0.2f, (size_t)count);
}

typedef struct {
    rig_work *work;
    const void *op;
} repeated;

enum { REPEATS = 8 }; /* in one run, so that the host's wait counts for little */

static void repeat(device *d, const void *context)
{
    const repeated *same = context;
    for (int i = 0; i < REPEATS; i++)
        same->work(d, same->op);
}

static void run_or_time(const player *p, rig_work *work, const void *op)
{
    batch b = p->rows;
    if (!p->rig->setup.timed) {
        rig_run(p->rig, b.prefill, b.n_tokens, work, op);
        return;
    }
    double seconds = rig_repeat(p->rig, b.prefill, b.n_tokens, repeat, &(repeated){work, op});
    case_note("%4d tokens after %4d: %7.1f us", b.n_tokens, p->places->position,
              seconds / REPEATS * 1e6);
}

/* ---- N-grams */

typedef struct {
    const step *script;
    int hidden, n_hc, dilation;
} ngram_case;

static void ngram(device *d, const void *op)
{
    d->ops->ngram(d, op);
}

static void play_ngrams(rig *r, const void *parameters)
{
    const ngram_case *c = parameters;
    int wide = c->n_hc * c->hidden;
    rig_load(r, (model_shape){.hidden = c->hidden, .n_hc = c->n_hc}, context_of(c->script));
    ngram_op op = {.hidden = c->hidden, .n_hc = c->n_hc, .dilation = c->dilation, .eps = 0.01f};
    op.key_norm = norm_weights(r, wide);
    op.query_norm = norm_weights(r, wide);
    op.conv_norm = norm_weights(r, wide);
    op.taps = rig_around(r, 0, 0.5f, CONV_TAPS * (size_t)wide);
    op.history = make_state(r, MEMORY_DEVICE,
                            (size_t)NGRAM_RING(c->dilation) * (size_t)wide * sizeof(float));
    for (player p = {r, .next = c->script}; next_batch(&p);) {
        op.batch = p.rows;
        /* The means keep the score from 0, where its root would magnify any rounding. */
        op.residual = rig_around(r, 0.8f, 1, values_of(&p, wide));
        op.key = rig_around(r, random_below(2) ? 0.8f : -0.8f, 1, values_of(&p, wide));
        op.value = random_rows(&p, c->hidden);
        rig_run(r, p.rows.prefill, p.rows.n_tokens, ngram, &op);
        rig_keep(r, "residual", op.residual, values_of(&p, wide), float_rounding(4 * c->hidden));
    }
}

/* ---- Delta nets */

typedef struct {
    const step *script;
    delta_shape shape;
} delta_case;

static void delta(device *d, const void *op)
{
    d->ops->delta(d, op);
}

static void play_delta(rig *r, const void *parameters)
{
    enum { MEMORY = 64 }; /* positions, after which little is left of a rounding error */
    const delta_case *c = parameters;
    int heads = c->shape.value_heads, values = heads * DELTA_SIZE;
    int channels = values + 2 * c->shape.key_heads * DELTA_SIZE;
    rig_load(r, (model_shape){.delta = c->shape}, context_of(c->script));
    delta_op op = {.shape = c->shape, .eps = 1e-6f};
    op.taps = rig_around(r, 0, 0.5f, CONV_TAPS * (size_t)channels);
    op.decay = rig_around(r, -0.08f, 0.02f, (size_t)heads);
    op.step_bias = rig_around(r, 0, 0.5f, (size_t)heads);
    op.norm = norm_weights(r, DELTA_SIZE);
    op.heads = make_state(r, MEMORY_DEVICE, (size_t)heads * sizeof(delta_head));
    for (player p = {r, .next = c->script}; next_batch(&p);) {
        op.batch = p.rows;
        op.out = rig_output(r, values_of(&p, values));
        op.qkv = random_rows(&p, channels);
        op.gate = random_rows(&p, values);
        op.beta = random_rows(&p, heads);
        op.alpha = random_rows(&p, heads);
        run_or_time(&p, delta, &op);
        rig_keep_activation(r, "output", op.out, values_of(&p, values),
                            float_rounding(MEMORY * DELTA_SIZE));
    }
}

/* ---- Attention
 *
 * If two blocks scored nearly the same, rounding could choose between them. So blocks come in a few
 * kinds: those of one kind tie exactly, and the kinds lie far apart. */

enum { BLOCK_KINDS = 5 };

typedef struct {
    const char *name;
    const step *script;
    attention_shape shape;
    bool head_norms;
    kv_type kv;
    bool host;
} attend_case;

static int kind_of_block(const attention_shape *s, token_place place)
{
    uint32_t block = (uint32_t)(place.position / s->index_block * SEQUENCES + place.seq_id);
    return (int)((block * 2654435761U >> 16) % BLOCK_KINDS);
}

static void write_rope(float *turn, int span, int position)
{
    for (int j = 0; j < span / 2; j++)
        sincosf((float)position / (float)(1 + j * j), &turn[span / 2 + j], &turn[j]);
}

static const float *make_rope(const player *p, const attention_shape *s)
{
    size_t span = (size_t)s->rope_span, bytes = values_of(p, 2 * s->rope_span) * sizeof(float);
    float *rope_cos_sin = rig_host(p->rig, bytes);
    for (size_t row = 0; row < (size_t)p->rows.n_tokens; row++) {
        write_rope(rope_cos_sin + 2 * row * span, s->rope_span, p->places[row].position);
        if (s->index_heads)
            write_rope(rope_cos_sin + (2 * row + 1) * span, s->rope_span,
                       kind_of_block(s, p->places[row]));
    }
    return rig_upload(p->rig, rope_cos_sin, bytes);
}

/* `palette` has a key for each kind of block and each place in one. */
static const float *make_index_keys(const player *p, const attention_shape *s, const float *palette)
{
    size_t size = (size_t)s->index_size, bytes = values_of(p, s->index_size) * sizeof(float);
    float *keys = rig_host(p->rig, bytes);
    for (size_t row = 0; row < (size_t)p->rows.n_tokens; row++) {
        token_place place = p->places[row];
        int entry = kind_of_block(s, place) * MAX_INDEX_BLOCK + place.position % s->index_block;
        memcpy(keys + row * size, palette + (size_t)entry * size, size * sizeof *keys);
    }
    return rig_upload(p->rig, keys, bytes);
}

/* Its pages lie in reverse order. The slot `absent` has none. */
static paged make_paged(rig *r, memory_kind kind, int items, int item_bytes, int shift, int absent)
{
    paged array = {NULL, 256, DIV_UP(items, 1 << shift), shift, item_bytes};
    size_t page_bytes = array.offset + ((size_t)item_bytes << shift), each = (size_t)array.step;
    per_sequence memory = make_state(r, kind, each * page_bytes);
    uint8_t **pages = rig_host(r, SEQUENCES * each * sizeof *pages);
    for (size_t i = 0; i < SEQUENCES * each; i++)
        if ((int)(i / each) != absent)
            pages[i] = memory.base + (SEQUENCES * each - 1 - i) * page_bytes;
    array.pages = rig_upload(r, pages, SEQUENCES * each * sizeof *pages);
    return array;
}

static per_sequence make_zeros(rig *r, size_t bytes)
{
    return (per_sequence){rig_alloc(r, MEMORY_DEVICE, SEQUENCES * bytes), bytes};
}

static kv_store make_cells(rig *r, const attend_case *c)
{
    int context = context_of(c->script), cell = kv_cell_bytes(c->kv, &c->shape);
    int short_slot = c->script == short_script ? 0 : 2;
    kv_store kv = {c->kv, .offloaded = c->host && r->device->about.has_vram};
    kv.vram_cells = kv.offloaded ? ROUND_UP(context / 3, KV_LINE * KV_WAYS) : context;
    kv.vram = make_paged(r, MEMORY_DEVICE, kv.vram_cells, cell, 4, -1);
    kv.host = make_paged(r, MEMORY_PINNED, context, cell, 4, short_slot);
    kv.sets = make_zeros(r, (size_t)kv_set_count(&kv) * sizeof(kv_set));
    kv.wanted = make_zeros(r, (size_t)context / KV_LINE);
    return kv;
}

static attend_op make_attention(rig *r, const attend_case *c)
{
    const attention_shape *s = &c->shape;
    attend_op op = {.shape = *s, .kv = make_cells(r, c), .eps = 1e-6f};
    if (c->head_norms) {
        op.q_norm = norm_weights(r, s->head_size);
        op.k_norm = norm_weights(r, s->head_size);
    }
    if (s->index_heads) {
        size_t size = (size_t)s->index_size;
        int blocks = context_of(c->script) / s->index_block;
        op.index_q_norm = norm_weights(r, s->index_size);
        op.index_k_norm = norm_weights(r, s->index_size);
        op.block_keys = make_paged(r, MEMORY_DEVICE, blocks, (int)(size * sizeof(uint16_t)), 3, -1);
        op.open_keys = make_state(r, MEMORY_DEVICE, INDEX_RING * size * sizeof(float));
    }
    return op;
}

static void attend(device *d, const void *op)
{
    d->ops->attend(d, op);
}

static void play_attention(rig *r, const void *parameters)
{
    const attend_case *c = parameters;
    const attention_shape *s = &c->shape;
    int queries = s->heads * s->head_size, keys = s->kv_heads * s->head_size;
    float palette[BLOCK_KINDS * MAX_INDEX_BLOCK * MAX_INDEX_SIZE];
    fill_input(INPUT_NORMAL, palette, COUNT_OF(palette));
    r->staged_cell_bytes = c->host && c->kv <= KV_INT8 ? kv_cell_bytes(c->kv, s) : 0;
    int context = context_of(c->script);
    rig_load(r, (model_shape){.context = context + r->setup.spare_context, .attention = *s},
             context);
    attend_op op = make_attention(r, c);
    for (player p = {r, .next = c->script}; next_batch(&p);) {
        op.batch = p.rows;
        op.out = p.unread ? (activation){0} : rig_output(r, values_of(&p, queries));
        op.q = p.unread ? NULL : random_rows(&p, queries << s->gated);
        op.k = random_rows(&p, keys);
        op.v = random_rows(&p, keys);
        op.rope_cos_sin = make_rope(&p, s);
        if (s->index_heads) {
            op.index_q = random_rows(&p, s->index_heads * s->index_size);
            op.index_k = make_index_keys(&p, s, palette);
        }
        run_or_time(&p, attend, &op);
        if (!p.unread) /* a stored key may round the other way */
            rig_keep_activation(r, "output", op.out, values_of(&p, queries),
                                c->kv == KV_FP16 ? TILE_ROUNDING : INT8_ROUNDING);
    }
}

static void check_attention(const check_options *options)
{
    static const attend_case cases[] = {
        {"dense",
         short_script,
         {3, 1, 64, false, 0.125f, 64, true, 0, 0, 0, 0},
         .head_norms = false},
        {"sparse",
         short_script,
         {4, 2, 64, true, 0.125f, 16, false, 2, 24, 4, 3},
         .head_norms = true},
        {"wide",
         short_script,
         {2, 1, 192, true, 0.07f, 32, false, 1, 64, 8, 2},
         .head_norms = true},
        {"real",
         long_script,
         {24, 2, 256, true, 0.0625f, 64, false, 4, 128, 4, 512},
         .head_norms = true},
        {"real dense",
         long_script,
         {16, 1, 128, false, 0.09f, 128, false, 0, 0, 0, 0},
         .head_norms = true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (size_t variant = 0; variant < 2 * KV_TYPES; variant++) {
            attend_case c = cases[i];
            c.kv = (kv_type)(variant % KV_TYPES);
            c.host = variant / KV_TYPES;
            bool quick = c.script == short_script && c.host == (i + variant) % 2;
            if ((options->full || quick) &&
                case_begin("gpu/attend/%s/%s%s", c.name, kv_type_name(c.kv), c.host ? ", far" : ""))
                rig_against_cpu(options, play_attention, &c);
        }
}

/* The context decides how many splits a step has room for. */
static void check_any_context(const check_options *options, int index_heads)
{
    attend_case c = {"",
                     short_script,
                     {2, 1, 64, true, 0.125f, 16, false, index_heads, 24, 4, 24},
                     .head_norms = true};
    const rig_setup setups[] = {{options->device, .spare_context = 0},
                                {options->device, .spare_context = 4096}};
    if (case_begin("gpu/attend/any context/%s", index_heads ? "sparse" : "dense"))
        rig_compare(play_attention, &c, setups, COUNT_OF(setups));
}

void check_gpu_state(const check_options *options)
{
    static const ngram_case ngrams[] = {
        {short_script, 96, 4, 3}, {short_script, 288, 1, MAX_NGRAM}, {long_script, 2560, 4, 3}};
    static const delta_case deltas[] = {{short_script, {2, 4, false}},
                                        {short_script, {1, 1, true}},
                                        {long_script, {16, 48, false}}};
    for (const ngram_case *c = ngrams; c < ngrams + COUNT_OF(ngrams); c++)
        if ((options->full || c->script == short_script) &&
            case_begin("gpu/ngram/%dx%d", c->n_hc, c->hidden))
            rig_against_cpu(options, play_ngrams, c);
    for (const delta_case *c = deltas; c < deltas + COUNT_OF(deltas); c++)
        if ((options->full || c->script == short_script) &&
            case_begin("gpu/delta/%d on %d heads", c->shape.value_heads, c->shape.key_heads))
            rig_against_cpu(options, play_delta, c);
    check_attention(options);
    check_any_context(options, 0);
    check_any_context(options, 2);
}

/* One layer's state stays in a card's cache, which in a whole model it does not. */
void time_gpu_state(const check_options *options)
{
    const rig_setup setup = {.device = options->device, .timed = true};
    delta_case net = {short_script, {1, 1, true}};
    attend_case c = {
        "", short_script, {2, 1, 64, true, 0.125f, 16, false, 2, 24, 4, 3}, .head_norms = true};
    if (options->full) {
        net = (delta_case){timed_script, {16, 48, false}};
        c.script = timed_script;
        c.shape = (attention_shape){24, 2, 256, true, 0.0625f, 64, false, 4, 128, 4, 512};
    }
    if (case_begin("gpu/delta"))
        rig_compare(play_delta, &net, &setup, 1);
    for (c.kv = 0; c.kv < KV_TYPES; c.kv++)
        if (case_begin("gpu/attend/%s", kv_type_name(c.kv)))
            rig_compare(play_attention, &c, &setup, 1);
}
