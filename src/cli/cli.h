/* cli.h - the commands. Results go to standard output, progress and logs to standard error. */
#pragma once
#include <stdio.h>

#include "instance/options.h"

#define WRONG_USAGE_PREFIX "usage"

/* Each returns false with `err` set. main prints it, and exits with status 1, or with 2 if it has
 * that prefix. */
bool command_run(const options *o, error *err);
bool command_serve(const options *o, error *err);
bool command_info(const options *o, error *err);
bool command_prompt(const options *o, error *err);
bool command_convert(const options *o, error *err);
bool command_pack(const options *o, error *err);
bool command_doctor(const options *o, error *err);
bool command_pull(const options *o, error *err);
bool command_list(const options *o, error *err);
bool command_rm(const options *o, error *err);
bool command_ps(const options *o, error *err);
bool command_stop(const options *o, error *err);
bool command_connect(const options *o, error *err);
bool command_launch(const options *o, error *err);
bool command_cache(const options *o, error *err);

const char *failing_line(const options *o); /* for the shell that `connect` writes for */

bool prompts_folder(const options *o, char path[PATH_BYTES], error *err); /* of the prompt cache */

/* Before a command that takes MODEL: chooses one if none is given, and fetches it if it is a small
 * one of the catalog or the user agrees. */
bool obtain_model(options *o, error *err);
