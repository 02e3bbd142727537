/* matmul.c - dense matrices on the CPU, in one run of the pool: the input is prepared once for
 * each block type, and then the workers share parts of the matrices' rows. */
#include "cpu/internal.h"

enum {
    TILE = 32,               /* a part is a multiple of this many rows */
    MOST_RESULTS = 32 << 10, /* of one call of a kernel */
    MOST_INPUTS = 128,
    ITEMS_PER_WORKER = 4,
    LEAST_ITEM_BYTES = 128 << 10, /* the start and the end of an item leave memory idle */
};

typedef struct {
    const matmul_op *op;
    int forms, parts[MAX_MATMULS];
    weight_type form_types[MAX_MATMULS];
    atomic_int prepared; /* tokens */
} matmul_run;

size_t cpu_matmul_scratch(void)
{
    return sizeof(float[MOST_RESULTS]);
}

/* The input is prepared in one form for each block type. This is the type's, or else p->forms. */
static int form_of(const matmul_run *p, weight_type type)
{
    int form = 0;
    while (form < p->forms && p->form_types[form] != type)
        form++;
    return form;
}

static float *floats_of(const matmul_op *op, int token)
{
    return op->in.x + (size_t)token * (size_t)op->parts->weights.cols;
}

static void *input_of(const cpu_device *cpu, const matmul_run *p, int form, int token)
{
    if (form == p->forms)
        return floats_of(p->op, token);
    return cpu->inputs + (size_t)form * cpu->input_step +
           (size_t)token * cpu_input_bytes(p->op->parts->weights.cols);
}

static void multiply_part(const cpu_device *cpu, matmul_run *p, int which, int part, float *y)
{
    const matmul_part *job = &p->op->parts[which];
    matrix w = job->weights;
    int first = pool_cut(w.rows, TILE, p->parts[which], part), form = form_of(p, w.type);
    int rows = pool_cut(w.rows, TILE, p->parts[which], part + 1) - first;
    const uint8_t *weights = w.data + (size_t)first * (size_t)w.row_bytes;
    if (form < p->forms)
        pool_await(&p->prepared, p->op->n_tokens);
    for (int from = 0; from < p->op->n_tokens; from += MOST_INPUTS) {
        int n = MIN(MOST_INPUTS, p->op->n_tokens - from);
        const void *inputs[MOST_INPUTS];
        for (int t = 0; t < n; t++)
            inputs[t] = input_of(cpu, p, form, from + t);
        cpu->kernels->matmul_part(w.type, weights, rows, w.cols, inputs, n, y, (size_t)rows,
                                  from + n < p->op->n_tokens ? weights : NULL);
        for (int t = 0; t < n; t++) {
            float *results = y + (size_t)t * (size_t)rows;
            for (int r = 0; job->bias && r < rows; r++)
                results[r] += job->bias[first + r];
            cpu_deliver(job->out, from + t, w.rows, first, results, rows);
        }
    }
}

static void matmul_item(void *context, int item, int worker)
{
    const cpu_call *call = context;
    matmul_run *p = (matmul_run *)call->op;
    int part = item - (p->forms ? p->op->n_tokens : 0), which = 0;
    if (part < 0) {
        for (int form = 0; form < p->forms; form++)
            call->cpu->kernels->prepare(p->form_types[form], input_of(call->cpu, p, form, item),
                                        floats_of(p->op, item), p->op->parts->weights.cols);
        atomic_fetch_add(&p->prepared, 1);
        return;
    }
    while (part >= p->parts[which])
        part -= p->parts[which++];
    multiply_part(call->cpu, p, which, part, cpu_scratch(call, worker));
}

/* A matrix gets its share of `items` by its share of `bytes`. */
static int count_parts(matrix w, int inputs, size_t bytes, size_t items)
{
    int most_rows = MOST_RESULTS / MIN(inputs, MOST_INPUTS) / TILE * TILE;
    int share = (int)((matrix_bytes(w) * items + bytes / 2) / bytes);
    return MIN(MAX(share, DIV_UP(w.rows, most_rows)), DIV_UP(w.rows, TILE));
}

void cpu_matmul(device *d, const matmul_op *op)
{
    cpu_device *cpu = (cpu_device *)d;
    matmul_run p = {.op = op};
    size_t bytes = 0, workers = (size_t)pool_workers(cpu->workers);
    for (int i = 0; i < op->count; i++) {
        weight_type type = op->parts[i].weights.type;
        if (!TYPE_IS_FLOAT(type) && form_of(&p, type) == p.forms)
            p.form_types[p.forms++] = type;
        bytes += matrix_bytes(op->parts[i].weights);
    }
    size_t rounds = bytes * (size_t)op->n_tokens / (workers * LEAST_ITEM_BYTES);
    rounds = workers == 1 ? 1 : MIN(MAX(rounds, 1), (size_t)ITEMS_PER_WORKER);
    int items = p.forms ? op->n_tokens : 0;
    for (int i = 0; i < op->count; i++) {
        p.parts[i] = count_parts(op->parts[i].weights, op->n_tokens, bytes, rounds * workers);
        items += p.parts[i];
    }
    cpu->scope_bytes += bytes;
    cpu_parallel(d, &p, items, matmul_item);
}
