/* The models that a revision's files add up to, and the choice among them. */
#pragma once

#include "base/json.h"
#include "hub/label.h"
#include "hub/store.h"

typedef struct Model {
    const Revision *revision;
    const char *path; /* in the repository: a GGUF's first part, or a folder's config.json */
    RepoFile **files;
    size_t count, capacity;
    uint64_t bytes;
    const char *lacks; /* a file that it needs and the revision does not have, or NULL */
    bool complete;     /* it lacks nothing, and every file is present */
    bool is_folder;    /* safetensors or ONNX; `name` is then empty */
    bool is_export;    /* it is ONNX */
    bool is_companion;
    GgufName name;
} Model;

typedef struct Catalog {
    Model *models;
    size_t count, capacity;
} Catalog;

/* What the user asked for: at most one of the two. */
typedef struct Wish {
    Str quant;
    const char *file;
} Wish;

bool wish_parse(const char *name, const char *file, ModelName *parts, Wish *wish, Error *error);

/* The shards of a safetensors folder are only known once its index is present. */
bool catalog_build(Repo *repo, const Revision *revision, Catalog *catalog, Error *error);
const Model *catalog_pick(const Catalog *catalog, Wish wish);
/* Whether the model meets the wish at all, and the models in order of how well they do. */
bool catalog_grants(const Model *model, Wish wish);
void catalog_sort(Catalog *catalog, Wish wish);
/* Sets the error for a wish that catalog_pick could not meet, and returns false. */
bool catalog_fail(const Repo *repo, const Catalog *catalog, Wish wish, Error *error);

/* Every revision's catalog, in the repository's order. Those of other branches than main are empty. */
Catalog *catalogs_build(Repo *repo, Error *error);
/* The complete model that a wish gets without the network, or NULL. */
const Model *catalogs_pick_complete(const Repo *repo, const Catalog *catalogs, Wish wish);

/* What an engine opens. */
Path model_path(const Repo *repo, const Model *model);
/* Parses a file of the snapshot. NULL if it is missing or is not JSON. */
const Json *model_read_json(const Repo *repo, const Model *model, const char *file, Arena *arena);
