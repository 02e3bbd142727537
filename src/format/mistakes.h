/* mistakes.h - files that are not the model that the user meant, and the remedies. */
#pragma once
#include "base/buffer.h"

/* False, with the remedy in `err`, if `content` is a Git LFS pointer or a web page. */
bool check_download(slice content, error *err);

/* Ends the refusal of a whole and healthy file that hearth cannot run. */
#define OTHER_FILES_RUN "; `hearth pull --list` names files that run"
