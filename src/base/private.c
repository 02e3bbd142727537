#include "base/private.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

int folder_claim(const char *path, error *err)
{
    if (!folder_create(path, err))
        return -1;
    int claim = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (claim < 0 || fchmod(claim, 0700))
        error_write(err, "cannot make %s private: %s", path, strerror(errno));
    else if (flock(claim, LOCK_EX | LOCK_NB))
        error_write(err, "another process is using %s", path);
    else
        return claim;
    folder_release(claim);
    return -1;
}

void folder_release(int claim)
{
    if (claim >= 0)
        close(claim);
}

bool private_write(const char *path, const slice *pieces, int count, error *err)
{
    char working[PATH_BYTES];
    temp_file f = {0};
    bool ok = path_format(working, err, "%s" UNFINISHED_SUFFIX, path) &&
              temp_file_open(&f, working, err) && temp_file_empty(&f, err) &&
              (!fchmod(f.descriptor, 0600) ||
               error_set(err, "cannot make %s private: %s", working, strerror(errno)));
    for (int i = 0; ok && i < count; i++)
        ok = temp_file_append(&f, pieces[i].data, pieces[i].length, err);
    ok = ok && temp_file_commit(&f, path, err);
    temp_file_discard(&f);
    return ok;
}
