/* readers.h - the `read` of the two dialects that have a file for each direction. */
#pragma once
#include "server/request.h"

void messages_read(request *r);

/* Leaves in `echo` the members that a response repeats, and in `record` the start of what is
 * stored:
 * {"previous": ID, "input": ITEMS, "output": */
void responses_read(request *r);
