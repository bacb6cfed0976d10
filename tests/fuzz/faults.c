#include "fuzz/faults.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/memory.h"

static _Atomic Fault armed;
static _Atomic uint64_t calls, due;

void fault_arm(Fault fault, uint64_t skipped) {
    calls = 0;
    due = skipped;
    armed = fault;
}

bool fault_has_struck(void) {
    return armed && calls > due;
}

uint64_t fault_calls(void) {
    return calls;
}

static bool strikes(Fault fault, int code) {
    if (armed != fault) return false;
    uint64_t call = calls++;
    bool fails = fault == FAULT_DISK ? call >= due : call == due;
    if (fails) errno = code;
    return fails;
}

/* Returns false for an interruption. */
static bool shorten(size_t *size) {
    if (armed != FAULT_PIECEMEAL) return true;
    errno = EINTR;
    *size -= *size / 2;
    return calls++ % 3;
}

/* Visible, because the linker also wraps the calls of a shared sanitizer runtime. */
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses): the linker's names
#define WRAP(Result, name, ...)                                                                              \
    Result __real_##name(__VA_ARGS__);                                                                       \
    __attribute__((visibility("default"))) Result __wrap_##name(__VA_ARGS__);                                \
    Result __wrap_##name(__VA_ARGS__)

WRAP(void *, calloc, size_t count, size_t size) {
    return strikes(FAULT_MEMORY, ENOMEM) ? NULL : __real_calloc(count, size);
}

WRAP(void *, realloc, void *block, size_t size) {
    return strikes(FAULT_MEMORY, ENOMEM) ? NULL : __real_realloc(block, size);
}

WRAP(void *, mem_map, size_t bytes, bool dense) {
    return strikes(FAULT_MEMORY, ENOMEM) ? NULL : __real_mem_map(bytes, dense);
}

WRAP(void *, arena_alloc, Arena *arena, size_t count, size_t size) {
    return strikes(FAULT_MEMORY, ENOMEM) ? NULL : __real_arena_alloc(arena, count, size);
}

WRAP(char *, arena_copy, Arena *arena, const void *bytes, size_t size) {
    return strikes(FAULT_MEMORY, ENOMEM) ? NULL : __real_arena_copy(arena, bytes, size);
}

WRAP(ssize_t, pread64, int descriptor, void *out, size_t size, off_t offset) {
    if (strikes(FAULT_END, 0)) return 0;
    return strikes(FAULT_READ, EIO) || !shorten(&size) ? -1 : __real_pread64(descriptor, out, size, offset);
}

WRAP(ssize_t, read, int descriptor, void *out, size_t size) {
    return strikes(FAULT_READ, EIO) || !shorten(&size) ? -1 : __real_read(descriptor, out, size);
}

WRAP(ssize_t, write, int descriptor, const void *bytes, size_t size) {
    return strikes(FAULT_DISK, ENOSPC) || !shorten(&size) ? -1 : __real_write(descriptor, bytes, size);
}

WRAP(ssize_t, pwrite64, int descriptor, const void *bytes, size_t size, off_t offset) {
    return strikes(FAULT_DISK, ENOSPC) || !shorten(&size) ? -1
                                                          : __real_pwrite64(descriptor, bytes, size, offset);
}

WRAP(int, fsync, int descriptor) {
    return strikes(FAULT_DISK, ENOSPC) ? -1 : __real_fsync(descriptor);
}

WRAP(int, fdatasync, int descriptor) {
    return strikes(FAULT_DISK, ENOSPC) ? -1 : __real_fdatasync(descriptor);
}
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)
