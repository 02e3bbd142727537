/* workload.h - the work that `hearth bench` times: prompts and windows of random tokens.
 *
 * The text is a fixed stream of uniformly random tokens, put in place of what is sampled, so no
 * step sees a token that the cache was warmed on. Times are whole steps by the wall clock. The hash
 * covers the tokens that were sampled, and is the same wherever the experts ran. */
#pragma once
#include "bench/text_router.h"
#include "instance/instance.h"

typedef struct {
    const options *o;
    instance instance;
    const device_facts *device;
    sequence *sequence;
    uint64_t seed, hash;
    int drafts;       /* that each window gets */
    float acceptance; /* the chance that one of them is the stream's token */
    bool hashes_logits;
    double *seconds; /* [steps] */
    text_router router;
    uint16_t *trace; /* with --routing: [position][the stream's token, another][layer][used] */
    arena memory;
} workload;

typedef struct {
    double median, low, high; /* of a step; the last two leave out a tenth each */
    reply_stats stats;        /* only differences mean anything */
    reply_stats before;
    engine_counters counted;
} timing;

/* Opens the model and plans, as instance_open does; the caller then loads it. `w` starts zeroed,
 * borrows `o`, and needs workload_close either way. */
bool workload_open(workload *w, const options *o, error *err);
void workload_close(workload *w);

/* Starts a text that no earlier one resembles, and reads it up to the first token of a reply. */
bool workload_prompt(workload *w, int tokens, double *seconds, error *err);

/* The same for a few tokens, after which the device has done what it does only once. */
bool workload_warm(workload *w, error *err);

/* Times the vision tower alone, on a picture of noise that is as square as its tokens allow. */
bool workload_picture(workload *w, int tokens, double *seconds, error *err);

/* These continue the text. In the second the draft layer runs, but the drafts that are verified
 * come from the stream. */
bool workload_windows(workload *w, int tokens, timing *t, error *err);
bool workload_drafting(workload *w, int drafts, timing *t, error *err);

/* Continues it with a window of each size, whose every logit goes into the hash. */
bool workload_hash_logits(workload *w, error *err);
