/* ollama.h - what the files of Ollama's API have in common. */
#pragma once
#include "server/answer.h"

void ollama_write_refusal(buffer *out, const refusal *why);
void ollama_write_time(buffer *out, const char *key, time_t when); /* a member */
