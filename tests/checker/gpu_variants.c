/* gpu_variants.c - every row of gpu/variants.c that the card can run gets checked.
 *
 * The other suites launch the rows that the card prefers. For each row that they have not, the
 * cases of its operation run again, on a card that keeps only the features which that row needs. */

#include "rig.h"

static const struct {
    suite *run[2];
    const char *filter;
} cases_of[VARIANT_OPS] = {
    [OP_GEMV] = {{check_gpu_matmul}, "/decode"},
    [OP_GEMV_BF16] = {{check_gpu_matmul}, "BF16/decode"},
    [OP_GEMM] = {{check_gpu_matmul, check_gpu_experts}, "/prefill"},
    [OP_EXPERT_GATE_UP] = {{check_gpu_experts}, ""},
    [OP_EXPERT_DOWN] = {{check_gpu_experts}, ""},
    [OP_SCORE] = {{check_gpu_state}, "gpu/attend/"},
    [OP_ATTEND] = {{check_gpu_state}, "gpu/attend/"},
    [OP_HC_DOWN] = {{check_gpu_rows}, "gpu/hc_mix/decode fused"},
    [OP_HC_UP] = {{check_gpu_rows}, "gpu/hc_mix/decode fused"},
    [OP_HC_PREFILL] = {{check_gpu_rows}, "gpu/hc_mix/prefill fused"},
};

static void force(const check_options *options, const gpu_variant *v)
{
    rig_keep_features(kernel_needs(v->kernel));
    for (size_t i = 0; i < COUNT_OF(cases_of->run) && cases_of[v->op].run[i]; i++)
        run_within_case(cases_of[v->op].run[i], options, cases_of[v->op].filter);
    rig_keep_features(ALL_FEATURES);
}

void check_gpu_variants(const check_options *options)
{
    const gpu_variant *v;

    for (int i = 0; (v = gpu_variant_at(i)); i++) {
        if (!case_begin("gpu/variants/%s, row %d", kernel_name(v->kernel), i))
            continue;
        if (!gpu_variant_runs_on(v, rig_card(options)))
            continue;
        if (!rig_has_launched(v))
            force(options, v);
        if (!rig_has_launched(v))
            case_fail("the card can run it, but no case launches it");
    }
}
