/* The served models: which there are, which are loaded, and whose turn it is on each. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "protocol/listing.h"
#include "server/server.h"

/* One model. It lasts as long as the pool, and so do its strings. */
typedef struct Entry {
    struct Entry *next;
    Card card;
    const char *source, *file; /* for weir_model_open: from the command line or the store, never a request */
    const char *cache_file, *expert_file;
    bool argument; /* the command line names it */
    bool listed;   /* false once it has left the store */
    uint64_t scan; /* the latest that found it there */
    bool examined; /* the card is filled in */

    weir_model *model;
    uint64_t closed_from; /* tickets from this number on wait for it to be evicted and loaded again */
    double used_at, keep_seconds;
    bool unsaved;
} Entry;

/* A request's place in line. The first `max_sessions` that generate on a model run, and the rest wait. */
typedef struct Ticket {
    struct Ticket *next;
    Entry *entry; /* NULL unless it is in line */
    uint64_t number;
    bool generates;
    bool retired; /* has had its answer, and only tidies up */
    atomic_bool cancelled;
} Ticket;

typedef struct Pool {
    const ServerConfig *config;
    uint64_t free_ram;    /* before any model was loaded */
    pthread_mutex_t lock; /* for all below, and the entries; never held during a call that can be slow */
    pthread_cond_t changed;
    Arena arena;
    Entry *entries;
    uint64_t scans;
    Ticket *tickets; /* oldest first */
    uint64_t issued;
    bool changing; /* one thread at a time opens, saves or closes a model, so that the budget adds up */
    bool stopping;
} Pool;

/* pool.c: the line. A wait that is cancelled returns false without a failure. */

void pool_open(Pool *pool, const ServerConfig *config);
/* Fails waiting and later tickets, and leaves running ones alone. */
void pool_stop(Pool *pool);
/* Once no ticket is left. */
void pool_close(Pool *pool);

/* Fails at once if the line is full. */
bool pool_enter(Pool *pool, Ticket *ticket, Entry *entry, bool generates, Failure *failure);
/* Waits until the model is loaded, doing that itself if need be. It stays so until the ticket leaves. */
weir_model *pool_await_model(Pool *pool, Ticket *ticket, Failure *failure);
/* Waits until the ticket may open a session. */
bool pool_await_turn(Pool *pool, Ticket *ticket, Failure *failure);
void pool_cancel(Pool *pool, Ticket *ticket);
/* Makes room in line for the client's next request, before its session has closed. */
void pool_retire(Pool *pool, Ticket *ticket, double keep_seconds);
void pool_leave(Pool *pool, Ticket *ticket);

typedef struct Load {
    uint32_t running, queued;
} Load;

/* These are called with the lock held. */
Load pool_load_of(const Pool *pool, const Entry *entry);
bool pool_is_in_use(const Pool *pool, const Entry *entry);
bool pool_may_go_on(const Pool *pool, const Ticket *ticket, Failure *failure);

/* loading.c */

/* With the lock held and `changing` set. It evicts other models as needed, and lets go of the lock meanwhile.
 * If the library refuses, weir_last_error still says why. */
bool pool_load(Pool *pool, Ticket *ticket, Failure *failure);
/* Saves the caches of models that have gone idle, and closes those whose time is up. */
void pool_tend(Pool *pool);
/* Unloads a model that no request wants, and holds off every load until pool_end_withdrawal. */
bool pool_withdraw(Pool *pool, Entry *entry, Failure *failure);
void pool_end_withdrawal(Pool *pool, Entry *entry, bool gone);
/* Fills in the card without loading the weights. */
bool pool_examine(Pool *pool, Entry *entry, Failure *failure);

/* catalog.c */

/* Enters the command line's models, or without any the store's. */
bool catalog_open(Pool *pool, Error *error);
/* The model that a request means by `name`. */
Entry *catalog_find(Pool *pool, Str name, Failure *failure);
/* The model that has just this name, or NULL. */
Entry *catalog_find_exact(Pool *pool, Str name);
/* Whether `name` is exactly that of a model from the command line which is a local file or folder. */
bool catalog_is_local(Pool *pool, Str name);
/* Serves the stored model at `path` from now on. */
void catalog_add(Pool *pool, const char *path);
Card catalog_card(Pool *pool, const Entry *entry);
/* Appends a Card for each model. */
void catalog_cards(Pool *pool, Buffer *cards);
