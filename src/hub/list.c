#include <stdlib.h>

#include "hub/catalog.h"

typedef struct Lister {
    const HubConfig *config;
    Arena *arena;
    HubEntry *entries;
    size_t count, capacity;
} Lister;

/* The cache is shared, so it also holds encoders, speech models and the like. */
static bool generates_text(const Repo *repo, const Model *model) {
    if (!model->is_folder) return !model->is_companion;
    Arena arena = {0};
    const Json *config = model_read_json(repo, model, model->path, &arena);
    Str kind = json_str(json_at(json_get(config, "architectures"), 0));
    bool fits =
        config && !json_bool(json_get(config, "is_encoder_decoder"), false) &&
        (!kind.data || str_ends(kind, STR("ForCausalLM")) || str_ends(kind, STR("ForConditionalGeneration")));
    arena_free(&arena);
    return fits;
}

static const char *keep(Lister *lister, const char *text) {
    return arena_copy(lister->arena, text, strlen(text));
}

/* Lists a model under the shortest wish that gets it. An older copy of a listed file has none. */
static bool list_model(Lister *lister, const Repo *repo, const Catalog *catalogs, const Model *model,
                       Error *error) {
    Wish wish = {model->name.label};
    Path name = path_of("%s%s%.*s", repo->name, wish.quant.size ? ":" : "", STR_ARG(wish.quant));
    ModelName parsed;
    if (!name_parse(name.text, &parsed) || catalogs_pick_complete(repo, catalogs, wish) != model) {
        wish = (Wish){.file = model->path};
        name = path_of("%s", repo->name);
        if (catalogs_pick_complete(repo, catalogs, wish) != model) return true;
    }
    if (!hub_is_name(name.text)) name = path_of("hf.co/%s", name.text);
    HubEntry entry = {keep(lister, name.text), wish.file ? keep(lister, wish.file) : NULL,
                      keep(lister, model_path(repo, model).text), model->bytes};
    if (!entry.name || !entry.path || (wish.file && !entry.file) ||
        !mem_grow(&lister->entries, &lister->capacity, lister->count + 1, sizeof entry))
        return fail_memory(error);
    lister->entries[lister->count++] = entry;
    return true;
}

static bool list_repo(Lister *lister, Repo *repo, Error *error) {
    const Catalog *catalogs = catalogs_build(repo, error);
    if (!catalogs) return false;
    for (size_t i = 0; i < repo->count; i++) {
        for (size_t j = 0; j < catalogs[i].count; j++) {
            const Model *model = &catalogs[i].models[j];
            if (model->complete && generates_text(repo, model) &&
                !list_model(lister, repo, catalogs, model, error))
                return false;
        }
    }
    return true;
}

static bool list_folder(void *context, const FolderEntry *entry, Error *error) {
    Lister *lister = context;
    ModelName name;
    if (!name_parse_folder(entry->relative, &name)) return true;
    Repo repo;
    bool ok = repo_open(&repo, lister->config, &name, error) && list_repo(lister, &repo, error);
    repo_close(&repo);
    if (ok || error->code == ERROR_OUT_OF_MEMORY) return ok;
    /* One unreadable repository should not hide the rest. */
    log_line(&lister->config->log, LOG_WARNING, "%s", error->message);
    *error = (Error){0};
    return true;
}

static int compare_entries(const void *left, const void *right) {
    const HubEntry *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    return order ? order : strcmp(a->path, b->path);
}

bool hub_list(const HubConfig *config, Arena *arena, HubEntry **entries, size_t *count, Error *error) {
    Lister lister = {config, arena};
    *entries = NULL;
    *count = 0;
    bool ok =
        store_check_config(config, error) && folder_walk(config->cache, false, list_folder, &lister, error);
    if (ok && lister.count) {
        qsort(lister.entries, lister.count, sizeof(HubEntry), compare_entries);
        *entries = (HubEntry *)arena_copy(arena, lister.entries, lister.count * sizeof(HubEntry));
        ok = *entries || fail_memory(error);
        if (ok) *count = lister.count;
    }
    mem_free(lister.entries);
    return ok;
}
