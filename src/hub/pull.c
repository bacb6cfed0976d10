#include "hub/pull.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/size.h"
#include "hub/download.h"
#include "hub/reply.h"

enum { MAX_REPLY_BYTES = 16 << 20, MAX_PAGES = 200, MAX_FILES = 100000 };

typedef struct TextSink {
    Sink sink;
    Buffer text;
} TextSink;

static bool text_write(Sink *sink, const void *bytes, size_t size, Error *error) {
    Buffer *text = &((TextSink *)sink)->text;
    buffer_append(text, bytes, size);
    return !text->failed || fail_memory(error);
}

static bool text_clear(Sink *sink, Error *error) {
    (void)error;
    buffer_truncate(&((TextSink *)sink)->text, 0);
    return true;
}

static bool fail_reply(const Repo *repo, const char *problem, Error *error) {
    error_set(error, ERROR_NETWORK, "the hub's description of %s %s", repo->name, problem);
    return fail_remedy(error, "check HF_ENDPOINT, and that no proxy or sign-in page is in the way");
}

static const Json *get_json(Http *http, const Repo *repo, const Buffer *url, Arena *arena, Error *error) {
    TextSink reply = {{0, MAX_REPLY_BYTES, false, text_write, text_clear}};
    const Json *json = NULL;
    if ((!url->failed || fail_memory(error)) && http_get(http, url->data, repo->name, &reply.sink, error)) {
        json = json_parse(arena, buffer_str(&reply.text), error);
        if (!json && error->code != ERROR_OUT_OF_MEMORY) fail_reply(repo, "is not JSON", error);
    }
    buffer_free(&reply.text);
    return json;
}

/* Every later request names this commit, so a push in the meantime cannot mix two versions. */
static bool get_commit(Http *http, const Repo *repo, Revision *revision, Error *error) {
    Buffer url = {0};
    Arena arena = {0};
    http_add_endpoint(http, &url);
    buffer_printf(&url, "/api/models/%s/revision/main", repo->name);
    const Json *info = get_json(http, repo, &url, &arena, error);
    Str commit = json_str(json_get(info, "sha"));
    bool ok = info && (name_is_commit(commit) || fail_reply(repo, "names no commit", error));
    if (ok) memcpy(revision->commit, commit.data, COMMIT_DIGITS);
    arena_free(&arena);
    buffer_free(&url);
    return ok;
}

static bool add_entry(Repo *repo, Revision *revision, const Json *entry, Error *error) {
    if (!str_is(json_str(json_get(entry, "type")), "file")) return true;
    const Json *large = json_get(entry, "lfs"), *content = large ? large : entry;
    Str path = json_str(json_get(entry, "path")), id = json_str(json_get(content, "oid"));
    int64_t size = json_int(json_get(content, "size"), json_int(json_get(entry, "size"), -1));
    if (!name_is_safe_path(path)) {
        log_line(&repo->config->log, LOG_WARNING, "ignoring a file of %s with an unsafe name", repo->name);
        return true;
    }
    /* A gated repository shows strangers asterisks for its hashes. */
    bool hidden = str_starts(id, STR("*"));
    if (size < 0 || !(hidden || name_is_blob(id)))
        return fail_reply(repo, "lacks a file's size or hash", error);
    if (revision->count == MAX_FILES) return fail_reply(repo, "has too many files", error);
    return revision_add(repo, revision, path, hidden ? STR("") : id, (uint64_t)size, error);
}

static bool get_page(Http *http, Repo *repo, const Buffer *url, Revision *revision, Error *error) {
    Arena arena = {0};
    const Json *page = get_json(http, repo, url, &arena, error);
    bool ok = page && (json_is(page, JSON_ARRAY) || fail_reply(repo, "is not a list of files", error));
    for (size_t i = 0; ok && i < json_length(page); i++)
        ok = add_entry(repo, revision, json_at(page, i), error);
    arena_free(&arena);
    return ok;
}

static bool get_listing(Http *http, Repo *repo, Revision *revision, Error *error) {
    Buffer url = {0};
    http_add_endpoint(http, &url);
    buffer_printf(&url, "/api/models/%s/tree/%s?recursive=true", repo->name, revision->commit);
    bool ok = get_page(http, repo, &url, revision, error);
    for (unsigned pages = 1; ok && http_next_page(http); pages++) {
        buffer_truncate(&url, 0);
        buffer_add(&url, str_from(http_next_page(http)));
        ok = pages < MAX_PAGES ? get_page(http, repo, &url, revision, error)
                               : fail_reply(repo, "has too many pages", error);
    }
    buffer_free(&url);
    revision->listed = true;
    return ok && revision_scan(repo, revision, error);
}

static bool check_can_fetch(const Repo *repo, const Model *model, Error *error) {
    if (model->lacks) {
        error_set(error, ERROR_BAD_MODEL, "%s is incomplete on the hub: it lacks %s", repo->name,
                  model->lacks);
        return fail_remedy(error, "try another QUANT or repository");
    }
    uint64_t need = 0, have = path_free_space(repo_blob_path(repo, "").text);
    for (size_t i = 0; i < model->count; i++) {
        const RepoFile *file = model->files[i];
        if (file->present) continue;
        if (!file->id) return fail_gated(repo->name, str_trim(str_from(repo->config->token)).size > 0, error);
        if (!size_add(need, download_remaining(repo, file), &need)) need = UINT64_MAX;
    }
    if (need <= have) return true;
    error_set(error, ERROR_DISK_FULL, "%s needs %.3f GB more disk space, and %s has %.3f GB free", repo->name,
              (double)need / 1e9, repo->config->cache, (double)have / 1e9);
    return fail_remedy(error, "free some space, or set HF_HUB_CACHE to a folder on a larger disk");
}

/* The start of a file that has changed since can never be finished. */
static void drop_stale_partials(const Repo *repo, const RepoFile *file) {
    for (size_t i = 0; i < repo->count; i++) {
        const RepoFile *old = revision_find(&repo->revisions[i], file->path);
        if (!old || !old->id || !file->id || strcmp(old->id, file->id) == 0) continue;
        Path partial = repo_partial_path(repo, old->id);
        Error ignored = {0};
        int lock;
        if (access(partial.text, F_OK) != 0 || !lock_try(repo_lock_path(repo, old->id).text, &lock, &ignored))
            continue;
        unlink(partial.text);
        close(lock);
    }
}

static int compare_sizes(const void *left, const void *right) {
    const RepoFile *a = *(RepoFile *const *)left, *b = *(RepoFile *const *)right;
    return a->size != b->size ? (a->size < b->size ? -1 : 1) : strcmp(a->path, b->path);
}

/* Small files come first, so that a refusal comes early. */
static bool fetch_files(Http *http, const Repo *repo, const Model *model, Error *error) {
    for (size_t i = 0; i < model->count; i++) drop_stale_partials(repo, model->files[i]);
    if (!check_can_fetch(repo, model, error) || !revision_begin(repo, model->revision, error)) return false;
    qsort(model->files, model->count, sizeof *model->files, compare_sizes);
    for (size_t i = 0; i < model->count; i++)
        if (!model->files[i]->present && !download_file(http, repo, model->revision, model->files[i], error))
            return false;
    return true;
}

static bool pull(Http *http, Repo *repo, Wish wish, Path *path, Error *error) {
    Revision revision = {0};
    if (!get_commit(http, repo, &revision, error) || !get_listing(http, repo, &revision, error)) return false;
    /* A sharded folder takes two rounds: the first brings the index that names its shards. */
    for (bool first = true;; first = false) {
        Catalog catalog;
        if (!catalog_build(repo, &revision, &catalog, error)) return false;
        const Model *model = catalog_pick(&catalog, wish);
        if (!model) return catalog_fail(repo, &catalog, wish, error);
        if (first)
            log_line(&repo->config->log, LOG_INFO, "%s: %s at commit %.12s", repo->name,
                     model->is_folder ? "safetensors" : model->path, revision.commit);
        if (model->complete) {
            *path = model_path(repo, model);
            return revision_make_main(repo, &revision, error);
        }
        if (!fetch_files(http, repo, model, error)) return false;
    }
}

bool pull_model(Repo *repo, Wish wish, Path *path, Error *error) {
    Http *http = http_open(repo->config, repo->name, error);
    bool ok = http && pull(http, repo, wish, path, error);
    http_close(http);
    return ok;
}
