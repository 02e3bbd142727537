/* heads.h - a GGUF on the hub, opened from the first megabytes of each shard. */
#pragma once
#include "format/gguf.h"
#include "hub/download.h"

/* The result has every key and every tensor's type and shape, but no weights. */
gguf *heads_fetch(const repository *r, const file_choice *shards, error *err);
