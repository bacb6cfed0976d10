/* Files. Model data is only ever read by position through File, so any store can stand behind it. */
#pragma once

#include "base/memory.h"
#include "base/str.h"

/* In a browser, a file belongs to the thread that opened it. */
#ifdef __EMSCRIPTEN__
enum { FILES_CROSS_THREADS = false };
#else
enum { FILES_CROSS_THREADS = true };
#endif

typedef struct File File;
struct File {
    const char *name; /* for messages */
    uint64_t size;
    bool (*read)(const File *file, uint64_t offset, void *out, size_t size, Error *error);
    void (*close)(File *file);
    void (*expect)(const File *file, uint64_t offset, size_t size); /* or NULL */
};

/* Where a checkpoint's files come from, if not from the file system. */
typedef struct FileSource FileSource;
struct FileSource {
    File *(*open)(FileSource *source, const char *path, Error *error); /* or ERROR_NOT_FOUND */
};

File *file_open(const char *path, Error *error);
/* Borrows `name` and `bytes`. */
File *file_from_memory(const char *name, const void *bytes, size_t size, Error *error);
void file_close(File *file);
/* Reads exactly `size` bytes. Any number of threads may read at once. */
bool file_read(const File *file, uint64_t offset, void *out, size_t size, Error *error);

/* Starts to fetch bytes that will soon be read, if the store can. */
void file_expect(const File *file, uint64_t offset, size_t size);

enum { DIRECT_ALIGNMENT = 4096 };
/* The same past the page cache, where the file system allows. `buffer` is aligned to DIRECT_ALIGNMENT, and
 * has that much to spare after `size` is rounded up to it. Returns where the bytes start, aligned to 4. */
void *file_read_direct(const File *file, uint64_t offset, size_t size, void *buffer, Error *error);
bool file_allows_direct(const File *file);
/* Stops the kernel from reading ahead, which would fetch an expert's neighbours with it. */
void file_expect_scattered_reads(const File *file);
/* About how much of the file is in the page cache, from 0 to 1. */
double file_cached_share(const File *file);

/* Appends a whole file of at most `limit` bytes to `out`. */
bool file_read_all(const char *path, uint64_t limit, Buffer *out, Error *error);
/* The same from an open descriptor; `path` is for messages. */
bool file_read_stream(int descriptor, const char *path, uint64_t limit, Buffer *out, Error *error);

typedef enum PathKind { PATH_MISSING, PATH_FILE, PATH_FOLDER } PathKind;
PathKind path_kind(const char *path); /* follows links */
bool path_same_file(const char *a, const char *b);
/* The longest start of `path` that exists. */
bool path_nearest(const char *path, char *nearest, size_t capacity);
/* What can still be written at `path`, which need not exist yet. UINT64_MAX if unknown. */
uint64_t path_free_space(const char *path);

/* A file that appears under its name whole or not at all. */
typedef struct FileWriter FileWriter;
FileWriter *file_writer_open(const char *path, Error *error);
bool file_writer_write(FileWriter *writer, const void *bytes, size_t size, Error *error);
/* Both free the writer. A failed commit leaves an older file of that name as it was. */
bool file_writer_commit(FileWriter *writer, Error *error);
void file_writer_abandon(FileWriter *writer);
