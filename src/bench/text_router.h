/* text_router.h - routing that is local in time, as that of real text is and a twin's is not.
 *
 * Each expert has a logit that is a sum of normal terms, and a token takes a layer's highest. One
 * term is drawn anew with each topic; the others drift, each at its own pace. Their variances are
 * fitted to the curves of Flash-Next by Hiromu Nishiuchi and Tazro Ohta (CC BY 4.0):
 * https://github.com/dsc-chiba-u/uma-moe, results/locality. All layers are treated alike. */
#pragma once
#include "model/model.h"

enum { DRIFTS = 3, NORMALS = 1 << 12 };

typedef struct {
    const model *model;
    const struct text_kind *kind;
    uint64_t random;
    int position;
    struct expert_terms *terms; /* [layer][MAX_EXPERTS] */
    float normals[NORMALS];
} text_router;

/* `kind` is "code", or "replies", whose topic changes every 1,000 tokens. Borrows the model. */
bool text_router_start(text_router *r, const model *m, const char *kind, arena *memory, error *err);
void text_router_begin_text(text_router *r, uint64_t seed); /* comes before the first token */

/* Routes the text's next token, and another that might have stood in its place, such as a wrong
 * draft. Both are [layer][used], the best first. */
void text_router_next(text_router *r, uint16_t *picks, uint16_t *other_picks);
