/* status.c - what the server says about itself. None of it waits for the engine, or wakes it. */
#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/calendar.h"
#include "base/system.h"
#include "server/internal.h"

static const double PAGE_CHECK_SECONDS = 10;

static const char *status_of(const server *s)
{
    static const char *const names[] = {
        [MODEL_AWAKE] = "ok", [MODEL_ASLEEP] = "asleep", [MODEL_WAKING] = "waking"};
    server_state state = s->state;
    if (state != SERVER_OPEN)
        return state == SERVER_LOADING ? "loading" : "stopping";
    return names[roster_report(&s->roster).state];
}

static void write_status(buffer *json, const server *s, const char *status)
{
    json_write(json, "'status':%s", status);
    const hosted_model *h = s->roster.held ? s->roster.held : s->roster.coming;
    if (is_one_of(status, "loading|waking"))
        json_write(json, ",'progress':%f", (double)h->instance.progress);
}

/* A server whose model sleeps or wakes is healthy, since it takes requests. */
void serve_health(server *s, http_request *q)
{
    buffer json = {0};
    const char *status = status_of(s);
    json_write(&json, "{");
    write_status(&json, s, status);
    json_write(&json, "}");
    http_send_json(s, q, is_one_of(status, "loading|stopping") ? 503 : 200, &json);
}

typedef struct {
    const server *server;
    buffer json;
    char last[MODEL_NAME_BYTES];
} model_list;

/* With the members that either SDK wants. */
static void write_model(void *context, const local_model *m)
{
    model_list *list = context;
    const roster *r = &list->server->roster;
    char date[32];
    calendar_format_utc(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", m->written);
    json_write(&list->json,
               "%,{'id':%s,'object':'model','created':%u,'owned_by':'hearth','type':'model',"
               "'display_name':%s,'created_at':%s,'size':%u,'root':%s,'max_input_tokens':",
               m->name, (uint64_t)m->written, m->name, date, m->bytes,
               strcmp(m->path, r->usual.path) ? m->name : r->usual_root);
    int tokens = roster_context(r, r->held, m);
    json_write(&list->json, tokens ? "%d}" : "null}", tokens);
    memcpy(list->last, m->name, sizeof list->last);
}

void serve_models(server *s, http_request *q)
{
    model_list list = {.server = s};
    json_write(&list.json, "{'object':'list','data':[");
    roster_each(&s->roster, write_model, &list);
    json_write(&list.json, "],'has_more':false,'first_id':%s,'last_id':%s}", s->roster.usual.name,
               list.last);
    http_send_json(s, q, 200, &list.json);
}

/* The name means what it does in a request. */
void serve_model(server *s, http_request *q)
{
    model_list list = {.server = s};
    local_model m;
    char *name = curl_easy_unescape(NULL, http_path(q) + strlen("/v1/models/"), 0, NULL);
    roster_choose(&s->roster, name ? name : "", &m);
    curl_free(name);
    write_model(&list, &m);
    http_send_json(s, q, 200, &list.json);
}

typedef struct {
    const char *name, *help; /* a name that ends in _total is a counter's */
    double value;
} metric;

typedef void metric_writer(buffer *out, const metric *m);

static void write_metrics(buffer *out, server *s, metric_writer *write)
{
    scheduler_stats f = roster_report(&s->roster);
    const metric metrics[] = {
        {"prompt_tokens_total", "Prompt tokens that were read", (double)f.prompt_tokens},
        {"cached_tokens_total", "Prompt tokens that came from the cache", (double)f.cached_tokens},
        {"output_tokens_total", "Tokens that were generated", (double)f.output_tokens},
        {"drafted_tokens_total", "Drafts that were verified", (double)f.drafted},
        {"accepted_tokens_total", "Drafts that were right", (double)f.accepted},
        {"prefill_seconds_total", "Time spent reading prompts", f.prompt_seconds},
        {"decode_seconds_total", "Time spent generating", f.decode_seconds},
        {"experts_hit_total", "Experts found in VRAM", (double)f.experts_hit},
        {"experts_missed_total", "Experts computed on the CPU or copied", (double)f.experts_missed},
        {"sleeps_total", "Times that the model has gone to sleep", (double)f.sleeps},
        {"yields_total", "Times that a reply has paused for another", (double)f.yields},
        {"client_errors_total", "Replies with a 4xx status", (double)s->replies[4]},
        {"server_errors_total", "Replies with a 5xx status", (double)s->replies[5]},
        {"asleep", "1 while the model sleeps or wakes", f.state != MODEL_AWAKE},
        {"requests_running", "Requests on the engine", f.running},
        {"requests_queued", "Requests that wait for their turn", f.queued},
        {"checkpoints", "Places where a prompt can resume", f.cache.checkpoints},
        {"cache_ram_bytes", "RAM that the prompt cache holds", (double)f.cache.ram},
        {"cache_disk_bytes", "Disk space that the prompt cache holds", (double)f.cache.disk},
        {"ram_peak_bytes", "The most RAM that the server has held", (double)ram_peak()},
        {"vram_bytes", "VRAM in use by all programs, or 0 while the model sleeps",
         (double)f.vram_in_use},
    };
    for (size_t i = 0; i < COUNT_OF(metrics); i++)
        write(out, &metrics[i]);
}

static void write_prometheus(buffer *out, const metric *m)
{
    bool counts = text_ends_with(m->name, "_total");
    buffer_printf(out, "# HELP hearth_%s %s.\n# TYPE hearth_%s %s\nhearth_%s %.15g\n", m->name,
                  m->help, m->name, counts ? "counter" : "gauge", m->name, m->value);
}

static void write_card_metrics(buffer *out, const instance *inst, const card_counters *cards)
{
    buffer_text(out, "# HELP hearth_card_vram_bytes VRAM in use on a card by all programs.\n"
                     "# TYPE hearth_card_vram_bytes gauge\n");
    for (int i = 0; i < inst->n_cards; i++)
        buffer_printf(out, "hearth_card_vram_bytes{card=\"%s\"} %zu\n", inst->cards[i].id,
                      cards[i].vram_in_use);
    buffer_text(out, "# HELP hearth_card_experts_hit_total Experts found on a card since waking.\n"
                     "# TYPE hearth_card_experts_hit_total counter\n");
    for (int i = 0; i < inst->n_cards; i++)
        buffer_printf(out, "hearth_card_experts_hit_total{card=\"%s\"} %" PRIu64 "\n",
                      inst->cards[i].id, cards[i].experts_hit);
}

void serve_metrics(server *s, http_request *q)
{
    buffer text = {0};
    write_metrics(&text, s, write_prometheus);
    scheduler_stats now = roster_report(&s->roster);
    if (s->roster.held && s->roster.held->instance.n_cards)
        write_card_metrics(&text, &s->roster.held->instance, now.cards);
    http_send(s, q, 200, "text/plain; version=0.0.4; charset=utf-8", buffer_slice(&text));
    buffer_free(&text);
}

static void write_member(buffer *out, const metric *m)
{
    buffer_printf(out, ",\"%s\":%.15g", m->name, m->value);
}

/* The system decides which of the experts that are only mapped are in RAM. One page
 * speaks for each. */
static void check_pages(hosted_model *h)
{
    bool *paged_out = h->paged_out;
    for (int layer = 0; layer < model_blocks(h->instance.model); layer++)
        for (int i = 0; i < h->instance.model->experts[layer].count; i++) {
            matrix down = expert_at(&h->instance.model->experts[layer], i).down;
            *paged_out++ = !mapping_is_in_ram(down.data + matrix_bytes(down) / 2);
        }
    h->next_page_check = clock_seconds() + PAGE_CHECK_SECONDS;
}

/* A string for each layer, with a letter for each expert: v, r or s for VRAM, RAM or SSD. */
static void write_places(buffer *json, hosted_model *h, uint8_t *places)
{
    static const uint8_t letters[] = {
        [EXPERT_IN_VRAM] = 'v', [EXPERT_IN_RAM] = 'r', [EXPERT_ON_DISK] = 's'};
    const model *m = h->instance.model;
    if (clock_seconds() > h->next_page_check)
        check_pages(h);
    for (size_t i = 0, count = routed_experts(m); i < count; i++)
        places[i] = places[i] == EXPERT_MAPPED ? (h->paged_out[i] ? 's' : 'r') : letters[places[i]];
    for (int layer = 0; layer < model_blocks(m); places += m->experts[layer++].count)
        json_write(json, "%,%S", (slice){(const char *)places, (size_t)m->experts[layer].count});
}

static void write_uses(buffer *json, const model *m, const uint32_t *uses)
{
    for (int layer = 0; layer < model_blocks(m); layer++) {
        json_write(json, "%,[");
        for (int i = 0; i < m->experts[layer].count; i++)
            json_write(json, "%,%u", (uint64_t)*uses++);
        json_write(json, "]");
    }
}

static void write_experts(buffer *json, hosted_model *h)
{
    size_t count = h ? routed_experts(h->instance.model) : 0;
    if (count && !h->paged_out)
        h->paged_out = calloc(count, sizeof *h->paged_out);
    uint8_t *places = count && h->paged_out ? malloc(count) : NULL;
    uint32_t *uses = places ? malloc(count * sizeof *uses) : NULL;
    json_write(json, ",'experts':[");
    if (uses) {
        scheduler_expert_map(h->instance.scheduler, places, uses);
        write_places(json, h, places);
        json_write(json, "],'expert_uses':[");
        write_uses(json, h->instance.model, uses);
    }
    json_write(json, "]");
    free(places);
    free(uses);
}

static void write_cards(buffer *json, const roster *r)
{
    scheduler_stats now = roster_report(r);
    json_write(json, ",'cards':[");
    for (int i = 0; r->held && i < r->held->instance.n_cards; i++) {
        const device_facts *card = &r->held->instance.cards[i];
        json_write(json, "%,{'id':%s,'name':%s,'vram_bytes':%u,'experts_hit':%u}", card->id,
                   card->name, (uint64_t)now.cards[i].vram_in_use, now.cards[i].experts_hit);
    }
    json_write(json, "]");
}

static const local_model *model_in_view(const roster *r)
{
    return r->held ? &r->held->about : r->coming ? &r->coming->about : &r->usual;
}

void serve_status(server *s, http_request *q)
{
    buffer json = {0};
    const roster *r = &s->roster;
    hosted_model *h = r->held;
    const local_model *m = model_in_view(r);
    json_write(&json, "{'model':%s,'device':%s,'context':%d,'thinks':%b,", m->name,
               h ? h->instance.device.name : "", roster_context(r, r->held, m),
               h && h->served.style.can_think);
    write_status(&json, s, status_of(s));
    write_metrics(&json, s, write_member);
    write_cards(&json, r);
    write_experts(&json, h);
    json_write(&json, "}");
    http_send_json(s, q, 200, &json);
}

/* llama-server's, from which its clients take the context and the template. */
void serve_props(server *s, http_request *q)
{
    buffer json = {0};
    const roster *r = &s->roster;
    const local_model *m = model_in_view(r);
    const served_model *held = r->held ? &r->held->served : NULL;
    json_write(&json, "{'default_generation_settings':{'n_ctx':%d,'params':{",
               roster_context(r, r->held, m));
    if (held) {
        const sampling *how = &held->defaults[reply_mode_of(&held->style, false, true)].sampling;
        json_write(&json,
                   "'temperature':%f,'top_k':%d,'top_p':%f,'min_p':%f,'presence_penalty':%f,"
                   "'frequency_penalty':%f,'repeat_penalty':%f,'n_predict':%d",
                   how->temperature, how->top_k, how->top_p, how->min_p, how->presence_penalty,
                   how->frequency_penalty, how->repeat_penalty, r->options->max_tokens);
    }
    json_write(&json,
               "}},'total_slots':%d,'model_alias':%s,'model_path':%s,'chat_template':%S,"
               "'modalities':{'vision':%b,'audio':false},'is_sleeping':%b}",
               s->config.parallel, m->name, path_name(m->path),
               held ? buffer_slice(&held->template_source) : slice_of(""), held && held->tower,
               roster_report(r).state != MODEL_AWAKE);
    http_send_json(s, q, 200, &json);
}
