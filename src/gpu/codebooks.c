/* codebooks.c - the IQ types' tables in the form that the kernels want: see matmul/args.h. */
#include "format/codebooks.h"

#include <string.h>

#include "gpu/internal.h"

enum { ALL_WORDS = 256 + 512 + 1024 + 2 * 2048 + 256 + 512 };

/* The entries hold three values, of which `middle` is one. */
static uint32_t *write_ranks(uint32_t *out, const int8_t (*entries)[8], int count, int middle)
{
    for (int e = 0; e < count; e++, out++)
        for (int i = 0; i < 8; i++)
            *out |= (uint32_t)((entries[e][i] >= middle) + (entries[e][i] > middle))
                    << (i % 4 * 8 + i / 4 * 4);
    return out;
}

static uint32_t *write_bytes(uint32_t *out, const int8_t (*entries)[4], size_t count)
{
    return (uint32_t *)memcpy(out, entries, count * sizeof *out) + count;
}

static uint32_t *write_book(uint32_t *out, weight_type type)
{
    switch (type) {
    case TYPE_IQ1_S:
    case TYPE_IQ1_M:
        return write_ranks(out, codebook_iq1, COUNT_OF(codebook_iq1), 0);
    case TYPE_IQ2_XXS:
        return write_ranks(out, codebook_iq2_xxs, COUNT_OF(codebook_iq2_xxs), 25);
    case TYPE_IQ2_XS:
        return write_ranks(out, codebook_iq2_xs, COUNT_OF(codebook_iq2_xs), 25);
    case TYPE_IQ2_S:
        return write_ranks(out, codebook_iq2_s, COUNT_OF(codebook_iq2_s), 25);
    case TYPE_IQ3_XXS:
        return write_bytes(out, codebook_iq3_xxs, COUNT_OF(codebook_iq3_xxs));
    case TYPE_IQ3_S:
        return write_bytes(out, codebook_iq3_s, COUNT_OF(codebook_iq3_s));
    default:
        return out;
    }
}

bool gpu_load_codebooks(gpu_device *g, error *err)
{
    uint32_t words[ALL_WORDS] = {0}, *next = words;
    uint32_t *on_device =
        g->base.ops->alloc(&g->base, MEMORY_DEVICE, sizeof words, "codebooks", err);
    if (!on_device)
        return false;
    for (weight_type type = 0; type < TYPE_COUNT; type++) {
        const uint32_t *first = next;
        next = write_book(next, type);
        g->books[type] = (codebook){on_device + (first - words), (int)(next - first)};
    }
    g->base.ops->copy(&g->base, on_device, words, sizeof words);
    return true;
}
