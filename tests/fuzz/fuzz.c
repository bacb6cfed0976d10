#include "fuzz/fuzz.h"

#include <limits.h>
#include <unistd.h>

uint8_t take_byte(Str *input) {
    if (input->size == 0) return 0;
    uint8_t byte = (uint8_t)input->data[0];
    *input = str_slice(*input, 1, input->size);
    return byte;
}

Str take_part(Str *input) {
    size_t end = str_find(*input, STR("\0"), 0);
    Str part = str_slice(*input, 0, MIN(end, input->size));
    *input = str_slice(*input, MIN(part.size + 1, input->size), input->size);
    return part;
}

static char folder[PATH_MAX / 2], paths[8][PATH_MAX];

static void remove_scratch(void) {
    for (size_t i = 0; i < COUNT_OF(paths); i++) unlink(paths[i]);
    rmdir(folder);
}

const char *scratch_path(const char *name) {
    if (!*folder) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/weir-fuzz-XXXXXX", parent ? parent : "/tmp");
        REQUIRE(mkdtemp(folder) && atexit(remove_scratch) == 0);
    }
    size_t i = 0;
    while (i < COUNT_OF(paths) && *paths[i] && strcmp(paths[i] + strlen(folder) + 1, name) != 0) i++;
    REQUIRE(i < COUNT_OF(paths));
    snprintf(paths[i], sizeof paths[i], "%s/%s", folder, name);
    return paths[i];
}

const char *scratch_write(const char *name, Str bytes, uint64_t size) {
    const char *path = scratch_path(name);
    unlink(path); /* some file systems flush a file that is cut and written again */
    FILE *file = fopen(path, "wb");
    REQUIRE(file && (!bytes.size || fwrite(bytes.data, bytes.size, 1, file) == 1) && fflush(file) == 0);
    REQUIRE(ftruncate(fileno(file), (off_t)MAX(size, bytes.size)) == 0 && fclose(file) == 0);
    return path;
}

const char *model_folder(void) {
    const char *path = getenv("WEIR_FUZZ_MODEL");
    REQUIRE(path);
    return path;
}
