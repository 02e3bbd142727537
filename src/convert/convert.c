#include "convert/convert.h"

#include <math.h>
#include <string.h>

#include "base/private.h"
#include "convert/plan.h"
#include "convert/tokens.h"
#include "convert/tower.h"
#include "format/gguf_name.h"
#include "format/quantize.h"
#include "model/family.h"

enum { FLUSH_BYTES = 4 << 20, QUANTIZATION_VERSION = 2 };

typedef struct {
    const char *name;
    weight_type type;
    int file_type; /* general.file_type */
} output_type;

static const output_type output_types[] = {
    {"f16", TYPE_F16, 1}, {"q8_0", TYPE_Q8_0, 7}, {"q4_0", TYPE_Q4_0, 2}};

typedef struct {
    const conversion *job;
    recipe recipe;
    safetensors *weights;
    tensor_plan plan;
    gguf_writer writer;

    const char *out;
    temp_file file;
    buffer pending; /* not yet in the file */
    uint64_t file_bytes;
    float *row, *reordered; /* each as long as the widest row */
    uint8_t *encoded;
    error *err;
} converter;

static const output_type *find_type(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(output_types); i++)
        if (!strcmp(name, output_types[i].name))
            return &output_types[i];
    return NULL;
}

/* ---- One row */

/* Which of the source's `count` rows, or values, goes to place i. */
static size_t origin(const recipe *r, unsigned flags, size_t i, size_t count)
{
    if (flags & ROTARY && r->family->parts & ADJACENT_PAIRS) {
        size_t head = r->size[HEAD_SIZE], j = i % head;
        return i - j + j / 2 + j % 2 * (head / 2);
    }
    if (!(flags & VALUE_ORDER))
        return i;
    size_t keys = r->size[KEY_HEADS], values = r->size[VALUE_HEADS];
    size_t unit = count == values ? 1 : r->size[STATE_SIZE], first = count - values * unit;
    if (i < first)
        return i;
    size_t head = (i - first) / unit;
    return first + (head % keys * (values / keys) + head / keys) * unit + (i - first) % unit;
}

static bool orders_columns(const tensor_rule *rule)
{
    return rule->flags & OF_COLUMNS || !rule->shape[1];
}

static void read_row(const safetensor *source, size_t row, size_t width, float *out)
{
    weight_type type;
    safetensor_float_type(source, &type);
    quant_decode(type, source->data + type_bytes(type, row * width), width, out);
}

static const float *transform(converter *c, const planned_tensor *t)
{
    unsigned flags = t->rule->flags;
    if (flags & CENTRED && c->recipe.family->parts & HYBRID)
        for (size_t i = 0; i < t->width; i++)
            c->row[i] += 1;
    if (flags & MINUS_EXP)
        for (size_t i = 0; i < t->width; i++)
            c->row[i] = (float)-exp((double)c->row[i]);
    if (!orders_columns(t->rule))
        return c->row;
    for (size_t i = 0; i < t->width; i++)
        c->reordered[i] = c->row[origin(&c->recipe, flags, i, t->width)];
    return c->reordered;
}

static bool add_row(converter *c, const planned_tensor *t, const safetensor *source, size_t row)
{
    size_t width = t->beside ? t->width / 2 : t->width;
    read_row(source, row, width, c->row);
    if (t->beside)
        read_row(t->beside, row, width, c->row + width);
    if (!quant_encode(t->type, transform(c, t), t->width, c->encoded))
        return error_set(c->err, "%s: row %zu of tensor %s holds a NaN or a value too large for %s",
                         source->path, row, source->name, type_table[t->type].name);
    buffer_append(&c->pending, c->encoded, type_bytes(t->type, t->width));
    return true;
}

/* ---- The file */

static bool flush(converter *c)
{
    if (!buffer_ok(&c->pending, c->err) ||
        !temp_file_append(&c->file, c->pending.data, c->pending.length, c->err))
        return false;
    buffer_truncate(&c->pending, 0);
    c->job->progress("converting", c->file.bytes, c->file_bytes);
    return true;
}

/* Lets go of the pages that were read, which would otherwise count as ours until the end. */
static void release(const converter *c, const safetensor *source)
{
    if (source != &c->plan.rope_divisors)
        mapping_hint(source->data, source->bytes, ACCESS_DONE);
}

static bool write_source(converter *c, const planned_tensor *t, const safetensor *source)
{
    size_t rows = source->count / (t->beside ? t->width / 2 : t->width);
    size_t skipped = t->rule->flags & LAST_ROWS ? t->slab_rows - t->taken_rows : 0;
    unsigned order = orders_columns(t->rule) ? 0 : t->rule->flags;
    for (size_t slab = 0; slab < rows; slab += t->slab_rows) {
        for (size_t i = 0; i < t->taken_rows; i++) {
            if (!add_row(c, t, source,
                         slab + skipped + origin(&c->recipe, order, i, t->taken_rows)))
                return false;
            if (c->pending.length < FLUSH_BYTES)
                continue;
            release(c, source);
            if (!flush(c))
                return false;
        }
    }
    release(c, source);
    return true;
}

static bool write_tensors(converter *c)
{
    static const char zeros[GGUF_ALIGNMENT];
    size_t widest = 0;
    for (const planned_tensor *t = c->plan.first; t; t = t->next)
        widest = MAX(widest, t->width);
    c->row = ARENA_NEW(&c->plan.memory, float, widest, c->err);
    c->reordered = ARENA_NEW(&c->plan.memory, float, widest, c->err);
    c->encoded = arena_alloc(&c->plan.memory, widest, sizeof(float), c->err);
    if (!c->row || !c->reordered || !c->encoded)
        return false;
    for (const planned_tensor *t = c->plan.first; t; t = t->next) {
        for (size_t i = 0; i < t->n_sources; i++)
            if (!write_source(c, t, t->sources[i]))
                return false;
        buffer_append(&c->pending, zeros, -(c->file.bytes + c->pending.length) % GGUF_ALIGNMENT);
    }
    return flush(c);
}

static bool name_is_free(const converter *c)
{
    return !file_exists(c->out) ||
           error_set(c->err, "%s exists; remove it, or choose another name", c->out);
}

/* The name is checked again, since writing takes long. */
static bool write_file(converter *c)
{
    char working_path[PATH_BYTES];
    if (!gguf_write_header(&c->writer, &c->pending, c->err) ||
        !path_format(working_path, c->err, "%s" UNFINISHED_SUFFIX, c->out))
        return false;
    c->file_bytes = c->pending.length + c->writer.data_bytes;
    return temp_file_open(&c->file, working_path, c->err) && temp_file_empty(&c->file, c->err) &&
           disk_has_room(working_path, c->file_bytes, c->err) && write_tensors(c) &&
           name_is_free(c) && temp_file_commit(&c->file, c->out, c->err);
}

static slice folder_name(const char *path)
{
    size_t end = strlen(path);
    while (end && strchr(PATH_SEPARATORS, path[end - 1]))
        end--;
    size_t start = end;
    while (start && !strchr(PATH_SEPARATORS, path[start - 1]))
        start--;
    return (slice){path + start, end - start};
}

static bool convert(converter *c)
{
    const conversion *job = c->job;
    const output_type *type = find_type(job->type);
    gguf_writer *w = &c->writer;
    if (!type)
        return error_set(c->err, "hearth converts to f16, q8_0 and q4_0, not %s", job->type);
    if (!text_ends_with(job->out, ".gguf"))
        return error_set(c->err, "%s: the new file's name must end in .gguf", job->out);
    if (!file_is_folder(job->folder))
        return error_set(c->err, "%s is not a folder; name the one that holds config.json",
                         job->folder);
    if (!name_is_free(c) || !recipe_read(&c->recipe, job->folder, w, c->err))
        return false;
    gguf_put_text(w, "general.type", slice_of("model"));
    gguf_put_text(w, "general.name", job->name ? slice_of(job->name) : folder_name(job->folder));
    gguf_put_integer(w, "general.file_type", GGUF_U32, (uint64_t)type->file_type);
    gguf_put_integer(w, "general.quantization_version", GGUF_U32, QUANTIZATION_VERSION);
    c->weights = safetensors_open(job->folder, c->err);
    return c->weights && plan_tensors(&c->plan, &c->recipe, c->weights, type->type, w, c->err) &&
           put_tokenizer(&c->recipe, job->folder, w, c->err) && write_file(c);
}

static void end_file(converter *c)
{
    temp_file_discard(&c->file);
    buffer_free(&c->pending);
    gguf_writer_free(&c->writer);
    arena_free(&c->plan.memory);
}

/* The model is of use without it, so a failure is only a note. */
static void convert_tower(const converter *of_model)
{
    char out[PATH_BYTES];
    error why;
    converter c = {.job = of_model->job, .out = out, .err = &why};
    if (!gguf_tower_path(of_model->out, out, &why) || !name_is_free(&c) ||
        !plan_tower(&c.plan, &of_model->recipe, of_model->weights, &c.writer, &why) ||
        !write_file(&c)) {
        error line;
        error_write(&line, "note     the vision tower is left out: %s", why.text);
        c.job->log(line.text);
    }
    end_file(&c);
}

bool convert_checkpoint(const conversion *job, error *err)
{
    converter c = {.job = job, .out = job->out, .err = err};
    bool ok = convert(&c);
    end_file(&c);
    if (ok && checkpoint_has_tower(c.weights))
        convert_tower(&c);
    safetensors_close(c.weights);
    recipe_free(&c.recipe);
    return ok;
}

/* Reads the keys back as the engine would, which knows its own limits. Ones stand in for the
 * n-gram hash's constants, which are among the weights. */
static bool check_keys(gguf_writer *w, const char *folder, error *err)
{
    static const char *const constants[] = {".ple.layer_multipliers", ".ple.head_offsets",
                                            ".ple.head_vocab_sizes"};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        gguf_put_array(w, constants[i], GGUF_U64, MAX_NGRAM_HEADS);
        for (int j = 0; j < MAX_NGRAM_HEADS; j++)
            gguf_item_integer(w, GGUF_U64, 1);
    }
    buffer header = {0};
    gguf *file = NULL;
    model_metadata unused;
    if (gguf_write_header(w, &header, err)) {
        gguf_head head = {.path = folder, .start = buffer_slice(&header), .bytes = header.length};
        file = gguf_open_heads(&head, 1, err);
    }
    bool ok = file && (metadata_read(&unused, file, err) ||
                       error_prefix(err, "%s would not run once converted", folder));
    gguf_close(file);
    buffer_free(&header);
    return ok;
}

bool convert_check_settings(const char *folder, error *err)
{
    recipe r;
    gguf_writer keys = {0};
    bool ok = recipe_read(&r, folder, &keys, err) && put_tokenizer(&r, folder, &keys, err);
    if (ok) {
        recipe_put_layers(&r, false, &keys);
        ok = check_keys(&keys, folder, err);
    }
    gguf_writer_free(&keys);
    recipe_free(&r);
    return ok;
}

uint64_t convert_estimate(const char *type, uint64_t bytes)
{
    const output_type *found = find_type(type);
    return found ? type_bytes(found->type, ROUND_UP(bytes / 2 + 1, QUANT_GROUP)) : 0;
}
