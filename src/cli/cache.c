/* cache.c - `hearth cache clear`: removes the saved conversations, and the terminal's history. */
#include "base/user_folder.h"
#include "cli/chat.h"
#include "cli/cli.h"
#include "scheduler/checkpoint_files.h"

bool prompts_folder(const options *o, char path[PATH_BYTES], error *err)
{
    return o->cache_dir ? path_format(path, err, "%s/prompts", o->cache_dir)
                        : user_path(USER_CACHE, "prompts", path, err);
}

bool command_cache(const options *o, error *err)
{
    char folder[PATH_BYTES], history[PATH_BYTES];
    size_t bytes;
    if (!o->cache_dir && chat_history_path(history, err))
        file_remove(history);
    if (!prompts_folder(o, folder, err) || !cache_folder_clear(folder, &bytes, err))
        return false;
    if (bytes)
        printf("removed %zu MiB of saved conversations from %s\n", DIV_UP(bytes, MIB), folder);
    else
        printf("%s holds no saved conversations\n", folder);
    return true;
}
