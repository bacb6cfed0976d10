#include "hub/pull.h"

static bool resolve(Repo *repo, Wish wish, bool refresh, Path *path, Error *error) {
    const HubConfig *config = repo->config;
    if (refresh && !config->offline) return pull_model(repo, wish, path, error);
    const Catalog *catalogs = catalogs_build(repo, error);
    if (!catalogs) return false;
    const Model *model = catalogs_pick_complete(repo, catalogs, wish);
    if (model) {
        if (refresh)
            log_line(&config->log, LOG_WARNING, "offline: %s was not checked for updates", repo->name);
        *path = model_path(repo, model);
        return true;
    }
    if (!config->offline) return pull_model(repo, wish, path, error);
    Str wanted = wish.file ? str_from(wish.file) : wish.quant;
    error_set(error, ERROR_NOT_FOUND, "offline, and %s has no complete copy of %s%s%.*s", config->cache,
              repo->name, wanted.size ? ":" : "", STR_ARG(wanted));
    return fail_remedy(error, "unset HF_HUB_OFFLINE to download it; `weir list` shows what is here");
}

static bool fetch(Repo *repo, Wish wish, Path *path, Error *error) {
    if (!wish.file) return fail(error, ERROR_INVALID_ARGUMENT, "no file of %s is named", repo->name);
    for (const Revision *revision = repo->revisions; revision < repo->revisions + repo->count; revision++) {
        const RepoFile *file =
            revision->branch && !revision->main ? NULL : revision_find(revision, wish.file);
        if (!file || !file->present) continue;
        *path = repo_file_path(repo, revision, wish.file);
        return true;
    }
    if (!repo->config->offline) return pull_file(repo, wish.file, path, error);
    return fail(error, ERROR_NOT_FOUND, "offline, and %s has no copy of %s from %s", repo->config->cache,
                wish.file, repo->name);
}

typedef enum Want { WANT_MODEL, WANT_NEWEST_MODEL, WANT_FILE } Want;

static bool find(const HubConfig *config, const char *name, const char *file, Want want, Buffer *path,
                 Error *error) {
    ModelName parts;
    Wish wish;
    if (!wish_parse(name, file, &parts, &wish, error)) return false;

    Repo repo;
    Path found;
    bool ok = repo_open(&repo, config, &parts, error) &&
              (want == WANT_FILE ? fetch(&repo, wish, &found, error)
                                 : resolve(&repo, wish, want == WANT_NEWEST_MODEL, &found, error));
    repo_close(&repo);
    if (!ok) return false;
    buffer_add(path, str_from(found.text));
    return !path->failed || fail_memory(error);
}

bool hub_resolve(const HubConfig *config, const char *name, const char *file, bool refresh, Buffer *path,
                 Error *error) {
    return find(config, name, file, refresh ? WANT_NEWEST_MODEL : WANT_MODEL, path, error);
}

bool hub_fetch(const HubConfig *config, const char *name, const char *file, Buffer *path, Error *error) {
    return find(config, name, file, WANT_FILE, path, error);
}
