/* pictures.h - a request's pictures, on their way from the body to the template.
 *
 * Dialects gather a message as one text, and the history may move it. So until the messages are
 * whole, a picture is a mark in that text: its number between two bytes that UTF-8 never has. */
#pragma once
#include "instance/gallery.h"
#include "server/fields.h"

extern const char NO_IMAGE[]; /* the note in place of a picture, for a model without a tower */

/* The sizes of files that have decoded, since clients send every picture again with each turn.
 * Threads may share it. */
typedef struct known_pictures known_pictures;

known_pictures *known_pictures_new(error *err);
void known_pictures_free(known_pictures *known); /* accepts NULL */

typedef struct picture_reader {
    const tower *tower;
    known_pictures *known;
    void (*log)(const char *line); /* may be NULL */
    int tried;
    gallery gallery;
} picture_reader;

/* Appends the mark of the picture in `base64`, or else a note, and returns whether it was the
 * mark. One that is too large, or one too many, is refused. */
bool read_picture(field_reader *in, slice base64, buffer *out);

/* Makes parts of the messages that have marks, and puts the gallery in their order. Templates take
 * pictures only from users and tools, so the others become notes. */
void place_pictures(field_reader *in, json_object *messages);
