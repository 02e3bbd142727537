/* user_folder.h - where a user's models, caches and settings go, by the system's conventions. */
#pragma once
#include "base/file.h"

typedef enum { USER_DATA, USER_CACHE, USER_CONFIG } user_folder;

/* The path of `name` in hearth's folder of that kind. It creates nothing. */
bool user_path(user_folder kind, const char *name, char path[PATH_BYTES], error *err);

extern const char HOME_VARIABLE[]; /* the one that names the folder that ~ stands for */
