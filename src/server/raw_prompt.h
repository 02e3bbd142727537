/* raw_prompt.h - prompts that have no template. Each refuses the request if it cannot. */
#pragma once
#include "server/request.h"

void raw_prompt_of_text(request *r, slice text); /* special tokens are parsed */

/* For the model to fill in the middle of a file. Call the first for each other file that it should
 * see, and then the second. Their text stays text. */
void raw_prompt_add_file(request *r, slice name, slice text);
void raw_prompt_of_gap(request *r, const char *key, slice before, slice after);
