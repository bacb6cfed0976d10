/* The prefix cache's file: a header, then records that each hold one page or snapshot. docs/prefix-cache.md
 * has the format. A record that is in use is never written again, so a crash loses only the one being
 * written. */
#pragma once

#include "program/program.h"
#include "program/step.h"

/* What must be the same for saved state to be of use. */
typedef struct StateIdentity {
    uint64_t model;  /* a fingerprint of its settings and weights */
    char layout[48]; /* the device, its kernels and its numerics, padded with zeros */
} StateIdentity;

typedef struct RecordHead {
    uint64_t tag; /* says the kind, and so the size, even while the rest is being replaced */
    uint64_t parent_key, used_at;
    uint32_t start, count;
    uint32_t role, lasting;
    int32_t tokens[PAGE_TOKENS];
    uint64_t payload_sum, head_sum;
} RecordHead;

typedef struct Record {
    StateKind kind;
    uint64_t offset;
    RecordHead head;
} Record;

typedef struct RecordsConfig {
    StateIdentity identity;
    uint64_t bytes[STATE_KINDS];
    uint32_t most[STATE_KINDS]; /* records */
    Log log;
} RecordsConfig;

typedef struct Records Records;

/* Opens or creates the file, and locks it. The cache of another model or device counts as empty, and is
 * replaced at the first write. Any other file is left alone, and is a failure. */
Records *records_open(const char *path, const RecordsConfig *config, Error *error);
void records_close(Records *records);
/* The key of the trie's root. */
uint64_t records_root_key(const Records *records);

/* Lists the records whose heads are whole, for mem_free. Called once, before the rest. */
bool records_scan(Records *records, Record **list, size_t *count, Error *error);
/* A payload that is damaged or unreadable is ERROR_CHECKSUM. */
bool records_read(Records *records, StateKind kind, uint64_t offset, void *payload, Error *error);
bool records_have_room(const Records *records, StateKind kind);
/* Sets the offset, and the head's tag and sums. */
bool records_write(Records *records, Record *record, const void *payload, Error *error);
/* Lets a later record take its place. Until then it stays as it is, and is still true. */
void records_release(Records *records, StateKind kind, uint64_t offset);
/* Waits for the disk, if anything was written. */
bool records_sync(Records *records, Error *error);
