/* names.h - models by name, kept in $XDG_DATA_HOME/hearth/models/OWNER/REPO/QUANT/, or in
 * QUANT@REVISION/ if they are not of the main branch.
 *
 * A model is there if all its shards open. Nothing here uses the network. */
#pragma once
#include "base/disk.h"
#include "hub/catalog.h"

enum { REPOSITORY_BYTES = 200, QUANT_BYTES = 200, REVISION_BYTES = 41 };
enum { MODEL_NAME_BYTES = REPOSITORY_BYTES + QUANT_BYTES + REVISION_BYTES };

#define MAIN_BRANCH "main"
#define CONVERTED_TYPE "q8_0"
#define SOLE_MODEL "default" /* the folder of a repository's only GGUF, whatever its name */

/* Within a model's folder, while a pull is under way. */
#define CHECKPOINT_FOLDER "checkpoint"
#define UPDATE_FOLDER "update"

typedef struct {
    char repository[REPOSITORY_BYTES];
    char revision[REVISION_BYTES]; /* a branch, a tag or a commit */
    char quant[QUANT_BYTES];       /* in lower case; empty if none was asked for */
    char place[QUANT_BYTES];       /* the folder or the GGUF's stem in an address; or empty */
    const catalog_entry *entry;    /* or NULL */
} model_name;

/* `text` is a short name or owner/repo, either with an optional :QUANT or :QUANT@REVISION; or the
 * address of a repository, a folder or a GGUF on the hub. `type` may be NULL, and is another way to
 * give QUANT. */
bool model_name_parse(model_name *name, const char *text, const char *type, error *err);

/* Parses a MODEL operand, unless that is a path or looks like a GGUF's. */
bool model_name_is_meant(model_name *name, const char *text);

/* The quantisations that the name may mean, best first. NULL after the last. */
const char *model_name_quant(const model_name *name, size_t i);

bool model_name_folder(const model_name *name, const char *quant, char path[PATH_BYTES],
                       error *err);

/* Offers each file in that folder that is named as a model, until one is taken. */
typedef bool model_file_test(const char *path, void *context);
bool model_name_offer_files(const model_name *name, const char *quant, model_file_test *takes,
                            void *context);

/* The first shard's path, if the model is on this machine. */
bool model_name_find(const model_name *name, char path[PATH_BYTES]);
bool model_name_lacks_draft(const model_name *name);

/* Checks that the model opens, and gives its first shard. */
bool first_shard_of(const char *shard, char path[PATH_BYTES], error *err);
