/* Cuts a model's file short while it is in use, and then mends it.
 *
 *   shrink_tool MODEL FILE RAM IO
 *
 * Each request in between must fail, and each before and after must give the same logits. */
#include <fcntl.h>
#include <unistd.h>

#include "base/file.h"
#include "support/check.h"
#include "weir.h"

enum { TOKENS = 24, ROUNDS = 4 };

static weir_status score(weir_session *session, float *logits) {
    int32_t tokens[TOKENS];
    for (int32_t i = 0; i < TOKENS; i++) tokens[i] = 11 * i + 3;
    weir_session_reset(session);
    return weir_session_feed(session, tokens, TOKENS, logits);
}

int main(int count, char **arguments) {
    REQUIRE(count == 5);
    weir_model_options options = {sizeof options, .device = WEIR_DEVICE_CPU, .prefill_chunk = 1,
                                  .ram = strtoull(arguments[3], NULL, 10),
                                  .io = (weir_io)strtoul(arguments[4], NULL, 10)};
    weir_model *model;
    weir_session *session;
    Buffer whole = {0};
    Error error;
    REQUIRE_OK(file_read_all(arguments[2], UINT32_MAX, &whole, &error), error);
    REQUIRE_OK(weir_model_open(arguments[1], &options, &model) == WEIR_OK, *weir_last_error());
    REQUIRE(weir_session_open(model, &session) == WEIR_OK);
    size_t bytes = (size_t)TOKENS * weir_model_get_info(model)->vocabulary * sizeof(float);
    float *first = mem_alloc(bytes, 1), *later = mem_alloc(bytes, 1);
    int file = open(arguments[2], O_WRONLY);
    REQUIRE(file >= 0 && score(session, first) == WEIR_OK);
    for (size_t round = 0; round < ROUNDS; round++) {
        size_t kept = whole.size / 8 * (round + 2) + round;
        REQUIRE(ftruncate(file, (off_t)kept) == 0);
        CHECK(score(session, later) == WEIR_IO_ERROR);
        CHECK(strstr(weir_last_error()->message, "has shrunk"));
        REQUIRE(pwrite(file, whole.data + kept, whole.size - kept, (off_t)kept) ==
                (ssize_t)(whole.size - kept));
        CHECK(score(session, later) == WEIR_OK && memcmp(first, later, bytes) == 0);
    }
    close(file);
    weir_session_close(session);
    weir_model_close(model);
    mem_free(first);
    mem_free(later);
    buffer_free(&whole);
    return check_result();
}
