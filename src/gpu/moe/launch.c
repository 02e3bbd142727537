/* launch.c - the launches of a layer of experts: plan, gate and up, down, join.
 * experts/dispatch.h tells what becomes of a miss. */
#include "gpu/matmul/launch.h"
#include "device/mailbox.h"

typedef struct {
    gpu_device *g;
    const experts_op *op;
    const gpu_scratch *scratch;
    matrix parts[2][EXPERT_PARTS]; /* the shared expert's and the routed ones' */
    int max_jobs;
    bool tiled;
    bool checked; /* it may ask the CPU, by checked messages */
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

static void plan(const expert_layer *l)
{
    gpu_device *g = l->g;
    const experts_op *op = l->op;
    const gpu_scratch *s = l->scratch;
    const expert_set *set = &g->model->experts[op->layer];
    const expert_sources *from = &op->from;
    int hidden = g->model->shape.hidden;
    route_args a = {.logits = op->logits,
                    .shared_logit = op->shared_logit,
                    .x = op->in.x,
                    .picks = s->picks,
                    .routes = s->routes,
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
                    .slots = from->slots,
                    .stored = from->stored,
                    .pcie_share = from->pcie_share,
                    .feedback = from->feedback,
                    .tail_skip = op->tail_skip,
                    .expert_bytes = (int)expert_bytes(set),
                    .jobs = s->jobs,
                    .uses = s->uses,
                    .pieces = l->tiled ? s->pieces : NULL,
                    .demand = op->demand,
                    .state = op->state,
                    .mail = l->checked ? s->draft : from->mail};
    for (int part = 0; part < EXPERT_PARTS; part++) {
        a.slot_offsets[part] = from->slot_offsets[part];
        a.host[part] = from->host[part];
        a.host_steps[part] = expert_part_of(set, part).step;
    }
    int at_once = ROUTER_TOKENS(a.experts);
    int smem_bytes = MIN(op->n_tokens, at_once) * ROUTER_PITCH(a.experts) * (int)sizeof(uint64_t);
    if (a.picked && from->may_ask && !l->checked)
        gpu_gather(&g->base,
                   &(gather_op){from->mail.x, op->in.x, NULL, op->n_tokens, hidden, hidden, 1});
    if (a.picked) {
        a.mail.x = NULL;
        gpu_launch_kernel(g, KERNEL_pick, (grid){.x = DIV_UP(op->n_tokens, at_once)},
                          at_once * g->facts.lanes, smem_bytes, &a);
    }
    gpu_launch_kernel(g, KERNEL_plan, (grid){.x = 1}, WIDE_THREADS, smem_bytes, &a);
    if (l->checked)
        post_request(l);
}

static int expert_tile_rows(const matrix *w, bool down)
{
    enum { UP_BYTES = 20 << 10, UP_ROWS = 8, DOWN_BYTES = 24 << 10, DOWN_ROWS = 48 };
    return down ? MIN(DOWN_BYTES / w->row_bytes, DOWN_ROWS)
                : MIN(UP_BYTES / (w[GATE].row_bytes + w[UP].row_bytes), UP_ROWS);
}

/* Gate and up together, or down. */
static void launch_expert_gemv(const expert_layer *l, int part)
{
    static const kernel_id kernels[2][3] = {{KERNEL_gate_up1, KERNEL_gate_up2, KERNEL_gate_up4},
                                            {KERNEL_down1, KERNEL_down2, KERNEL_down4}};
    gpu_device *g = l->g;
    const gpu_scratch *s = l->scratch;
    bool down = part == DOWN, has_shared = l->op->gate.data;
    /* Most experts of a window have one use, and room for more would cost work-groups. */
    int tokens = l->op->n_tokens == 1 ? 1 : l->op->n_tokens <= MAX_WINDOW ? 2 : 4, tiles = 0;
    int cols = l->parts[1][part].cols, widest = MAX(cols, has_shared ? l->parts[0][part].cols : 0);
    int inputs = down ? tokens * (widest + widest / GROUP * (int)sizeof(float)) : 0;
    smem_layout launch = gpu_smem_layout(g, cols, down ? 1 : 2, tokens);
    experts_args a = {.jobs = s->jobs,
                      .uses = s->uses,
                      .shared_uses = has_shared ? l->op->n_tokens : 0,
                      .in = l->op->in,
                      .h = s->h.x,
                      .h_step = gpu_h_step(g),
                      .sums = s->sums};
    for (int kind = !has_shared; kind < 2; kind++) {
        const matrix *w = &l->parts[kind][part];
        gpu_lay_out_rows(g, &launch, a.parts[kind], w, expert_tile_rows(w, down), inputs);
        tiles = MAX(tiles, DIV_UP(w->rows, a.parts[kind]->tile_rows));
    }
    a.inputs_at = launch.smem_bytes;
    gpu_launch_kernel(g, kernels[down][tokens / 2], (grid){.x = tiles, .y = l->max_jobs},
                      launch.threads, a.inputs_at + inputs, &a);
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
    const gpu_scratch *s = l->scratch;
    gemm_args a = {.in = in,
                   .in_step = in_step,
                   .out = {.to = out, .scale = 1},
                   .out_step = out_step,
                   .jobs = s->jobs,
                   .pieces = s->pieces,
                   .uses = s->uses,
                   .state = l->op->state,
                   .part = part,
                   .sums = part == DOWN ? s->sums : NULL};
    int rows = 1, smem_bytes = 0, uses = l->op->n_tokens * (g->model->shape.experts_used + 1);
    for (int kind = !l->op->gate.data; kind < 2; kind++) {
        a.m[kind] = gpu_gemm_matrix(g, l->parts[kind][part]);
        rows = MAX(rows, a.m[kind].weights.rows);
        smem_bytes = MAX(smem_bytes, gpu_gemm_smem_bytes(g, &a.m[kind]));
    }
    /* Down goes in bands of rows, so that the sums that it adds to stay in the card's cache. */
    int tiles = DIV_UP(rows, TILE_ROWS), band = part == DOWN ? MIN(tiles, 2) : tiles;
    grid groups = {band, l->max_jobs + uses / TILE_TOKENS, DIV_UP(tiles, band)};
    gpu_launch_gemm(g, groups, smem_bytes, &a);
}

static void gemm_experts(const expert_layer *l)
{
    const gpu_scratch *s = l->scratch;
    const model_shape *shape = &l->g->model->shape;
    int step = gpu_h_step(l->g);
    launch_expert_gemm(l, GATE, l->op->in, shape->hidden, s->h.x, step);
    launch_expert_gemm(l, UP, l->op->in, shape->hidden, s->up, step);
    gpu_activate(&l->g->base, &(activate_op){{NULL, s->h.q, s->h.scale},
                                             s->h.x,
                                             s->up,
                                             l->op->n_tokens * (shape->experts_used + 1),
                                             step});
    launch_expert_gemm(l, DOWN, s->h, step, NULL, shape->hidden);
}

static bool suits_gemm(const expert_layer *l)
{
    bool suits = l->scratch->pieces && l->op->n_tokens > TILE_TOKENS &&
                 (l->op->from.prefetched || !l->op->from.can_miss);
    for (int kind = !l->op->gate.data; kind < 2; kind++)
        for (int part = 0; part < EXPERT_PARTS; part++)
            suits = suits && !TYPE_IS_FLOAT(l->parts[kind][part].type);
    return suits;
}

static expert_layer layer_of(device *d, const experts_op *op)
{
    gpu_device *g = (gpu_device *)d;
    const expert_set *set = &g->model->experts[op->layer];
    expert_layer l = {
        .g = g,
        .op = op,
        .scratch = scratch_for(g, op->prefill),
        .parts = {{op->gate, op->up, op->down}, {set->first.gate, set->first.up, set->first.down}},
        .max_jobs = 1 + MIN(set->count, op->n_tokens * g->model->shape.experts_used),
        .checked = op->from.may_ask && d->about.checked_handshake};
    l.tiled = suits_gemm(&l);
    return l;
}

void gpu_experts(device *d, const experts_op *op)
{
    expert_layer l = layer_of(d, op);
    plan(&l);
    if (l.tiled)
        gemm_experts(&l);
    else
        gemv_experts(&l);
}

void gpu_join_experts(device *d, const experts_op *op)
{
    expert_layer l = layer_of(d, op);
    join_args a = {.out = op->out,
                   .sums = l.scratch->sums,
                   .n_tokens = op->n_tokens,
                   .hidden = l.g->model->shape.hidden,
                   .reply = l.checked ? NULL : op->from.mail.sums,
                   .cpu_was_late = op->cpu_was_late,
                   .wait = {op->state, op->from.mail.head, KERNEL_TIMEOUT_NS}};
    if (l.checked) {
        collect_args c = {message_of(&l, MAIL_SUMS), (uint32_t *)a.sums, true, a.wait};
        gpu_launch_kernel(l.g, KERNEL_collect, (grid){.x = message_packets(&c.reply)}, PACKET_PAIRS,
                          0, &c);
    }
    gpu_launch_kernel(l.g, KERNEL_join, (grid){.x = a.n_tokens, .y = DIV_UP(a.hidden, 2 * THREADS)},
                      THREADS, 0, &a);
}

void gpu_scatter(device *d, const scatter_op *op)
{
    gpu_launch_kernel((gpu_device *)d, KERNEL_scatter, (grid){.x = DIV_UP(op->count, THREADS)},
                      THREADS, 0, op);
}
