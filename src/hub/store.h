/* One repository in the cache, laid out as huggingface_hub does it:
 *
 *   models--owner--repo/blobs/ID                 a file's bytes, named by their hash
 *                       blobs/ID.incomplete      the start of them
 *                       snapshots/COMMIT/PATH    a relative link to a blob
 *                       refs/main                the newest commit
 *                       trees/COMMIT.json        all of a commit's files, as huggingface_hub noted them
 *                       .weir/COMMIT.json        the same, as Weir did
 *                       .weir/seen               the newest commit that Weir looked at without downloading
 *                       .weir/starts/ID          as much of a file as that took
 *   .locks/models--owner--repo/ID.lock           held while a blob is written */
#pragma once

#include "hub/folder.h"
#include "hub/hub.h"
#include "hub/name.h"

typedef struct RepoFile {
    const char *path;
    const char *id;   /* the hash that the Hub lists, or NULL */
    const char *blob; /* the blob that the snapshot links to, or NULL */
    uint64_t size;
    bool linked;  /* the snapshot has something of this name */
    bool present; /* and it can be read, and has the listed size */
} RepoFile;

typedef struct Revision {
    char commit[COMMIT_DIGITS + 1];
    RepoFile *files; /* sorted by path */
    size_t count, capacity;
    bool listed;   /* `files` is all that the Hub has, and not only what is here */
    bool main;     /* refs/main names it */
    bool branch;   /* another ref names it */
    int64_t added; /* in nanoseconds */
} Revision;

typedef struct Repo {
    const HubConfig *config;
    char name[2 * NAME_MAX_PART + 2]; /* owner/repo */
    Path folder, locks;
    Revision *revisions; /* main first, then the newest first */
    size_t count, capacity;
    Arena arena; /* holds everything that is learnt about the repository */
} Repo;

bool store_check_config(const HubConfig *config, Error *error);
/* Reads what the cache holds, which may be nothing. Close the repository even after a failure. */
bool repo_open(Repo *repo, const HubConfig *config, const ModelName *name, Error *error);
void repo_close(Repo *repo);
/* Like mem_grow by one item, but in the arena. Returns the new item, zeroed, and counts it. */
void *repo_push(Repo *repo, void *items, size_t *count, size_t *capacity, size_t size, Error *error);

Path repo_blob_path(const Repo *repo, const char *id);
Path repo_partial_path(const Repo *repo, const char *id);
Path repo_lock_path(const Repo *repo, const char *id);
/* A `file` of "" gives the snapshot's folder, with a final slash. */
Path repo_file_path(const Repo *repo, const Revision *revision, const char *file);

/* Adds a file of the Hub's listing. `id` may be empty. Call revision_scan after the last. */
bool revision_add(Repo *repo, Revision *revision, Str path, Str id, uint64_t size, Error *error);
/* Finds out which files the snapshot has. */
bool revision_scan(Repo *repo, Revision *revision, Error *error);
RepoFile *revision_find(const Revision *revision, const char *path);

/* Makes the snapshot's folder and records its listing. */
bool revision_begin(const Repo *repo, const Revision *revision, Error *error);
/* Keeps a listing for offline use, and brings the last such one back. `commit` is left empty if there is
 * none. */
bool revision_remember(const Repo *repo, const Revision *revision, Error *error);
bool revision_recall(Repo *repo, Revision *revision, Error *error);
Path repo_start_path(const Repo *repo, const char *id);
/* Leaves a file alone that already says `text`, so that a read-only cache that is up to date is no error. */
bool store_write(const char *path, Str text, Error *error);
/* Puts a file whose blob is complete into the snapshot. */
bool revision_link(const Repo *repo, const Revision *revision, RepoFile *file, Error *error);
bool revision_make_main(const Repo *repo, const Revision *revision, Error *error);
