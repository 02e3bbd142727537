/* rowwise.c - the CPU's operations that treat each row on its own. */
#include <string.h>

#include "cpu/internal.h"

void cpu_deliver(destination out, int token, int width, int first, const float *y, int count)
{
    if (!out.n_hc) {
        float *to = out.to + (size_t)token * (size_t)width + first;
        for (int d = 0; d < count; d++)
            to[d] = out.scale * y[d];
    }
    for (int stream = token * out.n_hc; stream < (token + 1) * out.n_hc; stream++) {
        float *to = out.to + (size_t)stream * (size_t)width + first;
        float gain = out.gain ? out.gain[stream] * out.scale : out.scale;
        for (int d = 0; d < count; d++)
            to[d] += gain * y[d];
    }
}

void cpu_gather(device *d, const gather_op *op)
{
    (void)d;
    for (size_t r = 0; r < (size_t)op->rows; r++) {
        size_t source = op->index ? (size_t)op->index[r] : r / (size_t)op->repeat;
        memcpy(op->to + r * (size_t)op->to_step, op->from + source * (size_t)op->width,
               (size_t)op->width * sizeof(float));
    }
}

static void norm_row(void *context, int row, int worker)
{
    (void)worker;
    const norm_op *op = ((cpu_call *)context)->op;
    size_t at = (size_t)row * (size_t)op->width;
    rms_norm(op->out.x + at, op->x + at, op->weights + row % op->period * op->width, op->width,
             op->eps);
}

void cpu_norm(device *d, const norm_op *op)
{
    cpu_parallel(d, op, op->rows, norm_row);
}

static void activate_row(void *context, int row, int worker)
{
    (void)worker;
    const cpu_call *call = context;
    const activate_op *op = call->op;
    size_t at = (size_t)row * (size_t)op->width;
    if (op->up)
        call->cpu->kernels->swiglu(op->out.x + at, op->gate + at, op->up + at, op->width);
    else
        memmove(op->out.x + at, op->gate + at, (size_t)op->width * sizeof(float));
}

void cpu_activate(device *d, const activate_op *op)
{
    cpu_parallel(d, op, op->rows, activate_row);
}

void cpu_hc_activate(device *d, const hc_op *op)
{
    int count = op->n_tokens * op->down.rows;
    float *low = op->low.x, streams = (float)op->n_hc;
    for (int i = 0; i < count; i++)
        low[i] /= streams;
    ((cpu_device *)d)->kernels->gate(low, low, low, count);
    for (int i = 0; i < op->n_tokens * op->inject.rows; i++)
        op->gain[i] = 2 * sigmoid(op->gain[i] / streams);
}

enum { BLEND_PIECE = 640 };

static void blend_piece(void *context, int item, int worker)
{
    (void)worker;
    const cpu_call *call = context;
    const hc_op *op = call->op;
    size_t hidden = (size_t)op->hidden, pieces = DIV_UP(hidden, BLEND_PIECE);
    size_t token = (size_t)item / pieces, first = (size_t)item % pieces * BLEND_PIECE;
    int count = (int)MIN(hidden - first, (size_t)BLEND_PIECE);
    float sum[BLEND_PIECE] = {0}, gated[BLEND_PIECE], *out = op->out.x + token * hidden + first;
    for (size_t c = 0; c < (size_t)op->n_hc; c++) {
        size_t at = (token * (size_t)op->n_hc + c) * hidden + first;
        call->cpu->kernels->gate(gated, op->gates + at, op->normed + at, count);
        for (int d = 0; d < count; d++)
            sum[d] += gated[d];
    }
    for (int d = 0; d < count; d++)
        out[d] = sum[d] / (float)op->n_hc;
}

void cpu_hc_blend(device *d, const hc_op *op)
{
    cpu_parallel(d, op, op->n_tokens * DIV_UP(op->hidden, BLEND_PIECE), blend_piece);
}

void cpu_remember(batch tokens, const float *values, int width, per_sequence rings, int ring_size)
{
    for (int token = 0; token < tokens.n_tokens; token++) {
        token_place place = tokens.places[token];
        if (place.after < ring_size)
            memcpy((float *)of_sequence(rings, place.seq_id) + place.position % ring_size * width,
                   values + (size_t)token * (size_t)width, (size_t)width * sizeof(float));
    }
}
