/* Looking at a model before it is loaded or downloaded, and deleting one. */
#include <stdio.h>

#include "server/service.h"

typedef weir_status Look(const char *name, const weir_model_options *options, char **json);

#define HUB_PREFIX "https://hf.co/"
typedef char HubName[sizeof HUB_PREFIX + REQUEST_MAX_NAME];

/* The library takes a bare "owner/repo" for a path if there is one, so a client's name becomes an address. */
static bool name_repository(Str name, HubName address, Failure *failure) {
    static const char *const prefixes[] = {"https://", "hf.co/", "huggingface.co/", NULL};
    Str given = name;
    for (const char *const *prefix = prefixes; *prefix; prefix++)
        if (str_starts(name, str_from(*prefix))) name = str_slice(name, strlen(*prefix), name.size);
    if (str_ends(name, STR(":latest"))) name.size -= strlen(":latest");
    snprintf(address, sizeof(HubName), HUB_PREFIX "%.*s", (int)name.size, name.data);
    size_t slash = str_find(name, STR("/"), 0);
    if (slash && slash != STR_NOT_FOUND && str_find(name, STR("/"), slash + 1) == STR_NOT_FOUND &&
        str_find(name, STR(".."), 0) == STR_NOT_FOUND)
        return true;
    return failure_set(failure, STATUS_NOT_FOUND, "model_not_found",
                       "model \"%.*s\" not found: name a served one, or a repository as owner/repo[:QUANT]",
                       STR_ARG(given));
}

static void look_at(Query *query, Str name, Look *look) {
    Pool *pool = &query->service->pool;
    weir_model_options how = pool->config->loading;
    HubName address;
    const char *source = address;
    const Entry *entry = catalog_find_exact(pool, name);
    pthread_mutex_lock(&pool->lock);
    if (entry) source = entry->source;
    how.file = entry ? entry->file : NULL;
    pthread_mutex_unlock(&pool->lock);
    if (!entry && !name_repository(name, address, &query->failure)) return;

    char *json = NULL;
    look(source, &how, &json); /* a plan that finds no route still says why */
    if (json)
        buffer_add(&query->out, str_from(json));
    else
        failure_from_library(&query->failure, "model");
    weir_free(json);
}

void manage_describe(Query *query, Str name) {
    look_at(query, name, weir_describe);
}

/* A plan times the device on hundreds of megabytes, which two at once would double and distort. */
void manage_plan(Query *query, Str name) {
    if (atomic_exchange(&query->service->planning, true)) {
        failure_set(&query->failure, STATUS_UNAVAILABLE, "busy", "the server is busy with another plan");
        return;
    }
    look_at(query, name, weir_plan);
    atomic_store(&query->service->planning, false);
}

/* The store removes a QUANT or a whole repository. */
typedef struct Kin {
    const char *name;
    bool is_quant;
    size_t count; /* of the stored models in the repository of `name` */
} Kin;

static Str repository_of(const char *name) {
    return (Str){name, strcspn(name, ":")};
}

static void count_kin(void *user, const weir_store_entry *stored) {
    Kin *kin = user;
    kin->is_quant |= strchr(stored->name, ':') && strcmp(stored->name, kin->name) == 0;
    kin->count += str_equal(repository_of(stored->name), repository_of(kin->name));
}

static bool remove_entry(Pool *pool, Entry *entry, Failure *failure) {
    const weir_store_options *store = pool->config->loading.store;
    const char *name = entry->card.name;
    Kin kin = {name};
    uint64_t freed;
    if (entry->argument)
        return failure_set(failure, STATUS_BAD_REQUEST, NULL,
                           "model: the server was started with %s, and does not delete it", name);
    if (weir_store_list(store, count_kin, &kin) != WEIR_OK) return failure_from_library(failure, NULL);
    if (!kin.is_quant && kin.count != 1)
        return failure_set(failure, STATUS_BAD_REQUEST, NULL,
                           "model: %s goes only with its whole repository, which `weir rm` deletes", name);
    HubName target;
    snprintf(target, sizeof target, "%.*s", (int)(kin.is_quant ? strlen(name) : repository_of(name).size),
             name);
    if (!pool_withdraw(pool, entry, failure)) return false;
    bool ok = weir_store_remove(store, target, &freed) == WEIR_OK || failure_from_library(failure, "model");
    pool_end_withdrawal(pool, entry, ok);
    if (ok) log_line(&pool->config->log, LOG_INFO, "deleted %s, %.2f GB", name, (double)freed / 1e9);
    return ok;
}

void manage_delete(Query *query, Str name) {
    Pool *pool = &query->service->pool;
    Entry *entry = catalog_find_exact(pool, name);
    if (!entry)
        failure_set(&query->failure, STATUS_NOT_FOUND, "model_not_found",
                    "model \"%.*s\" not found: give its whole name, as /api/tags does", STR_ARG(name));
    else if (remove_entry(pool, entry, &query->failure))
        wire(&query->out, "{'status':'success'}");
}
