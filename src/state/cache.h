/* The prefix cache: the state that a device has computed, found again by the tokens that led to it.
 *
 * It is a trie of KV pages. Recurrent state cannot rewind, so it is kept as snapshots, which hang in the same
 * trie. An entry's bytes are on the device, in host memory or in a file, and it goes when the last copy does.
 * docs/prefix-cache.md is the overview. */
#pragma once

#include "device/device.h"
#include "state/records.h"

#define NO_UNIT UINT32_MAX

/* Why a snapshot was taken, which says how likely it is to be wanted. */
typedef enum SnapshotRole {
    SNAPSHOT_PASSING, /* on the way: only an edit or a retry comes back here */
    SNAPSHOT_TIP,     /* where a conversation's next turn will start; it is passing once that has happened */
    SNAPSHOT_FORK /* where conversations part, as after a system prompt. A passing one that is used becomes
                     this */
} SnapshotRole;

/* A page, or a snapshot after its last token. A snapshot in the middle of a page also needs a sibling page
 * that starts with its tokens. Only full pages have children, and no two full siblings are alike. */
typedef struct Entry {
    struct Entry *parent; /* NULL for the root, and for a free entry */
    struct Entry *child, *sibling;
    uint64_t used_at; /* never later than its parent's, so leaves go first */
    uint32_t pins;    /* the sequences that use it; they pin its parents too */
    StateKind kind;
    SnapshotRole role;
    bool lasting; /* part of something long enough to be worth host memory */
    bool growing; /* a sequence is still writing the page */

    uint32_t unit;   /* its page or slot on the device, or NO_UNIT */
    void *host;      /* NULL while it has a unit */
    uint64_t record; /* its place in the file, or 0 */

    uint64_t key; /* of a full page: a hash of every token up to its end */
    uint32_t start, count;
    int32_t tokens[PAGE_TOKENS];
} Entry;

/* The device's pages, or its slots for snapshots. */
typedef struct Units {
    uint64_t bytes; /* of each */
    uint32_t count;
    uint32_t *free, free_count;
} Units;

typedef struct CacheConfig {
    uint32_t pages;
    uint32_t first_slot, slots; /* for snapshots */
    uint64_t host_bytes;
    Log log;
} CacheConfig;

typedef struct Cache {
    Device *device;
    CacheConfig config;
    bool recurrent;
    Units units[STATE_KINDS];
    uint32_t pinned_pages;
    uint64_t host_used;
    Records *file; /* or NULL */
    uint64_t clock;

    Entry root;
    Entry *entries, *free_entries;
    uint32_t entry_count, entry_capacity; /* the count includes free ones */
} Cache;

/* cache.c: the trie. */

bool cache_open(Cache *cache, Device *device, const CacheConfig *config, Error *error);
void cache_close(Cache *cache);

/* The pages that sequences may pin together. One more is kept for copying a page that is shared in part. */
static inline uint32_t cache_page_limit(const Cache *cache) {
    return cache->config.pages ? cache->config.pages - 1 : 0;
}

typedef struct Match {
    uint32_t tokens; /* that need no computing */
    uint32_t seen;   /* that have pages. Beyond `tokens`, they lack a snapshot */
    Entry *last;     /* the last page that `tokens` fills, or the root */
    Entry *partial;  /* a page that starts with the rest of them, if there are more */
    Entry *snapshot; /* if the model is recurrent, and `tokens` is not 0 */
} Match;

/* The longest start of `tokens` that the cache can restore. It is valid until the cache next changes. */
Match cache_find(Cache *cache, const int32_t *tokens, uint32_t count);
/* The child page other than `except` that shares most of `tokens`, and how many. NULL if none shares any. */
Entry *cache_best_page(const Entry *parent, const int32_t *tokens, uint32_t count, const Entry *except,
                       uint32_t *shared);
Entry *cache_find_snapshot(const Entry *parent, const int32_t *tokens, uint32_t count);
uint32_t shared_tokens(const int32_t *a, const int32_t *b, uint32_t most);

/* A new entry without bytes: the caller gives it some, or removes it. `parent` is pinned, or the cache has
 * room.
 */
Entry *cache_add(Cache *cache, Entry *parent, StateKind kind, const int32_t *tokens, uint32_t count);
/* Appends tokens to a page that is growing. */
void cache_grow(Entry *page, const int32_t *tokens, uint32_t count);
/* Removes an entry that nothing pins, and all that follows from it. */
void cache_remove(Cache *cache, Entry *entry);

/* A pinned entry is neither moved nor removed. Unpinning marks it as used now. */
void cache_pin(Cache *cache, Entry *entry);
void cache_unpin(Cache *cache, Entry *entry);

/* tiers.c: where the bytes are. */

typedef enum Place { PLACE_DEVICE, PLACE_HOST, PLACE_FILE, PLACE_ANY } Place;

/* The unpinned entry with a copy there that is least worth keeping, or NULL. STATE_KINDS is any kind. */
Entry *cache_coldest(const Cache *cache, Place place, StateKind kind);
bool cache_is_colder(const Cache *cache, const Entry *a, const Entry *b);
/* Frees one copy. The entry stays even if that was its last. */
void cache_free_copy(Cache *cache, Entry *entry, Place place);
/* The same, but the entry goes with its last copy. */
void cache_evict(Cache *cache, Entry *entry, Place place);

/* Takes a unit, which holds anything, by moving an entry off the device if need be. Fails if all are pinned.
 */
bool cache_take_unit(Cache *cache, StateKind kind, uint32_t *unit, Error *error);
void cache_return_unit(Cache *cache, StateKind kind, uint32_t *unit);
/* Copies an entry's bytes to a unit, from wherever they are. A damaged file is ERROR_CHECKSUM. */
bool cache_restore(Cache *cache, const Entry *entry, uint32_t unit, Error *error);
/* Brings a pinned page to the device. */
bool cache_fetch(Cache *cache, Entry *page, Error *error);

/* persist.c: the file. */

/* Takes in what the file holds for this identity, and saves there from now on. Call it on an empty cache. A
 * file that cannot be used costs a warning. */
void cache_attach_file(Cache *cache, const char *path, const StateIdentity *identity);
/* Saves one entry, so that the caller can let other work in between. `*done` says that none was left. */
bool cache_save_one(Cache *cache, bool *done, Error *error);
