/* pictures.h - the pictures of one sequence: where they lie, how they move the rotary positions of
 * all that follows, and the tower's rows for those that are being read. */
#pragma once
#include "engine/prompt.h"
#include "engine/vision/encode.h"

typedef struct {
    media_span spans[MAX_PICTURES];
    float *rows[MAX_PICTURES]; /* or NULL */
    int count;
} picture_list;

/* A zeroed list is empty. Setting one to no spans frees all that it holds. */
void pictures_set(picture_list *list, const media_span *spans, int count);
void pictures_cut(picture_list *list, int length); /* leaves those that start before it */

/* Before a prefill of these positions: runs the tower on each of their pictures that has no rows
 * yet, and counts those in `encoded`. */
bool pictures_encode(picture_list *list, const picture_encoder *with, int from, int to,
                     int *encoded, error *err);
void pictures_drop_rows(picture_list *list, int read); /* of those that end by this position */

typedef enum { AXIS_TIME, AXIS_HEIGHT, AXIS_WIDTH, AXES } rope_axis;

/* In text the three axes are equal. A picture takes as much time as its longer side has tokens, so
 * later text turns by less than its position. */
typedef struct {
    int on[AXES];
} rope_position;

rope_position pictures_rope_position(const picture_list *list, int position);

/* What takes the place of the token's embedding, or NULL in text. */
const float *pictures_row(const picture_list *list, int position, int hidden);
