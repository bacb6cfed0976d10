/* Models by name: the Hugging Face client, and the local store that it shares with huggingface_hub.
 *
 * A name is owner/repo[:QUANT], optionally after "hf.co/" or "https://huggingface.co/". In a build without
 * WEIR_HUB the store still works, and a download is ERROR_UNSUPPORTED. */
#pragma once

#include "base/memory.h"
#include "base/str.h"

/* The program fills this in from its options and environment. libcurl reads the proxy variables itself. An
 * empty string counts as NULL. */
typedef struct HubConfig {
    const char *cache;    /* the folder that holds models--owner--repo; made when first needed */
    const char *endpoint; /* NULL is https://huggingface.co */
    const char *token;    /* or NULL; sent to the endpoint's own host only */
    const char *ca_file;  /* NULL is the system's bundle */
    bool offline;
    /* Called many times a second during a download, with one file's bytes, and at least once a second while
     * waiting, when `total` is 0. Returning false cancels, and what has arrived is kept. May be NULL. */
    bool (*progress)(void *user, const char *file, uint64_t done, uint64_t total);
    void *user;
    Log log;
    uint32_t stall_seconds; /* the silence after which a connection is retried; 0 is 30 */
    uint32_t retry_ms;      /* the first pause before a retry, which then doubles; 0 is 1000 */
} HubConfig;

typedef struct HubEntry {
    const char *name; /* what hub_resolve takes */
    const char *file; /* NULL, or the `file` that it also needs because no QUANT singles this model out */
    const char *path;
    uint64_t bytes;
} HubEntry;

/* Whether `name` has the form of a model name. So do some relative paths, which callers should try first. */
bool hub_is_name(const char *name);

/* Appends to `path` the model's GGUF file (the first, if it is split) or its safetensors folder, after
 * downloading what is missing. `file` is NULL, or a path in the repository to take in place of a QUANT.
 * A complete model in the store is used without the network, unless `refresh` asks for the newest revision.
 */
bool hub_resolve(const HubConfig *config, const char *name, const char *file, bool refresh, Buffer *path,
                 Error *error);

/* The same for any one file of a repository, model or not. A stored one is used without the network. */
bool hub_fetch(const HubConfig *config, const char *name, const char *file, Buffer *path, Error *error);

/* Both append the path of the mmproj file that goes with the GGUF model at `model_path`, if there is one. The
 * first looks in the model's folder. The second looks among the files that the store knows its repository to
 * have, and downloads it if need be. */
bool hub_projector_beside(const char *model_path, Buffer *path, Error *error);
bool hub_fetch_projector(const HubConfig *config, const char *name, const char *model_path, Buffer *path,
                         Error *error);

/* The complete models in the store, sorted by name. */
bool hub_list(const HubConfig *config, Arena *arena, HubEntry **entries, size_t *count, Error *error);

/* Deletes one QUANT in every revision, or without one the whole repository, with their partial downloads.
 * Data that another file still uses stays. */
bool hub_remove(const HubConfig *config, const char *name, uint64_t *freed, Error *error);
