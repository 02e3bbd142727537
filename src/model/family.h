/* family.h - the architectures, each the same pass with parts switched off, and their metadata. */
#pragma once
#include "format/gguf.h"
#include "model/rope.h"

enum {
    PART_HC = 1 << 0,    /* hyper-connections, the n-gram embedding and the indexer */
    PART_DELTA = 1 << 1, /* delta-net layers, gated attention and a draft layer */
    PART_HEAD_NORMS = 1 << 2,
    PART_PAIRED_ROPE = 1 << 3,
};

typedef struct {
    const char *name, *second_norm;
    unsigned parts;
} family;

typedef struct {
    const family *family;
    model_shape shape; /* all but the vocabulary, which only the tensors tell */
    yarn_settings yarn;
    int experts;
    int draft_layers; /* the blocks from `shape.layers` on; hearth uses the first */
    bool recurrent[MAX_LAYERS];
    int32_t picture_pad;
} model_metadata;

/* Reads and checks the sizes. Errors name the key, not the file. */
bool metadata_read(model_metadata *out, const gguf *file, error *err);
