/* pack.c - `hearth pack`: writes the experts' pack, and prints its path. */
#include "experts/pack.h"

#include "bench/progress.h"
#include "cli/cli.h"
#include "instance/instance.h"

bool command_pack(const options *o, error *err)
{
    char path[PATH_BYTES], beside[PATH_BYTES];
    model *m = model_locate(o->operands[0], path, err) ? model_open(path, "none", err) : NULL;
    const char *out = o->n_operands > 1 ? o->operands[1] : beside;
    bool ok = m && pack_default_path(m, beside, err) && pack_write(m, out, progress_show, err);
    progress_end();
    if (ok)
        puts(out);
    model_close(m);
    return ok;
}
