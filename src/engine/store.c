/* The store's public calls. */
#include "engine/store.h"

#include "base/file.h"
#include "models/towers/tower.h"

bool store_config(const weir_store_options *store, HubConfig *config, Error *error) {
    weir_store_options o;
    if (!api_take_options(&o, sizeof o, store, error)) return false;
    if (!o.cache || !o.cache[0]) {
        error_set(error, ERROR_INVALID_ARGUMENT, "no folder is set for downloaded models");
        return fail_remedy(error, "Set HF_HOME, or the store's `cache` option.");
    }
    *config = (HubConfig){.cache = o.cache,
                          .endpoint = o.endpoint,
                          .token = o.token,
                          .ca_file = o.ca_file,
                          .offline = o.offline,
                          .progress = o.progress,
                          .user = o.user,
                          .log = {o.log, o.user}};
    return true;
}

/* "models/x.gguf" has the form of a repository, but is far more likely a mistyped path. */
static bool means_a_path(const char *name) {
    return !hub_is_name(name) || str_ends(str_from(name), STR(".gguf")) || path_kind(name) != PATH_MISSING;
}

bool store_means_hub(const char *name, const weir_store_options *store) {
    return store && name && !means_a_path(name);
}

static bool find_model(const char *name, const weir_store_options *store, const char *file, Buffer *path,
                       Error *error) {
    if (!name || !name[0]) return fail(error, ERROR_INVALID_ARGUMENT, "no model is named");
    HubConfig config;
    if (store_means_hub(name, store))
        return store_config(store, &config, error) && hub_resolve(&config, name, file, false, path, error);
    buffer_printf(path, file ? "%s/%s" : "%s%s", name, file ? file : "");
    if (path->failed) return fail_memory(error);
    if (path_kind(path->data) != PATH_MISSING) return true;
    error_set(error, ERROR_NOT_FOUND, "there is no file or folder called %s", path->data);
    return fail_remedy(error,
                       "Name a GGUF file, a checkpoint folder, or a repository as owner/repo[:QUANT].");
}

Checkpoint *api_open_checkpoint(const char *name, const weir_store_options *store, const char *file,
                                Error *error) {
    Buffer path = {0};
    Checkpoint *checkpoint =
        find_model(name, store, file, &path, error) ? checkpoint_open(path.data, error) : NULL;
    buffer_free(&path);
    return checkpoint;
}

static weir_status give_path(bool ok, Buffer *found, char **path, const Error *error) {
    if (!ok) buffer_free(found);
    *path = found->data;
    return api_result(ok, error);
}

/* Only for a model that Weir could show images to, since the file is large. */
static bool pull_projector(const HubConfig *config, const char *name, const char *model_path, Error *error) {
    Error ignored; /* the store takes models that cannot be run */
    Model model = {0};
    Buffer path = {0};
    Checkpoint *checkpoint = checkpoint_open(model_path, &ignored);
    bool wanted = !config->offline && checkpoint && checkpoint->kind == CHECKPOINT_GGUF &&
                  model_build(checkpoint, (Reading){.outline = true}, &model, &ignored) &&
                  tower_could_serve(&model, SENSE_SIGHT);
    bool ok = !wanted || hub_fetch_projector(config, name, model_path, &path, error);
    buffer_free(&path);
    model_free(&model);
    checkpoint_close(checkpoint);
    return ok;
}

weir_status weir_store_pull(const weir_store_options *store, const char *name, const char *file,
                            char **path) {
    Error error;
    HubConfig config;
    Buffer found = {0};
    bool ok = store_config(store, &config, &error) &&
              hub_resolve(&config, name, file, true, &found, &error) &&
              pull_projector(&config, name, found.data, &error);
    return give_path(ok, &found, path, &error);
}

weir_status weir_store_fetch(const weir_store_options *store, const char *name, const char *file,
                             char **path) {
    Error error;
    HubConfig config;
    Buffer found = {0};
    bool ok = store_config(store, &config, &error) && hub_fetch(&config, name, file, &found, &error);
    return give_path(ok, &found, path, &error);
}

weir_status weir_store_list(const weir_store_options *store,
                            void (*visit)(void *user, const weir_store_entry *entry), void *user) {
    Error error;
    HubConfig config;
    Arena arena = {0};
    HubEntry *entries = NULL;
    size_t count = 0;
    bool ok = store_config(store, &config, &error) && hub_list(&config, &arena, &entries, &count, &error);
    for (size_t i = 0; ok && i < count; i++)
        visit(user, &(weir_store_entry){entries[i].name, entries[i].file, entries[i].path, entries[i].bytes});
    arena_free(&arena);
    return api_result(ok, &error);
}

weir_status weir_store_remove(const weir_store_options *store, const char *name, uint64_t *freed_bytes) {
    Error error;
    HubConfig config;
    *freed_bytes = 0;
    return api_result(store_config(store, &config, &error) && hub_remove(&config, name, freed_bytes, &error),
                      &error);
}
