/* tower.h - the vision tower of an mmproj file, as views into it.
 *
 * It turns a picture into rows that take the place of token embeddings. A token is a square of
 * MERGE x MERGE patches. */
#pragma once
#include "format/gguf.h"
#include "model/shape.h"

enum { MERGE = 2, TOKEN_PATCHES = MERGE * MERGE, MAX_PICTURE_TOKENS = 16384 };

/* Of a matrix, or of a layer norm. */
typedef struct {
    matrix weights, bias;
} affine;

/* These three hold nothing but matrices. The model takes two frames of a video at once, and a
 * picture is both. */
typedef struct {
    affine first_frame;
    matrix second_frame;
} tower_embedding;

typedef struct {
    affine attention_norm, qkv, out, ffn_norm, up, down;
} tower_block;

typedef struct {
    affine norm, up, down;
} tower_merger;

typedef struct {
    gguf *file;
    uint64_t identity; /* differs for a file with other weights */
    int width, heads, ffn_width, n_blocks;
    int patch; /* its side in pixels */
    float eps, mean[3], deviation[3];
    int least_tokens, most_tokens; /* of a picture */
    int32_t pad; /* the token that stands for each of them; the model's owner sets it */

    int table_side;
    const float *positions; /* [table_side][table_side][width], which is stretched over a picture */
    tower_embedding embedding;
    tower_block *blocks;
    tower_merger merger;
    arena memory;
} tower;

/* Takes over the file, also on failure. `hidden` is the width of the language model. */
tower *tower_of_file(gguf *file, int hidden, error *err);
void tower_close(tower *t); /* accepts NULL */

static inline int token_side(const tower *t)
{
    return MERGE * t->patch;
}
