#include "server/toolset.h"

#include <stdlib.h>
#include <string.h>

#include "server/history.h"
#include "server/json_write.h"

enum { GROWTH = 64 };

const char *tool_full_name(const char *namespace, const char *name, buffer *out)
{
    if (namespace && *namespace)
        buffer_printf(out, "%s.", namespace);
    buffer_text(out, name);
    return buffer_slice(out).data;
}

known_tool *toolset_find(const toolset *set, const char *namespace, const char *name)
{
    buffer full = {0};
    json_object *place = member_of(set->index, tool_full_name(namespace, name, &full));
    buffer_free(&full);
    return place ? &set->all[json_object_get_int(place)] : NULL;
}

void toolset_each(toolset *set, field_reader *in, const char *namespace,
                  void (*change)(known_tool *tool))
{
    if (++set->sweeps > MAX_TOOLS)
        refuse(in, "tools", "are changed more than %d times", MAX_TOOLS);
    for (int i = 0; i < set->count; i++) {
        known_tool *tool = &set->all[i];
        if (!namespace || slice_is((slice){tool->name, (size_t)tool->namespace_length}, namespace))
            change(tool);
    }
}

static known_tool *new_tool(toolset *set, const tool_offer *offer)
{
    if (!set->all || set->count % GROWTH == 0) {
        known_tool *all = realloc(set->all, (size_t)(set->count + GROWTH) * sizeof *all);
        if (!all)
            return NULL;
        set->all = all;
    }
    buffer full = {0};
    char *name = strdup(tool_full_name(offer->namespace, offer->name, &full));
    buffer_free(&full);
    if (!name)
        return NULL;
    if (!set->index)
        set->index = json_object_new_object();
    json_object_object_add(set->index, name, json_object_new_int(set->count));
    set->all[set->count] = (known_tool){.name = name};
    return &set->all[set->count++];
}

static json_object *describe(field_reader *in, const tool_offer *offer)
{
    slice own = field_text(in, offer->definition, "description");
    json_object *examples = field_array(in, offer->definition, "input_examples");
    if (!items_in(examples) && !(offer->preface && *offer->preface))
        return json_object_get(member_of(offer->definition, "description"));
    buffer text = {0};
    append_line(&text, slice_of(offer->preface ? offer->preface : ""));
    append_line(&text, own);
    if (items_in(examples)) {
        append_line(&text, slice_of("Examples of its input: "));
        json_write(&text, "%j", examples);
    }
    json_object *description = json_object_new_string(buffer_slice(&text).data);
    buffer_free(&text);
    return description;
}

static void check_callers(field_reader *in, json_object *definition)
{
    json_object *callers = field_array(in, definition, "allowed_callers");
    if (items_in(callers) && !has_string(callers, "direct"))
        refuse(in, "allowed_callers", "must include direct: this server runs no code");
}

static void drop_definition(known_tool *tool)
{
    json_object_put(tool->description);
    json_object_put(tool->parameters);
    tool->description = tool->parameters = NULL;
}

known_tool *toolset_add(toolset *set, field_reader *in, tool_offer offer)
{
    known_tool *tool = toolset_find(set, offer.namespace, offer.name);
    check_callers(in, offer.definition);
    if (!tool && set->count == MAX_TOOLS)
        refuse(in, "tools", "there are more than %d", MAX_TOOLS);
    if (in->refusal.status)
        return NULL;
    bool is_listed = tool && !tool->deferred;
    if (!tool && !(tool = new_tool(set, &offer))) {
        refuse(in, "tools", "out of memory");
        return NULL;
    }
    drop_definition(tool);
    *tool = (known_tool){.name = tool->name,
                         .namespace_length = offer.namespace ? (int)strlen(offer.namespace) : 0,
                         .kind = offer.kind,
                         .description = describe(in, &offer),
                         .parameters = json_object_get(offer.parameters),
                         .strict = field_flag(in, offer.definition, "strict", false),
                         .deferred = offer.deferred && !is_listed};
    return tool;
}

static void list_tool(json_object **list, const known_tool *tool, bool strict)
{
    json_object *entry = json_object_new_object(), *function = json_object_new_object();
    put_slice(entry, "type", slice_of("function"));
    json_object_object_add(entry, "function", function);
    put_slice(function, "name", slice_of(tool->name));
    put_shared(function, "description", tool->description);
    put_shared(function, "parameters", tool->parameters);
    if (strict)
        json_object_object_add(function, "strict", json_object_new_boolean(true));
    if (!*list)
        *list = json_object_new_array();
    json_object_array_add(*list, entry);
}

json_object *toolset_listed(const toolset *set)
{
    json_object *list = NULL;
    for (int i = 0; i < set->count; i++)
        if (!set->all[i].withdrawn && (!set->all[i].deferred || set->no_search))
            list_tool(&list, &set->all[i], false);
    return list;
}

bool toolset_may_call(const toolset *set, const known_tool *tool)
{
    return tool && !tool->withdrawn && (tool->allowed || !set->restricted);
}

json_object *toolset_callable(const toolset *set)
{
    json_object *list = NULL;
    for (int i = 0; i < set->count; i++)
        if (toolset_may_call(set, &set->all[i]))
            list_tool(&list, &set->all[i], set->all[i].strict);
    return list;
}

bool toolset_is_open(const toolset *set)
{
    bool has_deferred = false;
    for (int i = 0; i < set->count; i++) {
        if (!toolset_may_call(set, &set->all[i]))
            return false;
        has_deferred |= set->all[i].deferred;
    }
    return has_deferred && !set->no_search;
}

void toolset_drop_definitions(toolset *set)
{
    for (int i = 0; i < set->count; i++)
        drop_definition(&set->all[i]);
}

void toolset_free(toolset *set)
{
    toolset_drop_definitions(set);
    for (int i = 0; i < set->count; i++)
        free(set->all[i].name);
    free(set->all);
    json_object_put(set->index);
}
