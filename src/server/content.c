#include "server/content.h"

#include <string.h>

#include "format/data_url.h"
#include "server/history.h"
#include "text/utf8.h"

static const char NO_ATTACHMENT[] = "[An attachment was left out: this model reads only text.]";

static bool is_plain_text(slice bytes)
{
    if (slice_starts_with(bytes, "%PDF-") || memchr(bytes.data, 0, bytes.length))
        return false;
    for (size_t at = 0; at < bytes.length;) {
        int length = utf8_measure((slice){bytes.data + at, bytes.length - at});
        if (length <= 0)
            return false;
        at += (size_t)length;
    }
    return true;
}

/* `data` is base64, bare or in a data URL. Returns whether it held text. */
static bool append_file(slice data, buffer *out)
{
    buffer bytes = {0};
    bool is_text =
        data.length && data_url_read(data, &bytes) && is_plain_text(buffer_slice(&bytes));
    if (is_text)
        append_line(out, without_bom(buffer_slice(&bytes)));
    buffer_free(&bytes);
    return is_text;
}

static void drop_payload(json_object *part)
{
    static const char *const payloads[] = {"image_url", "audio_url", "file_data"};
    for (size_t i = 0; part && i < COUNT_OF(payloads); i++)
        json_object_object_del(part, payloads[i]);
}

static void leave_out(json_object *part, buffer *out)
{
    append_line(out, slice_of(NO_ATTACHMENT));
    drop_payload(part);
}

/* Empty for a link or a file's id. */
static slice base64_of(json_object *picture)
{
    json_object *source = member_of(picture, "source"), *url = member_of(picture, "image_url");
    if (!is_string(url))
        url = member_of(source ? source : url, "url");
    if (slice_starts_with_nocase(slice_of_string(url), "data:"))
        return slice_of_string(url);
    return slice_of_string(member_of(source ? source : picture, "data"));
}

static void read_image(field_reader *in, json_object *part, buffer *out)
{
    if (!read_picture(in, base64_of(part), out) && !in->pictures)
        drop_payload(part);
}

static void append_labelled(buffer *out, const char *label, slice text)
{
    if (!text.length)
        return;
    append_line(out, slice_of(label));
    buffer_text(out, ": ");
    buffer_append(out, text.data, text.length);
}

static void read_file(field_reader *in, json_object *file, buffer *out)
{
    append_labelled(out, "File", field_text(in, file, "filename"));
    if (!append_file(field_text(in, file, "file_data"), out))
        leave_out(file, out);
}

static void read_document(field_reader *in, json_object *document, buffer *out)
{
    json_object *source = field_object(in, document, "source");
    append_labelled(out, "Title", field_text(in, document, "title"));
    append_labelled(out, "Context", field_text(in, document, "context"));
    if (has_type(source, "text"))
        append_line(out, field_text(in, source, "data"));
    else if (has_type(source, "content"))
        read_content(in, source, "content", out);
    else if (!append_file(field_text(in, source, "data"), out))
        leave_out(document, out);
}

static void read_search_result(field_reader *in, json_object *result, buffer *out)
{
    append_labelled(out, "Title", field_text(in, result, "title"));
    append_labelled(out, "Source", field_text(in, result, "source"));
    read_content(in, result, "content", out);
}

/* Codex passes a task on in this form even if, as here, no server has encrypted it. */
static void read_sealed(field_reader *in, json_object *part, buffer *out)
{
    slice text = field_text(in, part, "encrypted_content");
    if (slice_starts_with(text, "gAAAAA"))
        refuse(in, "encrypted_content", "only the server that encrypted it can read it");
    append_line(out, text);
}

void read_part(field_reader *in, json_object *part, buffer *out)
{
    const char *type = member_text(part, "type");
    if (text_ends_with(type, "text") || member_of(part, "text"))
        append_line(out, field_text(in, part, "text"));
    else if (has_type(part, "refusal") || has_type(part, "thinking"))
        append_line(out, field_text(in, part, type));
    else if (has_type(part, "document"))
        read_document(in, part, out);
    else if (has_type(part, "search_result"))
        read_search_result(in, part, out);
    else if (has_type(part, "file"))
        read_file(in, field_object(in, part, "file"), out);
    else if (has_type(part, "input_file"))
        read_file(in, part, out);
    else if (has_type(part, "encrypted_content"))
        read_sealed(in, part, out);
    else if (has_type(part, "browser_state"))
        read_record(in, part, out);
    else if (strstr(type, "image") || strstr(type, "screenshot"))
        read_image(in, part, out);
    else if (*field_name(in, part, "type"))
        leave_out(part, out);
}

typedef struct {
    field_reader *in;
    buffer *out;
} content_reader;

static void visit_part(void *context, json_object *part)
{
    const content_reader *c = context;
    read_part(c->in, part, c->out);
}

void read_content(field_reader *in, json_object *from, const char *key, buffer *out)
{
    json_object *content = member_of(from, key);
    if (is_string(content))
        append_line(out, slice_of_string(content));
    else if (content && !json_object_is_type(content, json_type_array))
        refuse(in, key, "must be a string or an array");
    else
        each_object(in, from, key, visit_part, &(content_reader){in, out});
    if (out->failed)
        refuse(in, key, "out of memory");
}

static bool is_part(json_object *value)
{
    return has_type(value, "text") || has_type(value, "document") || has_type(value, "image") ||
           has_type(value, "computer_screenshot");
}

static bool is_nested(json_object *value)
{
    return json_object_is_type(value, json_type_object) ||
           json_object_is_type(value, json_type_array);
}

static slice text_of_scalar(json_object *value)
{
    return is_string(value) ? slice_of_string(value) : slice_of(json_object_get_string(value));
}

void read_record(field_reader *in, json_object *record, buffer *out)
{
    if (is_part(record)) {
        read_part(in, record, out);
        return;
    }
    if (record && !is_nested(record))
        append_line(out, text_of_scalar(record));
    for (size_t i = 0; i < items_in(record); i++)
        read_record(in, item_of(record, i), out);
    for (const member_link *m = first_member(record); m; m = m->next) {
        json_object *value = member_value(m);
        if (is_nested(value))
            read_record(in, value, out);
        else if (value && !slice_starts_with(slice_of(member_key(m)), "encrypted_"))
            append_labelled(out, member_key(m), text_of_scalar(value));
    }
}
