/* scratch.c - the working memory of all the operations, for one batch. */
#include "gpu/internal.h"

gpu_scratch gpu_lay_out_scratch(const scratch_request *r, bump *c)
{
    gpu_scratch s = {.sums = gpu_moe_sums(r, c)};
    if (!r->prefill) {
        /* These are small in decode, and have places of their own. */
        s.hc = gpu_hc_scratch(r, c);
        s.peaks = gpu_top_k_scratch(r, c);
        s.kv_fetched = BUMP_NEW(c, int64_t, 1);
    }

    /* The rest take turns in one place. */
    bump attention = *c, delta = *c, hc = *c, moe = *c;
    s.attention = gpu_attention_scratch(r, &attention);
    s.delta = gpu_delta_scratch(r, &delta);
    s.moe = gpu_moe_scratch(r, &moe);
    if (r->prefill)
        s.hc = gpu_hc_scratch(r, &hc);
    c->used = MAX(MAX(attention.used, delta.used), MAX(hc.used, moe.used));
    return s;
}
