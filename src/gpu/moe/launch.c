#include "gpu/moe/launch.h"

#include <string.h>

#include "device/mailbox.h"
#include "gpu/matmul/launch.h"

moe_scratch gpu_moe_scratch(const scratch_request *r, bump *c)
{
    const model_shape *shape = r->shape;
    if (!shape->experts_used)
        return (moe_scratch){0};
    moe_scratch s = {.h_step = MAX(shape->expert_width, shape->dense_width)};
    size_t tokens = (size_t)r->size.tokens, pairs = tokens * (size_t)shape->experts_used;
    size_t uses = pairs + tokens, values = uses * (size_t)s.h_step;
    s.picks = BUMP_NEW(c, int32_t, pairs);
    s.routes = BUMP_NEW(c, float, pairs);
    s.jobs = BUMP_NEW(c, gpu_job, MAX_EXPERTS + 1);
    s.uses = BUMP_NEW(c, expert_use, uses);
    s.h.x = BUMP_NEW(c, float, values);
    if (r->card->checked_handshake) {
        s.draft.head = BUMP_NEW(c, mailbox_head, 1);
        s.draft.uses = BUMP_NEW(c, expert_use, pairs);
    }
    if (r->prefill) {
        s.pieces = BUMP_NEW(c, job_piece, MAX_EXPERTS + 1 + uses / TILE_TOKENS);
        s.up = BUMP_NEW(c, float, values);
        s.h.q = BUMP_NEW(c, int8_t, values);
        s.h.scale = BUMP_NEW(c, float, values / QUANT_GROUP);
    }
    return s;
}

int64_t *gpu_moe_sums(const scratch_request *r, bump *c)
{
    size_t count = (size_t)r->size.tokens * (size_t)r->shape->hidden;
    return r->shape->experts_used ? BUMP_NEW(c, int64_t, count) : NULL;
}

typedef struct {
    gpu_device *g;
    const experts_op *op;
    const moe_scratch *scratch;
    int64_t *sums;
    matrix parts[EXPERT_KINDS][EXPERT_PARTS];
    int first_kind; /* ROUTED_EXPERT if there is no shared one */
    int max_jobs;
    const gpu_variant *gemm; /* NULL if it goes by GEMV */
    bool checked;            /* it may ask the CPU, by checked messages */
} expert_layer;

static checked_message message_of(const expert_layer *l, mail_part part)
{
    const model_shape *shape = &l->g->model->shape;
    return mailbox_message(&l->op->from.mail, part,
                           (mail_shape){l->op->n_tokens, shape->experts_used, shape->hidden});
}

static void post_request(const expert_layer *l)
{
    const mailbox *draft = &l->scratch->draft;
    post_args a = {.from = {(const uint32_t *)&draft->head->miss_request,
                            (const uint32_t *)draft->uses, (const uint32_t *)l->op->in.x},
                   .state = l->op->state,
                   .head = l->op->from.mail.head};
    int packets = 0;
    for (mail_part part = 0; part < MAIL_SUMS; part++) {
        a.messages[part] = message_of(l, part);
        packets += message_packets(&a.messages[part]);
    }
    gpu_launch_kernel(l->g, KERNEL_post, (grid){.x = packets}, PACKET_PAIRS, 0, &a);
}

static expert_places places_of(const expert_sources *from, const expert_set *set)
{
    expert_places at = {.slots = from->slots, .stored = from->stored, .ahead = from->ahead};
    for (int part = 0; part < EXPERT_PARTS; part++) {
        at.host[part] = from->host[part];
        at.host_steps[part] = expert_part_of(set, part).step;
        at.part_bytes[part] = (int)matrix_bytes(expert_part_of(set, part).first);
    }
    return at;
}

static void plan(const expert_layer *l)
{
    gpu_device *g = l->g;
    const experts_op *op = l->op;
    const moe_scratch *s = l->scratch;
    const expert_set *set = &g->model->experts[op->layer];
    const expert_sources *from = &op->from;
    int hidden = g->model->shape.hidden;
    route_args a = {.logits = op->logits,
                    .shared_logit = op->shared_logit,
                    .x = op->in.x,
                    .picks = s->picks,
                    .routes = s->routes,
                    .traced =
                        op->traced ? op->traced + op->layer * g->model->shape.experts_used : NULL,
                    .traced_step = g->model->shape.layers * g->model->shape.experts_used,
                    .layer = op->layer,
                    .n_tokens = op->n_tokens,
                    .hidden = hidden,
                    .experts = set->count,
                    .used = g->model->shape.experts_used,
                    .max_jobs = l->max_jobs,
                    .picked = op->n_tokens > MAX_STEP_TOKENS,
                    .has_shared = op->gate.data,
                    .shared = {op->gate.data, op->up.data, op->down.data},
                    .can_miss = from->can_miss,
                    .may_ask = from->may_ask,
                    .from = places_of(from, set),
                    .next_logits = op->next_logits,
                    .pcie_share = from->pcie_share,
                    .feedback = from->feedback,
                    .victims = from->victims,
                    .landings = from->landings,
                    .tail_skip = op->tail_skip,
                    .expert_bytes = (int)expert_bytes(set),
                    .jobs = s->jobs,
                    .uses = s->uses,
                    .pieces = l->gemm ? s->pieces : NULL,
                    .demand = op->demand,
                    .state = op->state,
                    .mail = l->checked ? s->draft : from->mail};
    memcpy(a.slot_offsets, from->slot_offsets, sizeof a.slot_offsets);
    if (op->next_logits)
        a.next = places_of(&op->next, set + 1);
    int at_once = ROUTER_TOKENS(a.experts);
    int smem_bytes = MIN(op->n_tokens, at_once) * ROUTER_PITCH(a.experts) * (int)sizeof(uint64_t);
    /* The planner is one work-group, too few to copy the tokens of a prefill to the mailbox. */
    if (a.picked && from->may_ask && !l->checked)
        gpu_gather(&g->base, &(gather_op){.to = from->mail.x,
                                          .from = op->in.x,
                                          .index = NULL,
                                          .rows = op->n_tokens,
                                          .width = hidden,
                                          .to_step = hidden,
                                          .repeat = 1});
    if (a.picked) {
        a.mail.x = NULL;
        gpu_launch_kernel(g, KERNEL_pick, (grid){.x = DIV_UP(op->n_tokens, at_once)},
                          at_once * g->facts.lanes, smem_bytes, &a);
    }
    gpu_launch_kernel(g, KERNEL_plan, (grid){.x = op->next_logits ? 2 : 1}, WIDE_THREADS,
                      smem_bytes, &a);
    if (l->checked)
        post_request(l);
}

/* Tiles of at most 24 KiB let three or four work-groups share the 100 KiB of a gaming card's
 * processor. No result depends on them. */
static int expert_tile_rows(const matrix *w, bool down)
{
    enum { UP_BYTES = 20 << 10, UP_ROWS = 8, DOWN_BYTES = 24 << 10, DOWN_ROWS = 64 };
    return down ? MIN(DOWN_BYTES / w->row_bytes, DOWN_ROWS)
                : MIN(UP_BYTES / (w[GATE].row_bytes + w[UP].row_bytes), UP_ROWS);
}

/* The down kernels round their tokens' h to int8 in shared memory. */
static int rounded_h_bytes(const expert_layer *l, const gpu_variant *v)
{
    int groups = 0, each = v->kernel == KERNEL_down_short ? (int)sizeof(ready_group)
                                                          : QUANT_GROUP + (int)sizeof(float);
    for (int kind = l->first_kind; kind < EXPERT_KINDS; kind++)
        groups = MAX(groups, l->parts[kind][DOWN].cols / QUANT_GROUP);
    return v->tile_tokens * groups * each;
}

static const gpu_variant *down_variant(const expert_layer *l)
{
    bool is_short = true;
    for (int kind = l->first_kind; kind < EXPERT_KINDS; kind++)
        is_short &= !TYPE_IS_FLOAT(l->parts[kind][DOWN].type) &&
                    l->parts[kind][DOWN].row_bytes <= SHORT_TILE_BYTES / LEAST_SHORT_ROWS;
    return is_short ? gpu_variant_for(&l->g->base.about, OP_EXPERT_DOWN,
                                      l->parts[ROUTED_EXPERT][DOWN].type, l->op->n_tokens)
                    : gpu_general_variant(OP_EXPERT_DOWN, l->op->n_tokens);
}

static void lay_out_short_rows(const gpu_device *g, smem_layout *layout, smem_matrix *out, matrix w)
{
    codebook book = g->books[w.type];
    *out = (smem_matrix){
        .weights = w,
        .book = book,
        .book_at = SMEM_START,
        .rows_at = SMEM_START + book.count * (int)sizeof *book.words,
        .tile_rows =
            MIN(SHORT_TILE_BYTES / w.row_bytes / LEAST_SHORT_ROWS * LEAST_SHORT_ROWS, SHORT_ROWS),
        .groups = w.cols / QUANT_GROUP};
    layout->threads = SHORT_ROWS;
    layout->smem_bytes =
        MAX(layout->smem_bytes, out->rows_at + SMEM_COPY_BYTES(out->tile_rows * w.row_bytes));
}

/* `part` is GATE, for gate and up together, or DOWN. */
static void launch_expert_gemv(const expert_layer *l, int part)
{
    gpu_device *g = l->g;
    const moe_scratch *s = l->scratch;
    const matrix *routed = &l->parts[ROUTED_EXPERT][part];
    bool down = part == DOWN;
    const gpu_variant *v =
        down ? down_variant(l)
             : gpu_variant_for(&g->base.about, OP_EXPERT_GATE_UP, routed->type, l->op->n_tokens);
    int input_bytes = down ? rounded_h_bytes(l, v) : 0;
    smem_layout layout = gpu_smem_layout(g, v, routed->cols, down ? 1 : 2);
    experts_args a = {
        .jobs = s->jobs,
        .uses = s->uses,
        .shared_uses = l->first_kind == SHARED_EXPERT ? l->op->n_tokens : 0,
        .mixes_jobs = l->op->from.can_miss && !l->op->from.prefetched,
        .in = l->op->in,
        .h = s->h.x,
        .h_step = s->h_step,
        .sums = l->sums,
        .slot_offsets = {l->op->from.slot_offsets[part], l->op->from.slot_offsets[UP]}};
    int tiles = 0;
    for (int kind = l->first_kind; kind < EXPERT_KINDS; kind++) {
        const matrix *w = &l->parts[kind][part];
        if (v->kernel == KERNEL_down_short)
            lay_out_short_rows(g, &layout, a.parts[kind], *w);
        else
            gpu_lay_out_rows(g, &layout, a.parts[kind], w, expert_tile_rows(w, down), input_bytes);
        tiles = MAX(tiles, DIV_UP(w->rows, a.parts[kind]->tile_rows));
    }
    a.inputs_at = layout.smem_bytes;
    grid groups =
        a.mixes_jobs ? (grid){.x = l->max_jobs, .y = tiles} : (grid){.x = tiles, .y = l->max_jobs};
    gpu_launch_variant(g, v, groups, layout.threads, a.inputs_at + input_bytes, &a);
}

static void gemv_experts(const expert_layer *l)
{
    launch_expert_gemv(l, GATE);
    launch_expert_gemv(l, DOWN);
}

static void launch_expert_gemm(const expert_layer *l, int part, activation in, int in_step,
                               float *out, int out_step)
{
    gpu_device *g = l->g;
    const moe_scratch *s = l->scratch;
    gemm_args a = {.in = in,
                   .in_step = in_step,
                   .out = {.to = out, .scale = 1},
                   .out_step = out_step,
                   .jobs = s->jobs,
                   .pieces = s->pieces,
                   .uses = s->uses,
                   .state = l->op->state,
                   .part = part,
                   .sums = part == DOWN ? l->sums : NULL};
    int rows = 1, raw_bytes = 0, uses = l->op->n_tokens * (g->model->shape.experts_used + 1);
    for (int kind = l->first_kind; kind < EXPERT_KINDS; kind++) {
        a.m[kind] = gpu_gemm_matrix(g, l->parts[kind][part]);
        rows = MAX(rows, a.m[kind].weights.rows);
        raw_bytes = MAX(raw_bytes, gpu_gemm_raw_bytes(&a.m[kind]));
    }
    /* Down goes in bands of rows, so that the sums that it adds to stay in the card's cache. */
    int tiles = DIV_UP(rows, l->gemm->tile_rows), band = part == DOWN ? MIN(tiles, 2) : tiles;
    grid groups = {.x = band, .y = l->max_jobs + uses / TILE_TOKENS, .z = DIV_UP(tiles, band)};
    gpu_launch_variant(g, l->gemm, groups, l->gemm->threads, raw_bytes, &a);
}

static void gemm_experts(const expert_layer *l)
{
    const moe_scratch *s = l->scratch;
    const model_shape *shape = &l->g->model->shape;
    int step = s->h_step;
    launch_expert_gemm(l, GATE, l->op->in, shape->hidden, s->h.x, step);
    launch_expert_gemm(l, UP, l->op->in, shape->hidden, s->up, step);
    gpu_activate(&l->g->base, &(activate_op){.out = {.q = s->h.q, .scale = s->h.scale},
                                             .gate = s->h.x,
                                             .up = s->up,
                                             .rows = l->op->n_tokens * (shape->experts_used + 1),
                                             .width = step});
    launch_expert_gemm(l, DOWN, s->h, step, NULL, shape->hidden);
}

/* A GEMM reads a weight once for each tile of tokens, so all the experts must be in VRAM. One
 * kernel must take all their types, and those must be block types, whose bits are the GEMV's. */
static const gpu_variant *gemm_variant(const expert_layer *l)
{
    const experts_op *op = l->op;
    if (!l->scratch->pieces || op->n_tokens <= TILE_TOKENS ||
        (op->from.can_miss && !op->from.prefetched))
        return NULL;
    const device_facts *card = &l->g->base.about;
    const gpu_variant *v =
        gpu_variant_for(card, OP_GEMM, l->parts[ROUTED_EXPERT][GATE].type, op->n_tokens);
    for (int kind = l->first_kind; kind < EXPERT_KINDS; kind++)
        for (int part = 0; part < EXPERT_PARTS; part++) {
            weight_type type = l->parts[kind][part].type;
            if (TYPE_IS_FLOAT(type) || gpu_variant_for(card, OP_GEMM, type, op->n_tokens) != v)
                return NULL;
        }
    return v;
}

static expert_layer layer_of(device *d, const experts_op *op)
{
    gpu_device *g = (gpu_device *)d;
    const expert_set *set = &g->model->experts[op->layer];
    expert_layer l = {
        .g = g,
        .op = op,
        .scratch = &scratch_for(g, op->prefill)->moe,
        .sums = scratch_for(g, op->prefill)->sums,
        .parts = {[SHARED_EXPERT] = {op->gate, op->up, op->down},
                  [ROUTED_EXPERT] = {set->first.gate, set->first.up, set->first.down}},
        .first_kind = op->gate.data ? SHARED_EXPERT : ROUTED_EXPERT,
        .max_jobs = 1 + MIN(set->count, op->n_tokens * g->model->shape.experts_used),
        .checked = op->from.may_ask && d->about.checked_handshake};
    l.gemm = gemm_variant(&l);
    return l;
}

/* More than sixteen work-groups bring more, but slow the dense kernels by as much. */
static void stage_next_misses(gpu_device *g, const staging *ahead)
{
    int groups = MIN(DIV_UP(g->facts.processors, 2), 16);
    gpu_launch_on_branch(g, KERNEL_stage, groups, STAGE_THREADS, ahead);
}

void gpu_experts(device *d, const experts_op *op)
{
    expert_layer l = layer_of(d, op);
    plan(&l);
    if (l.gemm)
        gemm_experts(&l);
    else
        gemv_experts(&l);
    if (op->next_logits)
        stage_next_misses(l.g, &op->next.ahead);
}

void gpu_join_experts(device *d, const experts_op *op)
{
    expert_layer l = layer_of(d, op);
    join_args a = {
        .out = op->out,
        .sums = l.sums,
        .n_tokens = op->n_tokens,
        .hidden = l.g->model->shape.hidden,
        .reply = l.checked ? NULL : op->from.mail.sums,
        .cpu_was_late = op->cpu_was_late,
        .wait = {.state = op->state, .head = op->from.mail.head, .timeout_ns = KERNEL_TIMEOUT_NS}};
    if (l.checked) {
        collect_args c = {.reply = message_of(&l, MAIL_SUMS),
                          .to = (uint32_t *)a.sums,
                          .adds = true,
                          .wait = a.wait};
        gpu_launch_kernel(l.g, KERNEL_collect, (grid){.x = message_packets(&c.reply)}, PACKET_PAIRS,
                          0, &c);
    }
    gpu_launch_kernel(l.g, KERNEL_join, (grid){.x = a.n_tokens, .y = DIV_UP(a.hidden, 2 * THREADS)},
                      THREADS, 0, &a);
}

/* ---- On an expert card, where the host is the planner */

static void lay_out_list(job_list *list, const model_shape *shape, bump *c, int tokens)
{
    size_t pairs = (size_t)tokens * (size_t)shape->experts_used;
    list->jobs = BUMP_NEW(c, gpu_job, 1 + MIN(pairs, MAX_EXPERTS));
    list->uses = BUMP_NEW(c, expert_use, pairs);
    list->x = BUMP_NEW(c, float, (size_t)tokens *(size_t)shape->hidden);
}

static void lay_out_jobs(jobs_scratch *s, const model_shape *shape, bump *card, bump *host,
                         int tokens)
{
    size_t values = (size_t)tokens * (size_t)shape->hidden;
    size_t pairs = (size_t)tokens * (size_t)shape->experts_used;
    job_list list;
    s->list = card->block;
    s->host_list = host->block;
    lay_out_list(&list, shape, card, tokens);
    lay_out_list(&list, shape, host, tokens);
    s->in.q = BUMP_NEW(card, int8_t, values);
    s->in.scale = BUMP_NEW(card, float, values / QUANT_GROUP);
    s->h = BUMP_NEW(card, float, (size_t)shape->expert_width *pairs);
    s->sums = BUMP_NEW(card, int64_t, values);
    s->host_sums = BUMP_NEW(host, int64_t, values);
}

size_t gpu_jobs_bytes(const model *m, int max_tokens)
{
    bump card = {0};
    lay_out_jobs(&(jobs_scratch){0}, &m->shape, &card, &(bump){0}, max_tokens);
    return card.used + OVERREAD;
}

const int64_t *gpu_prepare_jobs(device *d, const model *m, int max_tokens, error *err)
{
    gpu_device *g = (gpu_device *)d;
    bump card = {0}, host = {0};
    g->model = m;
    lay_out_jobs(&g->jobs, &m->shape, &card, &host, max_tokens);
    card = (bump){.block = d->ops->alloc(d, MEMORY_DEVICE, card.used + OVERREAD, "buffers", err)};
    host = (bump){.block = d->ops->alloc(d, MEMORY_PINNED, host.used, "the mailbox", err)};
    lay_out_jobs(&g->jobs, &m->shape, &card, &host, max_tokens);
    bool ok = card.block && host.block && gpu_load_codebooks(g, err) && gpu_runs_prepare(g, err);
    return ok ? g->jobs.host_sums : NULL;
}

/* Returns its bytes. */
static size_t write_list(const gpu_device *g, const jobs_op *op)
{
    job_list list;
    bump c = {.block = g->jobs.host_list};
    lay_out_list(&list, &g->model->shape, &c, op->n_tokens);
    list.jobs[0] = (gpu_job){0};
    for (int i = 0, n_uses = 0; i < op->n_jobs; n_uses += op->jobs[i++].n_uses) {
        const slot_job *job = &op->jobs[i];
        list.jobs[1 + i] = (gpu_job){.first_use = n_uses, .n_uses = job->n_uses};
        for (int part = 0; part < EXPERT_PARTS; part++)
            list.jobs[1 + i].weights[part] = job->slot + op->slot_offsets[part];
        memcpy(list.uses + n_uses, op->uses + job->first_use,
               (size_t)job->n_uses * sizeof *op->uses);
    }
    memcpy(list.x, op->x, (size_t)op->n_tokens * (size_t)g->model->shape.hidden * sizeof *op->x);
    return c.used;
}

/* A kernel crosses the link sooner than a copy does, and with no queue to change. */
static void move_words(device *d, void *to, const void *from, size_t bytes)
{
    enum { WIDTH = 256 / sizeof(float) }; /* buffers are cut in such steps */
    gpu_gather(d, &(gather_op){.to = to,
                               .from = from,
                               .rows = (int)DIV_UP(bytes, WIDTH * sizeof(float)),
                               .width = WIDTH,
                               .to_step = WIDTH,
                               .repeat = 1});
}

void gpu_jobs(device *d, const jobs_op *op)
{
    gpu_device *g = (gpu_device *)d;
    const jobs_scratch *s = &g->jobs;
    const model_shape *shape = &g->model->shape;
    const expert_weights *first = &g->model->experts[op->layer].first;
    size_t sums_bytes = (size_t)op->n_tokens * (size_t)shape->hidden * sizeof *s->sums;
    job_list list;
    lay_out_list(&list, shape, &(bump){.block = s->list}, op->n_tokens);
    experts_op routed = {.layer = op->layer,
                         .n_tokens = op->n_tokens,
                         .in = {.x = list.x, .q = s->in.q, .scale = s->in.scale}};
    moe_scratch planned = {
        .jobs = list.jobs, .uses = list.uses, .h.x = s->h, .h_step = shape->expert_width};
    move_words(d, s->list, s->host_list, write_list(g, op));
    gpu_activate(d, &(activate_op){.out = {.q = s->in.q, .scale = s->in.scale},
                                   .gate = list.x,
                                   .rows = op->n_tokens,
                                   .width = shape->hidden});
    gemv_experts(&(expert_layer){.g = g,
                                 .op = &routed,
                                 .scratch = &planned,
                                 .sums = s->sums,
                                 .parts[ROUTED_EXPERT] = {first->gate, first->up, first->down},
                                 .first_kind = ROUTED_EXPERT,
                                 .max_jobs = 1 + op->n_jobs});
    move_words(d, s->host_sums, s->sums, sums_bytes);
    d->ops->clear(d, s->sums, sums_bytes);
}
