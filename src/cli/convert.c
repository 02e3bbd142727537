/* convert.c - `hearth convert`. */
#include "convert/convert.h"

#include "bench/progress.h"
#include "cli/cli.h"

bool command_convert(const options *o, error *err)
{
    conversion job = {.folder = o->operands[0],
                      .out = o->operands[1],
                      .type = o->type ? o->type : "f16",
                      .progress = progress_show,
                      .log = progress_log};
    bool ok = convert_checkpoint(&job, err);
    progress_end();
    return ok;
}
