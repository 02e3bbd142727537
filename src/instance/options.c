#include "instance/options.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/libc.h"
#include "base/system.h"
#include "base/user_folder.h"
#include "experts/settings.h"
#include "format/json_file.h"

enum { NAME_BYTES = 64, MAX_ALIAS_BYTES = 256 };

/* ---- One option */

bool is_one_of(const char *word, const char *words)
{
    for (size_t n; words && *words; words += n + (words[n] == '|')) {
        n = strcspn(words, "|");
        if (n == strlen(word) && !strncmp(words, word, n))
            return true;
    }
    return false;
}

static bool set_number(void *member, const option *opt, const char *text, error *err)
{
    char *end;
    errno = 0;
    long long whole = opt->kind == OPT_REAL ? 0 : strtoll(text, &end, 10);
    double number = opt->kind == OPT_REAL ? number_parse(text, &end) : (double)whole;
    if (opt->high == INT_MAX && end > text && text_is_nocase(end, "k")) {
        number *= 1024;
        end++;
    }
    if (end == text || *end || errno || !(number >= opt->low && number <= opt->high))
        return error_set(err, "%s takes a %s from %.10g to %.10g, not \"%s\"", opt->name,
                         opt->kind == OPT_REAL ? "number" : "whole number", opt->low, opt->high,
                         text);
    if (opt->kind == OPT_REAL)
        *(float *)member = (float)number;
    else if (opt->kind == OPT_SEED)
        *(int64_t *)member = whole;
    else
        *(int *)member = (int)number;
    return true;
}

static bool set_list(number_list *list, const option *opt, const char *text, error *err)
{
    *list = (number_list){0};
    if (!text || (!strcmp(text, "auto") && is_one_of(text, opt->value)))
        return true;
    EACH_PART(number, text, ',') {
        char item[NAME_BYTES];
        snprintf(item, sizeof item, "%.*s", (int)number.length, number.data);
        if (list->count == COUNT_OF(list->at) ||
            !set_number(&list->at[list->count++], opt, item, err))
            return error_set(err,
                             "%s takes up to %zu numbers from %.10g to %.10g, separated by commas, "
                             "not \"%s\"",
                             opt->name, COUNT_OF(list->at), opt->low, opt->high, text);
    }
    return true;
}

static bool add_text(text_list *list, const option *opt, const char *text, error *err)
{
    if (!text)
        *list = (text_list){0};
    else if (list->count == COUNT_OF(list->at))
        return error_set(err, "%s may be given up to %zu times", opt->name, COUNT_OF(list->at));
    else
        list->at[list->count++] = text;
    return true;
}

static bool is_digits(const char *text)
{
    return *text && !text[strspn(text, "0123456789")];
}

static bool names_devices(const char *text, const char *kinds)
{
    EACH_PART(name, text, ',') {
        char kind[NAME_BYTES];
        snprintf(kind, sizeof kind, "%.*s", (int)name.length, name.data);
        char *number = strchr(kind, ':');
        if (number)
            *number++ = 0;
        bool is_module = is_one_of(kind, "emu|emu16|emu64") ||
                         (is_one_of(kind, kinds) && !is_one_of(kind, "auto|cpu"));
        if (number ? !is_module || !is_digits(number) : !is_module && !is_digits(kind))
            return is_one_of(text, kinds);
    }
    return true;
}

bool option_set(options *o, const option *opt, const char *text, error *err)
{
    void *member = (char *)o + opt->offset;
    bool has_choices = opt->kind == OPT_CHOICE || (opt->kind == OPT_NEEDLESS && opt->value &&
                                                   islower((unsigned char)*opt->value));
    if (has_choices && text && !is_one_of(text, opt->value))
        return error_set(err, "%s takes %s, not \"%s\"", opt->name, opt->value, text);
    if (opt->kind == OPT_NEEDLESS)
        return true;
    if (opt->kind == OPT_LIST)
        return set_list(member, opt, text, err);
    if (opt->kind == OPT_TEXTS)
        return add_text(member, opt, text, err);
    if (opt->kind == OPT_DEVICE && text && !names_devices(text, opt->value))
        return error_set(err,
                         "%s takes %s, a card such as cuda:1, or several with commas, not \"%s\"",
                         opt->name, opt->value, text);
    if (opt->kind == OPT_FLAG)
        *(bool *)member = text;
    else if (opt->kind == OPT_TEXT || opt->kind == OPT_CHOICE || opt->kind == OPT_DEVICE)
        *(const char **)member = text;
    else if (text && !strcmp(text, "off") && is_one_of(text, opt->value))
        return set_number(member, opt, "0", err);
    else if (text && !(!strcmp(text, "auto") && is_one_of(text, opt->value)))
        return set_number(member, opt, text, err);
    else if (opt->kind == OPT_REAL)
        *(float *)member = NAN;
    else if (opt->kind == OPT_SEED)
        *(int64_t *)member = AUTO;
    else
        *(int *)member = AUTO;
    return true;
}

/* Edits that turn `word` into `name`. */
static int distance(const char *word, const char *name)
{
    int row[NAME_BYTES] = {0}, n = (int)MIN(strlen(name), COUNT_OF(row) - 1);
    for (int j = 0; j <= n; j++)
        row[j] = j;
    for (size_t i = 0; word[i]; i++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= n; j++) {
            int replace = diagonal + (word[i] != name[j - 1]);
            diagonal = row[j];
            row[j] = MIN(replace, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[n];
}

static const option *named(const char *name, unsigned commands)
{
    for (const counterpart *c = counterpart_table; c < counterpart_table + counterpart_count; c++)
        if (!c->values && is_one_of(name, c->theirs))
            name = c->ours;
    EACH_OPTION(opt, commands)
        if (!strcmp(name, opt->name))
            return opt;
    return NULL;
}

/* What someone who types `name` may mean, or NULL. */
static const option *meant_by(const char *name, unsigned commands)
{
    const option *nearest = NULL;
    int least = (int)MIN(DIV_UP(strlen(name), 2), 4);
    EACH_OPTION(opt, commands) {
        int edits = distance(name, opt->name);
        if (edits < least) {
            nearest = opt;
            least = edits;
        }
    }
    return nearest;
}

const option *option_find(const char *word, unsigned commands, error *err)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    const option *opt = named(name, commands);
    if (opt)
        return opt;
    const option *meant = meant_by(name, commands);
    if (named(name, ~0u))
        error_write(err, "unknown option %s: it belongs to another command", name);
    else if (meant)
        error_write(err, "unknown option %s; did you mean %s?", name, meant->name);
    else
        error_write(err, "unknown option %s; --help lists them", name);
    return NULL;
}

static bool takes_path(const option *opt)
{
    return (opt->kind == OPT_TEXT || opt->kind == OPT_TEXTS) &&
           (is_one_of("FILE", opt->value) || is_one_of("PATH", opt->value) ||
            is_one_of("DIR", opt->value));
}

/* ---- A list of words */

void options_start(options *o, command_id command)
{
    error unused;
    *o = (options){.command = command};
    unsigned presets =
        command == CMD_PULL ? CMD_PULL | CMD_INFO : command; /* it plans as info does */
    EACH_OPTION(opt, ~0u)
        option_set(o, opt, opt->commands & presets ? opt->preset : NULL, &unused);
}

bool option_is_changed(const options *o, const option *opt)
{
    static const size_t bytes[] = {[OPT_FLAG] = sizeof(bool),        [OPT_TEXT] = sizeof(char *),
                                   [OPT_TEXTS] = sizeof(text_list),  [OPT_CHOICE] = sizeof(char *),
                                   [OPT_DEVICE] = sizeof(char *),    [OPT_INTEGER] = sizeof(int),
                                   [OPT_SEED] = sizeof(int64_t),     [OPT_REAL] = sizeof(float),
                                   [OPT_LIST] = sizeof(number_list), [OPT_NEEDLESS] = 0};
    options usual;
    options_start(&usual, o->command);
    return memcmp((const char *)o + opt->offset, (const char *)&usual + opt->offset,
                  bytes[opt->kind]) != 0;
}

void options_note(options *o, const char *format, ...)
{
    error line; /* whose text is always one line */
    va_list args;
    va_start(args, format);
    error_write_list(&line, format, args);
    va_end(args);
    buffer_printf(&o->notes, "note     %s\n", line.text);
}

const char *options_expand_home(options *o, const char *text, error *err)
{
    char path[PATH_BYTES];
    if (text[0] != '~' || !strchr("/\\", text[1]))
        return text;
    if (!environment(HOME_VARIABLE)) {
        error_write(err, "%s starts with ~, but %s is not set", text, HOME_VARIABLE);
        return NULL;
    }
    return path_format(path, err, "%s%s", environment(HOME_VARIABLE), text + 1)
               ? arena_text(&o->memory, path, strlen(path), err)
               : NULL;
}

/* A config file's path starts at that file's folder, and may have been written on Windows. */
static bool set_path(options *o, const option *opt, const char *text, const char *file, error *err)
{
    bool has_drive =
        isalpha((unsigned char)text[0]) && text[1] == ':' && (text[2] == '\\' || text[2] == '/');
    if (has_drive && !path_root_length(text)) {
        options_note(o, "%s %s is left out: it is a path on Windows", opt->name, text);
        return true;
    }
    if (*text && strchr("~$%", *text))
        return error_set(err, "%s %s: a config expands ~/ but no other user's name or variable",
                         opt->name, text);
    char path[PATH_BYTES];
    int folder = path_root_length(text) ? 0 : (int)(path_name(file) - file);
    if (!path_format(path, err, "%.*s%s", folder, file, text))
        return false;
    for (char *c = strchr(path + folder, '\\'); c; c = strchr(c, '\\'))
        *c = '/';
    bool is_name = is_one_of(text, opt->value) ||
                   (!strcmp(opt->name, "--native") && !strstr(text, ".gguf") && !file_exists(path));
    text = is_name ? text : arena_text(&o->memory, path, strlen(path), err);
    return text && option_set(o, opt, text, err);
}

/* The smallest of our types that keeps as many bits as llama.cpp's two, which are F16 unless given.
 */
static const char *kv_covering(const char *keys, const char *values)
{
    static const char floats[] = "f32|f16|bf16", four_bits[] = "q4_0|q4_1|iq4_nl";
    if (!keys || !values || is_one_of(keys, floats) || is_one_of(values, floats))
        return "fp16";
    if (!is_one_of(values, four_bits))
        return "int8";
    return is_one_of(keys, four_bits) ? "q4_0" : "k8v4";
}

static bool apply(options *o, const option *opt, const char *text, const char *file, error *err)
{
    if (!(opt->commands & o->command)) {
        options_note(o, "%s does nothing in this command", opt->name);
        return true;
    }
    if (file && !strcmp(opt->name, "--config"))
        return error_set(err, "a config cannot name another");
    if (text && takes_path(opt))
        return (text = options_expand_home(o, text, err)) &&
               (file ? set_path(o, opt, text, file, err) : option_set(o, opt, text, err));
    if (!option_set(o, opt, text, err))
        return false;
    if (opt->kind == OPT_NEEDLESS)
        options_note(o, "%s is needless: %s", opt->name, opt->help);
    if (is_one_of(opt->name, "--cache-type-k|--cache-type-v"))
        o->kv = kv_covering(o->key_type, o->value_type);
    if (!strcmp(opt->name, "--no-mmproj"))
        o->mmproj = "none";
    return true;
}

/* `word` is the option as it was typed. */
static bool apply_as_typed(options *o, const option *opt, const char *word, const char *text,
                           const char *file, error *err)
{
    char name[NAME_BYTES];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(word, "="), word);
    for (const counterpart *c = counterpart_table; c < counterpart_table + counterpart_count; c++)
        if (text && is_one_of(name, c->theirs) && is_one_of(text, c->values)) {
            const option *ours = named(c->ours, ~0u);
            return apply(o, ours, c->means ? c->means : ours->preset, file, err);
        }
    return apply(o, opt, text, file, err);
}

/* After `launch AGENT`, hearth's options end at "--" or at the first word that is none of them. */
static bool belongs_to_agent(const options *o, const char *word)
{
    return o->command == CMD_LAUNCH && o->n_operands && !option_find(word, CMD_LAUNCH, &(error){0});
}

bool options_apply(options *o, int count, char *const *args, const char *file, error *err)
{
    /* One config serves several commands, so it may hold the options of any. */
    unsigned known = file ? PLANS : o->command | (o->command & MODEL_COMMANDS ? FROM_STRATA : 0);
    for (int i = 0; i < count; i++) {
        if (belongs_to_agent(o, args[i])) {
            int first = i + !strcmp(args[i], "--");
            o->agent_args = args + first;
            o->n_agent_args = count - first;
            break;
        }
        if (args[i][0] != '-') {
            if (file || o->n_operands == MAX_OPERANDS)
                return error_set(err, "unexpected argument \"%s\"%s", args[i],
                                 file ? "; --native names the model" : "");
            o->operands[o->n_operands++] = args[i];
            continue;
        }
        const char *joined = strchr(args[i], '=');
        const option *opt = option_find(strcmp(args[i], "-h") ? args[i] : "--help", known, err);
        if (!opt)
            return false;
        if (!opt->value && joined)
            return error_set(err, "%s takes no value", opt->name);
        const char *word = args[i], *text = !opt->value ? "" : joined ? joined + 1 : NULL;
        bool is_optional = opt->commands & VALUE_OPTIONAL;
        if (!text && i + 1 < count && (!is_optional || is_one_of(args[i + 1], opt->value)))
            text = args[++i];
        if (!text && !is_optional)
            return error_set(err, "%s needs a value: %s", opt->name, opt->value);
        if (!apply_as_typed(o, opt, word, text, file, err))
            return false;
    }
    return true;
}

/* ---- What the table cannot say */

const char *option_against_sleep(const options *o)
{
    return o->profile ? "--profile" : o->dump_routing ? "--dump-routing" : NULL;
}

static bool check_together(const options *o, error *err)
{
    if (o->prompt && o->tokens_file)
        return error_set(err, "give the prompt with -p or with --tokens, not both");
    if (o->dump_draft_logits && strcmp(o->draft_vocab, "all") != 0 &&
        strcmp(o->draft_vocab, "auto") != 0)
        return error_set(err, "--dump-draft-logits needs the whole head; leave out --draft-vocab");
    if (o->stream_experts && (o->resident_experts || !isnan(o->resident_budget_gib)))
        return error_set(err, "--stream-experts keeps no experts in RAM, but %s does; give one",
                         o->resident_experts ? "--resident-experts" : "--resident-budget-gib");
    if (o->idle_sleep > 0 && option_against_sleep(o))
        return error_set(
            err, "%s records one whole run, so the model cannot sleep; leave out --idle-sleep",
            option_against_sleep(o));
    if (o->image_max_tokens != AUTO && o->image_min_tokens > o->image_max_tokens)
        return error_set(err, "--image-min-tokens is above --image-max-tokens");
    if (o->prefill_borrow && o->no_prefill_borrow)
        return error_set(err, "give --prefill-borrow or --no-prefill-borrow, not both");
    return true;
}

static bool check_texts(const options *o, error *err)
{
    if (o->alias && (!*o->alias || strlen(o->alias) > MAX_ALIAS_BYTES))
        return error_set(err, "--alias takes a name of 1 to %d bytes", MAX_ALIAS_BYTES);
    if (!o->template_kwargs)
        return true;
    json_object *kwargs = document_parse(slice_of(o->template_kwargs), err);
    bool is_object = json_object_is_type(kwargs, json_type_object);
    json_object_put(kwargs);
    return is_object ||
           error_set(
               err, "--template-kwargs takes a JSON object, such as {\"preserve_thinking\": true}");
}

static bool check_cards(options *o, error *err)
{
    int listed = 1, budgets = o->vram_budgets_mib.count;
    for (const char *c = o->device; c && *c; c++)
        listed += *c == ',';
    if (MAX(MAX(listed, budgets), o->layer_split.count + 1) > MAX_ENGINE_CARDS)
        return error_set(err, "at most %d cards can work together", MAX_ENGINE_CARDS);
    if (budgets > 1 && listed > 1 && budgets != listed)
        return error_set(err, "--device lists %d cards, but --vram-budget-mib has %d numbers",
                         listed, budgets);
    if (o->peer_device && is_one_of(o->split, "auto"))
        o->split = "experts";
    if (o->layer_split.count && is_one_of(o->split, "experts"))
        return error_set(err, "--layer-split and --split experts exclude each other");
    if (o->layer_split.count)
        o->split = "layers";
    return true;
}

bool options_finish(options *o, error *err)
{
    if (o->native && o->n_operands < (o->command == CMD_EVAL ? 2 : 1)) {
        o->operands[1] = o->operands[0];
        o->operands[0] = o->native;
        o->n_operands++;
    }
    return check_together(o, err) && check_cards(o, err) && check_texts(o, err) &&
           buffer_ok(&o->notes, err);
}

void options_free(options *o)
{
    buffer_free(&o->notes);
    arena_free(&o->memory);
}
