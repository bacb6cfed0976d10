#include <unistd.h>

#include "base/file.h"
#include "hub/catalog.h"

typedef struct Remover {
    Repo *repo;
    uint64_t *freed;
    bool found;  /* something has been deleted */
    bool shared; /* a blob was a link into huggingface_hub's store for all repositories */
} Remover;

static bool check_idle(void *context, const FolderEntry *entry, Error *error) {
    (void)context;
    int lock;
    if (!S_ISREG(entry->status.st_mode)) return true;
    if (!lock_try(entry->path, &lock, error)) return false;
    close(lock);
    return true;
}

static bool delete_data(Remover *remover, const char *path, Error *error) {
    struct stat status;
    if (lstat(path, &status) != 0) return true;
    remover->found = true;
    remover->shared = remover->shared || S_ISLNK(status.st_mode);
    return path_delete(path, remover->freed, error);
}

static bool is_used(const Repo *repo, const char *blob) {
    for (size_t i = 0; i < repo->count; i++) {
        for (size_t j = 0; j < repo->revisions[i].count; j++) {
            const RepoFile *file = &repo->revisions[i].files[j];
            if (file->linked && file->blob && strcmp(file->blob, blob) == 0) return true;
        }
    }
    return false;
}

static bool remove_file(Remover *remover, const Revision *revision, RepoFile *file, Error *error) {
    const Repo *repo = remover->repo;
    if (file->linked) {
        if (!path_delete(repo_file_path(repo, revision, file->path).text, remover->freed, error))
            return false;
        file->linked = false;
        remover->found = true;
    }
    const char *blob = file->blob ? file->blob : file->id;
    if (!blob) return true;
    return delete_data(remover, repo_partial_path(repo, blob).text, error) &&
           (is_used(repo, blob) || delete_data(remover, repo_blob_path(repo, blob).text, error));
}

static bool note_file(void *any, const FolderEntry *entry, Error *error) {
    (void)error;
    if (!S_ISDIR(entry->status.st_mode)) *(bool *)any = true;
    return true;
}

static bool is_projector(const Model *model) {
    return model->is_companion && strcasestr(model->path, "mmproj");
}

/* They came with a model, so they go with the last one. */
static bool remove_projectors(Remover *remover, const Catalog *catalog, Error *error) {
    const Model *end = catalog->models + catalog->count;
    for (const Model *model = catalog->models; model < end; model++)
        if (!model->is_companion && model->count && model->files[model->count - 1]->linked) return true;
    for (const Model *model = catalog->models; model < end; model++)
        for (size_t i = 0; is_projector(model) && i < model->count; i++)
            if (!remove_file(remover, model->revision, model->files[i], error)) return false;
    return true;
}

static bool remove_quant(Remover *remover, Str quant, Error *error) {
    Repo *repo = remover->repo;
    for (size_t i = 0; i < repo->count; i++) {
        Catalog catalog;
        if (!catalog_build(repo, &repo->revisions[i], &catalog, error)) return false;
        const Model *model = catalog_pick(&catalog, (Wish){quant});
        for (size_t j = 0; model && j < model->count; j++)
            if (!remove_file(remover, model->revision, model->files[j], error)) return false;
        if (model && remover->found && !remove_projectors(remover, &catalog, error)) return false;
    }
    bool any_left = false;
    if (!folder_walk(repo_blob_path(repo, "").text, true, note_file, &any_left, error) ||
        !folder_walk(path_of("%s/snapshots", repo->folder.text).text, true, note_file, &any_left, error))
        return false;
    uint64_t bookkeeping = 0;
    return any_left || !remover->found || folder_delete(repo->folder.text, &bookkeeping, error);
}

static bool delete_blob(void *remover, const FolderEntry *entry, Error *error) {
    return delete_data(remover, entry->path, error);
}

static bool remove_all(Remover *remover, Error *error) {
    const Repo *repo = remover->repo;
    if (path_kind(repo->folder.text) != PATH_FOLDER) return true;
    remover->found = true;
    uint64_t bookkeeping = 0;
    return folder_delete(path_of("%s/snapshots", repo->folder.text).text, remover->freed, error) &&
           folder_walk(repo_blob_path(repo, "").text, true, delete_blob, remover, error) &&
           folder_delete(repo->folder.text, &bookkeeping, error);
}

bool hub_remove(const HubConfig *config, const char *name, uint64_t *freed, Error *error) {
    ModelName parts;
    *freed = 0;
    if (!name_require(name, &parts, error)) return false;
    Repo repo;
    Remover remover = {&repo, freed};
    bool ok = repo_open(&repo, config, &parts, error) &&
              folder_walk(repo.locks.text, false, check_idle, NULL, error) &&
              (parts.quant.size ? remove_quant(&remover, parts.quant, error) : remove_all(&remover, error));
    repo_close(&repo);
    if (remover.shared)
        log_line(&config->log, LOG_WARNING,
                 "some data is in huggingface_hub's shared store: `hf cache prune` frees it");
    if (!ok || remover.found) return ok;
    error_set(error, ERROR_NOT_FOUND, "%s is not in %s", name, config->cache);
    return fail_remedy(error, "`weir list` shows what is here");
}
