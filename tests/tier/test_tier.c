/* Seeded properties of the frames, the readers, the trial and the saved state. */
#include <unistd.h>

#include "base/random.h"
#include "base/size.h"
#include "support/check.h"
#include "tier/frames.h"
#include "tier/readers.h"
#include "tier/trial.h"

enum { BANKS = 6, EXPERTS = 40 };

static Random random_source = {20261225};
static Error error;

static uint32_t below(uint32_t limit) {
    return random_below(&random_source, limit);
}

static void observe_at_random(Popularity *popularity) {
    uint32_t uses[EXPERTS], rows = 1 + below(3) * below(40);
    for (uint32_t i = 0; i < EXPERTS; i++) uses[i] = below(4) ? 0 : below(rows + 1);
    popularity_observe(popularity, below(BANKS), uses, rows);
}

/* Whatever happens, a frame has its expert's size, lies inside the pool, and overlaps no other. */
static void check_frames(const Frames *frames, const BankShape *banks, uint64_t bytes) {
    uint32_t placed = 0, filled = 0;
    for (uint32_t id = 0; id < BANKS * EXPERTS; id++) {
        const Frame *frame = frames_find(frames, id);
        if (!frame) continue;
        uint64_t end = frame + 1 < frames->list + frames->count ? frame[1].offset : bytes;
        CHECK(frame->id == id && frame->offset + banks[id / EXPERTS].record_bytes <= end);
        placed++;
    }
    for (uint32_t i = 0; i < frames->count; i++) filled += frames->list[i].id != NO_EXPERT;
    CHECK(placed == filled);
}

static void test_frames(void) {
    Arena arena = {0};
    BankShape banks[BANKS];
    for (int i = 0; i < BANKS; i++)
        banks[i] = (BankShape){below(5) ? 1 + below(EXPERTS) : 0, 1, 10 + 7 * below(3)};
    uint64_t least = frames_least_bytes(banks, BANKS), most = frames_most_bytes(banks, BANKS);
    uint64_t bytes = below(4) ? least + below((uint32_t)(most - least + 1)) : most;
    Popularity popularity;
    Frames frames;
    REQUIRE_OK(popularity_open(&popularity, BANKS, EXPERTS, &arena, &error), error);
    REQUIRE_OK(frames_open(&frames, &popularity, banks, bytes, &arena, &error), error);
    if (frames.count)
        CHECK(bytes - frames.list[frames.count - 1].offset <= 3 * 24); /* next to nothing is wasted */
    for (int turn = 0; turn < 300; turn++) {
        observe_at_random(&popularity);
        uint32_t bank = below(BANKS), id = bank * EXPERTS + below(MAX(banks[bank].experts, 1));
        CHECK(popularity_worth(&popularity, bank, id) >= 0 && popularity_chance(&popularity, id) <= 1.0001f);
        if (frames_find(&frames, id)) continue;
        for (uint32_t i = 0; i < frames.count; i++) frames.list[i].held = bytes < most && below(8) == 0;
        Frame *victim = frames_victim(&frames, bank);
        if (!banks[bank].experts) CHECK(!victim);
        if (!victim) continue;
        CHECK(!victim->held && (bytes < most || victim->id == NO_EXPERT));
        frames_assign(&frames, victim, id);
    }
    check_frames(&frames, banks, bytes);
    arena_free(&arena);
}

enum { FILE_BYTES = (6 << 20) + 123, LOADS = 6, LOAD_BYTES = 2 * FILE_BYTES };

static uint64_t plain_bytes(const Matrix *matrix) {
    return matrix_bytes(matrix);
}

static bool copy_rows(void *pool, const PackJob *job, Error *unused) {
    (void)unused;
    uint64_t row_bytes = matrix_row_bytes(job->matrix);
    CHECK(job->first_row % PACK_ROWS == 0 && (uintptr_t)job->bytes % 4 == 0);
    memcpy((char *)pool + job->offset + job->first_row * row_bytes, job->bytes, job->rows * row_bytes);
    memset(job->bytes, 0xEE, round_up(job->rows, PACK_ROWS) * row_bytes);
    return true;
}

/* At any offset, and some of them up to the file's last byte. */
static Matrix random_matrix(const File *file) {
    uint32_t inputs = 1 + below(900), outputs = 1 + below(1500);
    Matrix matrix = {"m", file, 0, FORMAT_F32, inputs, outputs, outputs, outputs};
    uint32_t room = FILE_BYTES - (uint32_t)matrix_bytes(&matrix);
    matrix.offset = below(3) ? below(room) : room;
    return matrix;
}

static void test_readers(const char *path, const char *content, IoMode mode) {
    File *file = file_open(path, &error);
    char *pool = mem_map((size_t)LOADS * LOAD_BYTES, false);
    Matrix matrices[LOADS][2];
    const Matrix *parts[LOADS][2];
    Load loads[LOADS];
    uint64_t buffer = 0;
    for (int i = 0; i < 2 * LOADS; i++) {
        parts[i / 2][i % 2] = &matrices[i / 2][i % 2];
        matrices[i / 2][i % 2] = random_matrix(file);
        buffer = MAX(buffer, readers_buffer_bytes(parts[i / 2][i % 2]));
    }
    matrices[0][1].offset = FILE_BYTES - 1;
    Readers *readers =
        readers_open((Packer){pool, plain_bytes, copy_rows}, 1 + below(4), buffer, mode, &error);
    REQUIRE_OK(readers, error);
    for (size_t i = 0; i < LOADS; i++) {
        loads[i] = (Load){parts[i], 2, i * LOAD_BYTES};
        readers_start(readers, &loads[i], below(2));
    }
    readers_drop(readers, &loads[LOADS - 1]);
    for (size_t i = 0; i < LOADS; i++) {
        const Matrix *m = matrices[i];
        CHECK(readers_find_over(readers, &(Load *){&loads[i]}, 1, true) == 0);
        CHECK(loads[i].failed == (i == 0) && (!loads[i].dropped || i == LOADS - 1));
        if (loads[i].failed || loads[i].dropped) continue;
        const char *record = pool + loads[i].offset;
        CHECK(memcmp(record, content + m[0].offset, matrix_bytes(&m[0])) == 0);
        CHECK(memcmp(record + matrix_bytes(&m[0]), content + m[1].offset, matrix_bytes(&m[1])) == 0);
    }
    CHECK(loads[0].error.code == ERROR_IO);
    readers_close(readers);
    mem_unmap(pool, (size_t)LOADS * LOAD_BYTES);
    file_close(file);
}

/* The share of rounds that take the `on` way, when that way is `gain` times as fast, give or take a fifth. */
static double share_on(Trial *trial, double gain) {
    int on = 0;
    for (int round = 0; round < 400; round++) {
        on += trial->on;
        trial_record(trial, 10, (0.9 + 0.2 * random_unit(&random_source)) / (trial->on ? gain : 1));
    }
    return on / 400.0;
}

static void test_trial(void) {
    Trial trial = {10};
    CHECK(share_on(&trial, 1.5) > 0.9 && trial_verdict(&trial));
    CHECK(share_on(&trial, 0.7) < 0.25 && !trial_verdict(&trial));
    CHECK(share_on(&trial, 0.7) < 0.1);
    CHECK(share_on(&trial, 1.5) > 0.75 && trial_verdict(&trial));
}

static void write_file(const char *path, const void *bytes, size_t size) {
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void test_saved_state(const char *path) {
    Arena arena = {0};
    Popularity saved, loaded;
    Buffer bytes = {0};
    REQUIRE(popularity_open(&saved, BANKS, EXPERTS, &arena, &error));
    REQUIRE(popularity_open(&loaded, BANKS, EXPERTS, &arena, &error));
    for (int i = 0; i < 100; i++) observe_at_random(&saved);
    REQUIRE_OK(popularity_save(&saved, 7, path, &error) && file_read_all(path, 1 << 20, &bytes, &error),
               error);
    CHECK(!popularity_load(&loaded, 8, path, &error));
    for (int i = 0; i < 300; i++) {
        size_t at = below((uint32_t)bytes.size);
        char flip = (char)(i % 2 << below(7));
        bytes.data[at] ^= flip;
        write_file(path, bytes.data, flip ? bytes.size : at);
        CHECK(!popularity_load(&loaded, 7, path, &error) && error.code == ERROR_BAD_MODEL);
        bytes.data[at] ^= flip;
    }
    for (uint32_t id = 0; id < BANKS * EXPERTS; id++) CHECK(popularity_chance(&loaded, id) == 0);
    write_file(path, bytes.data, bytes.size);
    CHECK(popularity_load(&loaded, 7, path, &error));
    for (uint32_t id = 0; id < BANKS * EXPERTS; id++)
        CHECK(popularity_chance(&loaded, id) == saved.lasting[id]);
    buffer_free(&bytes);
    arena_free(&arena);
}

int main(void) {
    char path[] = "test_tier_XXXXXX", *content = mem_alloc(FILE_BYTES, 1);
    REQUIRE(content && close(mkstemp(path)) == 0);
    for (size_t i = 0; i < FILE_BYTES; i++) content[i] = (char)below(256);
    write_file(path, content, FILE_BYTES);
    for (int i = 0; i < 12; i++) test_readers(path, content, (IoMode)(i % 3));
    for (int i = 0; i < 200; i++) test_frames();
    test_trial();
    test_saved_state(path);
    unlink(path);
    mem_free(content);
    return check_result();
}
