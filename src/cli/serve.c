/* serve.c - `hearth serve`: from the options to a running server. */
#include <math.h>
#include <string.h>

#include "base/process.h"
#include "bench/report.h"
#include "cli/cli.h"
#include "instance/instance.h"
#include "server/server.h"

static bool cache_folder(const options *o, char path[PATH_BYTES], error *err)
{
    return prompts_folder(o, path, err) ||
           error_prefix(err, "with no --cache-dir or --cache-disk-mib 0");
}

static server_config config_of(const options *o, const char *folder)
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
        .cache = {.checkpoints = o->prompt_cache,
                  .disk_limit = (size_t)o->cache_disk_mib * MIB,
                  .folder = folder,
                  .log = o->display.log},
        .log = o->display.log,
    };
}

static void announce(const instance *inst, const server_config *c, const char *url)
{
    const options *o = &inst->options;
    if (c->cache.checkpoints && c->cache.disk_limit)
        fprintf(stderr, "prompts  kept in %zu MiB of RAM, and %zu MiB in %s\n",
                inst->cache_ram / MIB, c->cache.disk_limit / MIB, c->cache.folder);
    else if (c->cache.checkpoints)
        fprintf(stderr, "prompts  kept in %zu MiB of RAM\n", inst->cache_ram / MIB);
    if (isfinite(instance_idle_seconds(inst)))
        fprintf(stderr, "sleep    after %g idle seconds\n", instance_idle_seconds(inst));
    if (o->keys.count)
        fprintf(stderr, "key      from %s\n", o->keys.source);
    else if (o->no_api_key)
        fputs("key      none: anyone who can reach this port can use the server\n", stderr);
    fprintf(stderr, "address  %s\n", url);
}

static bool serve(server *s, const options *o, const char *url, error *err)
{
    if (o->open && !browser_open(url, err))
        fprintf(stderr, "note     %s\n", err->text);
    o->display.log("ready");
    bool ok = server_run(s, err);
    const instance *inst = server_instance(s);
    if (inst && inst->engine)
        instance_log_notices(inst);
    o->display.log("stopping");
    if (ok && inst && o->profile)
        profile_print(stderr, inst->engine, "all requests", 1, 0);
    return ok;
}

bool command_serve(const options *o, error *err)
{
    char folder[PATH_BYTES] = "";
    if (o->prompt_cache && o->cache_disk_mib && !cache_folder(o, folder, err))
        return false;
    server_config config = config_of(o, folder);
    server *s = server_new(&config, o, err);
    if (!s)
        return false;
    char url[PATH_BYTES];
    snprintf(url, sizeof url, strchr(o->host, ':') ? "http://[%s]:%d" : "http://%s:%d", o->host,
             server_port(s));
    announce(server_instance(s), &config, url);
    bool ok = server_open(s, err) && serve(s, o, url, err);
    server_free(s);
    return ok;
}
