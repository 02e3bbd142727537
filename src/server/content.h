/* content.h - the parts of a message, as the text that the model reads.
 *
 * What the model cannot take in becomes a note: an error would come back with every later turn of
 * the conversation. Each function appends lines to `out`. */
#pragma once
#include "server/pictures.h"

/* `key` is a string, an array of parts, or absent. */
void read_content(field_reader *in, json_object *from, const char *key, buffer *out);

/* A part that the model has no means to read loses its payload. */
void read_part(field_reader *in, json_object *part, buffer *out);

/* What a tool of another server reported, as lines of "key: value", less what is encrypted. */
void read_record(field_reader *in, json_object *record, buffer *out);
