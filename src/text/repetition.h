/* repetition.h - notices a reply that is stuck, saying one passage over and over. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { REPETITION_TOKENS = 2000, LONGEST_PASSAGE = 2048 };

/* A zeroed watch is at the start of a reply. */
typedef struct {
    int32_t recent[LONGEST_PASSAGE]; /* tokens, the newest first */
    int32_t runs[LONGEST_PASSAGE];   /* [i]: how many in a row have matched the one i + 1 earlier */
    int count;                       /* of `recent` */
} repetition_watch;

/* Takes the next token. True once the last REPETITION_TOKENS have only repeated one passage. A
 * long passage must have come three times, since a reply may well copy its own draft once. */
bool repetition_step(repetition_watch *w, int32_t token);
