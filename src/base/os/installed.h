/* installed.h - the part of installed_path that is the same on every system. */
#pragma once
#include "base/file.h"

static inline bool path_near_program(const char *program, const char *name, char path[PATH_BYTES],
                                     error *err)
{
    int folder = (int)(path_name(program) - program);
    if (path_format(path, err, "%.*s%s", folder, program, name) && file_exists(path))
        return true;
    return path_format(path, err, "%.*s../lib/hearth/%s", folder, program, name) &&
           (file_exists(path) || error_set(err, "this build has no %s", name));
}
