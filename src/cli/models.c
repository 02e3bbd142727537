/* models.c - `hearth list` and `rm`, for the models on this machine, and `ps` and `stop`, for the
 * one that a server holds. */
#include <string.h>

#include "base/calendar.h"
#include "cli/cli.h"
#include "cli/client.h"
#include "hub/local.h"

/* ---- On the disk */

static void measure_name(void *context, const local_model *m)
{
    int *width = context;
    *width = MAX(*width, (int)strlen(m->name));
}

static void print_model(void *context, const local_model *m)
{
    char date[16];
    calendar_format_utc(date, sizeof date, "%Y-%m-%d", m->written);
    printf("%-*s  %5.1f GB  %s\n", *(int *)context, m->name, (double)m->bytes / 1e9, date);
}

bool command_list(const options *o, error *err)
{
    (void)o, (void)err;
    int width = 0;
    local_each(measure_name, &width);
    if (!width) {
        fputs("no models are here; `hearth pull --list` names some\n", stderr);
        return true;
    }
    printf("%-*s  %8s  %s\n", width, "NAME", "SIZE", "FETCHED");
    local_each(print_model, &width);
    return true;
}

bool command_rm(const options *o, error *err)
{
    const char *text = o->operands[0];
    model_name name;
    local_model left;
    char folder[PATH_BYTES];
    if (!model_name_parse(&name, text, NULL, err) || !local_remove(&name, folder, err))
        return error_prefix(err, "cannot remove %s", text);
    if (local_find(text, &left) && slice_starts_with(slice_of(left.path), folder))
        return error_set(err,
                         "%s is left alone: hearth has no receipt for it as it is now, or may not "
                         "delete it. `hearth pull %s` writes a receipt",
                         left.path, text);
    if (file_exists(folder))
        fprintf(stderr, "note     %s stays, with what hearth did not put there\n", folder);
    printf("removed %s\n", text);
    return true;
}

/* ---- In a server */

static json_object *ask_for_status(const options *o, error *err)
{
    json_object *status = client_get(o, "/status", err);
    if (!status || (*member_text(status, "model") && *member_text(status, "status")))
        return status;
    client_met_stranger(o, err);
    json_object_put(status);
    return NULL;
}

static int number_in(const json_object *status, const char *key)
{
    return json_object_get_int(member_of(status, key));
}

bool command_ps(const options *o, error *err)
{
    json_object *status = ask_for_status(o, err);
    if (!status)
        return false;
    const char *name = member_text(status, "model"), *state = member_text(status, "status");
    int width = (int)MAX(strlen(name), strlen("NAME"));
    printf("%-*s  STATE     CONTEXT  RUNNING  QUEUED  DEVICE\n", width, "NAME");
    printf("%-*s  %-8s  %7d  %7d  %6d  %s\n", width, name, strcmp(state, "ok") ? state : "awake",
           number_in(status, "context"), number_in(status, "requests_running"),
           number_in(status, "requests_queued"), member_text(status, "device"));
    json_object_put(status);
    return true;
}

static bool check_is_held(const char *text, const char *held, error *err)
{
    local_model m;
    return !strcmp(text, held) || (local_find(text, &m) && !strcmp(m.name, held)) ||
           error_set(err, "the server holds %s, not %s", held, text);
}

bool command_stop(const options *o, error *err)
{
    json_object *status = ask_for_status(o, err);
    const char *held = member_text(status, "model");
    bool may_stop = status && (!o->n_operands || check_is_held(o->operands[0], held, err));
    json_object *answer = may_stop ? client_post(o, "/sleep", err) : NULL;
    bool ok = answer;
    if (ok)
        printf("%s sleeps until the next request\n", held);
    json_object_put(answer);
    json_object_put(status);
    return ok;
}
