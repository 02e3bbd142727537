#include "experts/policy.h"

#include <math.h>

static const float HALF_LIFE_TOKENS = 400;

/* A swap costs as much as a miss and scores are noisy, so a newcomer must be clearly better. */
static float worth_replacing(float score)
{
    return 1.25f * score + 1.5f;
}

void vram_slot_layout(const expert_set *set, size_t offsets[4])
{
    const matrix parts[] = {set->first.gate, set->first.up, set->first.down};
    offsets[0] = 0;
    for (int i = 0; i < 3; i++)
        offsets[i + 1] = offsets[i] + ROUND_UP(matrix_bytes(parts[i]), 256);
}

static size_t slot_bytes(const model *m, int layer)
{
    size_t offsets[4];
    vram_slot_layout(&m->experts[layer], offsets);
    return offsets[3];
}

/* Deals slots to the layers in turn. Returns the bytes used; with a cache, it also records them. */
static size_t deal(const model *m, size_t bytes, int most_slots, expert_cache *c)
{
    size_t used = 0;
    for (int e = 0, slots = 0; e < MAX_EXPERTS; e++)
        for (int layer = 0; layer < model_blocks(m); layer++) {
            if (e >= m->experts[layer].count)
                continue;
            if (slots++ == most_slots || slot_bytes(m, layer) > bytes - used)
                return used;
            if (c) {
                c->slots[c->n_slots] = (vram_slot){used, c->class_of_layer[layer], NOWHERE};
                expert_cache_assign(c, (expert_move){c->n_slots++, layer * c->stride + e});
            }
            used += slot_bytes(m, layer);
        }
    return used;
}

size_t expert_cache_bytes_for(const model *m, int most_slots)
{
    return deal(m, SIZE_MAX, most_slots, NULL);
}

bool expert_cache_start(expert_cache *c, const model *m, size_t bytes, int most_slots, arena *a,
                        error *err)
{
    int layers = model_blocks(m);
    *c = (expert_cache){.model = m, .stride = model_most_experts(m)};
    size_t all = (size_t)layers * (size_t)c->stride;
    c->slots = ARENA_NEW(a, vram_slot, all, err);
    c->slot_of = ARENA_NEW(a, int, all, err);
    c->class_of_layer = ARENA_NEW(a, int, (size_t)layers, err);
    c->scores = ARENA_NEW(a, float, all, err);
    c->counted = ARENA_NEW(a, uint32_t, all, err);
    c->outsiders = ARENA_NEW(a, expert_rank, all, err);
    c->residents = ARENA_NEW(a, expert_rank, all, err);
    if (!c->slots || !c->slot_of || !c->class_of_layer || !c->scores || !c->counted ||
        !c->outsiders || !c->residents)
        return false;

    for (size_t i = 0; i < all; i++)
        c->slot_of[i] = NOWHERE;
    for (int layer = 0; layer < layers; layer++) {
        int like = 0;
        while (slot_bytes(m, like) != slot_bytes(m, layer))
            like++;
        c->class_of_layer[layer] = like < layer ? c->class_of_layer[like] : c->n_classes++;
    }
    c->bytes = deal(m, bytes, most_slots, c);
    c->usable = c->n_slots;
    return true;
}

int expert_cache_slots_within(const expert_cache *c, size_t bytes)
{
    int count = c->n_slots;
    while (count && (count < c->n_slots ? c->slots[count].offset : c->bytes) > bytes)
        count--;
    return count;
}

void expert_cache_deal_hottest(expert_cache *c, expert_move *moves)
{
    for (int slot = 0; slot < c->n_slots; slot++)
        expert_cache_assign(c, (expert_move){slot, NOWHERE});
    for (int i = expert_cache_choose(c, 0, moves); i--;)
        expert_cache_assign(c, moves[i]);
}

void expert_cache_assign(expert_cache *c, expert_move move)
{
    vram_slot *slot = &c->slots[move.slot];
    if (slot->expert != NOWHERE)
        c->slot_of[slot->expert] = NOWHERE;
    slot->expert = move.expert;
    if (move.expert != NOWHERE)
        c->slot_of[move.expert] = move.slot;
}

/* The scores foretell what share of the uses will be hits. Far fewer mean that the topic has
 * changed. Returns by how much they fall short, from 0 to 1, beyond what chance would explain. */
static float surprise(const expert_cache *c, const uint32_t *demand)
{
    const double BY_CHANCE = 0.15;
    double scores = 0, held = 0, uses = 0, hits = 0;
    for (int i = 0; i < model_blocks(c->model) * c->stride; i++) {
        scores += c->scores[i];
        uses += demand[i] - c->counted[i];
    }
    for (const vram_slot *slot = c->slots; slot < c->slots + c->n_slots; slot++)
        if (slot->expert != NOWHERE) {
            held += c->scores[slot->expert];
            hits += demand[slot->expert] - c->counted[slot->expert];
        }
    return uses * held > 0 ? (float)fmax(1 - BY_CHANCE - hits * scores / (uses * held), 0) : 0;
}

float expert_cache_learn(expert_cache *c, const uint32_t *demand)
{
    uint32_t first_layer_uses = 0;
    for (int i = 0; i < c->stride; i++)
        first_layer_uses += demand[i] - c->counted[i];
    float tokens = (float)first_layer_uses / (float)c->model->shape.experts_used;
    float fade = exp2f(-tokens / HALF_LIFE_TOKENS);
    /* A long prompt counts as much as the same tokens would have, had they faded one by one. */
    float weight = tokens < 1 ? 1 : (1 - fade) * HALF_LIFE_TOKENS / (tokens * (float)M_LN2);
    fade *= exp2f(-tokens * surprise(c, demand));
    for (int i = 0; i < model_blocks(c->model) * c->stride; i++) {
        float score = c->scores[i] * fade + weight * (float)(demand[i] - c->counted[i]);
        c->scores[i] = score > 1e-6f ? score : 0; /* subnormals are slow */
        c->counted[i] = demand[i];
    }
    return tokens;
}

/* ---- Heaps whose top has the highest score */

static void sift_down(expert_rank *heap, int count, int at)
{
    expert_rank moving = heap[at];
    for (int child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && heap[child + 1].score > heap[child].score;
        if (heap[child].score <= moving.score)
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void make_heap(expert_rank *list, int count)
{
    for (int i = count / 2; i--;)
        sift_down(list, count, i);
}

static expert_rank take_top(expert_rank *heap, int *count)
{
    expert_rank top = heap[0];
    heap[0] = heap[--*count];
    sift_down(heap, *count, 0);
    return top;
}

/* The class's slots, the free ones and then the coldest on top. */
static int list_residents(expert_cache *c, int size_class)
{
    int count = 0;
    for (int i = 0; i < c->usable; i++) {
        const vram_slot *slot = &c->slots[i];
        if (slot->size_class == size_class)
            c->residents[count++] =
                (expert_rank){slot->expert == NOWHERE ? INFINITY : -c->scores[slot->expert], i};
    }
    make_heap(c->residents, count);
    return count;
}

static int list_outsiders(expert_cache *c, int size_class, float least)
{
    int count = 0;
    for (int layer = 0; layer < model_blocks(c->model); layer++) {
        int first = layer * c->stride, end = first + c->model->experts[layer].count;
        for (int i = first; c->class_of_layer[layer] == size_class && i < end; i++)
            if (c->scores[i] > least && c->slot_of[i] == NOWHERE)
                c->outsiders[count++] = (expert_rank){c->scores[i], i};
    }
    make_heap(c->outsiders, count);
    return count;
}

int expert_cache_choose(expert_cache *c, int swaps, expert_move *moves)
{
    int count = 0;
    for (int size_class = 0; size_class < c->n_classes; size_class++) {
        int residents = list_residents(c, size_class);
        if (!residents)
            continue;
        int outsiders = list_outsiders(c, size_class, worth_replacing(-c->residents->score));
        int64_t allowed = DIV_UP((int64_t)swaps * residents, c->usable);
        while (residents && outsiders) {
            expert_rank slot = take_top(c->residents, &residents);
            expert_rank expert = take_top(c->outsiders, &outsiders);
            if (slot.score != INFINITY &&
                (expert.score <= worth_replacing(-slot.score) || !allowed--))
                break;
            moves[count++] = (expert_move){slot.index, expert.index};
        }
    }
    return count;
}
