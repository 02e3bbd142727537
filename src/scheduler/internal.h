/* internal.h - the inside of a scheduler, for the files that run it. */
#pragma once
#include "base/thread.h"
#include "scheduler/scheduler.h"

enum {
    WORTH_A_BATCH = 512, /* tokens that a checkpoint must save if it costs one more batch */
    MOST_YIELDED = 4,    /* each keeps a checkpoint that cannot be dropped */
};

/* What the scheduler knows of one sequence. Its index is the sequence's seq_id. */
typedef struct {
    engine_request *request; /* NULL while the sequence is free */
    int fork;  /* where this prompt leaves an earlier one, if that deserves a checkpoint */
    int saved; /* the position of its last checkpoint */
    double unsaved_seconds;   /* of reading since then */
    checkpoint_kind ended_as; /* what a checkpoint is where its last request has left it */
    int passed_over;
    reply_stats counted;    /* the part of its stats that is in the scheduler's */
    double writing_seconds; /* since it got the sequence, or last failed to yield it */
    bool is_errand;
} seq_state;

typedef struct {
    engine_request *request;
    checkpoint *place;
    int32_t *tokens; /* of prompt and reply; the last is pending */
    int length;
    reply_stats stats;
} yielded_reply;

struct scheduler {
    engine *engine; /* NULL while the model sleeps */
    sleep_config sleep;
    double last_busy;
    uint64_t earlier_hits, earlier_misses; /* of the engines before this one */
    prefix_cache *cache;
    bool reuses;
    int n_seqs;
    seq_state states[MAX_STEP_TOKENS];
    sequence *sequences[MAX_STEP_TOKENS];
    double yield_seconds;
    yielded_reply yielded[MOST_YIELDED + 1]; /* by ticket; one more while two change places */
    int n_yielded;
    uint64_t tickets;    /* given out so far */
    double prompt_rate;  /* tokens a second in the last large batch */
    double decode_until; /* replies go before prompts until then */
    double sampled;      /* when the device was last asked for its counters */
    scheduler_stats stats;
    int reader;               /* the sequence whose batch is under way */
    bool gave_up;             /* that batch */
    bool filling;             /* the cache of experts */
    double profile_saved;     /* when that was last tried */
    uint64_t profiled_tokens; /* and how many tokens had been worked on by then */
    void (*log)(const char *line);
    bool lost;
    error loss;

    mutex lock; /* guards the rest */
    engine_request *queue;
    bool stopping;
    scheduler_stats published;
    size_t n_experts;
    uint8_t *expert_map; /* it follows the uses */
    uint32_t expert_uses[];
};

/* ---- requests.c. `i` is a sequence's seq_id. */

typedef bool request_test(const scheduler *s, const engine_request *t);

bool scheduler_take_sequences(scheduler *s, error *err);
void scheduler_free_sequences(scheduler *s);
uint32_t idle_sequences(const scheduler *s);
void scheduler_sample(scheduler *s);
void scheduler_publish(scheduler *s);

bool queue_has(scheduler *s, request_test *passes);
engine_request *queue_take(scheduler *s, request_test *passes);
bool request_may_start(const scheduler *s, const engine_request *t);
bool will_save_system(const engine_request *t);

void request_begin(scheduler *s, engine_request *t, bool is_errand);
int request_unread(const scheduler *s, int i);
void request_count_work(scheduler *s, int i);
void request_conclude(scheduler *s, int i, request_outcome outcome);
void request_fail(scheduler *s, int i, const error *fault);
void request_end(engine_request *t, request_outcome outcome);

/* ---- yield.c */

void yield_if_due(scheduler *s);
void yielded_resume_first(scheduler *s);
void yielded_drop(scheduler *s, int n, request_outcome outcome);

/* ---- sleep.c */

double scheduler_bedtime(const scheduler *s);
void sleep_or_wake_if_due(scheduler *s);
