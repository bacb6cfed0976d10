/* Splits a model's channels between two processes, with a transport of its own, and prints the logits.
 *
 *   ranks_tool MODEL cpu|cuda TOKEN...
 *
 * Each tells NCCL that it is another host, since NCCL otherwise refuses two ranks on one card. */
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/check.h"
#include "weir.h"

static int link_end;

static void send_bytes(void *user, uint32_t to, const void *bytes, size_t size) {
    (void)user, (void)to;
    REQUIRE(!size || send(link_end, bytes, size, 0) == (ssize_t)size);
}

static void receive_bytes(void *user, uint32_t from, void *bytes, size_t size) {
    (void)user, (void)from;
    REQUIRE(!size || recv(link_end, bytes, size, MSG_WAITALL) == (ssize_t)size);
}

static void add_up(void *user, float *values, size_t count) {
    const weir_ranks *ranks = user;
    float *theirs = calloc(count + 1, sizeof *theirs);
    REQUIRE(theirs);
    for (uint32_t turn = 0; turn < 2; turn++) {
        if (turn == ranks->rank) send_bytes(user, 0, values, count * sizeof *values);
        if (turn != ranks->rank) receive_bytes(user, 0, theirs, count * sizeof *values);
    }
    for (size_t i = 0; i < count; i++) values[i] += theirs[i];
    free(theirs);
}

static void abandon(void *user, const char *why) {
    (void)user;
    fprintf(stderr, "%s\n", why);
    _exit(1);
}

static void print_line(void *user, int level, const char *line) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", line);
}

static void require_ok(weir_status status) {
    if (status != WEIR_OK) abandon(NULL, weir_last_error()->message);
}

/* The first half is a prompt, and the rest goes token by token. */
static void print_logits(weir_model *model, char **words, size_t count) {
    size_t vocabulary = weir_model_get_info(model)->vocabulary;
    int32_t *tokens = calloc(count, sizeof *tokens);
    float *logits = calloc(count * vocabulary, sizeof *logits);
    weir_session *session;
    REQUIRE(tokens && logits);
    for (size_t i = 0; i < count; i++) tokens[i] = (int32_t)strtol(words[i], NULL, 10);
    require_ok(weir_session_open(model, &session));
    for (size_t at = 0, rows = count / 2; at < count; at += rows, rows = 1)
        require_ok(weir_session_feed(session, tokens + at, rows, logits + at * vocabulary));
    fwrite(logits, sizeof *logits, count * vocabulary, stdout);
    weir_session_close(session);
    free(tokens);
    free(logits);
}

int main(int argc, char **argv) {
    int ends[2], status;
    REQUIRE(argc > 4 && socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    uint32_t rank = fork() == 0;
    link_end = ends[rank];
    close(ends[!rank]);
    setenv("NCCL_HOSTID", rank ? "second" : "first", 1);
    weir_ranks ranks = {sizeof ranks, rank, 2, 2, &ranks, send_bytes, receive_bytes, add_up, abandon};
    weir_model_options options = {sizeof options,
                                  .log = print_line,
                                  .device = strcmp(argv[2], "cpu") ? WEIR_DEVICE_CUDA : WEIR_DEVICE_CPU,
                                  .threads = 1,
                                  .max_logit_rows = 128,
                                  .tensor_parallel = 2,
                                  .ranks = &ranks};
    if (rank) return weir_ranks_assist(argv[1], &options) != WEIR_OK;
    weir_model *model;
    require_ok(weir_model_open(argv[1], &options, &model));
    print_logits(model, argv + 3, (size_t)argc - 3);
    weir_model_close(model);
    weir_ranks_dismiss(&ranks);
    return wait(&status) < 0 || status;
}
