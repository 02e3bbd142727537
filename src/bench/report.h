/* report.h - figures for people and for scripts, shared by run, bench and info. */
#pragma once
#include <json.h>
#include <stdio.h>

#include "engine/sequence.h"

void put_count(json_object *object, const char *key, uint64_t value);
void put_real(json_object *object, const char *key, double value); /* to three decimals */
void put_text(json_object *object, const char *key, const char *text);
void print_json(json_object *object); /* on standard output, and frees it */

/* Those of the read-ahead stay totals, since it starts before any pass. */
engine_counters counters_since(engine *e, engine_counters earlier);
double hit_rate(engine_counters c); /* an expert that crossed PCIe is a miss */

/* Adds "cards", with an object for each: its share of the model, and its counters if given. */
void put_cards(json_object *object, const engine *e, const engine_counters *counted);
void put_read_ahead(json_object *object, disk_counters c);

/* How the misses of `passes` windows were served: into `window`, and as text unless `out` is NULL.
 */
void report_misses(json_object *window, FILE *out, engine_counters c, machine_rates r, int passes);

/* The stages that the device has recorded, each divided by `passes`. Both forget them. */
void profile_print(FILE *out, engine *e, const char *title, int passes, double bytes_per_second);
void profile_forget(engine *e);
