#include "hub/catalog.h"

#include "base/file.h"
#include "base/size.h"
#include "checkpoint/onnx/files.h"
#include "checkpoint/onnx/paths.h"

enum { MAX_PARTS = 999, MAX_MODELS = 4096, MAX_JSON_BYTES = 256 << 20 };

static const char CONFIG[] = "config.json", WEIGHTS[] = "model.safetensors",
                  INDEX[] = "model.safetensors.index.json", TOKENIZER[] = "tokenizer.json";

static const char *const settings_files[] = {
    CONFIG,
    "generation_config.json",
    TOKENIZER,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "preprocessor_config.json",
    "video_preprocessor_config.json",
    "processor_config.json",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
};
/* Wanted only where there is no tokenizer.json. */
static const char *const older_tokenizer_files[] = {"tokenizer.model", "vocab.json", "merges.txt"};

static bool add_file(Repo *repo, Model *model, const char *path, bool needed, Error *error) {
    RepoFile *file = revision_find(model->revision, path);
    if (!file) {
        if (!needed || model->lacks) return true;
        model->complete = false;
        model->lacks = arena_copy(&repo->arena, path, strlen(path));
        return model->lacks || fail_memory(error);
    }
    for (size_t i = model->count; i-- > 0;)
        if (model->files[i] == file) return true;
    RepoFile **slot = repo_push(repo, &model->files, &model->count, &model->capacity, sizeof *slot, error);
    if (!slot) return false;
    *slot = file;
    if (!size_add(model->bytes, file->size, &model->bytes)) model->bytes = UINT64_MAX;
    model->complete = model->complete && file->present;
    return true;
}

static Model *add_model(Repo *repo, const Revision *revision, Catalog *catalog, const char *path,
                        Error *error) {
    Model *model =
        repo_push(repo, &catalog->models, &catalog->count, &catalog->capacity, sizeof *model, error);
    if (model) *model = (Model){.revision = revision, .path = path, .complete = true};
    return model;
}

static Path part_path(const char *path, const GgufName *name, uint32_t part) {
    const char *extension = strrchr(path, '.');
    return path_of("%.*s-%05u-of-%05u%s", (int)name->stem.size, name->stem.data, part, name->parts,
                   extension);
}

static bool add_gguf(Repo *repo, const Revision *revision, const char *path, Catalog *catalog, Error *error) {
    GgufName name;
    if (!name_is_safe_path(str_from(path)) || !gguf_name_parse(path, &name) || name.parts > MAX_PARTS)
        return true;
    for (uint32_t part = name.part; part-- > 1;)
        if (revision_find(revision, part_path(path, &name, part).text)) return true;

    Model *model = add_model(repo, revision, catalog, path, error);
    if (!model) return false;
    model->name = name;
    model->is_companion = gguf_name_is_companion(&name, str_from(path_last_part(repo->name)));
    if (name.parts == 0) return add_file(repo, model, path, true, error);
    for (uint32_t part = 1; part <= name.parts; part++)
        if (!add_file(repo, model, part_path(path, &name, part).text, true, error)) return false;
    return true;
}

const Json *model_read_json(const Repo *repo, const Model *model, const char *file, Arena *arena) {
    Buffer text = {0};
    Error ignored = {0};
    bool read =
        file_read_all(repo_file_path(repo, model->revision, file).text, MAX_JSON_BYTES, &text, &ignored);
    const Json *json = read ? json_parse(arena, buffer_str(&text), &ignored) : NULL;
    buffer_free(&text);
    return json;
}

static bool add_shards(Repo *repo, Model *model, Error *error) {
    Arena arena = {0};
    const Json *map = json_get(model_read_json(repo, model, INDEX, &arena), "weight_map");
    bool ok = true, valid = json_is(map, JSON_OBJECT) && map->count > 0;
    for (size_t i = 0; ok && valid && i < map->count; i++) {
        Str shard = json_str(&map->members[i].value);
        valid = name_is_safe_path(shard) && model->count < MAX_MODELS;
        if (valid) ok = add_file(repo, model, shard.data, true, error);
    }
    if (!valid) {
        model->complete = false;
        model->lacks = "a valid model.safetensors.index.json";
    }
    arena_free(&arena);
    return ok;
}

/* The export that a checkpoint would choose. */
static bool find_export(const Revision *revision, OnnxFiles *files) {
    for (size_t i = 0; onnx_files(i, files); i++)
        if (revision_find(revision, files->decoder)) return true;
    return false;
}

/* The names of a graph's data files start with its own. */
static bool add_graph(Repo *repo, Model *model, const char *path, Error *error) {
    for (size_t i = 0; *path && i < model->revision->count; i++) {
        Str name = str_from(model->revision->files[i].path);
        if (str_starts(name, str_from(path)) && name_is_safe_path(name) &&
            !add_file(repo, model, name.data, true, error))
            return false;
    }
    return !*path || add_file(repo, model, path, true, error);
}

/* It is known only once config.json is here whether Weir can use a vision encoder. */
static bool add_tower(Repo *repo, Model *model, Error *error) {
    Arena arena = {0};
    bool sees = tower_anchors(model_read_json(repo, model, CONFIG, &arena)) != NULL;
    arena_free(&arena);
    for (size_t i = 0; sees && onnx_tower_file(i); i++) {
        Path path = path_of("onnx/%s", onnx_tower_file(i));
        if (revision_find(model->revision, path.text)) return add_graph(repo, model, path.text, error);
    }
    return true;
}

static bool add_folder(Repo *repo, const Revision *revision, Catalog *catalog, Error *error) {
    const RepoFile *index = revision_find(revision, WEIGHTS) ? NULL : revision_find(revision, INDEX);
    OnnxFiles export;
    bool exported = !index && !revision_find(revision, WEIGHTS);
    if (!revision_find(revision, CONFIG) || (exported && (catalog->count || !find_export(revision, &export))))
        return true;
    Model *model = add_model(repo, revision, catalog, CONFIG, error);
    if (!model) return false;
    model->is_folder = true;
    model->is_export = exported;
    for (size_t i = 0; i < COUNT_OF(settings_files); i++)
        if (!add_file(repo, model, settings_files[i], false, error)) return false;
    if (!revision_find(revision, TOKENIZER)) {
        size_t before = model->count;
        for (size_t i = 0; i < COUNT_OF(older_tokenizer_files); i++)
            if (!add_file(repo, model, older_tokenizer_files[i], false, error)) return false;
        /* Another program may have fetched the weights alone. */
        if (!revision->listed && model->count == before && !add_file(repo, model, TOKENIZER, true, error))
            return false;
    }
    if (exported)
        return add_graph(repo, model, export.decoder, error) &&
               add_graph(repo, model, export.embedding, error) && add_tower(repo, model, error);
    if (!add_file(repo, model, index ? INDEX : WEIGHTS, true, error)) return false;
    return !index || !index->present || add_shards(repo, model, error);
}

bool catalog_build(Repo *repo, const Revision *revision, Catalog *catalog, Error *error) {
    *catalog = (Catalog){0};
    for (size_t i = 0; i < revision->count; i++) {
        if (catalog->count == MAX_MODELS)
            return fail(error, ERROR_UNSUPPORTED, "%s has more than %d GGUF files", repo->name, MAX_MODELS);
        if (!add_gguf(repo, revision, revision->files[i].path, catalog, error)) return false;
    }
    return add_folder(repo, revision, catalog, error);
}

Catalog *catalogs_build(Repo *repo, Error *error) {
    Catalog *catalogs = ARENA_NEW(&repo->arena, Catalog, repo->count + 1);
    if (!catalogs) return (void)fail_memory(error), NULL;
    for (size_t i = 0; i < repo->count; i++) {
        const Revision *revision = &repo->revisions[i];
        if (revision->branch && !revision->main) continue;
        if (!catalog_build(repo, revision, &catalogs[i], error)) return NULL;
    }
    return catalogs;
}

static unsigned rank(const Model *model, Wish wish) {
    if (wish.file) {
        for (size_t i = 0; i < model->count; i++)
            if (strcmp(model->files[i]->path, wish.file) == 0) return 0;
        return RANK_NONE;
    }
    if (model->is_companion) return RANK_NONE;
    if (wish.quant.size) return model->is_folder ? RANK_NONE : gguf_name_match(&model->name, wish.quant);
    return model->is_folder ? safetensors_preference() : gguf_name_preference(&model->name);
}

/* Among equals the shortest path wins: it is the plain variant, and the one that is not split. */
static bool is_better(const Model *a, const Model *b, Wish wish) {
    if (rank(a, wish) != rank(b, wish)) return rank(a, wish) < rank(b, wish);
    return strlen(a->path) < strlen(b->path);
}

bool catalog_grants(const Model *model, Wish wish) {
    return rank(model, wish) != RANK_NONE;
}

void catalog_sort(Catalog *catalog, Wish wish) {
    for (size_t i = 1; i < catalog->count; i++) {
        Model moved = catalog->models[i];
        size_t at = i;
        for (; at > 0 && is_better(&moved, &catalog->models[at - 1], wish); at--)
            catalog->models[at] = catalog->models[at - 1];
        catalog->models[at] = moved;
    }
}

static const Model *pick(const Catalog *catalog, Wish wish, bool only_complete) {
    const Model *best = NULL;
    for (size_t i = 0; i < catalog->count; i++) {
        const Model *model = &catalog->models[i];
        if (rank(model, wish) == RANK_NONE || (only_complete && !model->complete)) continue;
        if (!best || is_better(model, best, wish)) best = model;
    }
    return best;
}

const Model *catalog_pick(const Catalog *catalog, Wish wish) {
    return pick(catalog, wish, false);
}

const Model *catalogs_pick_complete(const Repo *repo, const Catalog *catalogs, Wish wish) {
    const Model *best = NULL;
    for (size_t i = 0; i < repo->count; i++) {
        /* A QUANT means the file that it would mean on the Hub, not a near one that happens to be here. */
        const Model *model = pick(&catalogs[i], wish, wish.quant.size == 0);
        if (model && model->complete && (!best || rank(model, wish) < rank(best, wish))) best = model;
    }
    return best;
}

Path model_path(const Repo *repo, const Model *model) {
    Path path = repo_file_path(repo, model->revision, model->is_folder ? "" : model->path);
    if (model->is_folder) *strrchr(path.text, '/') = '\0';
    return path;
}

/* Each GGUF's label, or its path where that is what the user has to give. */
static void list_choices(const Catalog *catalog, bool paths, Buffer *out) {
    for (size_t i = 0; i < catalog->count; i++) {
        const Model *model = &catalog->models[i];
        if (model->is_folder || model->is_companion) continue;
        bool by_label = !paths && model->name.label.size > 0;
        if (by_label && catalog_pick(catalog, (Wish){model->name.label}) != model) continue;
        if (out->size) buffer_add(out, STR(", "));
        buffer_add(out, by_label ? model->name.label : str_from(model->path));
        if (out->size > sizeof((Error){0}).message) break;
    }
}

bool wish_parse(const char *name, const char *file, ModelName *parts, Wish *wish, Error *error) {
    if (!name_require(name, parts, error)) return false;
    *wish = (Wish){parts->quant, file && *file ? file : NULL};
    if (wish->file && wish->quant.size)
        return fail(error, ERROR_INVALID_ARGUMENT, "give either :%.*s or --file, not both",
                    STR_ARG(wish->quant));
    return !wish->file || name_is_safe_path(str_from(file)) ||
           fail(error, ERROR_INVALID_ARGUMENT, "--file takes a path inside the repository");
}

bool catalog_fail(const Repo *repo, const Catalog *catalog, Wish wish, Error *error) {
    Buffer list = {0};
    list_choices(catalog, wish.file != NULL, &list);
    const char *choices = buffer_str(&list).data;
    if (list.size && wish.file) {
        error_set(error, ERROR_NOT_FOUND, "%s has no model file %s; it has %s", repo->name, wish.file,
                  choices);
        error_set_remedy(error, "give --file one of those");
    } else if (list.size && wish.quant.size) {
        error_set(error, ERROR_NOT_FOUND, "%s has no %.*s; it has %s", repo->name, STR_ARG(wish.quant),
                  choices);
        error_set_remedy(error, "put one of those after the colon, or name a file with --file");
    } else if (catalog->count && catalog->models[catalog->count - 1].is_folder) {
        error_set(error, ERROR_NOT_FOUND, "%s has safetensors weights only, and no %.*s", repo->name,
                  STR_ARG(wish.file ? str_from(wish.file) : wish.quant));
        error_set_remedy(error, "use %s as it is, quantise it with `weir convert`, or name a GGUF repository",
                         repo->name);
    } else {
        error_set(error, ERROR_NOT_FOUND,
                  "%s has neither a GGUF model nor config.json with safetensors weights", repo->name);
        error_set_remedy(error, "name a repository that has one of the two");
    }
    buffer_free(&list);
    return false;
}
