/* prompt.c - `hearth prompt`: shows exactly what a chat template makes of a conversation. */
#include "base/text_input.h"
#include "cli/cli.h"
#include "format/json_file.h"
#include "text/chat.h"

static chat_template *read_template(const char *path, error *err)
{
    buffer source = {0};
    chat_template *template = NULL;
    if (text_read_file(path, CHAT_TEMPLATE_LIMIT, &source, err)) {
        template = chat_template_new(buffer_slice(&source), err);
        if (!template)
            error_prepend(err, "%s", path);
    }
    buffer_free(&source);
    return template;
}

static bool print_prompt(const chat_template *template, const json_object *chat, error *err)
{
    conversation talk = {
        .messages = member_of(chat, "messages"),
        .tools = member_of(chat, "tools"),
        .kwargs = member_of(chat, "kwargs"),
        .add_generation_prompt = member_is_true(chat, "add_generation_prompt"),
        .continue_final_message = member_is_true(chat, "continue_final_message"),
    };
    buffer prompt = {0};
    bool ok = chat_render(template, &talk, &prompt, err);
    if (ok)
        fwrite(buffer_slice(&prompt).data, 1, prompt.length, stdout);
    buffer_free(&prompt);
    return ok;
}

bool command_prompt(const options *o, error *err)
{
    if (!o->template_file)
        return error_set(err, "prompt needs --template FILE");
    chat_template *template = read_template(o->template_file, err);
    json_object *chat = template ? document_read(o->operands[0], err) : NULL;
    bool ok = chat && (print_prompt(template, chat, err) ||
                       error_prefix(err, "%s on %s", o->template_file, o->operands[0]));
    json_object_put(chat);
    chat_template_free(template);
    return ok;
}
