/* kv_offload.c - bringing cells from RAM, for an offloaded sequence. See device/kv_lines.h. */
#include "gpu/attention/args.h"
#include "gpu/lib/portable.h"

/* A line's heat is its uses, each worth this share of itself after every pass. */
#define FADE 0.97f

typedef struct {
    int n_missing, missing[KV_WAYS]; /* numbers of lines */
    int arriving[KV_WAYS];           /* likewise for each way, or -1 */
    float heat[KV_WAYS];             /* infinite if the way's line is wanted */
} fetch_memory;

/* Takes the marks off the set's lines, up to `last`. */
FN void find_missing(const kv_store *kv, int seq_id, kv_tags tags, int last, fetch_memory *m)
{
    uint8_t *wanted = of_sequence(kv->wanted, seq_id) + group_x();
    for (int number = thread_id(); number * groups_x() + group_x() <= last;
         number += FETCH_THREADS) {
        if (!wanted[number * groups_x()])
            continue;
        wanted[number * groups_x()] = 0;
        int way = kv_way(tags, number), index = way < 0 ? atomic_add(&m->n_missing, 1) : KV_WAYS;
        if (way >= 0)
            m->heat[way] = INFINITY;
        if (index < KV_WAYS)
            m->missing[index] = number;
    }
}

/* A thread takes a way. The n-th coldest gets the n-th missing line. */
FN void replace(kv_set *set, float heat, fetch_memory *m)
{
    int way = thread_id(), colder = 0;
    UNROLL
    for (int other = 0; other < KV_WAYS; other++)
        colder += m->heat[other] < heat || (m->heat[other] == heat && other < way);
    bool wanted = m->heat[way] == INFINITY, replaced = !wanted && colder < m->n_missing;
    m->arriving[way] = replaced ? m->missing[colder] : -1;
    set->heat[way] = replaced ? 1 : heat * FADE + (float)wanted;
    if (replaced)
        set->tags.of_way[way] = m->missing[colder] - way;
}

/* Clang passes a struct through a gfx906's memory unless its members are named, and nvcc moves 16
 * bytes at once only as a struct. */
FN void copy_quad(word_quad *to, const word_quad *from)
{
    word_quad whole = *from, named = {{whole.v[0], whole.v[1], whole.v[2], whole.v[3]}};
    *to = named;
}

/* All of a thread's loads are under way at once, since each takes microseconds. */
FN void copy_line(word_quad *to, const word_quad *from, int quads)
{
    enum { AT_ONCE = 3 };
    for (int first = thread_id(); first < quads; first += AT_ONCE * FETCH_THREADS) {
        word_quad loaded[AT_ONCE] = {{{0}}};
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * FETCH_THREADS < quads)
                copy_quad(&loaded[i], &from[first + i * FETCH_THREADS]);
        UNROLL
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * FETCH_THREADS < quads)
                copy_quad(&to[first + i * FETCH_THREADS], &loaded[i]);
    }
}

/* Brings in the lines that `choose` has marked. A work-group owns one set of one span, so none has
 * to agree with another. What finds no way stays in RAM, where attention reads it in place.
 * Bound by the latency of PCIe. */
KERNEL(fetch_kv, fetch_args, FETCH_THREADS, 8)
{
    SMEM(fetch_memory, m);
    const kv_store *kv = &a->kv;
    token_place place = a->places[a->places[group_y()].span_start];
    kv_set *set = kv_set_of(kv, place.seq_id, group_x());
    kv_tags tags = set->tags;
    float heat = set->heat[thread_id() % KV_WAYS];
    if (thread_id() < KV_WAYS)
        m->heat[thread_id()] = heat;
    if (!thread_id())
        m->n_missing = 0;
    barrier();
    AWAIT_INPUTS();
    find_missing(kv, place.seq_id, tags, (place.position + place.after) / KV_LINE, m);
    barrier();
    if (thread_id() < KV_WAYS)
        replace(set, heat, m);
    if (!thread_id() && m->n_missing)
        atomic_add64(a->fetched, (int64_t)m->n_missing);
    barrier();
    ROLLED
    for (int way = 0; way < KV_WAYS; way++) {
        if (m->arriving[way] < 0)
            continue;
        int to = way * groups_x() + group_x(), from = m->arriving[way] * groups_x() + group_x();
        copy_line((word_quad *)item_of(&kv->vram, place.seq_id, to * KV_LINE),
                  (const word_quad *)item_of(&kv->host, place.seq_id, from * KV_LINE),
                  KV_LINE * kv->vram.item_bytes / (int)sizeof(word_quad));
    }
}

/* Copies all of the first span's cells, up to its end, to kv_copy [position]. Work-groups stride
 * over the lines. Bound by PCIe's rate. */
KERNEL(kv_copy_in, fetch_args, FETCH_THREADS, 8)
{
    const kv_store *kv = &a->kv;
    int quads = KV_LINE * kv->vram.item_bytes / (int)sizeof(word_quad);
    AWAIT_INPUTS();
    for (int line = group_x(); line * KV_LINE <= a->places->position + a->places->after;
         line += groups_x())
        copy_line((word_quad *)a->kv_copy + (size_t)line * quads,
                  (const word_quad *)kv_cell(kv, a->places->seq_id, line * KV_LINE), quads);
}
