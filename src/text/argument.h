/* argument.h - the value in a <parameter=KEY> element: where its text ends, and what it stands for.
 *
 * A value is raw text, so it may hold any tag, even a whole call; and a model may leave out the
 * </parameter> that should end it. */
#pragma once
#include "text/schema.h"
#include "text/tags.h"

/* The caller sets the fields up to `at`, and zeroes the rest. The struct may be copied. */
typedef struct {
    json_object *schema; /* of the tool's arguments */
    const buffer *given; /* the call's keys so far, each between two '\n' */
    bool enforced;       /* a grammar keeps a call's closing tags out of the value */
    size_t start, at;    /* `at` is as far as the value is known to reach */
    size_t after;        /* once it has ended, where the call goes on */
    size_t looked;       /* how far ahead it has searched */
    enum { NOT_QUOTING, QUOTING_CALL, QUOTING_VALUE } quoting;
} argument_scan;

/* Moves on through `text`, and returns whether the value ends at `at`. With `whole`, no more text
 * will come. */
bool argument_ends(argument_scan *s, slice text, bool whole);

bool argument_is_given(const buffer *given, slice key);

/* The types other than string that a value is read as, where the schema allows `allowed`. */
unsigned argument_types(unsigned allowed);

unsigned types_beginning_with(char c); /* of JSON, or of Python's True, False and None */

/* Replaces `out` with the JSON that a value's text stands for. False if it stands for itself, as a
 * string. Where no string is allowed, nearly-JSON is mended, and quotes around it are taken off. */
bool argument_as_json(slice value, unsigned allowed, buffer *out);
