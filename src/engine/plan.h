/* plan.h - where the memory will go. Facts in, plan out: it needs no device and takes no memory. */
#pragma once
#include "device/device.h"
#include "engine/config.h"

typedef struct {
    const model *model;
    device_facts device;
    size_t ram;            /* that is free */
    double share;          /* of that, if other cards have other layers; else 1 */
    size_t remote_experts; /* the bytes that expert cards hold */
    int chunk;             /* the prefill batch that suits the card */
    int draft_tokens;      /* the rows of a narrowed draft head; else 0 */
} plan_facts;

/* In bytes. On the CPU all of it is RAM. */
typedef struct {
    int context, chunk, prefetch_buffers;
    int kv_page, kv_resident; /* positions; the second is a multiple of the first */
    device_limits limits;
    size_t vram_budget; /* the device's, or less if it comes out of RAM */

    size_t weights, state, buffers; /* on the device for good */
    size_t kv;                      /* at most: taken page by page, from the experts */
    size_t prefill_scratch;         /* borrowed from the experts while a prompt is read */
    size_t experts, least_experts;  /* their room with no KV, and with all of it */
    size_t unlent_experts;          /* and with the scratch gone too */

    size_t experts_in_ram, experts_on_disk;
    bool stored;            /* RAM holds some experts, rather than the whole file */
    size_t ram_for_experts; /* the most that a RAM cache may take */
    size_t host_kv, inputs; /* in RAM; the first at most */

    size_t hc_saved;  /* what hc_q8 takes off the weights that a token reads */
    int draft_tokens; /* as in the facts */
} memory_plan;

/* config->n_seqs is at least 1. */
bool plan_make(const plan_facts *facts, const engine_config *config, memory_plan *plan, error *err);
