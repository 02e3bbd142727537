/* decode.c - the gated delta net for a decode step.
 *
 *   qkv   [token][q and k of each key head, v of each value head][D]
 *   S     [D][D] for each value head of each sequence; in registers throughout (state.h)
 *   grid  value heads, spans
 *
 * Loading S and catching it up need nothing of this pass, so they overlap the matmul before. The
 * tokens then go through four steps: convolution, lengths, recurrence, output.
 *
 * Bound by one read and one write of S, and then by the latency of the recurrence, token by
 * token. */
#include "gpu/deltanet/state.h"

typedef struct {
    float q[D], k[D], v[D]; /* the recurrence leaves the change in v */
    float by_q[D], gate[D];
    float decay, beta, overlap, q_scale, k_scale, unused[3];
} token_memory;

typedef struct {
    token_memory tokens[MAX_WINDOW];
} delta_memory;

FN void catch_up(float_quad s[QUADS], const delta_head *head, token_place start,
                 delta_memory *memory)
{
    int behind = start.position - start.committed;
    load_state(s, head, start, thread_id());
    ROLLED
    for (int t = thread_id() / D, j = thread_id() % D; t < behind; t += WIDE_THREADS / D) {
        int entry = (start.committed + t) % MAX_WINDOW;
        memory->tokens[t].k[j] = head->keys[entry][j];
        memory->tokens[t].v[j] = head->changes[entry][j];
        memory->tokens[t].decay = head->decays[entry];
    }
    barrier();
    ROLLED
    for (int t = 0; t < behind; t++) {
        float k[QUADS];
        my_keys(k, memory->tokens[t].k);
        update(s, memory->tokens[t].decay, k,
               ((const float_quad *)memory->tokens[t].v)[thread_id() / LANE_GROUP]);
    }
}

/* A thread's channel: of q, k or v, with its taps and its latest inputs, the oldest first; or of
 * the gate, with the norm's weight as its first tap. */
typedef struct {
    const float *next;
    int step, ring_place;
    float_quad taps;
    float earlier[CONV_TAPS - 1];
} channel;

FN channel open_channel(const delta_op *a, const delta_head *head, int first_token, int position)
{
    bool gates = thread_id() >= 3 * D;
    int index =
        gates ? group_x() * D + thread_id() % D : delta_channel(a->shape, group_x(), thread_id());
    channel c;
    c.step = (gates ? a->shape.value_heads : 2 * a->shape.key_heads + a->shape.value_heads) * D;
    c.next = (gates ? a->gate : a->qkv) + (size_t)first_token * c.step + index;
    c.ring_place = position % DELTA_RING;
    c.taps = ((const float_quad *)a->taps)[index];
    c.taps.v[0] = gates ? a->norm[thread_id() % D] : c.taps.v[0];
    UNROLL
    for (int k = 0; k < CONV_TAPS - 1; k++) {
        int earlier = position - (CONV_TAPS - 1) + k;
        c.earlier[k] = !gates && earlier >= 0 ? head->inputs[earlier % DELTA_RING][thread_id()] : 0;
    }
    return c;
}

FN void convolve(const delta_op *a, delta_head *head, channel *c, int n, delta_memory *memory)
{
    float inputs[MAX_WINDOW];
    UNROLL
    for (int t = 0; t < MAX_WINDOW; t++)
        inputs[t] = t < n ? c->next[t * c->step] : 0;
    UNROLL
    for (int t = 0; t < MAX_WINDOW; t++) {
        float x = inputs[t], sum = c->taps.v[CONV_TAPS - 1] * x;
        if (t >= n)
            break;
        if (thread_id() >= 3 * D) {
            memory->tokens[t].gate[thread_id() % D] = gate_of(a, c->taps.v[0], x);
            continue;
        }
        UNROLL
        for (int k = 0; k < CONV_TAPS - 1; k++) {
            sum = fmaf(c->taps.v[k], c->earlier[k], sum);
            c->earlier[k] = k + 1 < CONV_TAPS - 1 ? c->earlier[(k + 1) % (CONV_TAPS - 1)] : x;
        }
        ((float *)&memory->tokens[t])[thread_id()] = silu(sum); /* q, k and v lie in a run */
        head->inputs[c->ring_place][thread_id()] = x;
        c->ring_place = c->ring_place + 1 < DELTA_RING ? c->ring_place + 1 : 0;
    }
}

/* A lane group for each token. */
FN void measure_lengths(token_memory *r, bool active)
{
    float q[VEC8], k[VEC8];
    vec8_load(q, r->q + thread_id() % LANE_GROUP * VEC8);
    vec8_load(k, r->k + thread_id() % LANE_GROUP * VEC8);
    float qq = lanes_sum(vec8_dot(q, q, 0), LANE_GROUP),
          kk = lanes_sum(vec8_dot(k, k, 0), LANE_GROUP);
    float overlap = lanes_sum(vec8_dot(q, k, 0), LANE_GROUP);
    if (active && thread_id() % LANE_GROUP == 0) {
        r->overlap = overlap;
        r->k_scale = quick_rsqrt(kk + 1e-6f);
        r->q_scale = quick_rsqrt((qq + 1e-6f) * D);
    }
}

/* Both products use the old S, so they share one reduction: the lower half of a lane group ends
 * up with the four columns' dot products with k, and the upper half with those with q. */
FN void step(float_quad s[QUADS], token_memory *r, bool updates)
{
    int lane = thread_id() % LANE_GROUP, column = thread_id() / LANE_GROUP * 4 + lane / 2 % 4;
    float q[QUADS], k[QUADS], sums[8] = {0}, v = r->v[column], decay = r->decay;
    my_keys(q, r->q);
    my_keys(k, r->k);
    UNROLL
    for (int i = 0; i < QUADS; i++) {
        UNROLL
        for (int j = 0; j < 4; j++) {
            sums[j] = fmaf(s[i].v[j], k[i], sums[j]);
            sums[4 + j] = fmaf(s[i].v[j], q[i], sums[4 + j]);
        }
    }
    float sum = decay * lanes_sums(sums, 8), change = r->beta * (v - r->k_scale * sum) * r->k_scale;
    (lane < LANE_GROUP / 2 ? r->v : r->by_q)[column] = lane < LANE_GROUP / 2 ? change : sum;
    if (updates)
        update(s, decay, k, lanes_quad(change, 2));
}

/* A lane group for each token. */
FN void write_output(const delta_op *a, const token_memory *r, size_t head_index, bool active)
{
    int col = thread_id() % LANE_GROUP * VEC8;
    float out[VEC8], change[VEC8], gate[VEC8];
    vec8_load(out, r->by_q + col);
    vec8_load(change, r->v + col);
    vec8_load(gate, r->gate + col);
    UNROLL
    for (int i = 0; i < VEC8; i++)
        out[i] = fmaf(r->overlap, change[i], out[i]) * r->q_scale;
    publish_head(a, head_index, out, gate, active);
}

/* By the threads that write no output. */
FN void log_updates(delta_head *head, const delta_memory *memory, int position, int n)
{
    ROLLED
    for (int t = thread_id() / D - 1, j = thread_id() % D; t >= 0 && t < n;
         t += WIDE_THREADS / D - 1) {
        int entry = (position + t) % MAX_WINDOW;
        head->changes[entry][j] = memory->tokens[t].v[j];
        head->keys[entry][j] = memory->tokens[t].k[j];
        head->decays[entry] = memory->tokens[t].decay;
    }
}

KERNEL(delta, delta_op, ROOMY_THREADS, 1)
{
    SMEM(delta_memory, memory);
    int h = group_x(), first = a->batch.places[group_y()].span_start,
        lane_group = thread_id() / LANE_GROUP;
    token_place start = a->batch.places[first];
    delta_head *head = (delta_head *)of_sequence(a->heads, start.seq_id) + h;
    channel c = open_channel(a, head, first, start.position);
    float rate = a->decay[h], step_bias = a->step_bias[h];
    float_quad s[QUADS];
    catch_up(s, head, start, memory);
    if (start.committed < start.position)
        store_state(head, s, thread_id()); /* no other kernel touches it, so this need not wait */
    AWAIT_ALONE();

    int n = start.after + 1, last = WIDE_THREADS - 1 - thread_id();
    size_t heads = (size_t)a->shape.value_heads, at = (size_t)first * heads + h;
    float alpha = last < n ? a->alpha[at + last * heads] : 0,
          beta = last < n ? a->beta[at + last * heads] : 0;
    barrier();
    convolve(a, head, &c, n, memory);
    barrier();
    start_next_kernel();
    if (last < n) {
        memory->tokens[last].decay = expf(rate * softplus(alpha + step_bias));
        memory->tokens[last].beta = sigmoid(beta);
    }
    if (thread_id() < whole_sub_groups(n * LANE_GROUP))
        measure_lengths(&memory->tokens[MIN(lane_group, n - 1)], lane_group < n);
    barrier();
    ROLLED
    for (int t = 0; t < n; t++)
        step(s, &memory->tokens[t], t + 1 < n);
    barrier();
    if (thread_id() < whole_sub_groups(n * LANE_GROUP))
        write_output(a, &memory->tokens[MIN(lane_group, n - 1)], at + lane_group * heads,
                     lane_group < n);
    log_updates(head, memory, start.position, n);
}
