/* toolset.h - the tools of a request, in the one form that all APIs come down to.
 *
 * The model knows only functions. A tool in a namespace gets the name NAMESPACE.NAME. */
#pragma once
#include "server/fields.h"

enum { MAX_TOOLS = 8192 };

/* How a call goes back to the client. */
typedef enum {
    TOOL_FUNCTION,
    TOOL_CUSTOM, /* takes free text, which the model gives as the one parameter "input" */
    TOOL_SEARCH, /* finds deferred tools */
} tool_kind;

/* All borrowed. Only `name` and `definition` are required. */
typedef struct {
    const char *name, *namespace;
    tool_kind kind;
    json_object *definition; /* may have "description", "input_examples" and "strict" */
    json_object *parameters;
    const char *preface; /* goes before the description */
    bool deferred;       /* left out of the prompt's list */
} tool_offer;

typedef struct {
    char *name; /* with its namespace, whose length follows */
    int namespace_length;
    tool_kind kind;
    json_object *description, *parameters;
    bool strict, deferred, withdrawn, allowed;
} known_tool;

/* A zeroed one is empty and ready. */
typedef struct {
    known_tool *all;
    int count, sweeps;
    json_object *index; /* from a name to its place */
    bool no_search;     /* nothing can find a deferred tool, so all are listed */
    bool restricted;    /* only those that are `allowed` may be called */
} toolset;

/* A later tool takes the place of an earlier one of its name. NULL after a refusal. */
known_tool *toolset_add(toolset *set, field_reader *in, tool_offer offer);

/* `namespace` may be NULL or empty. The result is good until the next toolset_add, or NULL. */
known_tool *toolset_find(const toolset *set, const char *namespace, const char *name);
const char *tool_full_name(const char *namespace, const char *name, buffer *out);

/* Changes the tools of a namespace, or with NULL all. This may be asked MAX_TOOLS times. */
void toolset_each(toolset *set, field_reader *in, const char *namespace,
                  void (*change)(known_tool *tool));

/* As a template takes them; NULL if there are none. The caller frees both. */
json_object *toolset_listed(const toolset *set);
json_object *toolset_callable(const toolset *set); /* with "strict" */

bool toolset_may_call(const toolset *set, const known_tool *tool);
bool toolset_is_open(const toolset *set); /* whether the client may have tools that it left out */

void toolset_drop_definitions(toolset *set); /* names and kinds stay */
void toolset_free(toolset *set);
