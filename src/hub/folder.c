#include "hub/folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

enum { MAX_DEPTH = 32 };

Path path_of(const char *format, ...) {
    Path path;
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    /* A cut path could name another file; an empty one names none. */
    if (size < 0 || (size_t)size >= sizeof path.text) path.text[0] = '\0';
    return path;
}

const char *path_last_part(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool folder_make_for(const char *path, Error *error) {
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        if (slash == path) continue;
        Path folder = path_of("%.*s", (int)(slash - path), path);
        if (mkdir(folder.text, 0777) != 0 && errno != EEXIST)
            return fail_errno(error, errno, "cannot make the folder %s", folder.text);
    }
    return true;
}

typedef struct Walk {
    size_t root_size;
    FolderVisit *visit;
    void *context;
} Walk;

static bool walk_below(const Walk *walk, const char *folder, unsigned depth_left, Error *error) {
    DIR *listing = opendir(folder);
    if (!listing)
        return errno == ENOENT || errno == ENOTDIR || fail_errno(error, errno, "cannot read %s", folder);
    bool ok = true;
    for (const struct dirent *item; ok && (item = readdir(listing)) != NULL;) {
        if (strcmp(item->d_name, ".") == 0 || strcmp(item->d_name, "..") == 0) continue;
        Path path = path_of("%s/%s", folder, item->d_name);
        FolderEntry entry = {path.text, path.text + walk->root_size + 1};
        if (lstat(path.text, &entry.status) != 0) continue;
        if (S_ISDIR(entry.status.st_mode) && depth_left > 0)
            ok = walk_below(walk, path.text, depth_left - 1, error);
        ok = ok && walk->visit(walk->context, &entry, error);
    }
    closedir(listing);
    return ok;
}

bool folder_walk(const char *folder, bool deep, FolderVisit *visit, void *context, Error *error) {
    Walk walk = {strlen(folder), visit, context};
    return walk_below(&walk, folder, deep ? MAX_DEPTH : 0, error);
}

bool path_delete(const char *path, uint64_t *freed, Error *error) {
    struct stat status;
    if (lstat(path, &status) != 0 || remove(path) != 0)
        return errno == ENOENT || fail_errno(error, errno, "cannot delete %s", path);
    if (S_ISREG(status.st_mode)) *freed += (uint64_t)status.st_size;
    return true;
}

static bool delete_entry(void *freed, const FolderEntry *entry, Error *error) {
    return path_delete(entry->path, freed, error);
}

bool folder_delete(const char *path, uint64_t *freed, Error *error) {
    return folder_walk(path, true, delete_entry, freed, error) && path_delete(path, freed, error);
}

bool lock_try(const char *path, int *lock, Error *error) {
    if (!folder_make_for(path, error)) return false;
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0664);
    if (file < 0) return fail_errno(error, errno, "cannot open the lock %s", path);
    int problem = flock(file, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
    /* Some holders delete the file as they let go, and a lock on a deleted file keeps nobody out. */
    struct stat status;
    if (!problem && fstat(file, &status) == 0 && status.st_nlink == 0) problem = EWOULDBLOCK;
    if (!problem) {
        *lock = file;
        return true;
    }
    close(file);
    if (problem != EWOULDBLOCK) return fail_errno(error, problem, "cannot lock %s", path);
    error_set(error, ERROR_BUSY, "another program is downloading this model");
    return fail_remedy(error, "let it finish, or stop it, and try again");
}
