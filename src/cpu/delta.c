/* delta.c - the gated delta net on the CPU. A worker takes one value head of one span; S is
 * [key][value] and stays in its cache. */
#include <string.h>

#include "cpu/internal.h"

enum { D = DELTA_SIZE };

static const float zeros[3 * D];

static delta_update logged_update(const delta_head *head, int position)
{
    int entry = position % MAX_WINDOW;
    return (delta_update){
        .decay = head->decays[entry], .key = head->keys[entry], .change = head->changes[entry]};
}

static void apply(const cpu_kernels *kernels, delta_head *head, int position)
{
    float unused[2 * D];
    kernels->sweep(head->s, head->s, logged_update(head, position), zeros, unused);
}

/* Applies the accepted updates but the last, which it returns: a read of S can do that one too. */
static delta_update catch_up(const cpu_kernels *kernels, delta_head *head, token_place start)
{
    if (!start.committed)
        memset(head->s, 0, sizeof head->s);
    if (start.committed >= start.position)
        return (delta_update){.decay = 1, .key = zeros, .change = zeros};
    for (int at = start.committed; at < start.position - 1; at++)
        apply(kernels, head, at);
    return logged_update(head, start.position - 1);
}

/* A head's convolution, with its channels side by side. */
typedef struct {
    float taps[CONV_TAPS][3 * D];
    const float *raw[3]; /* its q, k and v for the first token */
    size_t width;        /* from one token to the next */
} convolution;

static void find_convolution(convolution *restrict conv, const delta_op *op, int h)
{
    conv->width = (size_t)(2 * op->shape.key_heads + op->shape.value_heads) * D;
    for (int part = 0; part < 3; part++) {
        size_t first = (size_t)delta_channel(op->shape, h, part * D);
        const float *taps = op->taps + CONV_TAPS * first;
        conv->raw[part] = op->qkv + first;
        for (int c = 0; c < D; c++)
            for (int tap = 0; tap < CONV_TAPS; tap++)
                conv->taps[tap][part * D + c] = taps[CONV_TAPS * c + tap];
    }
}

/* The head's q, k and v of one token. The raw values go to its ring. */
static void convolve(const convolution *conv, delta_head *head, int token, int position,
                     float *restrict qkv)
{
    _Static_assert(CONV_TAPS == 4, "the sum below has four terms");
    float *restrict ring = head->inputs[position % DELTA_RING];
    const float *past[CONV_TAPS - 1];
    for (int tap = 0, at = position - CONV_TAPS + 1; tap < CONV_TAPS - 1; tap++, at++)
        past[tap] = at < 0 ? zeros : head->inputs[at % DELTA_RING];
    for (int part = 0; part < 3; part++) {
        const float *raw = conv->raw[part] + (size_t)token * conv->width;
        for (int i = 0, c = part * D; i < D; i++, c++) {
            qkv[c] = conv->taps[0][c] * past[0][c] + conv->taps[1][c] * past[1][c] +
                     conv->taps[2][c] * past[2][c] + conv->taps[3][c] * raw[i];
            ring[c] = raw[i];
        }
    }
}

/* A head's values lie too far apart from token to token for the hardware to foresee. */
static void prefetch_token(const delta_op *op, const convolution *conv, int h, int token)
{
    size_t at = (size_t)token * (size_t)op->shape.value_heads + (size_t)h;
    for (int c = 0; c < D; c += 64 / sizeof(float)) {
        for (int part = 0; part < 3; part++)
            __builtin_prefetch(conv->raw[part] + (size_t)token * conv->width + c, 0, 2);
        __builtin_prefetch(op->gate + at * D + c, 0, 2);
        __builtin_prefetch(op->out.x + at * D + c, 0, 2);
    }
}

/* One token, given what its q and k read from the S before it: writes the output, logs the update.
 */
static void step(const cpu_call *call, delta_head *head, int h, int token, const float *qkv,
                 const float *read)
{
    const delta_op *op = call->op;
    const float *q = qkv, *k = q + D, *v = k + D, *by_q = read, *by_k = read + D;
    size_t at = (size_t)token * (size_t)op->shape.value_heads + (size_t)h;
    int entry = op->batch.places[token].position % MAX_WINDOW;
    float decay = expf(op->decay[h] * softplus(op->alpha[at] + op->step_bias[h]));
    float beta = sigmoid(op->beta[at]), overlap = dot(q, k, D);
    float k_scale = 1 / sqrtf(dot(k, k, D) + 1e-6f);
    float q_scale = 1 / sqrtf((dot(q, q, D) + 1e-6f) * D);
    float *change = head->changes[entry], *out = op->out.x + at * D;
    for (int j = 0; j < D; j++) {
        head->changes[entry][j] = beta * (v[j] - decay * k_scale * by_k[j]) * k_scale;
        head->keys[entry][j] = k[j];
    }
    for (int j = 0; j < D; j++)
        out[j] = (decay * by_q[j] + overlap * change[j]) * q_scale;
    head->decays[entry] = decay;

    rms_norm(out, out, op->norm, D, op->eps);
    const float *gate = op->gate + at * D;
    (op->shape.silu_gate ? call->cpu->kernels->swiglu : call->cpu->kernels->gate)(out, gate, out,
                                                                                  D);
}

static void run_head(void *context, int item, int worker)
{
    const cpu_call *call = context;
    const cpu_kernels *kernels = call->cpu->kernels;
    const delta_op *op = call->op;
    int h = item % op->shape.value_heads;
    int first = op->batch.places[item / op->shape.value_heads].span_start;
    token_place start = op->batch.places[first];
    delta_head *head = (delta_head *)of_sequence(op->heads, start.seq_id) + h;
    delta_update pending = catch_up(kernels, head, start);
    convolution conv;
    find_convolution(&conv, op, h);

    /* A decode step's own updates may be taken back, so they go to a copy. */
    float *s = head->s, *copy = op->batch.prefill ? head->s : cpu_scratch(call, worker);
    for (int t = 0; t <= start.after; t++) {
        float qkv[3 * D], read[2 * D], *next = t ? copy : s;
        convolve(&conv, head, first + t, start.position + t, qkv);
        if (t < start.after)
            prefetch_token(op, &conv, h, first + t + 1);
        kernels->gate(qkv, qkv, qkv, 3 * D);
        kernels->sweep(next, s, pending, qkv, read);
        step(call, head, h, first + t, qkv, read);
        pending = logged_update(head, start.position + t);
        s = next;
    }
    if (op->batch.prefill)
        apply(kernels, head, start.position + start.after);
}

void cpu_delta(device *d, const delta_op *op)
{
    int heads = op->batch.spans * op->shape.value_heads;
    ((cpu_device *)d)->scope_bytes += (size_t)heads * 2 * sizeof(float[D][D]);
    cpu_parallel(d, op, heads, run_head);
}
