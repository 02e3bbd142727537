/* readers.h - the readers that another file needs. */
#pragma once
#include "server/request.h"

void messages_read(request *r);

/* Leaves in `echo` the members that a response repeats, and in `record` the start of what is
 * stored:
 * {"previous": ID, "input": ITEMS, "output": */
void responses_read(request *r);

void chat_read_tool(void *context, json_object *tool); /* an object_visitor, for a request */

void ollama_read_chat(request *r);
void ollama_read_generate(request *r);
request_kind ollama_kind_of(const request *r);
