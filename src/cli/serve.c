/* serve.c - `hearth serve`: from the options to a running server. */
#include <math.h>
#include <string.h>

#include "base/system.h"
#include "bench/report.h"
#include "cli/cli.h"
#include "instance/instance.h"
#include "server/server.h"

static bool cache_folder(const options *o, char path[PATH_BYTES], error *err)
{
    return prompts_folder(o, path, err) ||
           error_prefix(err, "with no --cache-dir or --cache-disk-mib 0");
}

/* Half of the RAM that the model leaves; if it leaves little, enough for a few checkpoints. */
static size_t cache_ram(const options *o, const instance *inst)
{
    if (o->cache_ram_mib != AUTO)
        return (size_t)o->cache_ram_mib * MIB;
    const memory_plan *p = engine_plan(inst->engine);
    size_t available = ram_available();
    size_t taken = model_count_bytes(inst->model).experts + p->host_kv + p->inputs;
    size_t spare = (available - MIN(taken, available)) / 2;
    return MIN(MAX(spare, MIN(GIB, available / 4)), 8 * GIB);
}

static server_config config_of(const options *o, const instance *inst, const char *folder)
{
    return (server_config){
        .host = o->host,
        .port = o->port,
        .keys = o->keys.at,
        .n_keys = o->keys.count,
        .allowed_hosts = o->allow_host,
        .allowed_origins = o->allow_origin,
        .parallel = o->parallel,
        .queue = o->queue,
        .timeout = o->client_timeout,
        .cache = {o->prompt_cache, cache_ram(o, inst), (size_t)o->cache_disk_mib * MIB, folder,
                  o->display.log},
        .log = o->display.log,
    };
}

static void announce(const instance *inst, const server_config *c, int port)
{
    const options *o = &inst->options;
    bool is_ipv6 = strchr(c->host, ':');
    if (c->cache.checkpoints && c->cache.disk_limit)
        fprintf(stderr, "prompts  kept in %zu MiB of RAM, and %zu MiB in %s\n",
                c->cache.ram_limit / MIB, c->cache.disk_limit / MIB, c->cache.folder);
    else if (c->cache.checkpoints)
        fprintf(stderr, "prompts  kept in %zu MiB of RAM\n", c->cache.ram_limit / MIB);
    if (isfinite(instance_idle_seconds(inst)))
        fprintf(stderr, "sleep    after %g idle seconds\n", instance_idle_seconds(inst));
    if (o->keys.count)
        fprintf(stderr, "key      from %s\n", o->keys.source);
    else if (o->no_api_key)
        fputs("key      none: anyone who can reach this port can use the server\n", stderr);
    fprintf(stderr, "address  http://%s%s%s:%d\n", is_ipv6 ? "[" : "", c->host, is_ipv6 ? "]" : "",
            port);
}

static bool serve(const options *o, instance *inst, const char *folder, error *err)
{
    server_config config = config_of(o, inst, folder);
    server *s = server_new(&config, inst, err);
    if (!s)
        return false;
    announce(inst, &config, server_port(s));
    bool ok = instance_start(inst, err) && server_open(s, err);
    if (ok) {
        o->display.log("ready");
        ok = server_run(s, err);
        if (inst->engine)
            instance_log_notices(inst);
        o->display.log("stopping");
    }
    server_free(s);
    if (ok && o->profile)
        profile_print(stderr, inst->engine, "all requests", 1, 0);
    return ok;
}

bool command_serve(const options *o, error *err)
{
    char folder[PATH_BYTES] = "";
    instance inst = {0};
    bool ok = (!o->prompt_cache || !o->cache_disk_mib || cache_folder(o, folder, err)) &&
              instance_open(&inst, o->operands[0], o, o->parallel, err) &&
              serve(o, &inst, folder, err);
    instance_close(&inst);
    return ok;
}
