#include "hub/store.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/json.h"

enum { MAX_CACHE_PATH = 2048, MAX_LISTING_BYTES = 64 << 20, LISTING_VERSION = 1 };

void *repo_push(Repo *repo, void *items, size_t *count, size_t *capacity, size_t size, Error *error) {
    char *array;
    memcpy(&array, items, sizeof array);
    if (*count == *capacity) {
        size_t larger = *capacity ? 2 * *capacity : 4;
        char *moved = arena_alloc(&repo->arena, larger, size);
        if (!moved) return (void)fail_memory(error), NULL;
        if (*count) memcpy(moved, array, *count * size);
        array = moved;
        *capacity = larger;
        memcpy(items, &array, sizeof array);
    }
    return memset(array + (*count)++ * size, 0, size);
}

Path repo_blob_path(const Repo *repo, const char *id) {
    return path_of("%s/blobs/%s", repo->folder.text, id);
}

Path repo_partial_path(const Repo *repo, const char *id) {
    return path_of("%s/blobs/%s.incomplete", repo->folder.text, id);
}

Path repo_lock_path(const Repo *repo, const char *id) {
    return path_of("%s/%s.lock", repo->locks.text, id);
}

Path repo_file_path(const Repo *repo, const Revision *revision, const char *file) {
    return path_of("%s/snapshots/%s/%s", repo->folder.text, revision->commit, file);
}

/* Weir does not write to trees/: with a listing there, huggingface_hub refuses to use a snapshot offline
 * unless it has every file. */
static Path listing_path(const Repo *repo, const Revision *revision, bool ours) {
    return path_of("%s/%s/%s.json", repo->folder.text, ours ? ".weir" : "trees", revision->commit);
}

bool revision_add(Repo *repo, Revision *revision, Str path, Str id, uint64_t size, Error *error) {
    RepoFile *file =
        repo_push(repo, &revision->files, &revision->count, &revision->capacity, sizeof *file, error);
    if (!file) return false;
    file->path = arena_copy(&repo->arena, path.data, path.size);
    file->id = id.size ? arena_copy(&repo->arena, id.data, id.size) : NULL;
    file->size = size;
    return (file->path && (file->id || !id.size)) || fail_memory(error);
}

static int compare_files(const void *a, const void *b) {
    return strcmp(((const RepoFile *)a)->path, ((const RepoFile *)b)->path);
}

static RepoFile *find_among(RepoFile *files, size_t count, const char *path) {
    RepoFile key = {path};
    return count ? bsearch(&key, files, count, sizeof key, compare_files) : NULL;
}

RepoFile *revision_find(const Revision *revision, const char *path) {
    return find_among(revision->files, revision->count, path);
}

static void sort_files(Revision *revision) {
    if (revision->count == 0) return;
    qsort(revision->files, revision->count, sizeof(RepoFile), compare_files);
    size_t kept = 1;
    for (size_t i = 1; i < revision->count; i++)
        if (compare_files(&revision->files[kept - 1], &revision->files[i]) != 0)
            revision->files[kept++] = revision->files[i];
    revision->count = kept;
}

typedef struct Scan {
    Repo *repo;
    Revision *revision;
    size_t listed_count;
} Scan;

static bool scan_file(void *context, const FolderEntry *entry, Error *error) {
    const Scan *scan = context;
    Revision *revision = scan->revision;
    if (S_ISDIR(entry->status.st_mode)) return true;
    struct stat target;
    bool readable = stat(entry->path, &target) == 0 && S_ISREG(target.st_mode);
    uint64_t size = readable ? (uint64_t)target.st_size : 0;

    RepoFile *file = find_among(revision->files, scan->listed_count, entry->relative);
    if (!file) {
        if (!revision_add(scan->repo, revision, str_from(entry->relative), STR(""), size, error))
            return false;
        file = &revision->files[revision->count - 1];
    }
    file->linked = true;
    file->present = readable && size == file->size;

    Path link = {0};
    if (readlink(entry->path, link.text, sizeof link.text - 1) < 0) return true;
    Str blob = str_from(path_last_part(link.text));
    if (!name_is_blob(blob)) return true;
    file->blob = arena_copy(&scan->repo->arena, blob.data, blob.size);
    return file->blob || fail_memory(error);
}

bool revision_scan(Repo *repo, Revision *revision, Error *error) {
    sort_files(revision);
    Scan scan = {repo, revision, revision->count};
    if (!folder_walk(repo_file_path(repo, revision, "").text, true, scan_file, &scan, error)) return false;
    sort_files(revision);
    return true;
}

/* A listing is only a hint, so one that cannot be read counts as absent. */
static bool read_listing(Repo *repo, Revision *revision, bool ours, Error *error) {
    Buffer text = {0};
    Arena arena = {0};
    Error ignored = {0};
    const Json *listing = NULL;
    if (file_read_all(listing_path(repo, revision, ours).text, MAX_LISTING_BYTES, &text, &ignored))
        listing = json_parse(&arena, buffer_str(&text), &ignored);
    const Json *files = json_get(listing, "files");
    revision->listed =
        json_int(json_get(listing, "format_version"), 0) == LISTING_VERSION && json_is(files, JSON_OBJECT);
    bool ok = true;
    for (size_t i = 0; ok && revision->listed && i < files->count; i++) {
        const JsonMember *file = &files->members[i];
        Str id = json_str(json_get(&file->value, "lfs_sha256"));
        if (!id.data) id = json_str(json_get(&file->value, "blob_id"));
        int64_t size = json_int(json_get(&file->value, "size"), -1);
        if (name_is_safe_path(file->key) && size >= 0)
            ok = revision_add(repo, revision, file->key, name_is_blob(id) ? id : STR(""), (uint64_t)size,
                              error);
    }
    arena_free(&arena);
    buffer_free(&text);
    return ok;
}

static bool add_revision(void *context, const FolderEntry *entry, Error *error) {
    Repo *repo = context;
    if (!name_is_commit(str_from(entry->relative))) return true;
    Revision *revision =
        repo_push(repo, &repo->revisions, &repo->count, &repo->capacity, sizeof *revision, error);
    if (!revision) return false;
    memcpy(revision->commit, entry->relative, COMMIT_DIGITS);
    revision->added = (int64_t)entry->status.st_mtim.tv_sec * 1000000000 + entry->status.st_mtim.tv_nsec;
    return read_listing(repo, revision, true, error) &&
           (revision->listed || read_listing(repo, revision, false, error)) &&
           revision_scan(repo, revision, error);
}

static bool read_ref(void *context, const FolderEntry *entry, Error *error) {
    (void)error;
    Repo *repo = context;
    Buffer text = {0};
    Error ignored = {0};
    if (S_ISREG(entry->status.st_mode) && file_read_all(entry->path, 256, &text, &ignored)) {
        for (size_t i = 0; i < repo->count; i++) {
            Revision *revision = &repo->revisions[i];
            if (!str_is(str_trim(buffer_str(&text)), revision->commit)) continue;
            *(strcmp(entry->relative, "main") == 0 ? &revision->main : &revision->branch) = true;
        }
    }
    buffer_free(&text);
    return true;
}

static int compare_revisions(const void *left, const void *right) {
    const Revision *a = left, *b = right;
    if (a->main != b->main) return a->main ? -1 : 1;
    if (a->added != b->added) return a->added > b->added ? -1 : 1;
    return strcmp(a->commit, b->commit);
}

bool store_check_config(const HubConfig *config, Error *error) {
    size_t size = str_from(config->cache).size;
    if (size > 0 && size <= MAX_CACHE_PATH) return true;
    error_set(error, ERROR_INVALID_ARGUMENT, "the path of the model cache is %s",
              size ? "too long" : "not set");
    return fail_remedy(error, "set HF_HUB_CACHE to a folder");
}

bool repo_open(Repo *repo, const HubConfig *config, const ModelName *name, Error *error) {
    *repo = (Repo){config};
    if (!store_check_config(config, error)) return false;
    snprintf(repo->name, sizeof repo->name, "%.*s/%.*s", STR_ARG(name->owner), STR_ARG(name->repo));
    Path folder = path_of("models--%.*s--%.*s", STR_ARG(name->owner), STR_ARG(name->repo));
    repo->folder = path_of("%s/%s", config->cache, folder.text);
    repo->locks = path_of("%s/.locks/%s", config->cache, folder.text);
    if (!folder_walk(path_of("%s/snapshots", repo->folder.text).text, false, add_revision, repo, error) ||
        !folder_walk(path_of("%s/refs", repo->folder.text).text, true, read_ref, repo, error))
        return false;
    if (repo->count) qsort(repo->revisions, repo->count, sizeof(Revision), compare_revisions);
    return true;
}

void repo_close(Repo *repo) {
    arena_free(&repo->arena);
}

bool store_write(const char *path, Str text, Error *error) {
    Buffer old = {0};
    Error ignored = {0};
    bool same = file_read_all(path, text.size, &old, &ignored) && str_equal(buffer_str(&old), text);
    buffer_free(&old);
    if (same) return true;
    FileWriter *writer = folder_make_for(path, error) ? file_writer_open(path, error) : NULL;
    if (!writer) return false;
    if (file_writer_write(writer, text.data, text.size, error)) return file_writer_commit(writer, error);
    file_writer_abandon(writer);
    return false;
}

static bool write_listing(const Repo *repo, const Revision *revision, Error *error) {
    Buffer text = {0};
    buffer_printf(&text, "{\"format_version\": %d, \"files\": {", LISTING_VERSION);
    const char *separator = "\n";
    for (size_t i = 0; i < revision->count; i++) {
        const RepoFile *file = &revision->files[i];
        if (!file->id) continue;
        buffer_add(&text, str_from(separator));
        json_write_string(&text, str_from(file->path));
        buffer_printf(&text, ": {\"size\": %" PRIu64 ", \"%s\": \"%s\"}", file->size,
                      strlen(file->id) == SHA256_DIGITS ? "lfs_sha256" : "blob_id", file->id);
        separator = ",\n";
    }
    buffer_add(&text, STR("\n}}\n"));
    bool ok = (!text.failed || fail_memory(error)) &&
              store_write(listing_path(repo, revision, true).text, buffer_str(&text), error);
    buffer_free(&text);
    return ok;
}

bool revision_begin(const Repo *repo, const Revision *revision, Error *error) {
    return folder_make_for(repo_file_path(repo, revision, "").text, error) &&
           folder_make_for(repo_blob_path(repo, "").text, error) && write_listing(repo, revision, error);
}

Path repo_start_path(const Repo *repo, const char *id) {
    return path_of("%s/.weir/starts/%s", repo->folder.text, id);
}

static Path seen_path(const Repo *repo) {
    return path_of("%s/.weir/seen", repo->folder.text);
}

/* huggingface_hub takes a repository without a snapshots folder for a damaged one. */
bool revision_remember(const Repo *repo, const Revision *revision, Error *error) {
    return folder_make_for(path_of("%s/snapshots/", repo->folder.text).text, error) &&
           write_listing(repo, revision, error) &&
           store_write(seen_path(repo).text, str_from(revision->commit), error);
}

bool revision_recall(Repo *repo, Revision *revision, Error *error) {
    Buffer commit = {0};
    Error ignored = {0};
    bool known = file_read_all(seen_path(repo).text, COMMIT_DIGITS, &commit, &ignored) &&
                 name_is_commit(buffer_str(&commit));
    *revision = (Revision){0};
    if (known) memcpy(revision->commit, commit.data, COMMIT_DIGITS);
    buffer_free(&commit);
    if (known && !(read_listing(repo, revision, true, error) && revision_scan(repo, revision, error)))
        return false;
    if (!revision->listed) *revision = (Revision){0};
    return true;
}

bool revision_link(const Repo *repo, const Revision *revision, RepoFile *file, Error *error) {
    Path path = repo_file_path(repo, revision, file->path), target = path_of("../../blobs/%s", file->id);
    for (const char *slash = strchr(file->path, '/'); slash; slash = strchr(slash + 1, '/'))
        target = path_of("../%s", target.text);
    if (!folder_make_for(path.text, error)) return false;
    if (file->linked) unlink(path.text);
    if (symlink(target.text, path.text) != 0 && errno != EEXIST) {
        /* On a file system without links, such as exFAT, the snapshot holds the file itself. */
        bool no_links = errno == EPERM || errno == EOPNOTSUPP || errno == ENOSYS;
        if (!no_links || rename(repo_blob_path(repo, file->id).text, path.text) != 0)
            return fail_errno(error, errno, "cannot create %s", path.text);
    }
    file->blob = file->id;
    file->linked = file->present = true;
    return true;
}

bool revision_make_main(const Repo *repo, const Revision *revision, Error *error) {
    return store_write(path_of("%s/refs/main", repo->folder.text).text, str_from(revision->commit), error);
}
