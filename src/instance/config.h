/* config.h - options from everywhere: STRATA_* variables, a config file, and the command line. */
#pragma once
#include "instance/options.h"

/* Each source beats those before it, and a config file's variables go into the environment. `args`
 * follow the command's name. The options need options_free either way. */
bool options_gather(options *o, command_id command, int count, char **args, error *err);
