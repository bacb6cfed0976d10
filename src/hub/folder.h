/* Paths, folders and lock files. */
#pragma once

#include <sys/stat.h>

#include "base/error.h"

/* Callers bound what they put in one, so that it is never cut. */
typedef struct Path {
    char text[4096];
} Path;

Path path_of(const char *format, ...) PRINTF_LIKE(1, 2);
const char *path_last_part(const char *path);

/* Makes the folders above `path`, and `path` itself if it ends in a slash. */
bool folder_make_for(const char *path, Error *error);

typedef struct FolderEntry {
    const char *path;
    const char *relative; /* to the folder that is being walked */
    struct stat status;   /* of a link itself, not of its target */
} FolderEntry;

typedef bool FolderVisit(void *context, const FolderEntry *entry, Error *error);

/* Visits what a folder holds; a missing one holds nothing. A `deep` walk visits each subfolder after its
 * contents, and follows no link. */
bool folder_walk(const char *folder, bool deep, FolderVisit *visit, void *context, Error *error);

/* Both add the bytes of the files that they delete to `freed`, and follow no link below `path`. Nothing to
 * delete is no failure. */
bool path_delete(const char *path, uint64_t *freed, Error *error);
bool folder_delete(const char *path, uint64_t *freed, Error *error);

/* Takes an flock on a file, which it creates. ERROR_BUSY if another holds it. Closing `lock` releases it. */
bool lock_try(const char *path, int *lock, Error *error);
