/* local.h - the models that `hearth pull` has brought to this machine: to list, find and remove.
 *
 * It goes by the names and sizes of files and opens none, so it is quick enough for each request.
 */
#pragma once
#include "hub/names.h"

typedef struct {
    char name[MODEL_NAME_BYTES]; /* the shortest that any command takes for it */
    char path[PATH_BYTES];       /* of the first shard */
    uint64_t bytes;              /* of all shards */
    time_t written;
} local_model;

/* `text` is a name, and never counts as a path. */
bool local_find(const char *text, local_model *m);

/* For a model anywhere. Unless it is one of those, it is named after its file. */
void local_describe(const char *first_shard, local_model *m);

typedef void local_visitor(void *context, const local_model *m);
void local_each(local_visitor *visit, void *context);

/* Removes what `pull` and `pack` have put in the model's folder, whole or unfinished, and gives
 * that folder. It remains if it holds anything else. */
bool local_remove(const model_name *name, char folder[PATH_BYTES], error *err);
