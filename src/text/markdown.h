/* markdown.h - follows Markdown as it arrives, far enough to tell what is shown from what is meant:
 * a tag inside code is an example. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* Backticks or tildes in a row. */
typedef struct {
    char mark;
    size_t length; /* 0 for none */
    size_t column;
    bool leads; /* only indentation precedes it */
} markdown_run;

/* A zeroed one is at the start of a text. */
typedef struct {
    markdown_run fence;   /* that opened the block in hand */
    markdown_run run;     /* still growing */
    markdown_run pending; /* opens or closes a block, if the rest of its line agrees */
    size_t span;          /* backticks that opened the inline code in hand */
    size_t column;
    bool has_text, set_off; /* of the line */
} markdown;

void markdown_step(markdown *m, char c);

typedef struct {
    bool in_fence, in_span;
    bool set_off;     /* on a line that is quoted with '>', or indented by four */
    bool starts_line; /* only indentation precedes it */
} markdown_place;

/* Where a tag would stand if it came next. */
markdown_place markdown_next(const markdown *m);
