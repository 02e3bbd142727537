#include "instance/tuning.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <xxhash.h>

#include "base/private.h"
#include "base/user_folder.h"
#include "format/json_file.h"
#include "instance/options.h"

enum { FORMAT_VERSION = 1 };

const char *const knob_options[KNOBS] = {
    [KNOB_GRAPHS] = "--graphs",          [KNOB_HOST_EXPERTS] = "--host-experts",
    [KNOB_AFFINITY] = "--pool-affinity", [KNOB_WORKERS] = "--pool-workers",
    [KNOB_PCIE_FRAC] = "--pcie-frac",    [KNOB_SWAPS] = "--adapt-swaps",
    [KNOB_PREFILL] = "--prefill",
};

/* ---- As options */

static const option *option_of(knob k)
{
    error unused;
    return option_find(knob_options[k], PLANS, &unused);
}

bool knob_is_free(knob k, const options *o)
{
    const option *opt = option_of(k);
    const void *member = (const char *)o + opt->offset;
    if (opt->kind == OPT_CHOICE)
        return !strcmp(*(const char *const *)member, "auto");
    return opt->kind == OPT_REAL ? isnan(*(const float *)member) : *(const int *)member == AUTO;
}

bool tuning_apply(tuning *t, options *o, error *err)
{
    for (knob k = 0; k < KNOBS; k++) {
        if (!knob_is_free(k, o))
            t->values[k][0] = 0;
        if (t->values[k][0] && !option_set(o, option_of(k), t->values[k], err))
            return false;
    }
    return true;
}

bool tuning_is_empty(const tuning *t)
{
    for (knob k = 0; k < KNOBS; k++)
        if (t->values[k][0])
            return false;
    return true;
}

void tuning_describe(const tuning *t, buffer *out)
{
    for (knob k = 0; k < KNOBS; k++)
        if (t->values[k][0])
            buffer_printf(out, " %s %s", knob_options[k], t->values[k]);
}

/* ---- As a file */

/* Speed depends on a model's shapes and types, and not on its name or its weights' values. */
bool tuning_path(const model *m, const device_facts *d, char path[PATH_BYTES], error *err)
{
    uint64_t key = XXH3_64bits(d->name, strlen(d->name));
    for (const gguf_tensor *t = m->file->tensors; t < m->file->tensors + m->file->n_tensors; t++)
        key = XXH3_64bits_withSeed(t->shape, sizeof t->shape, key + t->bytes);
    char name[64];
    snprintf(name, sizeof name, "tuning/%016" PRIx64 ".json", key);
    return user_path(USER_CONFIG, name, path, err);
}

static bool read_setting(tuning *t, const member_link *setting, error *err)
{
    knob k = 0;
    while (k < KNOBS && strcmp(knob_options[k], member_key(setting)) != 0)
        k++;
    if (k == KNOBS)
        return error_set(err, "%s is not an option that is tuned", member_key(setting));
    const char *value = text_of(member_value(setting));
    if (!*value || strlen(value) >= sizeof t->values[k])
        return error_set(err, "%s needs a short string as its value", knob_options[k]);
    snprintf(t->values[k], sizeof t->values[k], "%s", value);
    return option_set(&(options){0}, option_of(k), value, err);
}

static bool read_settings(tuning *t, const json_object *file, error *err)
{
    uint64_t version;
    if (!count_from(member_of(file, "version"), FORMAT_VERSION, &version) || !version)
        return error_set(err, "its version is not %d", FORMAT_VERSION);
    for (const member_link *m = first_member(member_of(file, "settings")); m; m = m->next)
        if (!read_setting(t, m, err))
            return false;
    return true;
}

bool tuning_read(tuning *t, const char *path, error *err)
{
    tuning found = {0};
    json_object *file = document_read(path, err);
    bool ok = file && (read_settings(&found, file, err) || error_prefix(err, "%s", path));
    json_object_put(file);
    if (ok)
        *t = found;
    return ok;
}

bool tuning_write(const tuning *t, const char *path, const char *card, const char *model_name,
                  error *err)
{
    json_object *file = json_object_new_object(), *settings = json_object_new_object();
    json_object_object_add(file, "version", json_object_new_int(FORMAT_VERSION));
    put_slice(file, "card", slice_of(card));
    put_slice(file, "model", slice_of(model_name));
    json_object_object_add(file, "settings", settings);
    for (knob k = 0; k < KNOBS; k++)
        if (t->values[k][0])
            put_slice(settings, knob_options[k], slice_of(t->values[k]));

    int style = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED;
    slice text[] = {slice_of(json_object_to_json_string_ext(file, style)), slice_of("\n")};
    bool ok = folder_create_for(path, err) && private_write(path, text, COUNT_OF(text), err);
    json_object_put(file);
    return ok;
}
