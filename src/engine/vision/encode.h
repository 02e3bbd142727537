/* encode.h - the vision tower's forward pass, written once for every device.
 *
 * Nothing of the tower stays on a card. Its weights cross the link for each picture, a block ahead
 * of their use, and its buffers are borrowed from the experts. */
#pragma once
#include "engine/engine.h"
#include "engine/vram_pool.h"
#include "image/image.h"

typedef struct {
    const tower *tower;
    vram_pool *vram; /* names the device; what it has lent before is lost */
    pool *workers;

    /* Is asked after each block. False fails the pass. May be NULL. */
    bool (*goes_on)(void *context);
    void *context;
} picture_encoder;

/* For a loaded engine whose model has a tower. It runs on the first shard. */
picture_encoder engine_picture_encoder(engine *e);

/* The picture's sides are multiples of token_side. `rows` is in RAM, and gets one of the language
 * model's width for each token. */
bool encode_picture(const picture_encoder *with, const image *picture, float *rows, error *err);
