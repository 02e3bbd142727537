#include "experts/cpu_worker.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/thread.h"
#include "cpu/experts.h"

struct cpu_worker {
    const model *model;
    int stride; /* see policy.h */
    ram_cache *ram;
    mailbox mail;
    cpu_experts *experts;
    expert_cards *cards;
    atomic_bool torn;
    int own[MAX_EXPERTS], n_own; /* the request's jobs that are the CPU's */
    expert_job jobs[MAX_EXPERTS];
};

static int asked_expert(const cpu_worker *s, int own)
{
    return s->mail.head->miss_request.jobs[s->own[own]].expert;
}

static expert_job asked_job(const cpu_worker *s, int own, expert_weights w)
{
    const miss_request *q = &s->mail.head->miss_request;
    int index = s->own[own];
    return expert_job_for(w, s->mail.uses + q->jobs[index].first_use, q->jobs[index].n_uses);
}

static void compute_in_place(cpu_worker *s)
{
    const miss_request *q = &s->mail.head->miss_request;
    for (int i = 0; i < s->n_own; i++)
        s->jobs[i] = asked_job(s, i, expert_at(&s->model->experts[q->layer], asked_expert(s, i)));
    cpu_experts_run(s->experts, s->jobs, s->n_own, s->mail.x, q->n_tokens, s->mail.sums);
}

/* Those in RAM are computed while the others are read. After a failed read the sums are wrong, and
 * the RAM cache keeps the fault that ends the pass. */
static void compute_as_they_come(cpu_worker *s)
{
    const miss_request *q = &s->mail.head->miss_request;
    const fed_expert *ready;
    int wanted[MAX_EXPERTS], first = q->layer * s->stride;
    for (int i = 0; i < s->n_own; i++)
        wanted[i] = first + asked_expert(s, i);
    ram_cache_feed(s->ram, wanted, s->n_own, q->layer);
    for (int done = 0, n; (n = ram_cache_next(s->ram, q->n_tokens > MAX_STEP_TOKENS, &ready));
         done += n) {
        for (int i = 0; i < n; i++)
            s->jobs[i] = asked_job(s, ready[i].index, ready[i].weights);
        (done ? cpu_experts_add : cpu_experts_run)(s->experts, s->jobs, n, s->mail.x, q->n_tokens,
                                                   s->mail.sums);
    }
}

static void compute(cpu_worker *s)
{
    const miss_request *q = &s->mail.head->miss_request;
    s->n_own = 0;
    for (int i = 0; i < q->n_jobs; i++)
        if (q->jobs[i].expert >= 0)
            s->own[s->n_own++] = i;
    expert_cards_start(s->cards, &s->mail);
    if (!s->n_own)
        memset(s->mail.sums, 0,
               (size_t)q->n_tokens * (size_t)s->model->shape.hidden * sizeof *s->mail.sums);
    else if (s->ram)
        compute_as_they_come(s);
    else
        compute_in_place(s);
    expert_cards_add(s->cards, &s->mail);
}

static checked_message part_of(const cpu_worker *s, mail_part part, int rows)
{
    const model_shape *shape = &s->model->shape;
    return mailbox_message(&s->mail, part, (mail_shape){rows, shape->experts_used, shape->hidden});
}

/* The first part tells the size of the others. */
static bool has_arrived(cpu_worker *s, uint32_t number)
{
    bool whole = true;
    for (mail_part part = 0; whole && part < MAIL_SUMS; part++) {
        checked_message p = part_of(s, part, part ? s->mail.head->miss_request.n_tokens : 0);
        whole = message_is_whole(&p, number);
    }
    atomic_store(&s->torn, !whole);
    return whole;
}

bool cpu_worker_has_torn_request(const cpu_worker *s)
{
    return atomic_load(&s->torn);
}

bool cpu_worker_reply(cpu_worker *s)
{
    mailbox_head *head = s->mail.head;
    uint32_t asked = __atomic_load_n(&head->asked, __ATOMIC_ACQUIRE);
    bool checked = s->mail.checksums[MAIL_SUMS];
    if (asked == head->replied->number || (checked && !has_arrived(s, asked)))
        return false;
    compute(s);
    if (checked) {
        checked_message sums = part_of(s, MAIL_SUMS, head->miss_request.n_tokens);
        message_add_checksums(&sums, asked);
    }
    mailbox_reply(head, asked);
    return true;
}

bool cpu_worker_await(const cpu_worker *s, double seconds)
{
    const mailbox_head *head = s->mail.head;
    const uint32_t *last_flag = &head->replied[REPLY_FLAGS - 1].number;
    uint32_t asked = __atomic_load_n(&head->asked, __ATOMIC_ACQUIRE);
    for (double start = clock_seconds(); __atomic_load_n(last_flag, __ATOMIC_ACQUIRE) != asked;
         thread_yield())
        if (clock_seconds() - start >= seconds)
            return false;
    return true;
}

/* In small groups, as in a decode step. */
double cpu_worker_measure(cpu_worker *s, const expert_weights experts[MEASURED_EXPERTS])
{
    enum { WAKING_ROUNDS = 4 };
    const expert_use use = {0, 1};
    int at_once = MIN(4, s->model->shape.experts_used);
    double seconds = 0, bytes = 0;
    for (int d = 0; d < s->model->shape.hidden; d++)
        s->mail.x[d] = (float)(d % 17 - 8);
    for (int round = 0; round < MEASURED_EXPERTS / at_once && seconds < 0.1; round++) {
        const expert_weights *group = experts + round * at_once;
        for (int i = 0; i < at_once; i++)
            s->jobs[i] = expert_job_for(group[i], &use, 1);
        double start = clock_seconds();
        cpu_experts_run(s->experts, s->jobs, at_once, s->mail.x, 1, s->mail.sums);
        if (round < WAKING_ROUNDS)
            continue;
        seconds += clock_seconds() - start;
        for (int i = 0; i < at_once; i++)
            bytes += (double)expert_bytes(&(expert_set){.first = group[i]});
    }
    return bytes / seconds;
}

cpu_worker *cpu_worker_new(const cpu_worker_config *config, error *err)
{
    const model_shape *shape = &config->model->shape;
    cpu_worker *s = calloc(1, sizeof *s);
    if (!s) {
        error_write(err, "out of memory");
        return NULL;
    }
    s->model = config->model;
    s->stride = model_most_experts(s->model);
    s->ram = config->ram;
    s->mail = config->mail;
    s->cards = config->cards;
    s->experts = cpu_experts_new(
        config->workers, config->kernels ? config->kernels : cpu_kernels_variant(0), shape->hidden,
        shape->expert_width, config->max_tokens, config->max_tokens * shape->experts_used, err);
    if (s->experts)
        return s;
    cpu_worker_free(s);
    return NULL;
}

void cpu_worker_free(cpu_worker *s)
{
    if (!s)
        return;
    cpu_experts_free(s->experts);
    free(s);
}
