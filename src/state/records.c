#include "state/records.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/size.h"
#include "base/system.h"
#include "state/checksum.h"

enum { VERSION = 1 };
static const char magic[8] = {'W', 'e', 'i', 'r', 'P', 'f', 'x', '\n'};
static const uint64_t tags[STATE_KINDS] = {0x45474150, 0x50414E53}; /* "PAGE", "SNAP" */

typedef struct Header {
    char magic[8];
    uint32_t version, page_tokens;
    StateIdentity identity;
    uint64_t bytes[STATE_KINDS];
    uint64_t root_key; /* random, and the seed of every sum: no record passes for one of another file */
    uint64_t sum;
} Header;

_Static_assert(sizeof(Header) == 104 && sizeof(RecordHead) == 312, "these are written as they are");

struct Records {
    int descriptor;
    Buffer path;
    RecordsConfig config;
    Header header;
    bool started; /* the file has this header */
    bool written; /* since the last sync */
    uint64_t end;
    uint32_t counts[STATE_KINDS]; /* released ones included */
    Buffer released[STATE_KINDS]; /* of offsets */
};

/* Returns how many bytes there were. */
static size_t read_at(const Records *r, uint64_t offset, void *out, size_t size) {
    size_t done = 0;
    while (done < size) {
        ssize_t got = pread(r->descriptor, (char *)out + done, size - done, (off_t)(offset + done));
        if (got == 0 || (got < 0 && errno != EINTR)) break;
        done += (size_t)MAX(got, 0);
    }
    return done;
}

static bool write_at(Records *r, uint64_t offset, const void *bytes, size_t size, Error *error) {
    r->written = true;
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(r->descriptor, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (put < 0 && errno != EINTR) return fail_errno(error, errno, "cannot write %s", r->path.data);
        done += (size_t)MAX(put, 0);
    }
    return true;
}

static Header make_header(const RecordsConfig *config, uint64_t root_key) {
    Header header = {.version = VERSION, PAGE_TOKENS, config->identity, .root_key = root_key};
    memcpy(header.magic, magic, sizeof magic);
    memcpy(header.bytes, config->bytes, sizeof header.bytes);
    header.sum = checksum(0, &header, offsetof(Header, sum));
    return header;
}

static bool read_header(Records *r, Error *error) {
    Header found = {0};
    size_t size = read_at(r, 0, &found, sizeof found);
    if (memcmp(found.magic, magic, MIN(size, sizeof magic)) != 0)
        return fail(error, ERROR_INVALID_ARGUMENT, "%s is not a prefix cache", r->path.data);
    if (found.version > VERSION)
        return fail(error, ERROR_UNSUPPORTED, "%s is from a later version of Weir", r->path.data);
    r->header = make_header(&r->config, found.root_key);
    r->started = size == sizeof found && memcmp(&found, &r->header, sizeof found) == 0;
    if (r->started) return true;
    r->header = make_header(&r->config, system_entropy());
    if (size > 0)
        log_line(&r->config.log, LOG_WARNING, "%s is %s, and will be replaced", r->path.data,
                 found.sum == checksum(0, &found, offsetof(Header, sum))
                     ? "the prefix cache of another model, device or kernel set"
                     : "damaged");
    return true;
}

static bool open_locked(Records *r, Error *error) {
    struct stat status;
    /* It holds what its users have said. */
    r->descriptor = open(r->path.data, O_RDWR | O_CREAT | O_CLOEXEC | O_NONBLOCK, S_IRUSR | S_IWUSR);
    if (r->descriptor < 0 || fstat(r->descriptor, &status) != 0)
        return fail_errno(error, errno, "cannot open %s", r->path.data);
    if (!S_ISREG(status.st_mode))
        return fail(error, ERROR_INVALID_ARGUMENT, "%s is not a file", r->path.data);
    return flock(r->descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK ||
           fail(error, ERROR_BUSY, "%s is in use by another model or program", r->path.data);
}

Records *records_open(const char *path, const RecordsConfig *config, Error *error) {
    Records *r = mem_alloc(1, sizeof *r);
    if (!r) return (void)fail_memory(error), NULL;
    *r = (Records){-1, .config = *config, .end = sizeof(Header)};
    buffer_printf(&r->path, "%s", path);
    if ((r->path.data || fail_memory(error)) && open_locked(r, error) && read_header(r, error)) return r;
    records_close(r);
    return NULL;
}

void records_close(Records *r) {
    if (!r) return;
    if (r->descriptor >= 0) close(r->descriptor);
    for (int kind = 0; kind < STATE_KINDS; kind++) buffer_free(&r->released[kind]);
    buffer_free(&r->path);
    mem_free(r);
}

uint64_t records_root_key(const Records *r) {
    return r->header.root_key;
}

static uint64_t head_sum(const Records *r, const RecordHead *head) {
    return checksum(r->header.root_key, head, offsetof(RecordHead, head_sum));
}

/* Reads the record at `end`, if the file holds all of it, and moves past it. */
static bool next_record(Records *r, Record *record) {
    *record = (Record){.offset = r->end};
    if (read_at(r, r->end, &record->head, sizeof record->head) < sizeof record->head) return false;
    while (record->kind < STATE_KINDS && record->head.tag != tags[record->kind]) record->kind++;
    if (record->kind == STATE_KINDS) return false;
    uint64_t end = r->end + sizeof record->head + r->config.bytes[record->kind];
    char last;
    if (read_at(r, end - 1, &last, 1) < 1) return false;
    r->end = end;
    r->counts[record->kind]++;
    return true;
}

bool records_scan(Records *r, Record **list, size_t *count, Error *error) {
    size_t capacity = 0;
    *list = NULL;
    *count = 0;
    for (Record record; r->started && next_record(r, &record);) {
        if (record.head.head_sum != head_sum(r, &record.head))
            records_release(r, record.kind, record.offset);
        else if (mem_grow(list, &capacity, *count + 1, sizeof record))
            (*list)[(*count)++] = record;
        else
            return fail_memory(error);
    }
    return true;
}

/* Leaves only the record's tag, so that it is passed over from now on. */
static bool erase(Records *r, StateKind kind, uint64_t offset, Error *error) {
    return write_at(r, offset, &(RecordHead){tags[kind]}, sizeof(RecordHead), error);
}

bool records_read(Records *r, StateKind kind, uint64_t offset, void *payload, Error *error) {
    RecordHead head;
    size_t bytes = r->config.bytes[kind];
    if (read_at(r, offset, &head, sizeof head) == sizeof head && head.head_sum == head_sum(r, &head) &&
        read_at(r, offset + sizeof head, payload, bytes) == bytes &&
        head.payload_sum == checksum(r->header.root_key, payload, bytes))
        return true;
    erase(r, kind, offset, error);
    return fail(error, ERROR_CHECKSUM, "%s is damaged at byte %llu", r->path.data,
                (unsigned long long)offset);
}

bool records_have_room(const Records *r, StateKind kind) {
    return r->released[kind].size > 0 || r->counts[kind] < r->config.most[kind];
}

static bool start_file(Records *r, Error *error) {
    r->started =
        (ftruncate(r->descriptor, 0) == 0 || fail_errno(error, errno, "cannot empty %s", r->path.data)) &&
        write_at(r, 0, &r->header, sizeof r->header, error);
    return r->started;
}

bool records_write(Records *r, Record *record, const void *payload, Error *error) {
    StateKind kind = record->kind;
    RecordHead *head = &record->head;
    Buffer *released = &r->released[kind];
    size_t bytes = r->config.bytes[kind];
    uint64_t at = r->end;
    if (released->size) memcpy(&at, released->data + released->size - sizeof at, sizeof at);
    head->tag = tags[kind];
    head->payload_sum = checksum(r->header.root_key, payload, bytes);
    head->head_sum = head_sum(r, head);
    /* In this order, no moment has a sound head before the wrong payload. */
    if (!(r->started || start_file(r, error)) || !erase(r, kind, at, error) ||
        !write_at(r, at + sizeof *head, payload, bytes, error) || !write_at(r, at, head, sizeof *head, error))
        return false;
    record->offset = at;
    if (released->size) {
        buffer_truncate(released, released->size - sizeof at);
    } else {
        r->end += sizeof *head + bytes;
        r->counts[kind]++;
    }
    return true;
}

void records_release(Records *r, StateKind kind, uint64_t offset) {
    buffer_append(&r->released[kind], &offset, sizeof offset); /* failing only wastes the room */
}

bool records_sync(Records *r, Error *error) {
    if (r->written && fdatasync(r->descriptor) != 0)
        return fail_errno(error, errno, "cannot write %s", r->path.data);
    r->written = false;
    return true;
}
