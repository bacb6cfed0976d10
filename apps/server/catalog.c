/* Models by name. A request's name only ever picks among the entries. */
#include <ctype.h>
#include <strings.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/system.h"
#include "server/pool.h"

static const char *keep(Pool *pool, Str text) {
    return arena_copy(&pool->arena, text.data, text.size);
}

static bool same_name(Str a, Str b) {
    return a.size == b.size && (!a.data || !b.data || strncasecmp(a.data, b.data, a.size) == 0);
}

static Str without_prefix(Str text, Str prefix) {
    return str_starts(text, prefix) ? str_slice(text, prefix.size, text.size) : text;
}

static Str without_suffix(Str text, Str suffix) {
    return str_ends(text, suffix) ? str_slice(text, 0, text.size - suffix.size) : text;
}

/* Drops what Ollama's clients add. */
static Str plain_name(Str name) {
    return without_suffix(without_prefix(name, STR("hf.co/")), STR(":latest"));
}

static Entry *find_exact(const Pool *pool, Str name) {
    for (Entry *entry = pool->entries; entry; entry = entry->next)
        if (same_name(str_from(entry->card.name), name)) return entry;
    return NULL;
}

/* A flag names one file, which belongs to a lone model. Among several, each adds its name to it. */
static bool name_file(Pool *pool, const char *name, const char *given, const char **path) {
    if (!given || (pool->config->models.count == 1 && !pool->entries)) {
        *path = given;
        return true;
    }
    Buffer own = {0};
    buffer_printf(&own, "%s.", given);
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        buffer_printf(&own, isalnum(*c) || strchr("._-", *c) ? "%c" : "%%%02X", *c);
    *path = own.failed ? NULL : keep(pool, buffer_str(&own));
    buffer_free(&own);
    return *path;
}

static Entry *add_entry(Pool *pool, Str name) {
    const weir_model_options *how = &pool->config->loading;
    Entry *entry = ARENA_NEW(&pool->arena, Entry, 1), **end = &pool->entries;
    if (!entry || !(entry->card.name = keep(pool, name)) ||
        !name_file(pool, entry->card.name, how->prefix_cache_file, &entry->cache_file) ||
        !name_file(pool, entry->card.name, how->expert_state, &entry->expert_file))
        return NULL;
    entry->closed_from = UINT64_MAX;
    while (*end) end = &(*end)->next;
    return *end = entry;
}

static void set_source(Entry *entry, const char *source) {
    struct stat status;
    bool local = stat(source, &status) == 0;
    entry->source = source;
    entry->listed = true;
    entry->card.modified = local ? (double)status.st_mtime : wire_now();
    entry->card.is_gguf = local ? S_ISREG(status.st_mode) : strcasestr(source, "gguf") != NULL;
    if (local && S_ISREG(status.st_mode)) entry->card.file_bytes = (uint64_t)status.st_size;
}

/* A file or folder goes by its last part, without ".gguf", unless that says nothing or is taken. */
static Str name_of_argument(const Pool *pool, const char *argument) {
    Str whole = {argument, strlen(argument)}, last = without_suffix(whole, STR("/"));
    if (path_kind(argument) == PATH_MISSING) return plain_name(whole);
    size_t start = last.size;
    while (start && argument[start - 1] != '/') start--;
    last = without_suffix(str_slice(last, start, last.size), STR(".gguf"));
    return last.size && !find_exact(pool, last) ? last : whole;
}

static bool add_argument(Pool *pool, const char *argument, Error *error) {
    Str name = name_of_argument(pool, argument);
    for (const Entry *other = pool->entries; other; other = other->next)
        if (strcmp(other->source, argument) == 0 || same_name(str_from(other->card.name), name))
            return fail(error, ERROR_INVALID_ARGUMENT, "%s is named twice", argument);
    Entry *entry = add_entry(pool, name);
    if (!entry) return fail_memory(error);
    set_source(entry, argument);
    entry->file = pool->config->loading.file;
    entry->argument = true;
    return true;
}

typedef struct Scan {
    Pool *pool;
    const char *only; /* a path, or NULL for all */
    uint64_t number;
} Scan;

static void note_stored(void *user, const weir_store_entry *stored) {
    const Scan *scan = user;
    Pool *pool = scan->pool;
    if (scan->only && strcmp(scan->only, stored->path) != 0) return;
    Buffer name = {0};
    buffer_printf(&name, "%s%s%s", stored->name, stored->file ? ":" : "", stored->file ? stored->file : "");
    Str plain = plain_name(buffer_str(&name));

    pthread_mutex_lock(&pool->lock);
    Entry *entry = find_exact(pool, plain);
    if (!entry || strcmp(entry->source, stored->path) != 0) { /* new, or a new revision */
        const char *source = name.failed ? NULL : keep(pool, str_from(stored->path));
        if (source && !entry) entry = add_entry(pool, plain);
        if (source && entry) {
            set_source(entry, source);
            entry->file = NULL;
            entry->examined = entry->model;
            entry->card.file_bytes = stored->bytes;
        }
    }
    if (entry) entry->listed = true;
    if (entry && entry->scan < scan->number) entry->scan = scan->number;
    pthread_mutex_unlock(&pool->lock);
    buffer_free(&name);
}

static bool scan_store(Pool *pool, const char *only) {
    pthread_mutex_lock(&pool->lock);
    Scan scan = {pool, only, ++pool->scans};
    pthread_mutex_unlock(&pool->lock);
    if (weir_store_list(pool->config->loading.store, note_stored, &scan) != WEIR_OK) return false;
    pthread_mutex_lock(&pool->lock);
    for (Entry *entry = pool->entries; entry && !only; entry = entry->next)
        if (entry->scan < scan.number && !entry->model) entry->listed = false;
    pthread_mutex_unlock(&pool->lock);
    return true;
}

/* Other programs add to the store and remove from it. */
static bool refresh(Pool *pool) {
    return pool->config->models.count || scan_store(pool, NULL);
}

void catalog_add(Pool *pool, const char *path) {
    scan_store(pool, path);
}

bool catalog_open(Pool *pool, Error *error) {
    const Names *models = &pool->config->models;
    for (size_t i = 0; i < models->count; i++)
        if (!add_argument(pool, models->items[i], error)) return false;
    return refresh(pool) ||
           fail(error, (ErrorCode)weir_last_error()->status, "%s", weir_last_error()->message);
}

/* By its name or its argument, or by its repository without the quant. */
static Entry *find_named(const Pool *pool, Str given) {
    if (!given.data) return NULL;
    Str name = plain_name(given);
    Entry *near = NULL;
    for (Entry *entry = pool->entries; entry; entry = entry->next) {
        if (!entry->listed) continue;
        Str own = str_from(entry->card.name);
        if (same_name(own, name) || str_is(given, entry->source)) return entry;
        if (!near && (same_name(str_slice(own, 0, strcspn(own.data, ":")), name) ||
                      same_name(own, without_suffix(name, STR(".gguf")))))
            near = entry;
    }
    return near;
}

/* The first model stands in for any name if it is the only one, and else for Claude's, which agents build in.
 */
static Entry *find_default(const Pool *pool, Str name) {
    Entry *first = NULL;
    size_t count = 0;
    for (Entry *entry = pool->entries; entry; entry = entry->next)
        if (entry->listed && count++ == 0) first = entry;
    bool lone = count == 1 || pool->config->models.count == 1;
    return lone || !name.size || str_starts(name, STR("claude-")) ? first : NULL;
}

Entry *catalog_find(Pool *pool, Str name, Failure *failure) {
    pthread_mutex_lock(&pool->lock);
    Entry *entry = find_named(pool, name);
    if (!entry || !entry->model) {
        pthread_mutex_unlock(&pool->lock);
        refresh(pool);
        pthread_mutex_lock(&pool->lock);
        if (!(entry = find_named(pool, name))) entry = find_default(pool, name);
    }
    pthread_mutex_unlock(&pool->lock);
    if (entry) return entry;
    failure_set(failure, STATUS_NOT_FOUND, "model_not_found",
                "model \"%.*s\" not found: /v1/models lists the ones that are served", STR_ARG(name));
    strcpy(failure->field, "model");
    return NULL;
}

Entry *catalog_find_exact(Pool *pool, Str name) {
    refresh(pool);
    pthread_mutex_lock(&pool->lock);
    Entry *entry = find_exact(pool, plain_name(name));
    if (entry && !entry->listed) entry = NULL;
    pthread_mutex_unlock(&pool->lock);
    return entry;
}

bool catalog_is_local(Pool *pool, Str name) {
    pthread_mutex_lock(&pool->lock);
    const Entry *entry = find_named(pool, name);
    const char *source = entry && !entry->scan ? entry->source : NULL;
    pthread_mutex_unlock(&pool->lock);
    return source && path_kind(source) != PATH_MISSING;
}

static Card card_of(const Entry *entry) {
    Card card = entry->card;
    card.expires = wire_now() + entry->used_at + entry->keep_seconds - system_seconds();
    return card;
}

Card catalog_card(Pool *pool, const Entry *entry) {
    pthread_mutex_lock(&pool->lock);
    Card card = card_of(entry);
    pthread_mutex_unlock(&pool->lock);
    return card;
}

void catalog_cards(Pool *pool, Buffer *cards) {
    refresh(pool);
    pthread_mutex_lock(&pool->lock);
    for (const Entry *entry = pool->entries; entry; entry = entry->next) {
        Card card = card_of(entry);
        if (entry->listed) buffer_append(cards, &card, sizeof card);
    }
    pthread_mutex_unlock(&pool->lock);
}
