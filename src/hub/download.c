#include "hub/download.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <unistd.h>

#include "base/size.h"

enum { READ_BYTES = 1 << 20 };

/* A blob's .incomplete file, hashed as it grows. */
typedef struct Partial {
    Sink sink;
    const RepoFile *file;
    Path path;
    int descriptor;
    EVP_MD_CTX *hash;
} Partial;

/* -1 if there is no such file. */
static int64_t size_on_disk(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode) ? status.st_size : -1;
}

static bool has_blob(const Repo *repo, const RepoFile *file) {
    return size_on_disk(repo_blob_path(repo, file->id).text) == (int64_t)file->size;
}

uint64_t download_remaining(const Repo *repo, const RepoFile *file) {
    if (file->present || has_blob(repo, file)) return 0;
    int64_t here = size_on_disk(repo_partial_path(repo, file->id).text);
    return file->size - MIN(file->size, (uint64_t)MAX(here, 0));
}

static bool hash_add(Partial *partial, const void *bytes, size_t size, Error *error) {
    return EVP_DigestUpdate(partial->hash, bytes, size) || fail(error, ERROR_IO, "OpenSSL failed to hash");
}

/* A large file's id is its SHA-256. A small one's is git's: SHA-1 over "blob SIZE", a NUL and the bytes. */
static bool hash_start(Partial *partial, Error *error) {
    bool git = strlen(partial->file->id) == SHA1_DIGITS;
    if (!EVP_DigestInit_ex(partial->hash, git ? EVP_sha1() : EVP_sha256(), NULL))
        return fail(error, ERROR_UNSUPPORTED, "OpenSSL does not offer %s", git ? "SHA-1" : "SHA-256");
    char header[32];
    int size = snprintf(header, sizeof header, "blob %" PRIu64, partial->file->size);
    return !git || hash_add(partial, header, (size_t)size + 1, error);
}

static bool hash_check(Partial *partial, Error *error) {
    unsigned char digest[EVP_MAX_MD_SIZE];
    char text[2 * EVP_MAX_MD_SIZE + 1] = "";
    unsigned size = 0;
    if (!EVP_DigestFinal_ex(partial->hash, digest, &size))
        return fail(error, ERROR_IO, "OpenSSL failed to hash");
    for (size_t i = 0; i < size; i++) snprintf(text + 2 * i, 3, "%02x", digest[i]);
    return strcmp(text, partial->file->id) == 0 ||
           fail(error, ERROR_CHECKSUM, "%s arrived damaged: its hash is %s, and the hub lists %s",
                partial->file->path, text, partial->file->id);
}

static bool fail_write(const Partial *partial, Error *error) {
    error_set_errno(error, errno, "cannot write %s", partial->path.text);
    if (error->code == ERROR_DISK_FULL) error_set_remedy(error, "free some space; the download will resume");
    return false;
}

static bool partial_write(Sink *sink, const void *bytes, size_t size, Error *error) {
    Partial *partial = (Partial *)sink;
    for (size_t done = 0; done < size;) {
        ssize_t wrote =
            pwrite(partial->descriptor, (const char *)bytes + done, size - done, (off_t)(sink->size + done));
        if (wrote < 0 && errno != EINTR) return fail_write(partial, error);
        if (wrote > 0) done += (size_t)wrote;
    }
    return hash_add(partial, bytes, size, error);
}

static bool partial_clear(Sink *sink, Error *error) {
    Partial *partial = (Partial *)sink;
    sink->size = 0;
    return (ftruncate(partial->descriptor, 0) == 0 || fail_write(partial, error)) &&
           hash_start(partial, error);
}

/* Hashes what an earlier run left. */
static bool partial_resume(Partial *partial, const Http *http, Error *error) {
    Sink *sink = &partial->sink;
    int64_t here = size_on_disk(partial->path.text);
    if (here <= 0 || (uint64_t)here > sink->limit) return partial_clear(sink, error);
    char *bytes = mem_alloc(READ_BYTES, 1);
    bool ok = (bytes || fail_memory(error)) && hash_start(partial, error);
    while (ok && sink->size < (uint64_t)here) {
        ssize_t got = pread(partial->descriptor, bytes, MIN(READ_BYTES, (uint64_t)here - sink->size),
                            (off_t)sink->size);
        if (got < 0 && errno == EINTR) continue;
        if (got <= 0) {
            ok = fail_errno(error, got ? errno : EIO, "cannot read %s", partial->path.text);
            break;
        }
        sink->size += (uint64_t)got;
        ok = hash_add(partial, bytes, (size_t)got, error) &&
             http_report(http, partial->file->path, sink->size, sink->limit, error);
    }
    mem_free(bytes);
    return ok;
}

static bool partial_finish(Partial *partial, Http *http, const char *url, Error *error) {
    Sink *sink = &partial->sink;
    return (sink->size == sink->limit || http_get(http, url, partial->file->path, sink, error)) &&
           hash_check(partial, error);
}

static bool partial_fill(Partial *partial, Http *http, const char *url, const Log *log, Error *error) {
    if (!partial_resume(partial, http, error)) return false;
    bool resumed = partial->sink.size > 0;
    if (partial_finish(partial, http, url, error)) return true;
    if (error->code != ERROR_CHECKSUM || !resumed) return false;
    log_line(log, LOG_WARNING, "the part of %s that was here is damaged; starting again",
             partial->file->path);
    *error = (Error){0};
    return partial_clear(&partial->sink, error) && partial_finish(partial, http, url, error);
}

static bool fetch_blob(Http *http, const Repo *repo, const RepoFile *file, const char *url, Error *error) {
    Partial partial = {
        {0, file->size, true, partial_write, partial_clear}, file, repo_partial_path(repo, file->id)};
    partial.descriptor = open(partial.path.text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (partial.descriptor < 0) return fail_write(&partial, error);
    partial.hash = EVP_MD_CTX_new();
    bool ok =
        (partial.hash || fail_memory(error)) && partial_fill(&partial, http, url, &repo->config->log, error);
    /* On the disk before it has its name, since a blob is never hashed again. */
    if (ok && (fsync(partial.descriptor) != 0 ||
               rename(partial.path.text, repo_blob_path(repo, file->id).text) != 0))
        ok = fail_write(&partial, error);
    EVP_MD_CTX_free(partial.hash);
    close(partial.descriptor);
    if (ok) return true;
    if (error->code == ERROR_CHECKSUM)
        error_set_remedy(error, "try again; if it repeats, suspect a proxy or mirror");
    if (error->code == ERROR_CHECKSUM || size_on_disk(partial.path.text) == 0) unlink(partial.path.text);
    return false;
}

static bool wait_for_lock(const Http *http, const Repo *repo, const RepoFile *file, int *lock, Error *error) {
    for (bool told = false; !lock_try(repo_lock_path(repo, file->id).text, lock, error); told = true) {
        if (error->code != ERROR_BUSY) return false;
        *error = (Error){0};
        if (!told)
            log_line(&repo->config->log, LOG_WARNING, "waiting for another program that is downloading %s",
                     file->path);
        if (!http_pause(http, file->path, 0.1, error)) return false;
    }
    return true;
}

void download_add_url(const Http *http, const Repo *repo, const Revision *revision, const RepoFile *file,
                      Buffer *url) {
    http_add_endpoint(http, url);
    buffer_printf(url, "/%s/resolve/%s/", repo->name, revision->commit);
    http_add_path(url, file->path);
}

bool download_file(Http *http, const Repo *repo, const Revision *revision, RepoFile *file, Error *error) {
    Buffer url = {0};
    download_add_url(http, repo, revision, file, &url);
    int lock = -1;
    bool ok = (!url.failed || fail_memory(error)) && wait_for_lock(http, repo, file, &lock, error) &&
              (has_blob(repo, file) || fetch_blob(http, repo, file, url.data, error)) &&
              revision_link(repo, revision, file, error);
    if (lock >= 0) close(lock);
    buffer_free(&url);
    /* It is too late to cancel this file, but not the next. */
    return ok && http_report(http, file->path, file->size, file->size, error);
}
