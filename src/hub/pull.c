#include "hub/pull.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/size.h"
#include "hub/download.h"
#include "hub/reply.h"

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

static bool pull(Http **http, Repo *repo, Wish wish, Path *path, Error *error) {
    Revision revision = {0};
    if (!pull_listing(http, repo, &revision, error)) return false;
    /* A folder may take two rounds: the first brings the index or the settings that name more files. */
    for (bool first = true;; first = false) {
        Catalog catalog;
        if (!catalog_build(repo, &revision, &catalog, error)) return false;
        const Model *model = catalog_pick(&catalog, wish);
        if (!model) return catalog_fail(repo, &catalog, wish, error);
        if (first)
            log_line(&repo->config->log, LOG_INFO, "%s: %s at commit %.12s", repo->name,
                     model->is_export   ? "ONNX"
                     : model->is_folder ? "safetensors"
                                        : model->path,
                     revision.commit);
        if (model->complete) {
            *path = model_path(repo, model);
            return revision_make_main(repo, &revision, error);
        }
        if (!fetch_files(*http, repo, model, error)) return false;
    }
}

bool pull_model(Repo *repo, Wish wish, Path *path, Error *error) {
    Http *http = NULL;
    bool ok = pull(&http, repo, wish, path, error);
    http_close(http);
    return ok;
}

bool pull_file(Repo *repo, const char *file, Path *path, Error *error) {
    Http *http = NULL;
    Revision revision = {0};
    RepoFile *found = NULL;
    bool ok = pull_listing(&http, repo, &revision, error) &&
              ((found = revision_find(&revision, file)) ||
               fail(error, ERROR_NOT_FOUND, "%s has no %s", repo->name, file)) &&
              fetch_files(http, repo, &(Model){&revision, file, &found, 1}, error);
    if (ok) *path = repo_file_path(repo, &revision, file);
    http_close(http);
    return ok;
}
