/* connect.c - points a coding agent at a server: `hearth connect` prints the settings, and
 * `hearth launch` starts the agent with them. A key is never printed, nor put on a command line;
 * the settings take it from a variable. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/disk.h"
#include "base/process.h"
#include "base/system.h"
#include "cli/cli.h"
#include "cli/client.h"

enum { AMPLE_CONTEXT = 65536 };

typedef struct {
    char url[PATH_BYTES];
    const char *key;          /* or NULL */
    const char *key_variable; /* where the agent finds it */
    int context;
} target;

/* ---- The settings */

/* Lines of TOML, each of which Codex also takes after -c. */
static void write_for_codex(buffer *out, const target *t)
{
    buffer_printf(out,
                  "model = \"hearth\"\n"
                  "model_provider = \"hearth\"\n"
                  "model_context_window = %d\n"
                  "model_providers.hearth.name = \"hearth\"\n"
                  "model_providers.hearth.base_url = \"%s/v1\"\n"
                  "model_providers.hearth.wire_api = \"responses\"\n",
                  t->context, t->url);
    if (t->key)
        buffer_printf(out, "model_providers.hearth.env_key = \"%s\"\n", t->key_variable);
}

/* OpenCode keeps the output limit free of history, so that is only a part of the context. Its small
 * model, which writes titles, would otherwise be another provider's. */
static void write_for_opencode(buffer *out, const target *t, const char *more)
{
    char key[32] = "none";
    if (t->key)
        snprintf(key, sizeof key, "{env:%s}", t->key_variable);
    buffer_printf(out,
                  "{\n%s"
                  "  \"model\": \"hearth/hearth\",\n"
                  "  \"small_model\": \"hearth/hearth\",\n"
                  "  \"provider\": {\n"
                  "    \"hearth\": {\n"
                  "      \"npm\": \"@ai-sdk/openai-compatible\",\n"
                  "      \"options\": {\"baseURL\": \"%s/v1\", \"apiKey\": \"%s\"},\n"
                  "      \"models\": {\"hearth\": {\"limit\": {\"context\": %d, \"output\": %d}}}\n"
                  "    }\n"
                  "  }\n"
                  "}\n",
                  more, t->url, key, t->context, DIV_UP(t->context, 4));
}

/* A variable that an agent reads. With no value it is unset. */
typedef struct {
    const char *name, *value;
    bool is_key; /* so that it is not printed */
} setting;

typedef struct {
    setting at[12]; /* up to the first with no name */
    char address[PATH_BYTES + 8], tokens[16];
} setting_list;

static setting key_setting(const char *name, const target *t)
{
    return (setting){.name = name, .value = t->key ? t->key : "none", .is_key = t->key};
}

/* Each that is unset would send Claude Code to a cloud, or a cloud's key to the server. Without the
 * last, an address in its settings.json beats the environment's. */
static void list_for_claude(setting_list *list, const target *t)
{
    snprintf(list->tokens, sizeof list->tokens, "%d", t->context);
    const setting all[COUNT_OF(list->at)] = {
        {.name = "ANTHROPIC_API_KEY"},
        {.name = "CLAUDE_CODE_USE_BEDROCK"},
        {.name = "CLAUDE_CODE_USE_VERTEX"},
        {.name = "CLAUDE_CODE_USE_FOUNDRY"},
        {.name = "CLAUDE_CODE_USE_MANTLE"},
        {.name = "CLAUDE_CODE_USE_ANTHROPIC_AWS"},
        {.name = "ANTHROPIC_BASE_URL", .value = t->url},
        key_setting("ANTHROPIC_AUTH_TOKEN", t),
        {.name = "ANTHROPIC_MODEL", .value = "hearth"},
        {.name = "CLAUDE_CODE_MAX_CONTEXT_TOKENS", .value = list->tokens},
        {.name = "CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST", .value = "1"}};
    memcpy(list->at, all, sizeof all);
}

/* With AIDER_ before them, these beat the OpenAI variables of a project's .env; OPENAI_BASE_URL
 * would beat even them. Aider knows no context for the model, so it is told how much history to
 * keep, and not to warn. */
static void list_for_aider(setting_list *list, const target *t)
{
    snprintf(list->address, sizeof list->address, "%s/v1", t->url);
    snprintf(list->tokens, sizeof list->tokens, "%d", DIV_UP(t->context, 4));
    const setting all[COUNT_OF(list->at)] = {
        {.name = "AIDER_OPENAI_API_BASE", .value = list->address},
        {.name = "OPENAI_BASE_URL", .value = list->address},
        key_setting("AIDER_OPENAI_API_KEY", t),
        {.name = "AIDER_MAX_CHAT_HISTORY_TOKENS", .value = list->tokens},
        {.name = "AIDER_MODEL", .value = "openai/hearth"},
        {.name = "AIDER_WEAK_MODEL", .value = "openai/hearth"},
        {.name = "AIDER_EDITOR_MODEL", .value = "openai/hearth"},
        {.name = "AIDER_SHOW_MODEL_WARNINGS", .value = "false"}};
    memcpy(list->at, all, sizeof all);
}

static void list_settings(setting_list *list, const char *agent, const target *t)
{
    (strcmp(agent, "aider") ? list_for_claude : list_for_aider)(list, t);
}

/* ---- Shells */

typedef struct {
    const char *name;
    const char *unset, *set; /* of a name; of a name and a value */
    const char *copy;        /* of a name, and the variable whose value it gets */
    const char *copy_part;   /* of those, and the bytes to skip and to take */
    const char *failure;
} shell;

/* clang-format off */
static const shell shells[] = {
    {"sh", "unset %s\n", "export %s='%s'\n",
     "export %s=\"$%s\"\n",
     "export %s=\"$(printf %%s \"$%s\" | tail -c +$((%zu + 1)) | head -c %zu)\"\n",
     "false"},
    {"powershell", "$env:%s = $null\n", "$env:%s = '%s'\n",
     "$env:%s = $env:%s\n",
     "$env:%s = $env:%s.Substring(%zu, %zu)\n",
     "throw 'hearth connect failed'"},
    {"cmd", "@set \"%s=\"\r\n", "@set \"%s=%s\"\r\n",
     "@set \"%s=%%%s%%\"\r\n",
     "@set \"%s=%%%s:~%zu,%zu%%\"\r\n",
     "@exit /b 1"},
};
/* clang-format on */

static const shell *shell_of(const options *o)
{
    for (const shell *s = shells; s < shells + COUNT_OF(shells); s++)
        if (!strcmp(s->name, o->shell ? o->shell : USUAL_SHELL))
            return s;
    return shells;
}

const char *failing_line(const options *o)
{
    return shell_of(o)->failure;
}

/* Windows' shells count letters, and sh is made to count bytes. */
static size_t length_for(const shell *s, const char *text, size_t bytes)
{
    size_t letters = 0;
    for (size_t i = 0; i < bytes; i++)
        letters += (text[i] & 0xc0) != 0x80;
    return s == shells ? bytes : letters;
}

/* The variable may hold more than the key, such as a CR. */
static void write_key(buffer *out, const shell *s, const char *name, const target *t)
{
    const char *held = environment(t->key_variable), *start = held ? strstr(held, t->key) : NULL;
    if (!start || !strcmp(held, t->key))
        buffer_printf(out, s->copy, name, t->key_variable);
    else
        buffer_printf(out, s->copy_part, name, t->key_variable,
                      length_for(s, held, (size_t)(start - held)),
                      length_for(s, t->key, strlen(t->key)));
}

static void write_for_shell(buffer *out, const options *o, const target *t)
{
    const shell *s = shell_of(o);
    setting_list list;
    list_settings(&list, o->operands[0], t);
    for (const setting *one = list.at; one->name; one++)
        if (one->is_key)
            write_key(out, s, one->name, t);
        else
            buffer_printf(out, one->value ? s->set : s->unset, one->name, one->value);
}

/* ---- The server */

static bool ask_for_context(target *t, const options *o, error *err)
{
    uint64_t context = 0;
    json_object *model = client_get(o, "/v1/models/hearth", err);
    bool ok = model && (count_from(member_of(model, "max_input_tokens"), INT_MAX / 2, &context) ||
                        client_met_stranger(o, err));
    t->context = (int)context;
    json_object_put(model);
    return ok;
}

static bool find_server(target *t, const options *o, error *err)
{
    bool is_stratas = o->keys.count && !strcmp(o->keys.source, "STRATA_API_KEY");
    *t = (target){.key = o->keys.at[0],
                  .key_variable = is_stratas ? "STRATA_API_KEY" : "HEARTH_API_KEY",
                  .context = MIN(o->max_context, INT_MAX / 2)};
    if (!client_address(o, t->url, err) || (t->context == AUTO && !ask_for_context(t, o, err)))
        return false;
    if (t->context < AMPLE_CONTEXT)
        fprintf(stderr, "note     %d tokens are few for an agent; see the server's --max-context\n",
                t->context);
    return true;
}

/* ---- connect */

bool command_connect(const options *o, error *err)
{
    target t;
    buffer settings = {0};
    if (!find_server(&t, o, err))
        return false;
    const char *held = environment(t.key_variable);
    bool is_for_shell = is_one_of(o->operands[0], "claude|aider");
    if (t.key && (!held || (is_for_shell ? !strstr(held, t.key) : strcmp(held, t.key) != 0)))
        fprintf(stderr, "note     the agent will send %s, which must hold the key and no more\n",
                t.key_variable);
    if (is_for_shell) {
        fprintf(stderr, "Run this in the shell that starts %s:\n", o->operands[0]);
        write_for_shell(&settings, o, &t);
    } else if (!strcmp(o->operands[0], "codex")) {
        fputs("Put this at the top of ~/.codex/config.toml:\n", stderr);
        write_for_codex(&settings, &t);
    } else {
        fputs("Put this in opencode.json:\n", stderr);
        write_for_opencode(&settings, &t, "");
    }
    bool ok = buffer_ok(&settings, err);
    if (ok)
        fputs(settings.data, stdout);
    buffer_free(&settings);
    return ok;
}

/* ---- launch */

static bool export_settings(const char *agent, const target *t, error *err)
{
    setting_list list;
    list_settings(&list, agent, t);
    for (const setting *one = list.at; one->name; one++)
        if (!environment_set(one->name, one->value, err))
            return false;
    return true;
}

/* The server was found without a proxy, and a proxy would see the user's code. */
static bool export_no_proxy(const char *host, error *err)
{
    const char *others = environment(environment("no_proxy") ? "no_proxy" : "NO_PROXY");
    if (others && !strcmp(others, "*"))
        return true;
    buffer list = {0};
    buffer_printf(&list, "%s%s%s", others ? others : "", others ? "," : "", host);
    bool ok = buffer_ok(&list, err) && environment_set("no_proxy", list.data, err) &&
              environment_set("NO_PROXY", list.data, err);
    buffer_free(&list);
    return ok;
}

/* Each line of `overrides` goes after a -c, and before the user's arguments. */
static bool start_agent(const options *o, buffer *overrides, error *err)
{
    size_t lines = 0, count = 0;
    for (size_t i = 0; i < overrides->length; i++)
        lines += overrides->data[i] == '\n';
    const char **words = calloc(2 * lines + (size_t)o->n_agent_args + 2, sizeof *words);
    if (!words)
        return error_set(err, "out of memory");
    words[count++] = o->operands[0];
    for (char *line = overrides->data; lines--; line += strlen(line) + 1) {
        line[strcspn(line, "\n")] = 0;
        words[count++] = "-c";
        words[count++] = line;
    }
    for (int i = 0; i < o->n_agent_args; i++)
        words[count++] = o->agent_args[i];
    bool ok = process_replace(words, err);
    free(words);
    return ok;
}

bool command_launch(const options *o, error *err)
{
    target t;
    buffer overrides = {0}, config = {0};
    if (!find_server(&t, o, err) || !export_no_proxy(o->host, err))
        return false;
    t.key_variable = "HEARTH_API_KEY";
    bool ok = !t.key || environment_set(t.key_variable, t.key, err);
    if (is_one_of(o->operands[0], "claude|aider")) {
        ok = ok && export_settings(o->operands[0], &t, err);
    } else if (!strcmp(o->operands[0], "codex")) {
        write_for_codex(&overrides, &t);
    } else {
        write_for_opencode(&config, &t, "  \"enabled_providers\": [\"hearth\"],\n");
        ok = ok && buffer_ok(&config, err) &&
             environment_set("OPENCODE_CONFIG_CONTENT", config.data, err);
    }
    ok = ok && buffer_ok(&overrides, err) && start_agent(o, &overrides, err);
    buffer_free(&overrides);
    buffer_free(&config);
    return ok;
}
