#include "format/json_file.h"

#include <math.h>

#include "base/file.h"
#include "format/mistakes.h"

static size_t line_at(slice text, size_t offset)
{
    size_t line = 1;
    for (size_t i = 0; i < offset; i++)
        line += text.data[i] == '\n';
    return line;
}

json_object *document_parse(slice text, error *err)
{
    json_tokener *parser = json_tokener_new();
    if (!parser) {
        error_write(err, "out of memory");
        return NULL;
    }
    json_tokener_set_flags(parser, JSON_TOKENER_VALIDATE_UTF8);
    int length = (int)MIN(text.length, (size_t)JSON_FILE_LIMIT);
    json_object *root = json_tokener_parse_ex(parser, text.data, length);
    enum json_tokener_error fault = json_tokener_get_error(parser);
    size_t end = json_tokener_get_parse_end(parser);
    json_tokener_free(parser);
    bool is_container =
        json_object_is_type(root, json_type_object) || json_object_is_type(root, json_type_array);
    if (is_container && end == text.length)
        return root;
    json_object_put(root);
    if (fault == json_tokener_continue)
        error_write(err, "the JSON is cut short after %zu bytes", end);
    else
        error_write(err, "invalid JSON at byte %zu, in line %zu: %s", end, line_at(text, end),
                    fault ? json_tokener_error_desc(fault) : "expected one object or array");
    return NULL;
}

json_object *document_read(const char *path, error *err)
{
    buffer text = {0};
    json_object *root = NULL;
    if (file_read_text(path, JSON_FILE_LIMIT, &text, err)) {
        if (check_download(buffer_slice(&text), err))
            root = document_parse(buffer_slice(&text), err);
        if (!root)
            error_prepend(err, "%s", path);
    }
    buffer_free(&text);
    return root;
}

json_object *member_of(const json_object *object, const char *key)
{
    json_object *value = NULL;
    json_object_object_get_ex(object, key, &value);
    return value;
}

const char *text_of(const json_object *value)
{
    bool is_text = json_object_is_type(value, json_type_string);
    return is_text ? json_object_get_string((json_object *)value) : "";
}

slice slice_of_string(const json_object *value)
{
    return (slice){text_of(value), (size_t)json_object_get_string_len(value)};
}

const char *member_text(const json_object *object, const char *key)
{
    return text_of(member_of(object, key));
}

bool member_is_true(const json_object *object, const char *key)
{
    json_object *value = member_of(object, key);
    return json_object_is_type(value, json_type_boolean) && json_object_get_boolean(value);
}

size_t items_in(const json_object *array)
{
    return json_object_is_type(array, json_type_array) ? json_object_array_length(array) : 0;
}

json_object *item_of(const json_object *array, size_t i)
{
    return i < items_in(array) ? json_object_array_get_idx(array, i) : NULL;
}

bool count_from(const json_object *value, uint64_t most, uint64_t *out)
{
    if (!json_object_is_type(value, json_type_int) || json_object_get_int64(value) < 0 ||
        json_object_get_uint64(value) > most)
        return false;
    *out = json_object_get_uint64(value);
    return true;
}

bool number_from(const json_object *value, double *out)
{
    if (!json_object_is_type(value, json_type_int) && !json_object_is_type(value, json_type_double))
        return false;
    *out = json_object_get_double(value);
    return isfinite(*out);
}

const member_link *first_member(const json_object *object)
{
    bool is_object = json_object_is_type(object, json_type_object);
    return is_object ? lh_table_head(json_object_get_object(object)) : NULL;
}

const char *member_key(const member_link *m)
{
    return lh_entry_k(m);
}

json_object *member_value(const member_link *m)
{
    return lh_entry_v(m);
}

void put_slice(json_object *object, const char *key, slice text)
{
    json_object_object_add(object, key, json_object_new_string_len(text.data, (int)text.length));
}

void put_shared(json_object *object, const char *key, json_object *value)
{
    if (value)
        json_object_object_add(object, key, json_object_get(value));
}

json_object *add_part(json_object *array, const char *type)
{
    json_object *part = json_object_new_object();
    put_slice(part, "type", slice_of(type));
    json_object_array_add(array, part);
    return part;
}
