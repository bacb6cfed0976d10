/* The cache file keeps what was saved through restarts and crashes. Whatever else it holds is a miss. */
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"
#include "state/checksum.h"
#include "state/toy.h"
#include "support/check.h"

enum { TEXTS = 4, LENGTH = 300, MODEL = 7 };

static char path[] = "/tmp/weir-cache-XXXXXX";

static Toy *open_toy(uint64_t model) {
    return toy_open(true, (CacheConfig){17, .slots = 2}, path, model);
}

static void write_file(Str bytes) {
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes.data, 1, bytes.size, file) == bytes.size && fclose(file) == 0);
}

static Buffer read_file(void) {
    Buffer bytes = {0};
    Error error;
    REQUIRE_OK(file_read_all(path, UINT32_MAX, &bytes, &error), error);
    return bytes;
}

/* Starts anew, reads and saves each text, and returns how many of them were cached whole. */
static int run(uint64_t model, int *warnings) {
    Toy *toy = open_toy(model);
    int hits = 0;
    for (uint64_t text = 0; text < TEXTS; text++) {
        hits += toy_read(toy, text, LENGTH, SNAPSHOT_TIP) == LENGTH;
        toy_save(toy);
    }
    if (warnings) *warnings = toy->warnings;
    toy_close(toy);
    return hits;
}

static void check_restart_and_damage(void) {
    int warnings;
    CHECK(run(MODEL, &warnings) == 0 && warnings == 0);
    Buffer whole = read_file();
    CHECK(run(MODEL, &warnings) == TEXTS && warnings == 0);
    Buffer again = read_file();
    CHECK(str_equal(buffer_str(&whole), buffer_str(&again)));

    Random random = {1};
    for (int round = 0; round < 200; round++) {
        /* Past the magic and version, damage to which makes it somebody else's file. */
        uint32_t at = 12 + random_below(&random, round < 40 ? 500 : whole.size - 12);
        memcpy(again.data, whole.data, whole.size);
        again.data[at] = (char)(again.data[at] ^ 1 << random_below(&random, 8));
        write_file((Str){again.data, round % 2 ? at : whole.size});
        CHECK(run(MODEL, NULL) < TEXTS);
        CHECK(run(MODEL, NULL) == TEXTS); /* it has mended */
    }
    CHECK(run(MODEL + 1, &warnings) == 0 && warnings == 1);
    CHECK(run(MODEL + 1, NULL) == TEXTS);
    buffer_free(&whole);
    buffer_free(&again);
}

static void check_others_files_are_left_alone(void) {
    const Str contents[] = {STR("GGUF and then somebody's weights"),
                            STR("WeirPfx\n\2\0\0\0 from the future")};
    for (int i = 0; i < 2; i++) {
        int warnings;
        write_file(contents[i]);
        CHECK(run(MODEL, &warnings) == 0 && warnings == 1);
        Buffer after = read_file();
        CHECK(str_equal(buffer_str(&after), contents[i]));
        buffer_free(&after);
    }
    write_file(STR(""));
    Toy *first = open_toy(MODEL), *second = open_toy(MODEL);
    CHECK(first->cache.file && !second->cache.file && second->warnings == 1);
    toy_close(first);
    toy_close(second);
}

/* A child saves new texts until it is killed, and says which saves have finished. */
static void check_kill(uint64_t first, uint32_t delay_us, uint64_t *finished) {
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    pid_t child = fork();
    REQUIRE(child >= 0);
    if (child == 0) {
        Toy *toy = open_toy(MODEL);
        for (uint64_t text = first;; text++) {
            toy_read(toy, text, LENGTH, SNAPSHOT_TIP);
            toy_save(toy);
            REQUIRE(write(ends[1], &text, sizeof text) == sizeof text);
        }
    }
    close(ends[1]);
    REQUIRE(read(ends[0], finished, sizeof *finished) == sizeof *finished);
    usleep(delay_us);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    while (read(ends[0], finished, sizeof *finished) > 0) continue;
    close(ends[0]);

    Toy *toy = open_toy(MODEL);
    for (uint64_t text = 0; text <= *finished + 1; text++)
        CHECK(toy_read(toy, text, LENGTH, SNAPSHOT_TIP) == LENGTH || text > *finished);
    CHECK(toy->warnings == 0);
    toy_close(toy);
}

static void check_full_disk(void) {
    Error error;
    struct rlimit usual;
    write_file(STR(""));
    run(MODEL, NULL);
    Buffer before = read_file();
    Toy *toy = open_toy(MODEL);
    toy_read(toy, TEXTS, LENGTH, SNAPSHOT_TIP);
    signal(SIGXFSZ, SIG_IGN);
    REQUIRE(getrlimit(RLIMIT_FSIZE, &usual) == 0);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){before.size + 500, usual.rlim_max}) == 0);
    bool done, saved = cache_save_one(&toy->cache, &done, &error);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &usual) == 0);
    CHECK(!saved && strstr(error.message, path));
    toy_save(toy);
    toy_close(toy);
    toy = open_toy(MODEL);
    for (uint64_t text = 0; text <= TEXTS; text++) CHECK(toy_read(toy, text, LENGTH, SNAPSHOT_TIP) == LENGTH);
    toy_close(toy);
    buffer_free(&before);
}

/* Files of version 1 depend on it. The value is from a separate implementation in Python. */
static void check_checksum(void) {
    CHECK(checksum(7, "The quick brown fox jumps over the lazy dog", 43) == 0x783C56991F6FC0D1u);
}

int main(void) {
    close(mkstemp(path));
    check_restart_and_damage();
    check_others_files_are_left_alone();
    for (uint64_t round = 0, finished = 0; round < 30; round++)
        check_kill(round ? finished + 1 : 0, 37 * round, &finished);
    check_full_disk();
    check_checksum();
    unlink(path);
    return check_result();
}
