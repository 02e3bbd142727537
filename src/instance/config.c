#include "instance/config.h"

#include <string.h>

#include "base/disk.h"
#include "base/system.h"
#include "format/json_file.h"
#include "hub/catalog.h"
#include "instance/api_key.h"
#include "instance/options.h"

enum { KEY_BYTES = 64 };

static const char *const OFF[] = {"0", "off", "false", "no"};
static const char *const ON[] = {"1", "on", "true", "yes"};

/* ---- Variables */

static bool is_among(const char *word, const char *const words[4])
{
    for (int i = 0; i < 4; i++)
        if (text_is_nocase(word, words[i]))
            return true;
    return false;
}

static bool apply_variable(options *o, const variable *v, const char *given, error *err)
{
    if (v->needless) {
        options_note(o, "%s is needless: %s", v->name, v->needless);
        return true;
    }
    const option *opt = option_find(v->option, PLANS, err);
    if (!(opt->commands & o->command))
        return true;
    slice word = slice_trim(slice_of(given));
    const char *text = arena_text(&o->memory, word.data, word.length, err);
    if (!text)
        return false;
    if (!v->on)
        return option_set(o, opt, is_among(text, OFF) ? "0" : text, err) ||
               error_prefix(err, "%s", v->name);
    if (!is_among(text, ON) && !is_among(text, OFF))
        return error_set(err, "%s takes 0 or 1, not \"%s\"", v->name, text);
    return option_set(o, opt, is_among(text, ON) ? v->on : v->off, err);
}

static void list_name(buffer *list, const char *name, size_t length)
{
    buffer_printf(list, "%s%.*s", list->length ? ", " : "", (int)length, name);
}

static bool apply_variables(options *o, error *err)
{
    const variable *end = variable_table + variable_count;
    for (const variable *v = variable_table; v < end; v++)
        if (environment(v->name) && !apply_variable(o, v, environment(v->name), err))
            return false;
    return true;
}

static void list_other_variables(buffer *ignored)
{
    const variable *end = variable_table + variable_count;
    for (char *const *entry = environment_entries(); *entry; entry++) {
        slice name = {*entry, strcspn(*entry, "=")};
        const variable *v = variable_table;
        while (v < end && !slice_is(name, v->name))
            v++;
        if (v == end && !strncmp(*entry, "STRATA_", 7) && !slice_is(name, "STRATA_API_KEY"))
            list_name(ignored, name.data, name.length);
    }
}

/* ---- The file */

/* People write numbers and switches with or without quotes. NULL for any other value. */
static const char *word_of(json_object *value)
{
    bool is_word = value && !json_object_is_type(value, json_type_object) &&
                   !json_object_is_type(value, json_type_array);
    return is_word ? json_object_get_string(value) : NULL;
}

static bool export_variables(options *o, const json_object *env, error *err)
{
    if (env && !json_object_is_type(env, json_type_object))
        return error_set(err, "\"env\" must be an object, such as {\"STRATA_HC_Q8\": \"1\"}");
    for (const member_link *m = first_member(env); m; m = m->next) {
        const char *word = member_value(m) ? word_of(member_value(m)) : "";
        if (!word)
            return error_set(err, "%s in \"env\" must be a string or a number", member_key(m));
        if (!(word = options_expand_home(o, word, err)) ||
            !environment_set(member_key(m), word, err))
            return false;
    }
    return true;
}

static bool apply_args(options *o, const json_object *list, const char *path, error *err)
{
    if (list && !json_object_is_type(list, json_type_array))
        return error_set(err, "\"args\" must be a list, such as [\"--spec\", \"4\"]");
    char **words = ARENA_NEW(&o->memory, char *, items_in(list) + 1, err);
    if (!words)
        return false;
    for (size_t i = 0; i < items_in(list); i++) {
        const char *word = word_of(item_of(list, i));
        if (!word)
            return error_set(err, "item %zu of \"args\" must be a string or a number", i + 1);
        slice trimmed = slice_trim(slice_of(word));
        words[i] = arena_text(&o->memory, trimmed.data, trimmed.length, err);
        if (!words[i])
            return false;
    }
    return options_apply(o, (int)items_in(list), words, path, err);
}

/* A list of words is joined by commas, and an object stays JSON. */
static void write_value(buffer *out, json_object *value)
{
    if (json_object_is_type(value, json_type_object))
        buffer_text(out, json_object_to_json_string(value));
    else if (word_of(value))
        buffer_text(out, word_of(value));
    for (size_t i = 0; i < items_in(value); i++) {
        buffer_text(out, i ? "," : "");
        write_value(out, item_of(value, i));
    }
}

/* As if it were typed: "max_context": 9 is --max-context 9. An empty value is none. */
static bool apply_key(options *o, const option *opt, char *name, json_object *value,
                      const char *path, error *err)
{
    buffer text = {0};
    write_value(&text, value);
    slice trimmed = slice_trim(buffer_slice(&text));
    char *words[] = {name, arena_text(&o->memory, trimmed.data, trimmed.length, err)};
    bool ok = words[1] && buffer_ok(&text, err);
    buffer_free(&text);
    if (!ok || !*words[1])
        return ok;
    if (opt->commands & VALUE_OPTIONAL && !is_one_of(words[1], opt->value))
        return options_apply(o, 1, words, path, err);
    if (opt->value)
        return options_apply(o, 2, words, path, err);
    if (!is_among(words[1], ON) && !is_among(words[1], OFF))
        return error_set(err, "\"%s\" must be true or false", name + 2);
    return is_among(words[1], OFF) || options_apply(o, 1, words, path, err);
}

typedef struct {
    const char *path;
    buffer *ignored;
    int known; /* keys so far */
} key_reader;

/* Strata's other keys are passed over. None of them has a hyphen, so such a key is a slip. Those
 * of its "vision" object stand for options with that `prefix`. */
static bool apply_keys(options *o, const json_object *object, const char *prefix, key_reader *r,
                       error *err)
{
    for (const member_link *m = first_member(object); m; m = m->next) {
        const char *key = member_key(m);
        char name[KEY_BYTES];
        snprintf(name, sizeof name, "--%s%s", prefix, key);
        for (char *c = strchr(name, '_'); c; c = strchr(c, '_'))
            *c = '-';
        bool is_vision = !strcmp(key, "vision") && first_member(member_value(m));
        bool is_ours = is_vision || is_one_of(key, "args|env|api_key|sampling");
        const option *opt = is_ours || strchr(key, '=') ? NULL : option_find(name, PLANS, err);
        r->known += is_ours || opt;
        if ((is_vision || !strcmp(key, "sampling")) &&
            !apply_keys(o, member_value(m), is_vision ? "vision-" : "", r, err))
            return false;
        if (opt && !apply_key(o, opt, name, member_value(m), r->path, err))
            return false;
        if (!is_ours && !opt && strchr(key, '-') && !strchr(key, '='))
            return false;
        if (!is_ours && !opt)
            list_name(r->ignored, key, strlen(key));
    }
    return true;
}

static bool apply_config(options *o, const json_object *config, const char *path, buffer *ignored,
                         error *err)
{
    key_reader keys = {.path = path, .ignored = ignored};
    if (!apply_keys(o, config, "", &keys, err))
        return false;
    if (!keys.known)
        return error_set(err, "a config is an object with \"args\", \"env\", or options such as "
                              "\"model\" for keys");
    return apply_args(o, member_of(config, "args"), path, err);
}

static bool open_config(options *o, const char *path, json_object **config, error *err)
{
    *config = document_read(path, err);
    if (!*config)
        return false;
    json_object *key = member_of(*config, "api_key");
    if (key && !json_object_is_type(key, json_type_string))
        return error_set(err, "%s: \"api_key\" must be a string", path);
    return export_variables(o, member_of(*config, "env"), err) || error_prefix(err, "%s", path);
}

/* ---- Strata's private formats */

static bool holds_gguf(const char *path, arena *memory)
{
    char **paths;
    int count;
    error unused;
    if (file_is_folder(path))
        return folder_list(path, ".gguf", memory, &paths, &count, &unused) && count;
    return file_starts_with(path, slice_of("GGUF"));
}

/* A path that is typed wrong is left for the loader to refuse. */
static bool is_private_draft(options *o)
{
    return o->mtp && strcmp(o->mtp, "none") != 0 && !strstr(path_name(o->mtp), ".gguf") &&
           (o->config || file_exists(o->mtp)) && !holds_gguf(o->mtp, &o->memory);
}

static void leave_out_private_formats(options *o)
{
    if (is_private_draft(o)) {
        options_note(o,
                     "--mtp %s is left out: it holds no GGUF, and Strata's draft files are its "
                     "own. Put %s, from %s, beside the model",
                     o->mtp, path_name(flash_next_draft.path), flash_next_draft.repository);
        o->mtp = NULL;
    }
    if (o->pack && strcmp(o->pack, "none") != 0 &&
        (file_is_folder(o->pack) || (o->config && !file_exists(o->pack)))) {
        options_note(o,
                     "--pack %s is left out: it is no file of `hearth pack`, and Strata's pack "
                     "folders are its own. hearth reads the GGUF that the pack was made from",
                     o->pack);
        o->pack = NULL;
    }
}

bool options_gather(options *o, command_id command, int count, char **args, error *err)
{
    /* The command line is read twice: first for --config, and last so that it wins. */
    options_start(o, command);
    if (!options_apply(o, count, args, NULL, err))
        return false;
    if (o->help || !(command & PLANS))
        return api_keys_gather(o, NULL, err) && options_finish(o, err);
    char named[PATH_BYTES];
    const char *path = o->config ? named : NULL;
    if (path && !path_format(named, err, "%s", o->config))
        return false;
    options_free(o);
    options_start(o, command);

    json_object *config = NULL;
    buffer ignored = {0};
    bool ok =
        (!path || open_config(o, path, &config, err)) && apply_variables(o, err) &&
        (!path || apply_config(o, config, path, &ignored, err) || error_prefix(err, "%s", path)) &&
        options_apply(o, count, args, NULL, err);
    list_other_variables(&ignored);
    const char *key = member_text(config, "api_key");
    ok = ok && api_keys_gather(o, *key ? key : NULL, err);
    if (ok && ignored.length)
        options_note(o, "ignored: %s", ignored.data);
    if (ok)
        leave_out_private_formats(o);
    json_object_put(config);
    buffer_free(&ignored);
    return ok && options_finish(o, err);
}
