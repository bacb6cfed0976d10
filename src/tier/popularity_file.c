/* The file behind --expert-state: a header, a little-endian float32 for each expert, and a hash of both. */
#include "base/file.h"
#include "tier/popularity.h"

enum { FILE_VERSION = 1, SAVED_HISTORY = 32 /* tokens: the next run's own soon outweigh it */ };

typedef struct Header {
    char magic[12];
    uint32_t version;
    uint64_t model;
    uint32_t banks, stride;
} Header;

static Header header_of(const Popularity *p, uint64_t model) {
    return (Header){"weirexperts", FILE_VERSION, model, p->banks, p->stride};
}

static size_t expert_count(const Popularity *p) {
    return (size_t)p->banks * p->stride;
}

bool popularity_save(const Popularity *p, uint64_t model, const char *path, Error *error) {
    Header header = header_of(p, model);
    Buffer bytes = {0};
    buffer_append(&bytes, &header, sizeof header);
    buffer_append(&bytes, p->lasting, expert_count(p) * sizeof(float));
    buffer_append(&bytes, &(uint64_t){str_hash(buffer_str(&bytes))}, sizeof(uint64_t));
    FileWriter *writer = !bytes.failed || fail_memory(error) ? file_writer_open(path, error) : NULL;
    bool written = writer && file_writer_write(writer, bytes.data, bytes.size, error);
    buffer_free(&bytes);
    if (!written) file_writer_abandon(writer);
    return written && file_writer_commit(writer, error);
}

static bool chances_are_valid(const char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        float chance;
        memcpy(&chance, bytes + i * sizeof chance, sizeof chance);
        if (!(chance >= 0 && chance <= 1)) return false;
    }
    return true;
}

/* Reads all but the hash into `bytes`, and checks them. */
static bool read_checked(const File *file, const Popularity *p, uint64_t model, char *bytes, size_t size,
                         Error *error) {
    Header want = header_of(p, model), has = {0};
    uint64_t hash;
    if (file->size >= sizeof has && !file_read(file, 0, &has, sizeof has, error)) return false;
    if (memcmp(has.magic, want.magic, sizeof has.magic) != 0)
        return fail(error, ERROR_BAD_MODEL, "%s is not an expert state", file->name);
    if (memcmp(&has, &want, sizeof has) != 0)
        return fail(error, ERROR_BAD_MODEL, "%s belongs to another model or version", file->name);
    bool whole = file->size == size + sizeof hash;
    if (whole &&
        !(file_read(file, 0, bytes, size, error) && file_read(file, size, &hash, sizeof hash, error)))
        return false;
    return (whole && hash == str_hash((Str){bytes, size}) &&
            chances_are_valid(bytes + sizeof has, expert_count(p))) ||
           fail(error, ERROR_BAD_MODEL, "%s is damaged", file->name);
}

bool popularity_load(Popularity *p, uint64_t model, const char *path, Error *error) {
    File *file = file_open(path, error);
    if (!file) return false;
    size_t chances = expert_count(p) * sizeof(float), size = sizeof(Header) + chances;
    char *bytes = mem_alloc(size, 1);
    bool ok = bytes ? read_checked(file, p, model, bytes, size, error) : fail_memory(error);
    if (ok) {
        memcpy(p->lasting, bytes + sizeof(Header), chances);
        memcpy(p->recent, p->lasting, chances);
        memcpy(p->last, p->lasting, chances);
        for (uint32_t bank = 0; bank < p->banks; bank++) p->history[bank] = SAVED_HISTORY;
    }
    mem_free(bytes);
    file_close(file);
    return ok;
}
